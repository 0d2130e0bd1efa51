"""The keywords that every interface takes, as one frozen record."""

import copy
import dataclasses
import inspect
import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.checks import Range, is_file
from holdstep.estimators.base import Estimator
from holdstep.loop.plain import as_estimator, decode
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import ModelSource
from holdstep.physics.refusals import BACKENDS
from holdstep.signals.camera import Camera, split_cameras
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile, profile_of
from holdstep.tasks.base import Task, load_task

RENDER_MODES = ["human", "rgb_array"]
LONGEST_HISTORY = 256
EVERY = "*"
ENDLESS = -1  # as max_episode_steps, which is Gymnasium's way to ask for no limit
MODEL_KEYWORDS = ("model", "xml_file")
# The keywords that add to `sensors`.
LOOP_EFFECTS = ("sensor_delay", "sensor_noise", "action_delay", "action_jitter", "action_dropout")


@dataclass(frozen=True)
class Config:
    """docs/tick.md gives the meaning of each keyword."""

    task: type[Task]
    task_keywords: dict[str, Any] = field(default_factory=dict)
    model: ModelSource | None = None
    keyframe: Keyframe = None
    control_hz: float | None = None
    physics_hz: float | None = None
    substeps: int | None = None
    integrator: str | None = None
    episode_seconds: float | None = None
    max_episode_steps: int | None = None
    sensors: str | Profile | None = None
    cameras: Sequence[Camera] = ()
    sensor_delay: float | Range = 0.0
    sensor_noise: dict[str, float] = field(default_factory=dict)
    action_delay: float | Range = 0.0
    action_jitter: float = 0.0
    action_dropout: float = 0.0
    estimator: Estimator | None = None
    lookahead: bool | None = None
    assume: dict[str, Any] | None = None
    randomize: dict[str, Any] | None = None
    curriculum: dict[str, ArrayLike] | None = None
    history: int = 0
    qderiv: bool = False
    flat_info: bool = False
    backend: str = "cpu"
    compiled: bool | None = None
    render_mode: str | None = None
    width: int = 480
    height: int = 480
    camera_name: str | None = None
    camera_id: int | None = None

    def __post_init__(self) -> None:
        for name in ("control_hz", "physics_hz"):
            if getattr(self, name) is not None:
                checks.positive(name, getattr(self, name))
        if self.episode_seconds not in (None, math.inf):
            checks.positive("episode_seconds", self.episode_seconds)
        if self.max_episode_steps not in (None, ENDLESS):
            checks.count("max_episode_steps", self.max_episode_steps)
        if not isinstance(self.randomize, dict | None):
            raise ValueError(
                f"randomize must be a dict such as {{'mass': (0.9, 1.1)}}, not {self.randomize!r}."
            )
        if not isinstance(self.curriculum, dict | None):
            raise ValueError(f"curriculum must be a dict of values, not {self.curriculum!r}.")
        if not np.iterable(self.cameras) or not all(isinstance(c, Camera) for c in self.cameras):
            raise ValueError(f"cameras must be a list of Camera, not {self.cameras!r}.")
        if self.substeps is not None:
            checks.count("substeps", self.substeps)
        if self.render_mode is not None:
            checks.choose("render_mode", self.render_mode, RENDER_MODES)
        for name in ("qderiv", "flat_info"):
            _check_kind(name, getattr(self, name), False)
        for name in ("compiled", "lookahead"):
            if getattr(self, name) is not None:
                _check_kind(name, getattr(self, name), False)
        checks.choose("backend", self.backend, [*BACKENDS, "auto"])
        checks.count("history", self.history, 0, LONGEST_HISTORY)
        checks.count("width", self.width, 1, 8192)
        checks.count("height", self.height, 1, 8192)
        clean = {
            "sensors": as_profile(self.sensors),
            "sensor_delay": checks.number_or_span("sensor_delay", self.sensor_delay),
            "sensor_noise": as_noise(self.sensor_noise),
            "action_delay": self.link.delay,
            "assume": _checked_assumptions(self.assume),
            "estimator": None if self.estimator is None else as_estimator(self.estimator),
        }
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_keywords(cls, task: type[Task] | str, **keywords: Any) -> Config:
        """Sort a user's keywords into the common ones and the task's own."""
        task = load_task(decode(task))
        own = inspect.signature(task).parameters
        keywords = split_cameras({name: decode(value) for name, value in keywords.items()})
        for name, value in keywords.items():
            checks.keyword(task.__name__, name, [*COMMON_KEYWORDS, *own])
            if name in own:
                _check_kind(name, value, own[name].default)
        for name in keywords.keys() & MODEL_KEYWORDS:
            keywords[name] = _pinned(keywords[name])
        if isinstance(assume := keywords.get("assume"), dict) and "model" in assume:
            keywords["assume"] = assume | {"model": _pinned(assume["model"])}
        common = {name: value for name, value in keywords.items() if name in COMMON_KEYWORDS}
        # A task may take a common keyword too, as Custom does to set its default rate.
        return cls(task, {name: value for name, value in keywords.items() if name in own}, **common)

    @property
    def link(self) -> Link:
        return Link(self.action_delay, self.action_jitter, self.action_dropout)

    @property
    def ranges(self) -> dict[str, Any]:
        """The profile's, with those of `randomize` in their place."""
        return getattr(self.sensors, "randomize", {}) | (self.randomize or {})

    def replace(self, **changes: Any) -> Config:
        return dataclasses.replace(self, **changes)


