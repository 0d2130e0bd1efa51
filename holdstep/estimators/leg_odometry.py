"""`leg_odometry`: a legged robot's base from its IMU, its encoders and its stance feet."""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.estimators.observer import Observer
from holdstep.estimators.predictor import Predictor, Stage
from holdstep.estimators.strapdown import Inertial, Strapdown, Timed
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.model import is_disabled
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

IMPACT_NOISE = 5.0  # m/s²/√Hz for each second between accelerometer samples, which miss impacts
MODEL_NOISE = 0.05  # m/s²/√Hz, of the base's acceleration in the nominal model
FORCE_BIAS = 0.05  # m/s², at the least
_VELOCITY = np.array([3, 4, 5])
# A loaded leg's position error says little about its speed, and more gain makes the feet skate.
_JOINTS = Observer(position_gain=1.0, velocity_gain=0.2)


class Belief(NamedTuple):
    sim: Array
    inertial: Inertial
    touching: Array  # (n, feet)
    feet: Array  # (n, feet, 3)


class Legs(NamedTuple):
    imu: Strapdown
    feet: np.ndarray  # geom ids
    floor: float  # its height


@dataclass(frozen=True)
class LegOdometry(Predictor):
    """The IMU moves the base and the encoders the legs. The stance feet then correct the base.

    A stance foot is not still: it sinks, rolls and slips. So the nominal model runs through the
    same stage, and the residual is how far the feet are from where it left them. That keeps the
    height consistent with the model's contacts, from which it then predicts through the delay.
    The floor is taken to be level. Position on it and heading drift.
    """

    feet: tuple[str, ...] | None = None  # geom names; by default, each leg's lowest
    slip: float = 0.05  # m/s: how far a stance foot's motion is from the model's

    def __post_init__(self) -> None:
        checks.positive("slip", self.slip)
        if self.feet is not None:
            object.__setattr__(self, "feet", tuple(self.feet))

    def _legs(self, setup: Setup) -> Legs:
        return setup.cached((self.feet, Legs), lambda: _find_legs(setup, self.feet))

    def channels(self, setup: Setup) -> tuple[Channel, ...]:
        imu = self._legs(setup).imu
        return (*self._encoders(setup), imu.gyro, imu.accelerometer)

    def drawback(self, setup: Setup) -> str | None:
        return None if setup.unmeasured("qpos") else "the base's position is measured"

    def _encoders(self, setup: Setup) -> tuple[Channel, ...]:
        return setup.of_kind("qpos", "qvel")

    def believe(self, setup: Setup, packets: Readings) -> Belief:
        imu = self._legs(setup).imu
        state = setup.measured(packets)
        quat = state[:, imu.quat]
        n = len(state)
        position = state[:, imu.qpos_start : imu.qpos_start + 3] + rotations.rotate(quat, imu.lever)
        bias = max(FORCE_BIAS, float(np.max(imu.accelerometer.sensor.bias)))
        inertial = imu.init(quat, 0 * position, position, packets, (0.01, 0.2, 0, bias))
        sim = self.plant(setup).start(state, setup.rows(setup.neutral, n))
        feet = len(self._legs(setup).feet)
        return Belief(sim, inertial, setup.xp.zeros((n, feet), bool), setup.xp.zeros((n, feet, 3)))

    def correct(self, setup: Setup, belief: Belief, stage: Stage) -> Belief:
        xp = setup.xp
        plant = self.plant(setup)
        clock = setup.clock
        imu, feet, floor = self._legs(setup)
        needs = ("geom_xpos", "geom_xmat")
        run = plant.advance(
            belief.sim, stage.ctrl, clock.substeps, skip=stage.skip, states=True, needs=needs
        )
        change = _JOINTS.nudge(setup, self._encoders(setup), stage, belief.sim[:, plant.state], run)
        state = plant.space.plus(xp, run.sim[:, plant.state], change)

        span = (clock.substeps - stage.skip) * clock.timestep
        gyro, force = (
            Timed(value, (at - stage.skip[:, None]) * clock.timestep, valid)
            for value, at, valid in (stage.samples[c.name] for c in (imu.gyro, imu.accelerometer))
        )
        gap = 1 / (imu.accelerometer.sensor.rate_hz or 1 / clock.dt)
        noise = np.hypot(IMPACT_NOISE * gap, imu.density(imu.accelerometer.name))
        inertial = imu.propagate(belief.inertial, gyro, force, span, noise)
        # The model also knows how the velocity changed, and better than a slow accelerometer.
        share = noise**2 / (noise**2 + MODEL_NOISE**2)
        lever_speed = rotations.rotate(
            state[:, imu.quat], rotations.cross(state[:, imu.spin], imu.lever)
        )
        shift = share * (
            state[:, imu.dof_start : imu.dof_start + 3] + lever_speed - inertial.velocity
        )
        inertial = inertial._replace(
            velocity=inertial.velocity + shift,
            position=inertial.position + shift * span[:, None] / 2,
        )

        placed = plant.derive(
            setup.flow.assign(run.sim, (plant.state, _with_base(setup, imu, state, inertial))),
            needs,
        )
        touching = _soles(setup.model, feet, run.derived) < floor
        modelled = run.derived["geom_xpos"][:, feet]
        found = placed["geom_xpos"][:, feet]
        # The faster the model has a foot moving, the less its contact says about the base.
        moved = ((modelled - belief.feet) ** 2).sum(axis=2) / clock.dt**2
        trust = (touching & belief.touching) / (self.slip**2 + 0.2 * moved)
        total = trust.sum(axis=1, keepdims=True)
        residual = ((modelled - found) * trust[..., None]).sum(axis=1) / xp.maximum(total, 1e-9)
        fused = imu.fuse(inertial, _VELOCITY, residual / clock.dt, xp.sqrt(total) * np.ones(3))
        inertial = fused._replace(position=inertial.position + residual)
        sim = setup.flow.assign(run.sim, (plant.state, _with_base(setup, imu, state, inertial)))
        return Belief(sim, inertial, touching, found + residual[:, None])


