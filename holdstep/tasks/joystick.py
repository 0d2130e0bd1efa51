"""What the legged tasks share: a commanded velocity, the usual reward terms, and terrain."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.model import load_model, read_spec
from holdstep.signals import parts
from holdstep.signals.action_scale import ActionScale
from holdstep.signals.channel import declare_computed
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.signals.sensor import Sensor
from holdstep.tasks.arithmetic import squares
from holdstep.tasks.base import BUS_DELAY, COMMAND_LINK, Entry, NormalisedTask
from holdstep.tasks.motors import limit_motors
from holdstep.tasks.terrain import KINDS, REACH, Terrain
from holdstep.tasks.view import View

DOWN = np.array([0.0, 0.0, -1.0])
# The places of a height scan, in metres ahead of the base and to its left.
SCAN = np.stack(np.meshgrid(np.linspace(-0.4, 0.8, 7), np.linspace(-0.4, 0.4, 5), indexing="ij"))
SCAN = SCAN.reshape(2, -1)
_STANDING = 0.01  # m: a foot that is no higher than this over its rest is on the ground


class Steps(NamedTuple):
    """The referee's memory."""

    air_time: Array  # (n, feet): the seconds for which each has been up
    landed: Array  # (n, feet): the air time of one that has just come down, or else 0
    action: Array  # the last one
    action_change: Array  # (n,): its squared change
    is_drawn: Array  # (n,): whether the command is the task's own, and so may change