COMMON_KEYWORDS = [f.name for f in dataclasses.fields(Config) if not f.name.startswith("task")]


def _pinned(source: Any) -> Any:
    """A model's source in a form that no later edit or change of folder reaches."""
    if isinstance(source, mujoco.MjModel):
        return copy.copy(source)
    if isinstance(source, mujoco.MjSpec):
        return source.copy()
    if isinstance(source, str | os.PathLike) and is_file(source):
        return str(Path(source).expanduser().resolve())
    return source


def _checked_assumptions(assume: Any) -> dict[str, Any] | None:
    if isinstance(assume, str) and assume == "stored":
        raise ValueError("assume='stored' is for a run or an export, which has a stored belief.")
    if not isinstance(assume, dict | None):
        raise ValueError(f"assume must be a dict such as {{'sensor_delay': 0.04}}, not {assume!r}.")
    for name in assume or ():
        checks.choose("assume key", name, ("model", "sensors", *LOOP_EFFECTS))
    if assume and "sensors" in assume:
        return assume | {"sensors": as_profile(assume["sensors"])}
    return assume or None


def as_profile(sensors: Any) -> str | Profile | None:
    """What the `sensors` keyword holds, with any file read."""
    named = sensors is None or (isinstance(sensors, str) and sensors in ("ideal", "realistic"))
    return sensors if named else profile_of(sensors)


def _check_kind(name: str, value: Any, default: Any) -> None:
    """Hold a task's keyword to the kind of its default: a flag, a number or a range."""
    if isinstance(default, bool):
        fits = isinstance(value, bool | np.bool_) or value in (0, 1)
        kind = "True or False"
    elif isinstance(default, float):
        fits = isinstance(value, numbers.Real) and not math.isnan(value)
        kind = "a number"
    elif isinstance(default, tuple) and default and isinstance(default[0], float):
        fits = np.shape(value) == np.shape(default) and np.asarray(value).dtype.kind in "if"
        fits = fits and not np.isnan(value).any()
        kind = f"{len(default)} numbers"
        if name.endswith("_range") and len(default) == 2:
            fits = fits and value[0] <= value[1]
            kind = "2 numbers, low and then high"
    else:
        return
    if not fits:
        raise ValueError(f"{name} must be {kind}, not {value!r}.")


def as_noise(noise: Any) -> dict[str, float]:
    """Standard deviations by source or name, with the one for every sensor under `EVERY`."""
    if not isinstance(noise, dict):
        return {EVERY: checks.number("sensor_noise", noise)}
    return {key: checks.number(f"sensor_noise[{key!r}]", value) for key, value in noise.items()}
