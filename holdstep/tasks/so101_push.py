"""SO101Push: the SO-101 arm pushes a block to a goal."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.action_scale import ActionScale
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.signals.sensor import Sensor
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import Entry, NormalisedTask
from holdstep.tasks.view import View

REACHED = 0.025  # m between the block and its goal
TRAVEL = np.array([0.7, 0.9, 0.9, 0.7, 0.7, 0.3])  # rad from home, for an action of 1
_MIDDLE = np.array([0.25, 0.0])  # of the table's part in which the block and the goal lie
_BEHIND = 0.04  # m from the block's centre to where a push begins


@dataclass(kw_only=True)
class SO101Push(NormalisedTask):
    """An action is the six servos' targets about home. The goal is a place on the table.

    Reward: up to 1 for the block's closeness to the goal and 1 within 2.5 cm of it, and a little
    for having the finger behind the block. Success: within 2.5 cm. With `goal_conditioned`, the
    observation is a Dict, and the reward is 0 within that and else -1.
    """

    goal_conditioned: bool = False

    mjcf = "so101_push.xml"
    control_hz = 25.0
    episode_seconds = 6.0
    needs = ("site_xpos",)
    main_body = "shoulder"
    payload_body = "block"
    camera = {"distance": 0.65, "elevation": -35.0, "azimuth": 140.0, "lookat": (0.17, 0, 0.05)}

    def __post_init__(self) -> None:
        self.unused = () if self.goal_conditioned else ("compute_reward",)

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self.ctrl_scale = ActionScale(self.neutral_ctrl, TRAVEL)
        self._tip = model.site("fingertip").id

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        xp = rng.xp
        arm = self.nominal_qpos[:6] + rng.uniform(-0.03, 0.03, 6)
        block = _MIDDLE + rng.uniform([-0.02, -0.04], [0.01, 0.04], 2)
        turn = rotations.exp(xp, rng.uniform(-np.pi, np.pi, 1) * np.array([0, 0, 1]))
        heading = rng.uniform(-np.pi / 2, np.pi / 2, 1)
        way = rng.uniform(0.05, 0.09, 1) * xp.concatenate([xp.cos(heading), xp.sin(heading)], 1)
        qpos = xp.concatenate([arm, block, rng.constant(self.nominal_qpos[8:9]), turn], axis=1)
        return qpos, rng.constant(self.nominal_qvel), block + way

    def observe(self, view: View, goal: Array, last_action: Array) -> Array | dict[str, Array]:
        xp = view.xp
        block = view.qpos[:, 6:8]
        side = rotations.rotate(view.qpos[:, 9:13], np.array([1.0, 0, 0]))
        yaw = 4 * xp.arctan2(side[:, 1:2], side[:, :1])  # its four sides are alike
        finger = view.site_xpos[:, self._tip] - view.qpos[:, 6:9]
        state = [view.qpos[:, :8], view.qvel[:, :6], finger, xp.cos(yaw), xp.sin(yaw), last_action]
        if self.goal_conditioned:
            observation = xp.concatenate(state, axis=1)
            return {"observation": observation, "achieved_goal": block, "desired_goal": goal}
        return xp.concatenate([*state, goal - block], axis=1)

    def reward(
        self, before: View, after: View, action: Array, goal: Array
    ) -> Array | dict[str, Array]:
        xp = after.xp
        if self.goal_conditioned:
            return self.compute_reward(after.qpos[:, 6:8], goal, None)
        way = goal - after.qpos[:, 6:8]
        distance = xp.sqrt(squares(way) + 1e-12)
        behind = xp.concatenate([-_BEHIND * way / distance[:, None], 0 * way[:, :1]], axis=1)
        gap = xp.sqrt(squares(after.site_xpos[:, self._tip] - after.qpos[:, 6:9] - behind) + 1e-12)
        is_there = self.success(after, goal)
        return {
            "closeness": 1 - xp.tanh(distance / 0.06),
            "reached": xp.ones(len(gap)) * is_there,
            "approach": 0.3 * xp.where(is_there, 1, 1 - xp.tanh(gap / 0.05)),
            "speed": -0.01 * squares(after.qvel[:, :6]),
        }

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return _has_reached(achieved_goal, desired_goal) - 1.0

    def success(self, after: View, goal: Array) -> Array:
        return _has_reached(after.qpos[:, 6:8], goal)

    def marker(self, goal: np.ndarray) -> np.ndarray:
        return np.append(goal, 0.005)

    def labels(self) -> list[Entry]:
        state = [
            Entry("fingertip minus block", "m", "world", 3),
            Entry("cosine and sine of four times the block's yaw", "", "world", 2),
        ]
        goal = Entry("goal" if self.goal_conditioned else "goal minus block", "m", "world", 2)
        return [goal, *state] if self.goal_conditioned else [*state, goal]

    def realistic(self) -> Profile:
        """The servos' 12-bit encoders, and a camera that tracks the block."""
        encoders = parts.encoder(4096, range(6), name="encoders")
        tracker = Sensor(
            "qpos",
            ["block"],
            "tracker",
            rate_hz=30,
            delay=0.08,
            jitter=0.02,
            dropout=0.05,
            noise=0.002,
        )
        return Profile((encoders, tracker), Link(delay=(0.0, 0.012)), "observer")


def _has_reached(block: Array, goal: Array) -> Array:
    return squares(block - goal) < REACHED**2
