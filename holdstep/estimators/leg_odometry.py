"""`leg_odometry`: a legged robot's base from its IMU, its encoders and its stance feet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators import ground as terrain
from holdstep.estimators.base import Setup
from holdstep.estimators.feet import NEEDS, UP, Soles
from holdstep.estimators.ground import Ground
from holdstep.estimators.legs import Legs
from holdstep.estimators.model_error import ModelError
from holdstep.estimators.observer import Observer
from holdstep.estimators.predictor import Memory, Predictor, Stage, newest
from holdstep.estimators.screening import Screen
from holdstep.estimators.slope import Footing, averaged, footing_of, levelling, slope_of
from holdstep.estimators.stance import Motion, flatness, standing
from holdstep.estimators.strapdown import Inertial, Strapdown, Timed
from holdstep.physics import rotations
from holdstep.physics.arrays import Array, pick
from holdstep.physics.engine import Advance, Fields
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

# An accelerometer's samples miss impacts. Its noise density is this, times the seconds between
# them, times the usual jolt.
IMPACT_NOISE = 7.0
LEAST_JOLT = 0.3  # m/s²
MEMORY = 0.5  # seconds over which the usual jolt and the feet's usual twist are averaged
LEAST_TWIST = 0.002  # rad/s/√Hz, of a flat foot about the vertical
START = (0.01, 0.07, 0.0)  # deviations of the tilt, the velocity and the position at a reset
SOLE_ERROR = 0.02  # m: how far a model's soles may be from the real ones
SHORTEST_STEP = 0.015  # seconds between uses of the feet; over less, noise looks like a slip
HELD = 1.5  # m/s²: a base that strays from the model by this for `SURPRISE` seconds is being held
SURPRISE = 0.15
LONGEST_FLIGHT = 0.5  # seconds
_ROTATION, _VELOCITY, _, _GYRO_BIAS = np.arange(12).reshape(4, 3)
# A loaded leg's position error says little about its speed, and more gain makes the feet skate.
_JOINTS = Observer(position_gain=1.0, velocity_gain=0.2)
_COASTING_JOINTS = Observer(position_gain=1.0, velocity_gain=0.6)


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


class Belief(NamedTuple):
    sim: Array
    error: ModelError | None
    screens: dict[str, Screen]
    inertial: Inertial
    steps: Steps
    ground: Ground


@dataclass(frozen=True)
class LegOdometry(Predictor):
    """The IMU moves the base and the encoders the legs. Feet that stand still correct the base.

    A foot's point counts as standing by how still and how low it is, and by its force sensor if it
    has one. Its apparent motion is then a measurement of the error of the base's velocity. The
    dynamics predict the joints' speeds, and the state through the delay, on a ground that follows
    where the feet have stood. With no commands, the joints keep their speeds instead. The height
    is over that ground. The position on it drifts, and so does the heading if no sensor gives it.
    """

    needs_commands = False

    feet: tuple[str, ...] | None = None  # geom names; by default, each leg's lowest
    slip: float = 0.05  # m/s: how fast a stance foot may move

    def __post_init__(self) -> None:
        checks.positive("slip", self.slip)
        if self.feet is not None:
            object.__setattr__(self, "feet", tuple(self.feet))

    def _legs(self, setup: Setup) -> Legs:
        return setup.cached((self.feet, Legs), lambda: Legs(setup, self.feet))

    def plant(self, setup: Setup) -> Any:
        return self._legs(setup).plant

    def channels(self, setup: Setup) -> tuple[Channel, ...]:
        return self._legs(setup).channels

    def drawback(self, setup: Setup) -> str | None:
        return None if setup.unmeasured("qpos") else "the base's position is measured"

    def diagnostics(self, setup: Setup, state: Memory) -> dict[str, Array]:
        """Also the `gyro_bias` (n, 3), and the ground's `slope` (n, 2) along x and y."""
        belief = newest(state)
        own = {"gyro_bias": belief.inertial.gyro_bias, "slope": belief.ground.slope}
        return super().diagnostics(setup, state) | own

    def doubts(self, setup: Setup, state: Memory) -> dict[str, Array]:
        steps = newest(state).steps
        return super().doubts(setup, state) | {
            "no foot has stood still for a while": steps.flight > LONGEST_FLIGHT,
            "the robot is held, or moves unlike its model": ~_is_free(steps.surprise)[:, 0],
        }

    def params(self, setup: Setup, belief: Belief) -> Fields:
        legs = self._legs(setup)
        if not legs.has_dynamics:
            return {}
        geoms = legs.feet.geoms
        places = setup.rows(legs.plant.model.geom_pos, len(belief.sim))
        places = setup.flow.assign(places, (geoms, places[:, geoms] + belief.ground.shifts))
        return super().params(setup, belief) | {"geom_pos": places}

    def rollout(self, setup: Setup, belief: Belief, ctrl: Array, **options: Any) -> Advance:
        legs = self._legs(setup)

        def run(sim: Array) -> Advance:
            return Predictor.rollout(self, setup, belief._replace(sim=sim), ctrl, **options)

        if not legs.has_dynamics:
            return run(belief.sim)
        return terrain.on_slope(setup, legs.imu, legs.plant, belief.ground, belief.sim, run)

    def believe(self, setup: Setup, packets: Readings) -> Belief:
        xp = setup.xp
        legs = self._legs(setup)
        imu = legs.imu
        feet = legs.feet
        state = setup.measured(packets)
        n = len(state)
        quat = state[:, imu.quat]
        position = state[:, imu.qpos_start : imu.qpos_start + 3] + rotations.rotate(quat, imu.lever)
        inertial = imu.init(quat, 0 * position, position, packets, (*START, legs.force_bias))
        sim = legs.plant.start(state, setup.rows(setup.neutral, n))
        soles = feet.soles(legs.plant.derive(sim, NEEDS, None))
        floor = xp.full((n, 1), feet.floor, float)
        if not legs.has_dynamics:  # then the start's height is better than the model's soles
            lowest = feet.points(soles)[..., 2].min(axis=1, keepdims=True)
            floor = xp.where(abs(lowest - floor) < SOLE_ERROR, lowest, floor)
        heights = xp.zeros((n, len(feet.geoms)))
        ground = Ground(
            position * (1 - UP) + floor * UP, xp.zeros((n, 2)), heights, heights[..., None] * UP
        )
        steps = Steps(
            soles=soles,
            since=xp.zeros(n),
            loads=xp.zeros((n, len(legs.loads))),
            least_loads=xp.zeros((n, len(legs.loads))),
            agreement=xp.zeros((n, 2)),
            footing=Footing(xp.zeros((n, 3, 3)), xp.zeros(n)),
            jolt=xp.ones(n),
            twist=xp.zeros(n),
            flight=xp.zeros(n),
            surprise=xp.zeros((n, 3)),
            swings=xp.zeros((n, setup.model.nv), bool),
        )
        error, screens = self.unlearnt(setup, n)
        screens = {channel.name: screens[channel.name] for channel in legs.encoders}
        return Belief(sim, error if legs.has_dynamics else None, screens, inertial, steps, ground)

    def correct(self, setup: Setup, belief: Belief, stage: Stage) -> Belief:
        xp = setup.xp
        legs = self._legs(setup)
        plant = legs.plant
        steps = belief.steps
        joints = _JOINTS if legs.has_dynamics else _COASTING_JOINTS
        run, lesson, screens = joints.observed(setup, self, legs.encoders, belief, stage, NEEDS)
        error, change = self.learnt(
            setup, belief, stage, lesson._replace(seen=lesson.seen & steps.swings)
        )
        state = plant.space.plus(xp, run.sim[:, plant.state], change)
        span = (setup.clock.substeps - stage.skip) * setup.clock.timestep
        inertial = _moved_by_imu(setup, legs.imu, belief.inertial, stage, span, steps.jolt)
        state = _with_base(setup, legs.imu, state, inertial)
        placed = setup.flow.assign(run.sim, (plant.state, state))
        soles = legs.feet.soles(plant.derive(placed, NEEDS, self.params(setup, belief) or None))

        base = slice(legs.imu.dof_start, legs.imu.dof_start + 3)
        gap = (state - run.sim[:, plant.state])[:, base] / setup.clock.dt * legs.has_dynamics
        loads = _loads(setup, legs, steps.loads, stage)
        jolt = ((inertial.force - belief.inertial.force) ** 2).sum(axis=1)
        steps = steps._replace(
            jolt=steps.jolt - np.expm1(-setup.clock.dt / MEMORY) * (jolt - steps.jolt),
            since=steps.since + span,
            loads=loads,
            least_loads=xp.minimum(steps.least_loads, loads),
            flight=steps.flight + span,
            surprise=steps.surprise - np.expm1(-setup.clock.dt / SURPRISE) * (gap - steps.surprise),
        )
        belief = Belief(placed, error, screens, inertial, steps, belief.ground)
        modelled = legs.feet.soles(run.derived) if legs.has_dynamics else None
        belief = self._on_its_feet(setup, belief, stage, soles, modelled)
        state = _with_base(setup, legs.imu, state, belief.inertial)
        return belief._replace(sim=setup.flow.assign(placed, (plant.state, state)))

    def _on_its_feet(
        self, setup: Setup, belief: Belief, stage: Stage, soles: Soles, modelled: Soles | None
    ) -> Belief:
        """Correct the base and the ground, where the IMU and the encoders have left `soles`."""
        xp = setup.xp
        legs = self._legs(setup)
        feet = legs.feet
        _, _, screens, before, steps, ground = belief
        is_read = [screens[c.name].silence == 0 for c in legs.encoders if c.kind == "qpos"]
        is_due = xp.stack(is_read).any(axis=0) & (steps.since >= SHORTEST_STEP)
        since = xp.maximum(steps.since, SHORTEST_STEP)[:, None]
        clearances = terrain.clearances(feet, ground, soles)
        sunk = 0 * clearances if modelled is None else terrain.clearances(feet, ground, modelled)
        speeds, modelled_speeds = (
            feet.moved(steps.soles, after, sunk) / since[..., None]
            for after in (soles, modelled or steps.soles)
        )
        motion = Motion(speeds, modelled_speeds, clearances, sunk)
        loads = None
        if legs.loads:
            loads = xp.where(legs.loaded, steps.least_loads[..., None] / legs.weight, -1).max(
                axis=1
            )
        stand = standing(setup, feet, motion, before, loads, steps.agreement, is_due, self.slip)
        inertial = legs.imu.fuse(before, _VELOCITY, stand.error, stand.weight)
        inertial, footing, slope = _levelled(
            setup, legs, inertial, steps, _carried(soles, before, inertial), motion, stand.chances
        )
        inertial, twist = _untwisted(setup, legs, inertial, steps, soles, motion, stand.chances)
        # Where a foot stands, the base's way is the legs', and not the integral of the velocity.
        inertial = inertial._replace(position=before.position)
        swing = _carried(soles, before, inertial).centre - soles.centre
        swing = (swing * stand.chances[..., None]).sum(axis=1) / (
            stand.chances.sum(axis=1, keepdims=True) + 0.01
        )
        inertial = inertial._replace(position=before.position + stand.drift * since - swing)
        inertial = _with_poses(setup, legs, inertial, stage)

        soles = _carried(soles, before, inertial)
        ground = terrain.followed(setup, feet, ground, soles, sunk, stand.chances)
        ground, drop = terrain.centred(feet, ground, soles, inertial.position, slope)
        soles = setup.flow.merge(is_due, soles, steps.soles)
        is_loaded = (stand.chances[:, None] * legs.moves).max(axis=2) > 0.02
        steps = steps._replace(
            soles=soles._replace(centre=soles.centre - drop[:, None]),
            since=xp.where(is_due, 0, steps.since),
            least_loads=xp.where(is_due[:, None], steps.loads, steps.least_loads),
            agreement=stand.agreement,
            footing=footing,
            twist=twist,
            flight=xp.where(stand.chances.max(axis=1) > 0.1, 0, steps.flight),
            swings=xp.where(is_due[:, None], ~is_loaded & _is_free(steps.surprise), steps.swings),
        )
        inertial = inertial._replace(position=inertial.position - drop)
        return belief._replace(inertial=inertial, steps=steps, ground=ground)


