"""Gymnasium's InvertedPendulum-v5: balance a pole on a cart."""

from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.port import NoisyPort
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class InvertedPendulum(NoisyPort):
    """Reward: 1 for each tick that it lasts. It ends when the pole leans by more than 0.2 rad."""

    xml_file: str = "inverted_pendulum.xml"
    frame_skip: int = 2
    reset_noise_scale: float = 0.01

    set_point = (0.0, 0.0)
    camera = {"distance": 2.04}

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        return {"survive": 1.0 - after.once(self.terminated)}

    def terminated(self, after: View) -> Array:
        return abs(after.qpos[:, 1]) > 0.2
