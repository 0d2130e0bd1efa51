"""What moves and corrects the base in `leg_odometry`, besides the speed of its stance feet."""

from typing import NamedTuple

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.feet import UP, Soles
from holdstep.estimators.legs import Legs
from holdstep.estimators.predictor import Stage
from holdstep.estimators.slope import Footing, averaged, footing_of, levelling, slope_of
from holdstep.estimators.stance import Motion, flatness
from holdstep.estimators.strapdown import Inertial, Strapdown, Timed
from holdstep.physics import rotations
from holdstep.physics.arrays import Array, pick
from holdstep.signals.channel import Channel

# An accelerometer's samples miss impacts. Its noise density is this, times the seconds between
# them, times the usual jolt.
IMPACT_NOISE = 7.0
LEAST_JOLT = 0.3  # m/s²
MEMORY = 0.5  # seconds over which the usual jolt and the feet's usual twist are averaged
LEAST_TWIST = 0.002  # rad/s/√Hz, of a flat foot about the vertical
START = (0.01, 0.07, 0.0)  # deviations of the tilt, the velocity and the position at a reset
SHORTEST_STEP = 0.015  # seconds between uses of the feet; over less, noise looks like a slip
HELD = 1.5  # m/s²: a base that strays from the model by this is being held
_ROTATION, VELOCITY, _, _GYRO_BIAS = np.arange(12).reshape(4, 3)


class Steps(NamedTuple):
    """What is remembered of the feet."""

    soles: Soles  # when they were last used
    since: Array  # (n,): seconds from then
    loads: Array  # (n, force sensors): their last readings
    least_loads: Array  # and the least since the feet were last used
    agreement: Array  # see `Standing`
    footing: Footing
    jolt: Array  # (n,): the mean square of the specific force's change in a stage
    twist: Array  # (n,): the mean square of a flat foot's rate about the vertical
    flight: Array  # (n,): seconds since one stood
    surprise: Array  # (n, 3): the base's recent acceleration, less the model's
    swings: Array  # (n, nv): the joints that carry no load, from which the model's error is learnt


def is_free(surprise: Array) -> Array:
    return (surprise**2).sum(axis=1, keepdims=True) < HELD**2


def moved_by_imu(
    setup: Setup, imu: Strapdown, inertial: Inertial, stage: Stage, span: Array, jolt: Array
) -> Inertial:
    clock = setup.clock
    gyro, force = (
        Timed(value, (at - stage.skip[:, None]) * clock.timestep, valid)
        for value, at, valid in (stage.samples[c.name] for c in (imu.gyro, imu.accelerometer))
    )
    gap = 1 / (imu.accelerometer.sensor.rate_hz or 1 / clock.dt)
    noise = (IMPACT_NOISE * gap) ** 2 * (jolt + LEAST_JOLT**2) + imu.density(
        imu.accelerometer.name
    ) ** 2
    return imu.propagate(inertial, gyro, force, span, setup.xp.sqrt(noise))


def levelled(
    setup: Setup,
    legs: Legs,
    inertial: Inertial,
    steps: Steps,
    soles: Soles,
    motion: Motion,
    chances: Array,
) -> tuple[Inertial, Footing, Array]:
    """`inertial` with what a level floor says of its tilt, the mean footing, and the slope."""
    xp = setup.xp
    feet = legs.feet
    dt = setup.clock.dt
    points = feet.points(soles) - xp.minimum(motion.modelled_clearances, 0)[..., None] * UP
    flat = flatness(feet, motion.speeds)
    # On a slope that is not yet known, a flat foot's higher points seem to be in the air.
    of_bodies = xp.minimum(3 * (chances[:, None] * feet.same_body).max(axis=2), 1)
    footing = averaged(steps.footing, footing_of(points, of_bodies**2 * flat), dt)
    gravity = np.linalg.norm(legs.imu.gravity)
    feigned = rotations.rotate(inertial.quat, inertial.force_bias)[:, :2] / gravity
    # However lost the tilt is, a real slope must not pass for its error.
    doubt = xp.minimum(xp.einsum("nii->ni", inertial.covariance[:, :2, :2]), START[0] ** 2)
    variance = doubt + (legs.force_bias / gravity) ** 2
    slope = slope_of(xp, footing, feigned, variance)
    turn, weight = levelling(
        xp, footing_of(points, chances**2 * flat), slope, feigned, variance, dt
    )
    if legs.has_dynamics:  # it takes the model to tell a foot that has sunk from a tilt
        # Encoders' offsets feign a slope too, so the two share the blame.
        turn = turn + feigned[:, ::-1] * np.array([1, -1]) * legs.offsets**2 / variance[:, ::-1]
        weight = weight * is_free(steps.surprise) / (1 + legs.offsets**2 / variance[:, ::-1])
        inertial = legs.imu.fuse(inertial, _ROTATION[:2], turn, weight)
    return inertial, footing, slope.gradient


