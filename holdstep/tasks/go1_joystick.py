"""Go1Joystick: the Unitree Go1 follows a commanded velocity."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.signals import parts
from holdstep.signals.action_scale import ActionScale
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, Entry, NormalisedTask
from holdstep.tasks.view import View

FASTEST = np.array([1.0, 0.5, 1.0])  # forward and sideways in m/s, and yaw in rad/s
DOWN = np.array([0.0, 0.0, -1.0])


@dataclass(kw_only=True)
class Go1Joystick(NormalisedTask):
    """An action moves the servos' targets up to 0.5 rad from home. Legs are FR, FL, RR, RL.

    Reward: up to 1 for the commanded velocity and 0.5 for the yaw rate, less costs of tilt,
    bounce and effort. It ends on a fall. Success: upright, and within 0.25 m/s of the command.
    """

    command: tuple[float, float, float] | None = None  # (vx, vy, yaw rate); drawn if None

    mjcf = "go1_joystick.xml"
    control_hz = 50.0
    episode_seconds = 20.0
    goal_option = "command"
    camera = {
        "trackbodyid": 1,
        "distance": 1.2,
        "elevation": -20.0,
        "azimuth": 130.0,
        "lookat": (0, 0, 0.2),
    }

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self.ctrl_scale = ActionScale(self.neutral_ctrl, np.full(model.nu, 0.5))
        self._imu = model.site("imu").pos.copy()
        if self.command is not None:
            if np.shape(self.command) != (3,):
                raise ValueError(f"command must be (vx, vy, yaw rate), not {self.command!r}.")
            for entry in self.command:
                checks.number("An entry of command", entry, -math.inf)

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        joints = np.arange(self.model.nq) >= 7
        qpos = self.nominal_qpos + joints * rng.uniform(-0.05, 0.05, self.model.nq)
        qvel = rng.uniform(-0.1, 0.1, self.model.nv)
        command = rng.uniform(-FASTEST, FASTEST, 3)
        return qpos, qvel, command if self.command is None else rng.constant(self.command)

    def velocity_imu(self, view: View) -> Array:
        return rotations.unrotate(view.qpos[:, 3:7], view.qvel[:, :3]) + rotations.cross(
            view.qvel[:, 3:6], self._imu
        )

    def gravity_imu(self, view: View) -> Array:
        return rotations.unrotate(view.qpos[:, 3:7], DOWN)

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        base = [view.once(self.velocity_imu), view.qvel[:, 3:6], view.once(self.gravity_imu)]
        joints = [view.qpos[:, 7:] - self.neutral_ctrl, view.qvel[:, 6:]]
        return view.xp.concatenate([*base, *joints, last_action, goal], axis=1)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        xp = after.xp
        velocity = after.once(self.velocity_imu)
        tracking = xp.exp(-4 * squares(velocity[:, :2] - goal[:, :2])) + 0.5 * xp.exp(
            -4 * (after.qvel[:, 5] - goal[:, 2]) ** 2
        )
        posture = 2 * squares(after.once(self.gravity_imu)[:, :2]) + 0.5 * velocity[:, 2] ** 2
        return tracking - posture - 0.01 * squares(action)

    def terminated(self, after: View) -> Array:
        return (after.once(self.gravity_imu)[:, 2] > -0.5) | (after.qpos[:, 2] < 0.12)

    def success(self, after: View, goal: Array) -> Array:
        return ~self.terminated(after) & (
            squares(after.once(self.velocity_imu)[:, :2] - goal[:, :2]) < 0.25**2
        )

    def labels(self) -> list[Entry]:
        return [
            Entry("linear velocity", "m/s", "imu", 3),
            Entry("direction of gravity", "", "imu", 3),
            Entry("joint angles minus home", "rad", "joint", 12),
            Entry("command: vx, vy, yaw rate", "m/s, rad/s", "imu", 3),
        ]

    def realistic(self) -> Profile:
        encoders = parts.encoder(joints=range(1, 13), name="encoders", delay=BUS_DELAY)
        gyro = parts.gyro(rate_hz=250, delay=BUS_DELAY, bias=0.005)
        accelerometer = parts.accelerometer(rate_hz=250, delay=BUS_DELAY, bias=0.05)
        return Profile((encoders, gyro, accelerometer), COMMAND_LINK, "leg_odometry")
