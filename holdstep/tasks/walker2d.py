"""Gymnasium's Walker2d-v5: walk forward without falling."""

from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.port import Upright, clipped, within
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class Walker2d(Upright):
    """Reward: forward speed and a bonus for health, less a control cost. It ends when unhealthy.

    Observed velocities are clipped to ±10.
    """

    xml_file: str = "walker2d_v5.xml"
    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-3
    healthy_z_range: tuple[float, float] = (0.8, 2.0)
    healthy_angle_range: tuple[float, float] = (-1.0, 1.0)
    reset_noise_scale: float = 5e-3

    camera = {"trackbodyid": 1, "distance": 3.0, "lookat": (0, 0, 0.8), "elevation": -15.0}

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate(
            [self.posture(view), clipped(view.xp, view.qvel, -10.0, 10.0)], axis=1
        )

    def healthy(self, view: View) -> Array:
        return within(view.qpos[:, 1], self.healthy_z_range) & within(
            view.qpos[:, 2], self.healthy_angle_range
        )

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        return {
            "forward": self.forward_reward_weight * self.floor_velocity(before, after)[:, 0],
            "survive": self.healthy_reward * after.once(self.healthy),
            "ctrl": -self.ctrl_cost_weight * squares(action),
        }

    def info(self, before: View, after: View) -> dict[str, Array]:
        height = after.qpos[:, 1] - self.nominal_qpos[1]
        return super().info(before, after) | {"z_distance_from_origin": height}
