"""Jacobians of the held tick, and a check of how far they hold."""

from dataclasses import dataclass

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.engine import Engine
from holdstep.physics.keyframes import Keyframe, find_keyframe
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import ctrl_bounds, split_state, without_history


def linearize(
    engine: Engine, model: mujoco.MjModel, substeps: int, sensors: bool, sim: Array
) -> tuple[Array, ...]:
    """(A, B), and (C, D) with `sensors`.

    `engine` must not clamp controls: they are clamped here to the limits of `model`, so that one
    exactly at its limit keeps its whole derivative, and one beyond it has none.
    """
    xp = engine.xp
    nx = engine.space.dim
    ctrl = sim[:, engine.ctrl]
    clamped = xp.clip(ctrl, *ctrl_bounds(model))
    reached = engine.advance(sim, clamped, substeps)

    def outputs(engine: Engine, inputs: tuple[Array, ...], offset: Array) -> Array:
        sim, ctrl, origin = inputs
        ctrl = ctrl + offset[:, nx:]
        state = engine.space.plus(xp, sim[:, engine.state], offset[:, :nx])
        sim = engine.flow.assign(sim, (engine.state, state), (engine.ctrl, ctrl))
        moved = engine.space.minus(
            xp, engine.advance(sim, ctrl, substeps).sim[:, engine.state], origin
        )
        if not sensors:
            return moved
        return xp.concatenate([moved, engine.derive(sim, ("sensordata",))["sensordata"]], axis=1)

    inputs = (sim, clamped, reached.sim[:, engine.state])
    jacobian = engine.jacobian(outputs, inputs, nx + model.nu)
    jacobian = xp.where(reached.diverged[:, None, None], np.nan, jacobian)
    by_state = jacobian[..., :nx]
    by_ctrl = jacobian[..., nx:] * (ctrl == clamped)[:, None]
    matrices = by_state[:, :nx], by_ctrl[:, :nx], by_state[:, nx:], by_ctrl[:, nx:]
    return matrices if sensors else matrices[:2]


@dataclass(frozen=True)
class Check:
    """The result of `Dynamics.check_linearization`, with one entry for each size of dx."""

    sizes: np.ndarray
    errors: np.ndarray  # the largest |f(x + dx) - f(x) - A dx| over the directions tried
    relative_errors: np.ndarray  # the same, divided by |A dx|
    switched: np.ndarray  # whether some dx changed which contacts or limits act

    @property
    def orders(self) -> np.ndarray:
        """The slope of log error against log size, between sizes: 2 or more where smooth."""
        return np.diff(np.log(np.maximum(self.errors, 1e-300))) / np.diff(np.log(self.sizes))

    @property
    def valid_up_to(self) -> float:
        """The largest size below which no contact or limit switched; 0 if there is none."""
        return float(
            self.sizes[self.sizes < self.sizes[self.switched].min(initial=np.inf)].max(initial=0)
        )

    def __str__(self) -> str:
        lines = ["size      error     relative  order"]
        orders = ["", *(f"{order:.1f}" for order in self.orders)]
        for k, size in enumerate(self.sizes):
            note = "  broken by a contact or limit switch" if self.switched[k] else ""
            lines.append(
                f"{size:<9.1e} {self.errors[k]:<9.1e} {self.relative_errors[k]:<9.1e} "
                f"{orders[k]:<5}{note}"
            )
        return "\n".join(line.rstrip() for line in lines)


def check(
    model: mujoco.MjModel,
    keyframe: Keyframe,
    substeps: int,
    state: np.ndarray,
    ctrl: np.ndarray,
    transition: np.ndarray,
    sizes: np.ndarray,
) -> Check:
    """Compare `transition` with plain MuJoCo, along a few fixed random directions."""
    model, space = without_history(model), Manifold.of_state(model)
    data = mujoco.MjData(model)

    def run(start: np.ndarray) -> tuple[np.ndarray, list[object]]:
        mujoco.mj_resetDataKeyframe(model, data, find_keyframe(model, keyframe))
        data.qpos, data.qvel, data.act = split_state(model, start)
        data.ctrl = ctrl
        constraints: list[object] = []
        for _ in range(substeps):
            mujoco.mj_step(model, data)
            constraints.append((data.contact.geom.tolist(), data.efc_state.tolist()))
        return np.concatenate([data.qpos, data.qvel, data.act]), constraints

    origin, constraints = run(state)
    directions = np.random.default_rng(0).normal(size=(4, space.dim))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    errors, scales, switched = (np.zeros((len(sizes), 8)) for _ in range(3))
    for k, size in enumerate(sizes):
        for j, dx in enumerate(size * np.concatenate([directions, -directions])):
            reached, active = run(space.plus(np, state, dx))
            errors[k, j] = np.linalg.norm(space.minus(np, reached, origin) - transition @ dx)
            scales[k, j] = np.linalg.norm(transition @ dx)
            switched[k, j] = active != constraints
    return Check(sizes, errors.max(axis=1), (errors / scales).max(axis=1), switched.max(axis=1) > 0)
