"""What training reports as it goes: a bar, CSV and TensorBoard logs, checkpoints and a curve."""

import collections
import csv
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tensorboard.summary import Writer
from tqdm import tqdm

from holdstep.storage.files import to_csv, write_atomically, write_figure
from holdstep.storage.network import Network
from holdstep.storage.runs import Run

RECENT = 20  # the least number of episodes in a reported mean
_COLUMNS = ("steps", "seconds", "return", "length")


class Job(NamedTuple):
    """A stretch of training, from the step `first` of a run."""

    run: Run
    settings: dict[str, Any]
    env_seed: int
    first: int
    stored: dict[str, np.ndarray] | None  # the learner's arrays, when it resumes
    until: float | None  # a mean return that ends it early
    checkpoint_seconds: float


class Progress:
    def __init__(self, job: Job) -> None:
        run, first, last = job.run, job.first, job.settings["steps"]
        self.run, self.steps, self.last, self.until = run, first, last, job.until
        self._period, self._saved_at = job.checkpoint_seconds, time.monotonic()
        self._file = run.folder / "progress.csv"
        self._rows = self._rows_up_to(first)
        self._began = time.monotonic() - (self._rows[-1][1] if self._rows else 0)
        self._recent: collections.deque[tuple[float, float]] = collections.deque(maxlen=RECENT)
        self._board = Writer(str(run.folder / "tensorboard"))
        self._bar = tqdm(total=last, initial=first, unit=" steps", unit_scale=True, disable=None)

    def _rows_up_to(self, steps: int) -> list[list[float]]:
        if not self._file.is_file():
            return []
        with self._file.open(newline="", encoding="utf-8-sig") as file:
            rows = [[float(cell) for cell in row] for row in list(csv.reader(file))[1:]]
        return [[int(row[0]), *row[1:]] for row in rows if row[0] <= steps]

    def report(
        self,
        steps: int,
        episodes: list[tuple[float, float]],
        snapshot: Callable[[], tuple[Network, dict[str, Any]]],
    ) -> bool:
        """Take the (return, length) of the episodes just ended. Returns whether to go on."""
        self._bar.update(steps - self.steps)
        self.steps, reached = steps, False
        self._recent.extend(episodes)
        if episodes:
            mean, length = np.mean(
                episodes if len(episodes) > RECENT else self._recent, axis=0
            ).tolist()
            self._rows.append(
                [steps, round(time.monotonic() - self._began, 2), round(mean, 3), round(length, 1)]
            )
            self._bar.set_postfix_str(f"return {mean:.1f}", refresh=False)
            self._board.add_scalar("episode/return", mean, steps)
            self._board.add_scalar("episode/length", length, steps)
            reached = self.until is not None and len(self._recent) == RECENT and mean >= self.until
        finished = reached or steps >= self.last
        if finished or time.monotonic() - self._saved_at >= self._period:
            self.run.save(steps, *snapshot())
            write_atomically(self._file, to_csv([_COLUMNS, *self._rows]))
            self._board.flush()
            self._saved_at = time.monotonic()
        return not finished

    def close(self) -> None:
        self._bar.close()
        self._board.close()

    def draw(self) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.add_subplot(xlabel="env steps", ylabel="return of training episodes")
        axes.plot([row[0] for row in self._rows], [row[2] for row in self._rows])
        axes.grid(alpha=0.3)
        write_figure(self.run.folder / "curve.png", figure)