@dataclass(kw_only=True)
class Joystick(NormalisedTask):
    """Its model has a free base first, a site "imu" on that, and a geom "floor"."""

    command: tuple[float, float, float] | None = None  # (vx, vy, yaw rate); drawn if None
    command_seconds: float = math.inf  # the mean time for which a drawn command holds
    reward_terms: bool = False
    terrain: str = "flat"
    terrain_seed: int = 0
    height_scan: bool = False
    torque_limit: ArrayLike | None = None  # N m, for all joints or for each
    speed_limit: ArrayLike | None = None  # rad/s

    control_hz = 50.0
    episode_seconds = 20.0
    goal_option = "command"
    fastest: ClassVar[tuple[float, float, float]]  # of a drawn command
    feet: ClassVar[tuple[str, ...]]  # a geom on each
    lowest: ClassVar[float]  # m: a base that is closer to the ground has fallen
    weights: ClassVar[dict[str, float]]  # of the reward's terms

    def __post_init__(self) -> None:
        kind = KINDS[checks.choose("terrain", self.terrain, KINDS)]
        self.ground = Terrain(kind, checks.count("terrain_seed", self.terrain_seed, 0))
        if self.command is not None:
            if np.shape(self.command) != (3,):
                raise ValueError(f"command must be (vx, vy, yaw rate), not {self.command!r}.")
            for entry in self.command:
                checks.number("An entry of command", entry, -math.inf)
        if self.command_seconds == math.inf:
            self.unused = (
                "next_goal",
                *("init_referee", "update_referee") * (not self.reward_terms),
            )
        else:
            checks.positive("command_seconds", self.command_seconds)
        if "init_referee" not in self.unused:
            self.needs = ("geom_xpos",)
        if kind.height:
            self.curriculum = {"difficulty": 1.0}

    def load(self) -> mujoco.MjModel:
        source = self.locate(self.mjcf)
        if self.ground.kind.height or self.height_scan:
            if isinstance(source, mujoco.MjModel):
                raise ValueError("terrain and height_scan need the model as a file or an MjSpec.")
            source = source.copy() if isinstance(source, mujoco.MjSpec) else read_spec(source)
            if self.ground.kind.height:
                self.ground.lay(source)
            if self.height_scan:
                declare_computed(source, "height_scan", SCAN.shape[1])
        model = load_model(source, self.needs)
        limit_motors(model, self.torque_limit, self.speed_limit)
        return model

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self.ctrl_scale = ActionScale(self.neutral_ctrl, np.full(model.nu, 0.5))
        self._imu = model.site("imu").pos.copy()
        if self.needs:
            self._feet = np.array([model.geom(name).id for name in self.feet])
            self._sole = model.geom_size[self._feet, 0]

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        joints = np.arange(self.model.nq) >= 7
        qpos = self.nominal_qpos + joints * rng.uniform(-0.05, 0.05, self.model.nq)
        qvel = rng.uniform(-0.1, 0.1, self.model.nv)
        command = self._drawn_command(rng)
        if self.ground.kind.height:
            qpos = rng.xp.concatenate([self._place(rng), qpos[:, 3:]], axis=1)
        return qpos, qvel, command if self.command is None else rng.constant(self.command)

    def _drawn_command(self, rng: Rng) -> Array:
        return rng.uniform(np.negative(self.fastest), self.fastest, 3)

    def _place(self, rng: Rng) -> Array:
        """The base's first position, just over the highest ground that a foot could meet."""
        xp = rng.xp
        difficulty = xp.clip(rng.curriculum["difficulty"], 0, 1)[:, None]
        x = self.ground.start(difficulty) + rng.uniform(-2, 2, 1)
        y = rng.uniform(-4, 4, 1)
        around = np.mgrid[-0.2:0.21:0.1, -0.15:0.16:0.15].reshape(2, -1)
        ground = self.ground.height(xp, x + around[0], y + around[1]).max(axis=1, keepdims=True)
        return xp.concatenate([x, y, ground + self.nominal_qpos[2]], axis=1)

    def velocity_imu(self, view: View) -> Array:
        return rotations.unrotate(view.qpos[:, 3:7], view.qvel[:, :3]) + rotations.cross(
            view.qvel[:, 3:6], self._imu
        )

    def gravity_imu(self, view: View) -> Array:
        return rotations.unrotate(view.qpos[:, 3:7], DOWN)

    def base_and_joints(self, view: View) -> tuple[list[Array], list[Array]]:
        """The parts of an observation."""
        base = [view.once(self.velocity_imu), view.qvel[:, 3:6], view.once(self.gravity_imu)]
        return base, [view.qpos[:, 7:] - self.neutral_ctrl, view.qvel[:, 6:]]

    def scan(self, view: View) -> list[Array]:
        """The last part of an observation, if there is a height scan."""
        return [view.readings["height_scan"]] if self.height_scan else []

    def computed_sensors(self, view: View) -> Array:
        """The ground's height over the base's, at places that turn with its heading."""
        xp = view.xp
        ahead = rotations.rotate(view.qpos[:, 3:7], np.array([1.0, 0, 0]))
        ahead = ahead[:, :2] / xp.sqrt(squares(ahead[:, :2]) + 1e-12)[:, None]
        x = view.qpos[:, :1] + ahead[:, :1] * SCAN[0] - ahead[:, 1:] * SCAN[1]
        y = view.qpos[:, 1:2] + ahead[:, 1:] * SCAN[0] + ahead[:, :1] * SCAN[1]
        return self.ground.height(xp, x, y) - view.qpos[:, 2:3]

    def foot_heights(self, view: View) -> Array:
        """(n, feet): over the ground."""
        x, y, z = view.xp.moveaxis(view.geom_xpos[:, self._feet], 2, 0)
        return z - self._sole - self.ground.height(view.xp, x, y)

    def init_referee(self, view: View, goal: Array, rng: Rng) -> Steps:
        own = self.reset(rng.of_the_start())[2]
        is_drawn = (abs(own - goal) < 1e-6).all(axis=1) & (self.command is None)
        still = rng.constant(np.zeros(len(self.feet)))
        return Steps(still, still, rng.constant(np.zeros(self.model.nu)), still[:, 0], is_drawn)

    def update_referee(
        self, referee: Steps, before: View, after: View, action: Array, goal: Array, rng: Rng
    ) -> Steps:
        is_up = after.once(self.foot_heights) > _STANDING
        return referee._replace(
            air_time=(referee.air_time + after.dt) * is_up,
            landed=referee.air_time * ~is_up,
            action=action,
            action_change=squares(action - referee.action),
        )

    def next_goal(self, after: View, goal: Array, rng: Rng) -> Array:
        changes = rng.uniform() < after.dt / self.command_seconds
        changes = changes & after.referee.is_drawn
        return after.xp.where(changes[:, None], self._drawn_command(rng), goal)

    def reward(
        self, before: View, after: View, action: Array, goal: Array
    ) -> Array | dict[str, Array]:
        if self.reward_terms:
            terms = self.terms(before, after, action, goal)
            return {name: weight * terms[name] for name, weight in self.weights.items()}
        velocity, turning = self._tracking(after, goal)
        tilt = squares(after.once(self.gravity_imu)[:, :2])
        posture = 2 * tilt + 0.5 * after.once(self.velocity_imu)[:, 2] ** 2
        return velocity + 0.5 * turning - posture - 0.01 * squares(action)

    def _squared_miss(self, after: View, goal: Array) -> Array:
        return squares(after.once(self.velocity_imu)[:, :2] - goal[:, :2])

    def _tracking(self, after: View, goal: Array) -> tuple[Array, Array]:
        xp = after.xp
        return (
            xp.exp(-4 * self._squared_miss(after, goal)),
            xp.exp(-4 * (after.qvel[:, 5] - goal[:, 2]) ** 2),
        )

    def terms(self, before: View, after: View, action: Array, goal: Array) -> dict[str, Array]:
        """Before their weights, and by the names that legged_gym gave them."""
        xp = after.xp
        model = self.model
        steps = after.referee
        angles = after.qpos[:, 7:]
        low, high = model.jnt_range[1:].T
        beyond = abs(angles - (low + high) / 2) - 0.95 * (high - low) / 2
        torques = model.actuator_gainprm[:, 0] * (self.to_ctrl(action) - angles)
        moved = (after.geom_xpos - before.geom_xpos)[:, self._feet, :2] / after.dt
        stands = (steps.air_time == 0) & (steps.landed == 0)
        velocity, turning = self._tracking(after, goal)
        return {
            "tracking_lin_vel": velocity,
            "tracking_ang_vel": turning,
            "lin_vel_z": after.qvel[:, 2] ** 2,
            "ang_vel_xy": squares(after.qvel[:, 3:5]),
            "orientation": squares(after.once(self.gravity_imu)[:, :2]),
            "pose": squares(angles - self.neutral_ctrl),
            "dof_pos_limits": xp.maximum(beyond, 0).sum(axis=1),
            "torques": squares(xp.clip(torques, *model.actuator_forcerange.T)),
            "action_rate": steps.action_change,
            "feet_air_time": ((xp.minimum(steps.landed, 0.4) - 0.1) * (steps.landed > 0)).sum(
                axis=1
            ),
            "feet_slip": ((moved**2).sum(axis=2) * stands).sum(axis=1),
            "alive": xp.ones(len(action)) * ~self.terminated(after),
        }

    def terminated(self, after: View) -> Array:
        x, y, z = after.qpos[:, :3].T
        is_tipped = after.once(self.gravity_imu)[:, 2] > -0.5
        if not self.ground.kind.height:
            return is_tipped | (z < self.lowest)
        is_outside = (abs(x) > REACH[0] - 1) | (abs(y) > REACH[1] - 1)
        return is_tipped | is_outside | (z - self.ground.height(after.xp, x, y) < self.lowest)

    def success(self, after: View, goal: Array) -> Array:
        return ~self.terminated(after) & (self._squared_miss(after, goal) < 0.25**2)

    def labels_of_base(self) -> list[Entry]:
        return [
            Entry("linear velocity", "m/s", "imu", 3),
            Entry("direction of gravity", "", "imu", 3),
        ]

    def labels_of_scan(self) -> list[Entry]:
        return [Entry("ground over the base", "m", "heading", SCAN.shape[1])] * self.height_scan

    def realistic(self) -> Profile:
        joints = range(1, self.model.njnt)
        encoders = parts.encoder(joints=joints, name="encoders", delay=BUS_DELAY)
        gyro = parts.gyro(rate_hz=250, delay=BUS_DELAY, bias=0.005)
        accelerometer = parts.accelerometer(rate_hz=250, delay=BUS_DELAY, bias=0.05)
        scan = Sensor("height_scan", rate_hz=25, delay=0.06, noise=0.01, bias=0.005, fused=False)
        sensors = encoders, gyro, accelerometer, *[scan] * self.height_scan
        return Profile(sensors, COMMAND_LINK, "leg_odometry")
