"""CartPoleSwingUp: swing the pole up from hanging, and hold it."""

import math

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.signals.random import Rng
from holdstep.tasks.base import Entry
from holdstep.tasks.cart_pole import CartPole
from holdstep.tasks.view import View


class CartPoleSwingUp(CartPole):
    """Reward: up to 1 for every 20 ms, with the pole upright and still over the middle.

    It ends when the cart passes 1.4 m. Success: within 0.1 rad of upright, below 1 rad/s.
    """

    set_point = None  # no one linearisation covers a swing

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self.nominal_qpos = np.array([0, math.pi])

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        qpos, qvel, _ = super().reset(rng)
        return self.nominal_qpos + qpos, qvel, None

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        xp = view.xp
        angle = view.qpos[:, 1:]
        return xp.concatenate([view.qpos[:, :1], xp.cos(angle), xp.sin(angle), view.qvel], axis=1)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        x, angle = after.qpos.T
        effort = (
            0.002 * after.qvel[:, 1] ** 2 + 0.01 * after.qvel[:, 0] ** 2 + 0.05 * action[:, 0] ** 2
        )
        return (1 + after.xp.cos(angle)) / 2 - 0.1 * x**2 - 0.2 * x**4 - effort

    def terminated(self, after: View) -> Array:
        return abs(after.qpos[:, 0]) > 1.4

    def success(self, after: View, goal: Array) -> Array:
        return (after.xp.cos(after.qpos[:, 1]) > math.cos(0.1)) & (abs(after.qvel[:, 1]) < 1)

    def labels(self) -> list[Entry]:
        return [Entry("cosine of hinge"), Entry("sine of hinge")]
