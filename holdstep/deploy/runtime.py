"""`Runtime`: an exported policy and its estimator on the robot, with neither JAX nor torch."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.deploy.onnx_policy import read_export
from holdstep.envs.session import checked_action
from holdstep.estimators.base import Estimate
from holdstep.estimators.receiver import Receiver, Sample
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.perception import Perception
from holdstep.physics.arrays import Array, tree_map

LONGEST_GAP = 25  # missed ticks that are caught up with
RATE_TOLERANCE = 0.15  # of the mean tick, over about `LONGEST_GAP` of them


class Runtime:
    """Call `step` once every `dt` seconds. It runs the very code that built the observations."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        setup, self._policy = read_export(Path(folder))
        blueprint = Blueprint(setup.config().replace(backend="cpu"))
        self._setup = blueprint.setup(blueprint.dynamics())
        self._perception = Perception(blueprint, self._setup)
        self._channels = {channel.name: channel for channel in blueprint.channels}
        self._even = blueprint.estimator.needs_even_ticks
        self.task, self.dt = blueprint.task, blueprint.clock.dt
        self.sensors = {name: channel.space.size for name, channel in self._channels.items()}
        self.reset()

    def reset(self) -> None:
        """Start anew: the next `step` needs a reading from every sensor."""
        self._state: Any = None
        self._action = np.zeros((1, len(self._perception.action_bounds[0])))
        self._goal: Array = None if self._perception.goal_size else np.zeros((1, 0))
        self._time, self._mean_tick, self._newest = 0.0, self.dt, dict[str, float]()

    @property
    def estimate(self) -> Estimate | None:
        return self._state and tree_map(lambda x: x[0].copy(), self._state.estimate)

    @property
    def age(self) -> dict[str, float]:
        """Seconds from each sensor's newest sample to the last step. Watch it for a dead sensor."""
        return {name: self._time - at for name, at in self._newest.items()}

    @property
    def ctrl(self) -> np.ndarray:
        """The last action as MuJoCo's `ctrl`, before any `gear`."""
        return np.array(self.task.to_ctrl(self._action)[0])

    def step(
        self, readings: Mapping[str, Any], time: float, goal: Array = None, applied: Array = None
    ) -> np.ndarray:
        """The action for `time`, in seconds on any steady clock.

        `readings` holds, by sensor name, what has arrived since the last step: a value, which is
        taken to be the sensor's mean delay old, or a list of (sample time, value) tuples. `goal`
        holds until it is given again. `applied` is the last action, if it was overridden.
        """
        time, size = checks.number("time", time, -math.inf), self._perception.goal_size
        samples = {name: self._new_samples(name, given, time) for name, given in readings.items()}
        goal = self._goal if goal is None else _vector("goal", goal, size)[None]
        if goal is None:
            raise ValueError(f"This task needs a goal of {size} numbers at the first step.")
        action = self._action
        if applied is not None:
            action = self._perception.clip(checked_action(applied, action.shape[1:])[None])
        if self._state is None:
            self._begin(samples, time, goal)
        else:
            self._advance(samples, time, goal, action)
        for name, got in samples.items():
            self._newest[name] = max([self._newest.get(name, -math.inf), *(at for at, _ in got)])
        self._time, self._goal = time, goal
        self._action = self._perception.clip(self._policy(self._obs))
        return self._action[0].copy()

    def _begin(self, samples: dict[str, list[Sample]], time: float, goal: Array) -> None:
        if missing := ", ".join(name for name in self._channels if not samples.get(name)):
            raise ValueError(
                f"The first step needs a reading from every sensor, and lacks: {missing}."
            )
        self._receiver = Receiver(tuple(self._channels.values()))
        packets = self._receiver.start({name: got[-1] for name, got in samples.items()}, time)
        self._state, frame = self._perception.init(packets, goal, self._action)
        self._obs = self._perception.with_history(frame, self._action, None)

    def _advance(
        self, samples: dict[str, list[Sample]], time: float, goal: Array, action: Array
    ) -> None:
        ticks = max(1, round((time - self._time) / self.dt))
        dt = (time - self._time) / ticks
        mean_tick = self._mean_tick + (dt - self._mean_tick) / LONGEST_GAP
        if dt <= 0 or ticks > LONGEST_GAP or abs(mean_tick / self.dt - 1) > RATE_TOLERANCE:
            raise ValueError(
                f"time went from {self._time} to {time}, and the policy needs a step every "
                f"{self.dt:g} seconds. Keep that rate, and call reset() after a pause of more "
                f"than {LONGEST_GAP} ticks."
            )
        self._mean_tick = mean_tick
        for name, got in samples.items():
            for sample in got:
                self._receiver.add(name, sample)
        perception, ctrl = self._perception, self.task.to_ctrl(action)
        perception.setup = self._setup if self._even else self._setup.with_dt(dt)
        for back in reversed(range(ticks)):  # the action was held through any missed tick
            now = time - back * dt
            # An estimator that predicts has no place for a packet that comes much too early.
            packets = self._receiver.take(
                now, now + self.dt / 4 if self._even else math.inf if not back else now
            )
            self._state, frame = perception.update(self._state, packets, goal, action, ctrl)
            self._obs = perception.with_history(frame, action, self._obs)

    def _new_samples(self, name: str, given: Any, time: float) -> list[Sample]:
        """The samples in `given`, checked, oldest first, and without a repeat of the last one."""
        channel = self._channels[checks.choose("sensor", name, self._channels)]
        sensor, samples = channel.sensor, []
        if not (isinstance(given, list) and all(isinstance(item, tuple) for item in given)):
            given = [(time - sensor.mean_delay, given)]
        oldest = sensor.longest_delay + 1 / (sensor.rate_hz or math.inf) + 2 * LONGEST_GAP * self.dt
        for at, value in given:
            at = checks.number(f"The sample time of {name!r}", at, -math.inf)
            if abs(at - self._newest.get(name, math.inf)) > 1e-6:
                if not -self.dt <= time - at <= oldest:
                    raise ValueError(
                        f"A sample of {name!r} is stamped {at}, at time {time}. Put both on one "
                        "clock, in seconds."
                    )
                samples.append((at, _vector(f"A reading of {name!r}", value, channel.space.size)))
        return sorted(samples, key=lambda sample: sample[0])


def _vector(what: str, value: Array, size: int) -> np.ndarray:
    try:
        vector = np.array(value, float, ndmin=1)
        if vector.shape == (size,) and np.isfinite(vector).all():
            return vector
    except (TypeError, ValueError):
        what += ", alone or in a list of (sample time, value) tuples,"
    raise ValueError(f"{what} must be {size} finite numbers, not {value!r}.")
