"""What training reports as it goes: a bar, CSV and TensorBoard logs, checkpoints and a curve."""

import collections
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from tensorboard.summary import Writer
from tqdm import tqdm

from holdstep.storage.files import to_csv, write_atomically, write_figure
from holdstep.storage.network import Network
from holdstep.storage.runs import Run
from holdstep.train.settings import Settings

RECENT = 20  # the least number of episodes in a reported mean
_COLUMNS = ("steps", "seconds", "return", "length", "diverged")
Snapshot = Callable[[], tuple[Network, dict[str, Any]]]


@dataclass
class Status:
    """What a callback of `train` is given after each update. It may change the last two."""

    steps: int
    mean_return: float | None  # of the latest training episodes, once some have ended
    terms: dict[str, float]  # of the reward, as their means over an episode
    curriculum: dict[str, ArrayLike] = field(default_factory=dict)  # new values to go on with
    stop: bool = False


class Job(NamedTuple):
    """A stretch of training, from the step `first` of a run."""

    run: Run
    settings: Settings
    env_seed: int
    first: int
    stored: dict[str, np.ndarray] | None  # the learner's arrays, when it resumes
    until: float | None  # a mean return that ends it early
    checkpoint_seconds: float
    callback: Callable[[Status], object] | None


class Ended(NamedTuple):
    """Episodes that have ended."""

    episodes: list[tuple[float, float]]  # the return and the length of each
    diverged: int  # how many of them did
    terms: dict[str, float]  # each term of the reward, as the mean of its sums over an episode


class Progress:
    """A context manager. Leaving it by Ctrl-C saves a checkpoint."""

    def __init__(self, job: Job, snapshot: Snapshot) -> None:
        self.run = job.run
        self.steps = job.first
        self.last = job.settings.steps
        self.until = job.until
        self._snapshot = snapshot
        self._period = job.checkpoint_seconds
        self._saved_at = time.monotonic()
        self._rows = [row for row in self.run.progress() if row["steps"] <= job.first]
        self._began = time.monotonic() - (self._rows[-1]["seconds"] if self._rows else 0)
        self._recent: collections.deque[tuple[float, float]] = collections.deque(maxlen=RECENT)
        self._ended = self._diverged = 0
        self._callback = job.callback
        self.curriculum: dict[str, ArrayLike] = {}  # what the callback has just set
        self._terms: dict[str, float] = {}
        self._best_return = self.run.best_return()
        self._best: tuple[int, Network] | None = None  # until it is saved
        self._board = Writer(str(self.run.folder / "tensorboard"))
        self._bar = tqdm(
            total=self.last, initial=job.first, unit=" steps", unit_scale=True, disable=None
        )

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._bar.close()
        try:
            if kind is KeyboardInterrupt:
                self._save()
                folder = shlex.quote(str(self.run.folder))
                print(
                    f"Stopped, with a checkpoint at {self.steps:,} steps. To go on: holdstep train "
                    f"{self.run.setup.env_id} --out {folder} --resume",
                    file=sys.stderr,
                )
        finally:
            self._board.close()
        if self._diverged:
            print(
                f"{self._diverged:,} of {self._ended:,} episodes diverged: the simulation blew up, "
                "or the reward or the observation was NaN. progress.csv shows when.",
                file=sys.stderr,
            )
        if kind is None:
            self._draw()

    def report(self, steps: int, ended: Ended) -> bool:
        """Take in the episodes that have ended since the last report. Returns whether to go on."""
        self._bar.update(steps - self.steps)
        self.steps = steps
        reached = bool(ended.episodes) and self._log(ended)
        finished = reached or steps >= self.last
        if self._callback:
            mean = self._rows[-1]["return"] if self._rows else None
            self._callback(status := Status(steps, mean, dict(self._terms)))
            self.curriculum = status.curriculum
            finished |= status.stop
        if finished or time.monotonic() - self._saved_at >= self._period:
            self._save()
        return not finished

    def _log(self, ended: Ended) -> bool:
        """Returns whether the return has reached `until`."""
        self._recent.extend(ended.episodes)
        self._ended += len(ended.episodes)
        self._diverged += ended.diverged
        episodes = ended.episodes if len(ended.episodes) > RECENT else self._recent
        mean, length = np.mean(episodes, axis=0).tolist()
        scores = {"return": round(mean, 3), "length": round(length, 1), "diverged": ended.diverged}
        scores |= {name: round(total, 4) for name, total in ended.terms.items()}
        self._terms = ended.terms
        if mean > self._best_return and len(self._recent) == RECENT:
            self._best_return = mean
            self._best = self.steps, self._snapshot()[0]
        seconds = round(time.monotonic() - self._began, 2)
        self._rows.append({"steps": self.steps, "seconds": seconds, **scores})
        for name, value in scores.items():
            self._board.add_scalar(f"episode/{name}", value, self.steps)
        warning = f", {self._diverged:,} diverged" * bool(self._diverged)
        self._bar.set_postfix_str(f"return {mean:.1f}{warning}", refresh=False)
        return self.until is not None and len(self._recent) == RECENT and mean >= self.until

    def _save(self) -> None:
        network, learner = self._snapshot()
        self.run.save(self.steps, network, learner)
        if self._best or self._best_return == -np.inf:
            self.run.save_best(*self._best or (self.steps, network), self._best_return)
            self._best = None
        columns = list(dict.fromkeys([*_COLUMNS, *(name for row in self._rows for name in row)]))
        cells = [
            [row.get(name, 0 if name == "diverged" else "") for name in columns]
            for row in self._rows
        ]
        write_atomically(self.run.progress_file, to_csv([columns, *cells]))
        self._board.flush()
        self._saved_at = time.monotonic()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.add_subplot(xlabel="env steps", ylabel="return of training episodes")
        axes.plot([row["steps"] for row in self._rows], [row["return"] for row in self._rows])
        axes.grid(alpha=0.3)
        write_figure(self.run.folder / "curve.png", figure)
