"""Gymnasium's HumanoidStandup-v5: get up from the floor."""

import math
from dataclasses import dataclass

import mujoco

from holdstep.physics.arrays import Array
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.humanoid import HumanoidBody
from holdstep.tasks.port import clipped
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class HumanoidStandup(HumanoidBody):
    """Reward: the torso's height, less costs of control and impact. It never terminates."""

    xml_file: str = "humanoidstandup.xml"
    uph_cost_weight: float = 1.0
    impact_cost_weight: float = 0.5e-6
    impact_cost_range: tuple[float, float] = (-math.inf, 10.0)

    def load(self) -> mujoco.MjModel:
        model = super().load()
        self._default_timestep = model.opt.timestep  # the reward must not follow physics_hz
        return model

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        impact = self.impact_cost_weight * squares(after.cfrc_ext)
        return {
            "linup": self.uph_cost_weight * after.qpos[:, 2] / self._default_timestep,
            "quadctrl": -self.ctrl_cost_weight * squares(action),
            "impact": -clipped(after.xp, impact, *self.impact_cost_range),
            "survive": after.xp.ones(len(action)),
        }

    def info(self, before: View, after: View) -> dict[str, Array]:
        height = after.qpos[:, 2] - self.nominal_qpos[2]
        return super().info(before, after) | {"z_distance_from_origin": height}
