"""`kalman`: the filter of `ekf` on the model's linearisation about the task's set point."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.ekf import Ekf
from holdstep.physics.arrays import Array, times
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import Advance
from holdstep.physics.model import split_state
from holdstep.physics.trim import trim


@dataclass(frozen=True)
class Kalman(Ekf):
    """It corrects at each sample's time and predicts through the delay, with no physics step."""

    def drawback(self, setup: Setup) -> None:
        """It takes no physics step, so it stays fast on a large model."""

    def plant(self, setup: Setup) -> LinearPlant:
        return setup.cached(LinearPlant, lambda: LinearPlant(setup))

    def rollout(self, setup: Setup, belief: Any, ctrl: Array, **options: Any) -> Advance:
        """The model's error acts as a change of the commands."""
        learner = self.learner(setup)
        if belief.error is not None and learner.plain.any():
            model = setup.model
            gains = learner.actuator_gains(belief.error)[:, None]
            force = (gains - 1) * learner.actuator_forces(belief.sim[:, None], ctrl)
            gear, gain = (
                np.where(x, x, 1) for x in (model.actuator_gear[:, 0], model.actuator_gainprm[:, 0])
            )
            ctrl = ctrl + (force + belief.error.force[:, None, learner.dofs] / gear) * (
                learner.plain / gain
            )
        return self.plant(setup).advance(belief.sim, ctrl, ctrl.shape[1], **options)


class LinearPlant:
    """x' = A x + B u + c for each substep, with the `start` and `advance` of an `Engine`."""

    state = slice(None)

    def __init__(self, setup: Setup) -> None:
        model = setup.needs_dynamics("Kalman").model
        if setup.set_point is None:
            raise ValueError(
                "kalman linearises about a set point, and this task has none. Use observer or ekf, "
                "or give the task a set_point."
            )
        if len(setup.neutral) > model.nu:
            raise ValueError(
                "kalman has no model of commands to mocap bodies. Use observer or ekf."
            )
        self.xp = setup.xp
        dynamics = Dynamics(model, keyframe=setup.needs_dynamics("Kalman").keyframe)
        self.origin, self.trim = trim(dynamics, setup.set_point)
        engine = dynamics.engine
        self.space = dynamics.engine.space
        qpos, qvel, act = split_state(model, self.origin)
        self.a, b, self.c, self.d = dynamics.linearize(qpos, qvel, self.trim, act, sensors=True)
        drift = self.space.minus(
            np, np.concatenate(dynamics.step(qpos, qvel, self.trim, act)), self.origin
        )
        self.b = np.column_stack([b, drift])  # the last input is a constant 1
        sim = engine.start(self.origin[None], self.trim[None])
        self.reads = engine.derive(sim, ("sensordata",))["sensordata"][0]
        self._responses = functools.cache(self._respond)

    def _respond(self, substeps: int, traced: bool) -> tuple[np.ndarray, np.ndarray]:
        """A^k for k up to `substeps`, and the matrix from all inputs to the trace or to its end."""
        powers = np.stack([np.linalg.matrix_power(self.a, k) for k in range(substeps + 1)])
        ends = np.arange(1, substeps + 1) if traced else np.array([substeps])
        since = ends[:, None] - 1 - np.arange(substeps)
        blocks = (powers @ self.b)[np.maximum(since, 0)] * (since >= 0)[..., None, None]
        return powers, blocks.swapaxes(1, 2).reshape(len(ends) * len(self.a), -1)

    def start(self, state: Array, ctrl: Array) -> Array:
        return state

    def advance(
        self,
        sim: Array,
        ctrl: Array,
        substeps: int,
        *,
        skip: Array | None = None,
        states: bool = False,
        sensordata: bool = False,
    ) -> Advance:
        xp = self.xp
        n = len(sim)
        skip = xp.zeros(n, np.int32) if skip is None else skip
        traced = states or sensordata
        powers, response = self._responses(substeps, traced)
        start = self.space.minus(xp, sim, xp.asarray(self.origin))
        inputs = xp.concatenate([ctrl - self.trim, xp.ones((n, substeps, 1))], axis=2)
        inputs = inputs * (np.arange(substeps) >= skip[:, None])[..., None]
        free = times(xp, powers.reshape(-1, len(self.a)), start).reshape(n, substeps + 1, -1)
        ends = np.arange(1, substeps + 1) if traced else np.array([substeps])
        free = free[xp.arange(n)[:, None], xp.maximum(ends - skip[:, None], 0)]
        trace = free + times(xp, response, inputs.reshape(n, -1)).reshape(free.shape)
        reads = None
        if sensordata:
            held = xp.concatenate([inputs, inputs[:, -1:]], axis=1)[..., :-1]
            reads = (
                self.reads
                + xp.concatenate([start[:, None], trace], axis=1) @ self.c.T
                + held @ self.d.T
            )
        trace = self.space.plus(xp, xp.asarray(self.origin), trace)
        return Advance(trace[:, -1], self.xp.zeros(len(trace), bool), {}, trace, reads)