def untwisted(
    setup: Setup,
    legs: Legs,
    inertial: Inertial,
    steps: Steps,
    soles: Soles,
    motion: Motion,
    chances: Array,
) -> tuple[Inertial, Array]:
    """A flat foot does not turn, which shows the gyro's bias about the vertical. Also the twist."""
    xp = setup.xp
    feet = legs.feet
    if (feet.shares == 1).all():  # points turn freely
        return inertial, steps.twist
    since = xp.maximum(steps.since, SHORTEST_STEP)
    turns = rotations.rotate(soles.quat, rotations.between(xp, soles.quat, steps.soles.quat))
    weights = chances * flatness(feet, motion.speeds) * feet.shares * (feet.shares < 1)
    total = weights.sum(axis=1)
    rate = (turns[..., 2] * weights).sum(axis=1) / (total + 1e-9) / since
    twist = steps.twist - xp.expm1(-total * since / MEMORY) * (rate**2 - steps.twist)
    density = LEAST_TWIST**2 + xp.maximum(twist, rate**2) * since
    up = rotations.unrotate(inertial.quat, UP)
    weight = abs(up) * xp.sqrt(total * since / density)[:, None]
    return legs.imu.fuse(inertial, _GYRO_BIAS, rate[:, None] * up, weight, heading=True), twist


def _latest(setup: Setup, stage: Stage, channel: Channel) -> tuple[Array, Array, Array]:
    """A stage's last sample, the seconds from it to the stage's end, and whether there is one."""
    value, at, valid = stage.samples[channel.name]
    last = setup.xp.where(valid, at, -2).argmax(axis=1)
    age = (setup.clock.substeps - pick(setup.xp, at, last)) * setup.clock.timestep
    return pick(setup.xp, value, last), age[:, None], setup.xp.any(valid, axis=1)[:, None]


def last_loads(setup: Setup, legs: Legs, loads: Array, stage: Stage) -> Array:
    for k, channel in enumerate(legs.loads):
        value, _, seen = _latest(setup, stage, channel)
        load = setup.xp.where(seen, rotations.norm(setup.xp, value), loads[:, k : k + 1])
        loads = setup.flow.assign(loads, (slice(k, k + 1), load))
    return loads


def with_poses(setup: Setup, legs: Legs, inertial: Inertial, stage: Stage) -> Inertial:
    """Take in the sensors of the base's orientation, and of its position."""
    xp = setup.xp
    imu = legs.imu
    for channel in legs.poses:
        value, age, seen = _latest(setup, stage, channel)
        first = int(np.flatnonzero(channel.columns == imu.quat.start)[0])
        quat = rotations.turn(
            xp, value[:, first : first + 4], (inertial.rate - inertial.gyro_bias) * age
        )
        turn = rotations.rotate(inertial.quat, rotations.between(xp, quat, inertial.quat))
        deviation = np.hypot(np.max(channel.noise), np.max(channel.sensor.bias)) + 1e-3
        position = inertial.position
        inertial = imu.fuse(inertial, _ROTATION, turn, seen / deviation * np.ones(3), heading=True)
        if imu.qpos_start in channel.columns:
            place = value[:, first - 3 : first] + rotations.rotate(quat, imu.lever)
            along = seen * (1 - UP)  # the height stays that over the ground
            position = position + along * (place + inertial.velocity * age - position)
        inertial = inertial._replace(position=position)
    return inertial


def carried(soles: Soles, before: Inertial, after: Inertial) -> Soles:
    """`soles` moved with the base."""
    turn = rotations.multiply(after.quat, rotations.conjugate(before.quat))[:, None]
    centre = after.position[:, None] + rotations.rotate(
        turn, soles.centre - before.position[:, None]
    )
    return Soles(centre, rotations.multiply(turn, soles.quat))


def with_base(setup: Setup, imu: Strapdown, state: Array, inertial: Inertial) -> Array:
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
