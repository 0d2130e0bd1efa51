"""CartPole: balance a pole with a force on its cart."""

from numpy.typing import ArrayLike

from holdstep.physics.arrays import Array
from holdstep.signals.random import Rng
from holdstep.tasks.base import NormalisedTask
from holdstep.tasks.view import View


class CartPole(NormalisedTask):
    """Reward: 1 for every 20 ms. It ends when the pole passes 1 rad, or the cart 1.4 m."""

    mjcf = "cart_pole.xml"
    control_hz = 50.0
    set_point: ArrayLike | None = (0.0, 0.0)
    payload_body = "pole"
    camera = {"distance": 2.6, "elevation": -10.0, "lookat": (0, 0, 0.1)}

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        return rng.uniform(-0.05, 0.05, 2), rng.uniform(-0.05, 0.05, 2), None

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        return after.xp.ones(len(action))

    def terminated(self, after: View) -> Array:
        return (abs(after.qpos[:, 1]) > 1.0) | (abs(after.qpos[:, 0]) > 1.4)
