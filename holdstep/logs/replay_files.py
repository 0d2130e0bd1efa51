"""A replayed log as CSV and as a plot."""

from pathlib import Path

import mujoco
import numpy as np
from matplotlib.figure import Figure

from holdstep.estimators.replaying import Replay
from holdstep.loop.describe import state_entries
from holdstep.storage.files import to_csv, write_atomically, write_figure

FILES = ("replay.csv", "replay.png")
_MOST_PLOTS = 12


def write_replay(result: Replay, model: mujoco.MjModel, logged: np.ndarray, folder: Path) -> None:
    """`logged` is the log's own qpos, with NaN for what it lacks, to draw behind the estimate."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = state_entries(model)
    rows = np.column_stack([result.time, result.qpos, result.qvel, result.act]).tolist()
    write_atomically(
        folder / FILES[0], to_csv([["time", *(entry.name for entry in entries)], *rows])
    )
    shown = min(model.nq, _MOST_PLOTS)
    figure = Figure(figsize=(9, 1 + 1.6 * shown), layout="constrained")
    plots = figure.subplots(shown, sharex=True, squeeze=False)[:, 0]
    for k, axes in enumerate(plots):
        axes.plot(result.time, logged[:, k], ".", color="silver", markersize=4, label="logged")
        axes.plot(result.time, result.qpos[:, k], linewidth=1, label="estimated")
        axes.set_ylabel(f"{entries[k].name}\n{entries[k].unit}", parse_math=False)
    plots[0].legend(loc="upper right")
    plots[-1].set_xlabel("time (s)")
    write_figure(folder / FILES[1], figure)
