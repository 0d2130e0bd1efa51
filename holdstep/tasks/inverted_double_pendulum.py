"""Gymnasium's InvertedDoublePendulum-v5: balance two poles on a cart."""

from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.base import Entry
from holdstep.tasks.port import NoisyPort, clipped
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class InvertedDoublePendulum(NoisyPort):
    """Reward: a bonus for health, less penalties on the tip's distance and the poles' speeds.

    It ends when the tip sinks to 1 m.
    """

    xml_file: str = "inverted_double_pendulum.xml"
    frame_skip: int = 5
    healthy_reward: float = 10.0
    reset_noise_scale: float = 0.1

    needs = ("site_xpos", "qfrc_constraint")
    normal_qvel_noise = True
    set_point = (0.0, 0.0, 0.0)
    camera = {"distance": 3.0, "lookat": (0, 0, 0.5), "elevation": -15.0}

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        xp = view.xp
        angles = view.qpos[:, 1:]
        bounded = clipped(
            xp, xp.concatenate([view.qvel, view.qfrc_constraint[:, :1]], axis=1), -10.0, 10.0
        )
        return xp.concatenate([view.qpos[:, :1], xp.sin(angles), xp.cos(angles), bounded], axis=1)

    def penalties(self, view: View) -> Array:
        """(2, n): for the tip's distance, and for the poles' speeds."""
        tip = view.site_xpos[:, 0]
        distance = 0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2
        return -view.xp.stack([distance, 1e-3 * view.qvel[:, 1] ** 2 + 5e-3 * view.qvel[:, 2] ** 2])

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        distance, velocity = after.once(self.penalties)
        survive = self.healthy_reward * ~self.terminated(after)
        return {"survive": survive, "distance": distance, "velocity": velocity}

    def info(self, before: View, after: View) -> dict[str, Array]:
        distance, velocity = after.once(self.penalties)
        return {"distance_penalty": distance, "velocity_penalty": velocity}

    def terminated(self, after: View) -> Array:
        return after.site_xpos[:, 0, 2] <= 1

    def labels(self) -> list[Entry]:
        return [
            Entry("sine of each hinge", size=2),
            Entry("cosine of each hinge", size=2),
            Entry("qfrc_constraint of the slider, clipped", "N", "joint"),
        ]
