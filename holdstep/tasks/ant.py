"""Gymnasium's Ant-v5: walk forward on four legs."""

from dataclasses import dataclass

import mujoco

from holdstep.physics.arrays import Array
from holdstep.physics.model import body_id
from holdstep.tasks.arithmetic import flat, squares
from holdstep.tasks.base import Entry
from holdstep.tasks.port import Upright, clipped
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class Ant(Upright):
    """Reward: forward speed and a bonus for health, less costs of control and contact.

    It ends when the torso leaves its range of heights.
    """

    xml_file: str = "ant.xml"
    frame_skip: int = 5
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    main_body: int | str = 1
    healthy_z_range: tuple[float, float] = (0.2, 1.0)
    contact_force_range: tuple[float, float] = (-1.0, 1.0)
    reset_noise_scale: float = 0.1
    include_cfrc_ext_in_observation: bool = True

    needs = ("xpos", "cfrc_ext")
    floor_coordinates = 2
    normal_qvel_noise = True
    camera = {"trackbodyid": 1, "distance": 4.0}

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self._body = body_id(model, "main_body", self.main_body)

    def contact_forces(self, view: View) -> Array:
        return clipped(view.xp, view.cfrc_ext, *self.contact_force_range)

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        forces = (
            [flat(view.once(self.contact_forces)[:, 1:])]
            if self.include_cfrc_ext_in_observation
            else []
        )
        return view.xp.concatenate([self.posture(view), view.qvel, *forces], axis=1)

    def healthy(self, view: View) -> Array:
        return (self.healthy_z_range[0] <= view.qpos[:, 2]) & (
            view.qpos[:, 2] <= self.healthy_z_range[1]
        )

    def floor_position(self, view: View) -> Array:
        return view.xpos[:, self._body, :2]

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        return {
            "forward": self.forward_reward_weight * self.floor_velocity(before, after)[:, 0],
            "survive": self.healthy_reward * after.once(self.healthy),
            "ctrl": -self.ctrl_cost_weight * squares(action),
            "contact": -self.contact_cost_weight * squares(after.once(self.contact_forces)),
        }

    def labels(self) -> list[Entry]:
        forces = Entry(
            "cfrc_ext of each body, clipped", "N m, N", "world", 6 * (self.model.nbody - 1)
        )
        return [forces] * self.include_cfrc_ext_in_observation
