"""Gymnasium's Pusher-v5: push a cylinder to a goal with a seven-joint arm."""

from dataclasses import dataclass

import mujoco
import numpy as np

from holdstep.physics.arrays import Array, pick
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import flat, squares
from holdstep.tasks.base import Entry
from holdstep.tasks.port import Port
from holdstep.tasks.view import View

_BODIES = ("tips_arm", "object", "goal")
_TRIES = 24  # each fails with probability 0.38, and all of them once in 10^10 resets


@dataclass(kw_only=True)
class Pusher(Port):
    """Reward: minus the distances from hand to object and from object to goal, less a control cost.

    It never terminates.
    """

    xml_file: str = "pusher_v5.xml"
    frame_skip: int = 5
    reward_near_weight: float = 0.5
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 0.1

    episode_steps = 100
    needs = ("xpos",)
    goal_joints = ("goal_slidey", "goal_slidex")
    camera = {"distance": 2.5}

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self._bodies = np.array([model.body(name).id for name in _BODIES])

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        xp = rng.xp
        places = rng.uniform((-0.3, -0.2), (0.0, 0.2), (_TRIES, 2))
        cylinder = pick(xp, places, ((places**2).sum(axis=2) > 0.17**2).argmax(axis=1))
        qpos = xp.concatenate(
            [rng.constant(self.nominal_qpos[:-4]), cylinder, 0 * cylinder], axis=1
        )
        qvel = xp.concatenate(
            [rng.uniform(-0.005, 0.005, self.model.nv - 4), xp.zeros((rng.n, 4))], axis=1
        )
        return qpos, qvel, None

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate(
            [view.qpos[:, :7], view.qvel[:, :7], flat(view.xpos[:, self._bodies])], axis=1
        )

    def reward(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        hand, cylinder, target = (after.xpos[:, body] for body in self._bodies)
        return {
            "dist": -self.reward_dist_weight * after.xp.sqrt(squares(cylinder - target)),
            "ctrl": -self.reward_control_weight * squares(action),
            "near": -self.reward_near_weight * after.xp.sqrt(squares(cylinder - hand)),
        }

    def floating_joints(self) -> list[str]:
        return ["obj_slidey", "obj_slidex"]

    def labels(self) -> list[Entry]:
        return [Entry(f"position of {name}", "m", "world", 3) for name in _BODIES]
