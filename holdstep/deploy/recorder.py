"""A log of what a `Runtime` was given and what it sent, as `identify` and `replay` read it."""

import csv
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import mujoco
import numpy as np

from holdstep.estimators.online import Sample
from holdstep.physics.manifold import SLIDE, joint_name
from holdstep.signals.channel import Channel


class Recorder:
    """Each episode gets a new folder, with a CSV file for the commands and one for each sensor.

    A step's rows are with the system before it returns, so a crash of the program loses none.
    """

    def __init__(self, folder: Path, model: mujoco.MjModel, channels: Sequence[Channel]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._episode: Path | None = None
        self._headers = {"commands": ["time", *(f"ctrl{k}" for k in range(model.nu))]}
        self._files = {channel.name: f"sensor{k}" for k, channel in enumerate(channels)}
        for channel in channels:
            self._headers[self._files[channel.name]] = [
                "time",
                "arrival",
                *_headings(model, channel),
            ]

    def end_episode(self) -> None:
        self._episode = None

    def command(self, time: float, ctrl: np.ndarray) -> None:
        self._append("commands", [[time, *ctrl.tolist()]])

    def readings(self, arrival: float, samples: Mapping[str, list[Sample]]) -> None:
        for name, got in samples.items():
            self._append(self._files[name], [[at, arrival, *value.tolist()] for at, value in got])

    def _append(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        if self._episode is None:
            names = (self._folder / f"{k:04}" for k in itertools.count())
            self._episode = next(path for path in names if not path.exists())
            self._episode.mkdir()
        with (self._episode / f"{name}.csv").open("a", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([*[self._headers[name]] * (not file.tell()), *rows])


def _headings(model: mujoco.MjModel, channel: Channel) -> list[str]:
    source = channel.sensor.source
    joints = model.dof_jntid[channel.dofs]
    if source in ("qpos", "qvel") and (model.jnt_type[joints] >= SLIDE).all():
        return [f"{source}_{joint_name(model, joint)}" for joint in joints]
    return [f"{source}[{k}]" for k in range(channel.space.size)]
