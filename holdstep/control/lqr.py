"""The linear-quadratic regulator about a set point."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from holdstep.control.agent import Agent
from holdstep.physics.arrays import Array, times
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import split_state
from holdstep.physics.trim import trim


class Regulator(NamedTuple):
    """ctrl = trim - gain (state - set point), with the difference in the tangent space."""

    gain: np.ndarray  # (nu, 2 nv + na)
    state: np.ndarray  # (nq + nv + na,): the set point, at rest
    trim: np.ndarray  # (nu,): the command that holds it
    poles: np.ndarray  # the closed loop's eigenvalues
    space: Manifold

    def __call__(self, state: Array) -> Array:
        return self.trim - times(np, self.gain, self.space.minus(np, np.asarray(state), self.state))


def lqr(
    dynamics: Dynamics, set_point: ArrayLike, Q: ArrayLike | None = None, R: ArrayLike | None = None
) -> Regulator:
    """Minimise the sum of x'Qx + u'Ru over ticks. Q and R are matrices, diagonals or numbers.

    By default Q weighs positions by 10 and velocities by 1, and R is 10 at the end of each
    actuator's range.
    """
    model = dynamics.model
    space = dynamics.engine.space
    state, ctrl = trim(dynamics, np.asarray(set_point))
    qpos, qvel, act = split_state(model, state)
    a, b = (np.asarray(matrix, float) for matrix in dynamics.linearize(qpos, qvel, ctrl, act))
    reach = np.where(model.actuator_ctrllimited, np.diff(model.actuator_ctrlrange)[:, 0] / 2, 1)
    q = _matrix(
        "Q", np.repeat([10, 1, 0], [model.nv, model.nv, model.na]) if Q is None else Q, space.dim
    )
    r = _matrix("R", 10 / reach**2 if R is None else R, model.nu)
    try:
        value = scipy.linalg.solve_discrete_are(a, b, q, r)
    except np.linalg.LinAlgError:
        raise ValueError(
            "No linear feedback stabilises this set point: some unstable motion is out of the "
            "actuators' reach."
        ) from None
    gain = np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
    return Regulator(gain, state, ctrl, np.linalg.eigvals(a - b @ gain), space)


def _matrix(name: str, given: ArrayLike, size: int) -> np.ndarray:
    weights = np.asarray(given, float)
    if weights.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"{name} has shape {weights.shape}, and must be a number, ({size},) or ({size}, "
            f"{size})."
        )
    return weights if weights.ndim == 2 else weights * np.eye(size)


class LQR(Agent):
    """`lqr` about the task's set point."""

    def __init__(self, env: Any, Q: Array | None = None, R: Array | None = None) -> None:
        super().__init__(env)
        if self.task.set_point is None:
            raise ValueError(
                f"lqr regulates about a set point, and {type(self.task).__name__} has none. Use "
                "ilqr or mppi."
            )
        self.regulator = lqr(self.dynamics, self.task.set_point, Q, R)

    def decide(
        self, memory: Any, state: Array, goal: Array, keys: Array, tick: Array
    ) -> tuple[Any, Array]:
        return None, self.regulator(state)
