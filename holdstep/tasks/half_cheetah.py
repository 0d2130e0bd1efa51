"""Gymnasium's HalfCheetah-v5: run forward."""

from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.port import Locomotion
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class HalfCheetah(Locomotion):
    """Reward: forward speed less a control cost. It never terminates."""

    xml_file: str = "half_cheetah.xml"
    frame_skip: int = 5
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1

    normal_qvel_noise = True
    camera = {"trackbodyid": 1, "distance": 3.0, "elevation": -15.0}

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        return {
            "forward": self.forward_reward_weight * self.floor_velocity(before, after)[:, 0],
            "ctrl": -self.ctrl_cost_weight * squares(action),
        }
