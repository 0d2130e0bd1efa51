"""Custom: the user's own model, with the task's functions as keywords."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from holdstep import checks
from holdstep.checks import resolve
from holdstep.physics.model import ModelSource, load_model
from holdstep.signals.channel import bind, named_sensors
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor
from holdstep.tasks.base import Task

Function = Callable[..., Any] | str | None  # or its name, as "module:function"


class Custom(Task):
    """By default it observes (qpos, qvel, act), its action is `ctrl`, and its reward is zero.

    Its reward is for one tick at `reward_hz`, which is by default the `control_hz` given.
    """

    def __init__(
        self,
        model: ModelSource | None = None,
        control_hz: float | None = None,
        reset: Function = None,
        observe: Function = None,
        reward: Function = None,
        terminated: Function = None,
        success: Function = None,
        needs: Sequence[str] = (),
        set_point: Sequence[float] | None = None,
        reward_hz: float | None = None,
    ) -> None:
        if model is None:
            raise ValueError("holdstep/Custom-v0 needs a model, as in model='robot.xml'.")
        self.mjcf, self.set_point = model, None if set_point is None else np.atleast_1d(set_point)
        self.control_hz = (
            control_hz if reward_hz is None else checks.positive("reward_hz", reward_hz)
        )
        self.needs = (needs,) if isinstance(needs, str) else tuple(needs)
        given = {
            "reset": reset,
            "observe": observe,
            "reward": reward,
            "terminated": terminated,
            "success": success,
        }
        for name, function in given.items():
            if function is not None:
                if isinstance(function, str):
                    function = resolve(function)
                if not callable(function):
                    raise ValueError(f"{name} must be a function, not {function!r}.")
                setattr(self, name, function)

    def load(self) -> mujoco.MjModel:
        model = load_model(self.mjcf, self.needs)
        if self.set_point is not None and np.shape(self.set_point) != (model.nq,):
            raise ValueError(
                f"set_point must be a qpos of {model.nq} numbers, not {self.set_point!r}."
            )
        return model

    def realistic(self) -> Profile:
        """The MJCF's own sensors, with typical parts too unless those read every joint."""
        typical, own = (
            super().realistic(),
            tuple(Sensor(name) for name in named_sensors(self.model)),
        )
        read = [c.dofs for c in (bind(self.model, sensor) for sensor in own) if c.kind == "qpos"]
        return (
            Profile(own, typical.commands)
            if len(set().union(*read)) == self.model.nv
            else Profile(own + typical.sensors, typical.commands)
        )
