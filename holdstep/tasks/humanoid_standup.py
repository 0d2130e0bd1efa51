"""Gymnasium's HumanoidStandup-v5: get up from the floor."""

import math
from dataclasses import dataclass

import mujoco

from holdstep.physics.arrays import Array
from holdstep.tasks.base import View, squares
from holdstep.tasks.humanoid import HumanoidBody
from holdstep.tasks.port import clipped


@dataclass(kw_only=True)
class HumanoidStandup(HumanoidBody):
    """Reward: the torso's height, less costs of control and impact. It never terminates."""

    xml_file: str = "humanoidstandup.xml"
    uph_cost_weight: float = 1.0
    impact_cost_weight: float = 0.5e-6
    impact_cost_range: tuple[float, float] = (-math.inf, 10.0)

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self._default_timestep = model.opt.timestep  # the reward must not follow physics_hz

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        height = self.uph_cost_weight * after.qpos[:, 2] / self._default_timestep
        impact = clipped(
            after.xp, self.impact_cost_weight * squares(after.cfrc_ext), *self.impact_cost_range
        )
        return height - self.ctrl_cost_weight * squares(action) - impact + 1