def _is_free(surprise: Array) -> Array:
    return (surprise**2).sum(axis=1, keepdims=True) < HELD**2


def _moved_by_imu(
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


def _levelled(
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
        weight = weight * _is_free(steps.surprise) / (1 + legs.offsets**2 / variance[:, ::-1])
        inertial = legs.imu.fuse(inertial, _ROTATION[:2], turn, weight)
    return inertial, footing, slope.gradient


def _untwisted(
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


def _loads(setup: Setup, legs: Legs, loads: Array, stage: Stage) -> Array:
    for k, channel in enumerate(legs.loads):
        value, _, seen = _latest(setup, stage, channel)
        load = setup.xp.where(seen, rotations.norm(setup.xp, value), loads[:, k : k + 1])
        loads = setup.flow.assign(loads, (slice(k, k + 1), load))
    return loads


def _with_poses(setup: Setup, legs: Legs, inertial: Inertial, stage: Stage) -> Inertial:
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


def _carried(soles: Soles, before: Inertial, after: Inertial) -> Soles:
    """`soles` moved with the base."""
    turn = rotations.multiply(after.quat, rotations.conjugate(before.quat))[:, None]
    centre = after.position[:, None] + rotations.rotate(
        turn, soles.centre - before.position[:, None]
    )
    return Soles(centre, rotations.multiply(turn, soles.quat))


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
