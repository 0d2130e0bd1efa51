"""Gymnasium's Reacher-v5: move a two-joint arm's fingertip to a target."""

import math
from dataclasses import dataclass

import mujoco

from holdstep.physics.arrays import Array
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import Entry
from holdstep.tasks.port import Port
from holdstep.tasks.view import View


@dataclass(kw_only=True)
class Reacher(Port):
    """Reward: minus the distance to the target, less a control cost. It never terminates."""

    xml_file: str = "reacher.xml"
    frame_skip: int = 2
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 1.0

    episode_steps = 50
    needs = ("xpos",)
    goal_joints = ("target_x", "target_y")
    camera = {"distance": 0.8, "elevation": -70.0}

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self._tip = model.body("fingertip").id
        self._target = model.body("target").id

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        xp = rng.xp
        # Uniform over a disc, as Gymnasium's rejection sampling is.
        radius = 0.2 * xp.sqrt(rng.uniform(size=1))
        angle = rng.uniform(0, 2 * math.pi, 1)
        arm = self.nominal_qpos[:2] + rng.uniform(-0.1, 0.1, 2)
        qpos = xp.concatenate([arm, radius * xp.cos(angle), radius * xp.sin(angle)], axis=1)
        return qpos, xp.concatenate([rng.uniform(-0.005, 0.005, 2), 0 * arm], axis=1), None

    def offset(self, view: View) -> Array:
        return view.xpos[:, self._tip] - view.xpos[:, self._target]

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        xp = view.xp
        angles = view.qpos[:, :2]
        parts = [
            xp.cos(angles),
            xp.sin(angles),
            view.qpos[:, 2:],
            view.qvel[:, :2],
            view.once(self.offset)[:, :2],
        ]
        return xp.concatenate(parts, axis=1)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        return {
            "dist": -self.reward_dist_weight * after.xp.sqrt(squares(after.once(self.offset))),
            "ctrl": -self.reward_control_weight * squares(action),
        }

    def labels(self) -> list[Entry]:
        return [
            Entry("cosine of each joint", size=2),
            Entry("sine of each joint", size=2),
            Entry("fingertip minus target, x and y", "m", "world", 2),
        ]