def _with_base(setup: Setup, imu: Strapdown, state: Array, inertial: Inertial) -> Array:
    """`state` with the floating base where the IMU has it."""
    rate = inertial.rate - inertial.gyro_bias
    quat = inertial.quat
    position = inertial.position - rotations.rotate(quat, imu.lever)
    velocity = inertial.velocity - rotations.rotate(quat, rotations.cross(rate, imu.lever))
    pose = slice(imu.qpos_start, imu.qpos_start + 7)
    twist = slice(imu.dof_start, imu.dof_start + 6)
    xp = setup.xp
    return setup.flow.assign(
        state,
        (pose, xp.concatenate([position, quat], axis=1)),
        (twist, xp.concatenate([velocity, rate], axis=1)),
    )


def _soles(model: mujoco.MjModel, geoms: np.ndarray, fields: dict[str, Array]) -> Array:
    """The (n, geoms) height of each geom's lowest point: exact for spheres, capsules and boxes."""
    rounded = np.isin(
        model.geom_type[geoms],
        [int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)],
    )
    radius = model.geom_size[geoms, 0] * rounded
    core = model.geom_aabb[geoms, 3:] - radius[:, None]
    up = abs(fields["geom_xmat"][:, geoms, 6:])
    return fields["geom_xpos"][:, geoms, 2] - (up * core).sum(axis=2) - radius


def _find_legs(setup: Setup, names: tuple[str, ...] | None) -> Legs:
    model = setup.model
    imu = Strapdown(setup, "leg_odometry")
    planes = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE))
    if is_disabled(model, "CONTACT") or not (imu.is_free and len(planes) and setup.of_kind("qpos")):
        raise ValueError(
            "leg_odometry needs a base with a free joint, contacts with a plane floor, and "
            "encoders ('qpos' sensors)."
        )
    data = mujoco.MjData(model)
    data.qpos = setup.nominal.qpos
    mujoco.mj_kinematics(model, data)
    floor = float(data.geom_xpos[planes[data.geom_xmat[planes, 8].argmax()], 2])  # not a wall
    if names is not None:
        known = [model.geom(i).name for i in range(model.ngeom) if model.geom(i).name]
        return Legs(
            imu,
            np.array([model.geom(checks.choose("foot geom", name, known)).id for name in names]),
            floor,
        )
    base = model.body_rootid[model.site_bodyid[imu.gyro.target]]
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    (own,) = ((model.body_rootid[model.geom_bodyid] == base) & collides).nonzero()
    heights = _soles(
        model, own, {"geom_xpos": data.geom_xpos[None], "geom_xmat": data.geom_xmat[None]}
    )[0]
    lowest = heights.min(initial=np.inf)
    feet = own[heights < lowest + 0.1 * (data.xpos[base, 2] - lowest)]
    if not len(feet):
        raise ValueError(
            "leg_odometry found no colliding geom under the base. Name them: "
            "LegOdometry(feet=[...])."
        )
    return Legs(imu, feet, floor)
