"""TendonFinger: place a fingertip with two tendons, three joints, and two sensors."""

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import planar_tip, squares
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, Entry, NormalisedTask
from holdstep.tasks.view import View

LENGTHS = np.array([0.05, 0.03, 0.02])
SPOOL = 0.03  # metres of tendon for each turn of a motor


class TendonFinger(NormalisedTask):
    """Actions are tendon tensions, from slack at -1 to 10 N at 1.

    Reward: up to 1, falling with the fingertip's distance. It never terminates.
    Success: within 5 mm.
    """

    mjcf = "tendon_finger.xml"
    control_hz = 50.0
    episode_seconds = 2.0
    payload_body = "distal"
    camera = {"distance": 0.25, "elevation": -75.0, "lookat": (0.03, 0.03, 0)}

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self._bend = -model.wrap_prm.reshape(2, 3) / model.jnt_stiffness  # rad per newton, at rest

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        pose = (rng.uniform(1, 9, (2, 1)) * self._bend).sum(axis=1)
        return (
            rng.uniform(-0.05, 0.05, 3),
            rng.uniform(-0.05, 0.05, 3),
            planar_tip(rng.xp, LENGTHS, pose),
        )

    def tip(self, view: View) -> Array:
        return planar_tip(view.xp, LENGTHS, view.qpos)

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate([view.qpos, view.qvel, goal - view.once(self.tip)], axis=1)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        return after.xp.exp(-50 * after.xp.sqrt(squares(goal - after.once(self.tip))))

    def success(self, after: View, goal: Array) -> Array:
        return squares(goal - after.once(self.tip)) < 0.005**2

    def marker(self, goal: np.ndarray) -> np.ndarray:
        return np.append(goal, 0)

    def labels(self) -> list[Entry]:
        return [Entry("target minus fingertip, x and y", "m", "world", 2)]

    def realistic(self) -> Profile:
        spools = [
            parts.encoder(travel_per_turn=SPOOL, source=f"{name}_travel", delay=BUS_DELAY)
            for name in ("flexor", "intrinsic")
        ]
        return Profile(tuple(spools), COMMAND_LINK, "ekf")
