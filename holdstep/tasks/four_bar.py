"""FourBar: turn a closed linkage at a steady speed, with an encoder on the crank alone."""

import math
from types import ModuleType

from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, Entry, NormalisedTask
from holdstep.tasks.view import View

GROUND = 0.3
CRANK = 0.1
COUPLER = math.hypot(0.3, 0.15)
ROCKER = 0.25


def closed_pose(xp: ModuleType, crank: Array) -> Array:
    """The `qpos` (n, 3) that closes the loop at the crank angles (n,)."""
    across, up = GROUND + CRANK * xp.sin(crank), -CRANK * xp.cos(crank)  # from crank pin to pivot
    diagonal = xp.hypot(across, up)
    opening = xp.arccos((diagonal**2 + COUPLER**2 - ROCKER**2) / (2 * diagonal * COUPLER))
    heading = xp.arctan2(up, across) + opening
    rocker = xp.arctan2(across - COUPLER * xp.cos(heading), COUPLER * xp.sin(heading) - up)
    return xp.stack([crank, heading - math.atan2(0.15, 0.3) - crank, rocker], axis=1)


class FourBar(NormalisedTask):
    """The goal is a crank speed of 2 to 8 rad/s, to hold against gravity and changing inertia.

    Reward: up to 1, falling with the error in speed. It never terminates.
    Success: within 0.5 rad/s.
    """

    mjcf = "four_bar.xml"
    control_hz = 50.0
    episode_seconds = 5.0
    payload_body = "coupler"
    camera = {"distance": 0.7, "elevation": -5.0, "lookat": (0.13, 0, 0.08)}

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        qpos = closed_pose(rng.xp, rng.uniform(-0.2, 0.2))
        return qpos, 0 * qpos, rng.uniform(2, 8, 1)

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        xp = view.xp
        crank = view.qpos[:, :1]
        return xp.concatenate(
            [xp.cos(crank), xp.sin(crank), view.qpos[:, 2:], view.qvel, goal], axis=1
        )

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        return after.xp.exp(-0.5 * abs(after.qvel[:, 0] - goal[:, 0]))

    def success(self, after: View, goal: Array) -> Array:
        return abs(after.qvel[:, 0] - goal[:, 0]) < 0.5

    def labels(self) -> list[Entry]:
        return [
            Entry("cosine of crank"),
            Entry("sine of crank"),
            Entry("goal speed of crank", "rad/s", "joint"),
        ]

    def realistic(self) -> Profile:
        return Profile(
            (parts.encoder(joints=["crank"], name="encoder", delay=BUS_DELAY),), COMMAND_LINK, "ekf"
        )
