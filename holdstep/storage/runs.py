"""The run folder. docs/training.md gives its format."""

import importlib.metadata
import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from holdstep.storage.files import claim_folder, to_json, write_arrays, write_atomically
from holdstep.storage.network import Network
from holdstep.storage.setups import EnvSetup

FORMAT = 1
_LIBRARIES = (
    "holdstep",
    "gymnasium",
    "mujoco",
    "mujoco-mjx",
    "numpy",
    "jax",
    "optax",
    "stable-baselines3",
    "torch",
)


def write_manifest(file: Path, setup: EnvSetup, advice: str, **entries: Any) -> None:
    """Start a new folder, with the env's setup in `file` and a copy of a user's model."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    manifest = {"format": FORMAT, "env": setup.to_dict(), **entries, "versions": versions}
    to_json(manifest)  # what cannot be stored fails here, before there is a folder
    claim_folder(file.parent, advice)
    try:
        manifest["env"]["files"] = setup.copy_models(file.parent)
        write_atomically(file, to_json(manifest))
    except (OSError, ValueError):
        shutil.rmtree(file.parent / "model", ignore_errors=True)  # leave it empty, for another try
        raise


def read_manifest(file: Path, what: str) -> tuple[dict[str, Any], EnvSetup]:
    if not file.is_file():
        raise FileNotFoundError(f"{file.parent} is not {what}: it has no {file.name}.")
    try:
        manifest = json.loads(file.read_text(encoding="utf-8-sig"))
        version = int(manifest["format"])
        setup = EnvSetup.from_dict(manifest["env"], file.parent) if version <= FORMAT else None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is damaged ({type(error).__name__}: {error}).") from None
    if setup is None:
        raise ValueError(
            f"{file} has format {version}, and this holdstep reads up to {FORMAT}. Upgrade "
            "holdstep."
        )
    return manifest, setup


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
    def open(cls, folder: str | os.PathLike[str]) -> "Run":
        return cls(Path(folder), *read_manifest(Path(folder) / "run.json", "a run folder"))

    def extend(self, steps: int) -> None:
        """Record a new total of steps, so that a later resume goes on to it."""
        self.manifest["settings"]["steps"] = steps
        write_atomically(self.folder / "run.json", to_json(self.manifest))

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.npz"

    def save(self, steps: int, network: Network, learner: dict[str, Any]) -> None:
        """One file holds the policy and the learner, so the two can never be out of step."""
        arrays = {f"learner/{name}": value for name, value in learner.items()}
        write_arrays(self.checkpoint, {"steps": steps, **network.to_arrays(), **arrays})

    def load(self) -> tuple[int, Network, dict[str, np.ndarray]]:
        if not self.checkpoint.is_file():
            raise FileNotFoundError(f"{self.folder} has no checkpoint.npz. Train it with --resume.")
        try:
            with np.load(self.checkpoint, allow_pickle=False) as file:
                arrays = dict(file)
            learner = {
                name.removeprefix("learner/"): value
                for name, value in arrays.items()
                if name.startswith("learner/")
            }
            return int(arrays["steps"]), Network.from_arrays(arrays), learner
        except (
            ValueError,
            KeyError,
            EOFError,
            TypeError,
            NotImplementedError,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(
                f"{self.checkpoint} is damaged ({type(error).__name__}). Restore it from a copy."
            ) from None
