"""Quadrotor: recover from a toss, and hover at one point."""

import numpy as np

from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, NormalisedTask
from holdstep.tasks.view import View

HOVER = np.array([0.0, 0.0, 1.0])


class Quadrotor(NormalisedTask):
    """Actions are rotor thrusts, with zero for hovering; `act` is the lagging thrust.

    Reward: up to 1, falling with distance, spin and effort. It ends on the floor, upside down or
    2 m away. Success: within 5 cm, below 0.2 m/s.
    """

    mjcf = "quadrotor.xml"
    control_hz = 50.0
    episode_seconds = 5.0
    set_point = (*HOVER, 1.0, 0.0, 0.0, 0.0)
    camera = {"distance": 1.5, "elevation": -20.0, "lookat": HOVER}

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        place = HOVER + rng.uniform(-0.4, 0.4, 3)
        tilt = rotations.exp(rng.xp, rng.uniform(-0.3, 0.3, 3))
        return rng.xp.concatenate([place, tilt], axis=1), rng.uniform(-0.5, 0.5, 6), None

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        near = after.xp.exp(-2 * rotations.norm(after.xp, after.qpos[:, :3] - HOVER)[:, 0])
        return near - 0.002 * squares(after.qvel[:, 3:]) - 0.01 * squares(action)

    def terminated(self, after: View) -> Array:
        flipped = squares(after.qpos[:, 4:6]) > 0.5
        return flipped | (after.qpos[:, 2] < 0.03) | (squares(after.qpos[:, :3] - HOVER) > 4)

    def success(self, after: View, goal: Array) -> Array:
        return (squares(after.qpos[:, :3] - HOVER) < 0.05**2) & (
            squares(after.qvel[:, :3]) < 0.2**2
        )

    def marker(self, goal: np.ndarray) -> np.ndarray:
        return HOVER

    def realistic(self) -> Profile:
        gyro = parts.gyro(delay=BUS_DELAY, bias=0.005)
        accelerometer = parts.accelerometer(delay=BUS_DELAY, bias=0.05)
        # The pose comes over a radio link, which is slower and later than the cameras are.
        pose = parts.motion_capture(rate_hz=30, delay=0.03, jitter=0.01, dropout=0.02)
        return Profile((gyro, accelerometer, pose), COMMAND_LINK, "ekf")
