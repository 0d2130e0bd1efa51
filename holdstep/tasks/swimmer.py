"""Gymnasium's Swimmer-v5: swim forward through a viscous fluid."""

from dataclasses import dataclass

from holdstep.physics.manifold import joint_name
from holdstep.tasks.half_cheetah import HalfCheetah


@dataclass(kw_only=True)
class Swimmer(HalfCheetah):
    """Reward: forward speed less a control cost. It never terminates."""

    xml_file: str = "swimmer.xml"
    frame_skip: int = 4
    ctrl_cost_weight: float = 1e-4

    floor_coordinates = 2
    normal_qvel_noise = False
    camera = {"trackbodyid": 1, "distance": 5.0}

    def floating_joints(self) -> list[str]:
        return [joint_name(self.model, j) for j in range(3)]
