"""Gymnasium's Hopper-v5: hop forward on one leg without falling."""

import math
from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.port import within
from holdstep.tasks.view import View
from holdstep.tasks.walker2d import Walker2d


@dataclass(kw_only=True)
class Hopper(Walker2d):
    """Reward: forward speed and a bonus for health, less a control cost. It ends when unhealthy.

    Observed velocities are clipped to ±10.
    """

    xml_file: str = "hopper.xml"
    healthy_state_range: tuple[float, float] = (-100.0, 100.0)
    healthy_z_range: tuple[float, float] = (0.7, math.inf)
    healthy_angle_range: tuple[float, float] = (-0.2, 0.2)

    def healthy(self, view: View) -> Array:
        state = view.xp.concatenate([view.qpos[:, 2:], view.qvel], axis=1)
        return super().healthy(view) & within(state, self.healthy_state_range).all(axis=1)
