"""The run folder. docs/training.md gives its format."""

import contextlib
import csv
import math
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from holdstep.storage.files import to_json, write_arrays, write_atomically
from holdstep.storage.manifests import read_manifest, write_manifest
from holdstep.storage.network import Network
from holdstep.storage.setups import EnvSetup


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: dict[str, Any]
    setup: EnvSetup

    @staticmethod
    def create(folder: str | os.PathLike[str], setup: EnvSetup, **entries: Any) -> None:
        write_manifest(
            Path(folder) / "run.json",
            setup,
            "Choose another --out, or continue it with --resume.",
            **entries,
        )

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Run:
        return cls(Path(folder), *read_manifest(Path(folder) / "run.json", "a run folder"))

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Refuse a run that another process is training. The lock ends with its process."""
        path = self.folder / ".lock"
        lock = filelock.FileLock(path, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"Another process is training {self.folder}. Wait for it to end, or stop it."
            ) from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()

    def extend(self, steps: int) -> None:
        """Record a new total of steps, so that a later resume goes on to it."""
        self.manifest["settings"]["steps"] = steps
        write_atomically(self.folder / "run.json", to_json(self.manifest))

    @property
    def progress_file(self) -> Path:
        return self.folder / "progress.csv"

    def progress(self) -> list[dict[str, float]]:
        """The rows of the training log, without their empty cells."""
        if not self.progress_file.is_file():
            return []
        with self.progress_file.open(newline="", encoding="utf-8-sig") as file:
            rows = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
        return [row | {"steps": int(row["steps"])} for row in rows]

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.npz"

    def save(self, steps: int, network: Network, learner: dict[str, Any]) -> None:
        """One file holds the policy and the learner, so the two can never be out of step."""
        arrays = {f"learner/{name}": value for name, value in learner.items()}
        write_arrays(self.checkpoint, {"steps": steps, **network.to_arrays(), **arrays})

    @property
    def best(self) -> Path:
        """The policy whose training episodes had the highest mean return."""
        return self.folder / "best.npz"

    def save_best(self, steps: int, network: Network, mean_return: float) -> None:
        write_arrays(self.best, {"steps": steps, "return": mean_return, **network.to_arrays()})

    def best_return(self) -> float:
        """What a policy must beat to replace `best`."""
        if not self.best.is_file():
            return -math.inf
        with _arrays_of(self.best) as arrays:
            return float(arrays.get("return", -math.inf))

    def load(self, best: bool = False) -> tuple[int, Network, dict[str, np.ndarray]]:
        """The steps, the policy and the learner. `best` has no learner."""
        path = self.best if best else self.checkpoint
        if not path.is_file():
            raise FileNotFoundError(f"{self.folder} has no {path.name}. Train it with --resume.")
        with _arrays_of(path) as arrays:
            learner = {
                name.removeprefix("learner/"): value
                for name, value in arrays.items()
                if name.startswith("learner/")
            }
            return int(arrays["steps"]), Network.from_arrays(arrays), learner


@contextlib.contextmanager
def _arrays_of(path: Path) -> Iterator[dict[str, np.ndarray]]:
    """An error in reading them, or in using them, is put down to the file."""
    try:
        with np.load(path, allow_pickle=False) as file:
            yield dict(file)
    except (
        ValueError,
        KeyError,
        EOFError,
        TypeError,
        NotImplementedError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(
            f"{path} is damaged ({type(error).__name__}). Restore it from a copy."
        ) from None
