"""A joystick task for MuJoCo Playground's Booster T1 and its policy. Give the MJCF as `model=`."""

from typing import NamedTuple

import numpy as np

import holdstep
from holdstep import Profile, Rng, View, parts
from holdstep.physics.rotations import unrotate

FASTEST = np.array([0.7, 0.3, 0.6])  # forward and sideways in m/s, and yaw in rad/s
DOWN = np.array([0.0, 0.0, -1.0])


class Gait(NamedTuple):  # the controller's memory, which runs on the robot too
    phase: np.ndarray  # (n, 2), in radians


class Steps(NamedTuple):  # the referee's memory, which sees the truth
    air_time: np.ndarray  # (n, 2): the seconds for which each foot has been up
    landed: np.ndarray  # (n, 2): the air time of a foot that has just come down, or else 0


class Joystick(holdstep.Task):
    """Follow a velocity command that changes about every 3 s. It ends on a fall."""

    mjcf = "t1.xml"
    control_hz = 50
    needs = ("site_xpos",)
    goal_option = "command"
    curriculum = {"speed": 1.0}  # the share of FASTEST that commands reach

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return -np.ones(self.model.nu), np.ones(self.model.nu)

    def to_ctrl(self, action: np.ndarray) -> np.ndarray:
        return self.neutral_ctrl + action

    def command(self, rng: Rng) -> np.ndarray:
        return rng.curriculum["speed"][:, None] * rng.uniform(-FASTEST, FASTEST, 3)

    def reset(self, rng: Rng) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        qvel = rng.uniform(-0.1, 0.1, self.model.nv)
        return rng.constant(self.nominal_qpos), qvel, self.command(rng)

    def init_memory(self, view: View, goal: np.ndarray) -> Gait:
        return Gait(view.time[:, None] + np.array([0, np.pi]))

    def update_memory(self, memory: Gait, view: View, goal: np.ndarray, _: np.ndarray) -> Gait:
        return Gait((memory.phase + 2 * np.pi * 1.5 * view.dt) % (2 * np.pi))

    def observe(self, view: View, goal: np.ndarray, last_action: np.ndarray) -> np.ndarray:
        quat = view.qpos[:, 3:7]
        base = [unrotate(quat, view.qvel[:, :3]), view.qvel[:, 3:6], unrotate(quat, DOWN), goal]
        below_head = np.arange(self.model.nu) >= 2
        joints = [
            (view.qpos - self.nominal_qpos)[:, 7:] * below_head,
            view.qvel[:, 6:] * below_head,
        ]
        clock = [view.xp.cos(view.memory.phase), view.xp.sin(view.memory.phase)]
        return view.xp.concatenate([*base, *joints, last_action, *clock], axis=1)

    def init_referee(self, view: View, goal: np.ndarray, rng: Rng) -> Steps:
        return Steps(rng.constant([0, 0]), rng.constant([0, 0]))

    def update_referee(self, last: Steps, _: View, after: View, *rest: object) -> Steps:
        feet = [self.model.site(f"{side}_foot").id for side in ("left", "right")]
        up = after.site_xpos[:, feet, 2] > 0.06
        return Steps((last.air_time + after.dt) * up, last.air_time * ~up)

    def next_goal(self, after: View, goal: np.ndarray, rng: Rng) -> np.ndarray:
        changes = rng.uniform(size=1) < after.dt / 3
        return after.xp.where(changes, self.command(rng), goal)

    def reward(self, before: View, after: View, action: np.ndarray, goal: np.ndarray) -> dict:
        velocity = unrotate(after.qpos[:, 3:7], after.qvel[:, :3])
        return {
            "velocity": after.xp.exp(-4 * ((velocity - goal)[:, :2] ** 2).sum(axis=1)),
            "turning": 0.5 * after.xp.exp(-4 * (after.qvel[:, 5] - goal[:, 2]) ** 2),
            "air_time": 2 * after.xp.minimum(after.referee.landed, 0.5).sum(axis=1),
        }

    def terminated(self, after: View) -> np.ndarray:
        return after.qpos[:, 2] < 0.4

    def realistic(self) -> Profile:
        encoders = parts.encoder(joints=range(1, self.model.njnt), delay=0.002)
        imu = [part(delay=0.002) for part in (parts.gyro, parts.accelerometer)]
        return Profile((encoders, *imu), holdstep.Link(0.004), "leg_odometry")


holdstep.register("lab/Biped-v0", Joystick)
