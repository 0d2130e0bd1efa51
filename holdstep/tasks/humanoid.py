"""Gymnasium's Humanoid-v5: walk forward without falling."""

import math
from dataclasses import dataclass

from holdstep.physics.arrays import Array
from holdstep.tasks.arithmetic import flat, squares
from holdstep.tasks.base import Entry
from holdstep.tasks.port import Locomotion, Upright, clipped, within
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class HumanoidBody(Locomotion):
    """The robot and the observation that Humanoid and HumanoidStandup share."""

    frame_skip: int = 5
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 1e-2
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    needs = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext", "ten_length", "ten_velocity")
    floor_coordinates = 2
    device_solver = "Newton"
    camera = {"trackbodyid": 1, "distance": 3.5, "lookat": (0, 0, 0.8), "elevation": -20.0}

    def labels(self) -> list[Entry]:
        bodies = self.model.nbody - 1
        centred = "world axes, at the centre of mass"
        entries = [
            Entry("cinert", "kg m², kg m, kg", centred, 10 * bodies),
            Entry("cvel", "rad/s, m/s", centred, 6 * bodies),
            Entry("qfrc_actuator", "N m", "joint", self.model.nv - 6),
            Entry("cfrc_ext", "N m, N", centred, 6 * bodies),
        ]
        return [entry for entry in entries if getattr(self, f"include_{entry.name}_in_observation")]

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        parts = [self.posture(view), view.qvel]
        for name, unused in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1)):
            if getattr(self, f"include_{name}_in_observation"):
                parts.append(flat(getattr(view, name)[:, unused:]))
        return view.xp.concatenate(parts, axis=1)

    def floor_position(self, view: View) -> Array:
        mass = self.model.body_mass
        return (view.xipos[..., :2] * mass[:, None]).sum(axis=1) / mass.sum()

    def info(self, before: View, after: View) -> dict[str, Array]:
        tendons = {"tendon_length": after.ten_length, "tendon_velocity": after.ten_velocity}
        return super().info(before, after) | tendons


@dataclass(kw_only=True)
class Humanoid(HumanoidBody, Upright):
    """Reward: the centre of mass's forward speed and a bonus for health, less costs of control
    and contact. It ends when the torso leaves its range of heights.
    """

    xml_file: str = "humanoid.xml"
    forward_reward_weight: float = 1.25
    contact_cost_weight: float = 5e-7
    contact_cost_range: tuple[float, float] = (-math.inf, 10.0)
    healthy_reward: float = 5.0
    healthy_z_range: tuple[float, float] = (1.0, 2.0)

    def healthy(self, view: View) -> Array:
        return within(view.qpos[:, 2], self.healthy_z_range)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        contact = self.contact_cost_weight * squares(after.cfrc_ext)
        return {
            "forward": self.forward_reward_weight * self.floor_velocity(before, after)[:, 0],
            "survive": self.healthy_reward * after.once(self.healthy),
            "ctrl": -self.ctrl_cost_weight * squares(action),
            "contact": -clipped(after.xp, contact, *self.contact_cost_range),
        }
