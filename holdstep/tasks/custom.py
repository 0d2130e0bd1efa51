"""Custom: the user's own model, with the task's functions as keywords."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.checks import resolve
from holdstep.physics.model import ModelSource
from holdstep.signals.channel import bind, named_sensors
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor
from holdstep.tasks.base import Task
from holdstep.tasks.hooks import HOOKS
from holdstep.tasks.members import checked_needs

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
        main_body: int | str | None = None,
        payload_body: int | str | None = None,
        curriculum: dict[str, ArrayLike] | None = None,
        init_memory: Function = None,
        update_memory: Function = None,
        init_referee: Function = None,
        update_referee: Function = None,
        next_goal: Function = None,
        compute_reward: Function = None,
        info: Function = None,
        to_ctrl: Function = None,
        action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        given = dict(locals())
        if model is None:
            raise ValueError("holdstep/Custom-v0 needs a model, as in model='robot.xml'.")
        if to_ctrl is not None and action_bounds is None:
            raise ValueError("With to_ctrl, give the action's range, as in action_bounds=(-1, 1).")
        self._bounds = None if action_bounds is None else _checked_bounds(action_bounds)
        self.mjcf = model
        self.control_hz = (
            control_hz if reward_hz is None else checks.positive("reward_hz", reward_hz)
        )
        self.needs = checked_needs(needs)
        self.set_point = set_point
        self.main_body = main_body
        self.payload_body = payload_body
        self.curriculum = curriculum or {}
        for name in HOOKS:
            if (function := given.get(name)) is not None:
                if isinstance(function, str):
                    function = resolve(function)
                if not callable(function):
                    raise ValueError(f"{name} must be a function, not {function!r}.")
                setattr(self, name, function)

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        if self._bounds is None:
            return super().action_bounds()
        low, high = (end if end.ndim else np.full(self.model.nu, end) for end in self._bounds)
        return low, high

    def realistic(self) -> Profile:
        """The MJCF's own sensors, with typical parts too unless those read every joint."""
        typical = super().realistic()
        own = tuple(Sensor(name) for name in named_sensors(self.model))
        read = [c.dofs for c in (bind(self.model, sensor) for sensor in own) if c.kind == "qpos"]
        return (
            Profile(own, typical.commands)
            if len(set().union(*read)) == self.model.nv
            else Profile(own + typical.sensors, typical.commands)
        )


def _checked_bounds(given: Any) -> np.ndarray:
    bounds = checks.finite("action_bounds", given)
    if bounds.ndim not in (1, 2) or len(bounds) != 2 or (bounds[0] >= bounds[1]).any():
        raise ValueError(
            f"action_bounds must be (low, high), as two numbers or two lists, not {given!r}."
        )
    return bounds
