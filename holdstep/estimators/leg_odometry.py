"""`leg_odometry`: a legged robot's base from its IMU, its encoders and its stance feet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators import ground as terrain
from holdstep.estimators.base import Setup
from holdstep.estimators.feet import NEEDS, UP, Soles
from holdstep.estimators.ground import Ground
from holdstep.estimators.leg_corrections import (
    MEMORY,
    SHORTEST_STEP,
    START,
    VELOCITY,
    Steps,
    carried,
    is_free,
    last_loads,
    levelled,
    moved_by_imu,
    untwisted,
    with_base,
    with_poses,
)
from holdstep.estimators.legs import Legs
from holdstep.estimators.model_error import ModelError
from holdstep.estimators.observer import Observer
from holdstep.estimators.predictor import Memory, Predictor, Stage, newest
from holdstep.estimators.screening import Screen
from holdstep.estimators.slope import Footing
from holdstep.estimators.stance import Motion, standing
from holdstep.estimators.strapdown import Inertial
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Advance, Fields
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

SOLE_ERROR = 0.02  # m: how far a model's soles may be from the real ones
SURPRISE = 0.15  # seconds over which the base is compared with the model
LONGEST_FLIGHT = 0.5  # seconds
# A loaded leg's position error says little about its speed, and more gain makes the feet skate.
_JOINTS = Observer(position_gain=1.0, velocity_gain=0.2)
_COASTING_JOINTS = Observer(position_gain=1.0, velocity_gain=0.6)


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
            "the robot is held, or moves unlike its model": ~is_free(steps.surprise)[:, 0],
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
        inertial = moved_by_imu(setup, legs.imu, belief.inertial, stage, span, steps.jolt)
        state = with_base(setup, legs.imu, state, inertial)
        placed = setup.flow.assign(run.sim, (plant.state, state))
        soles = legs.feet.soles(plant.derive(placed, NEEDS, self.params(setup, belief) or None))

        base = slice(legs.imu.dof_start, legs.imu.dof_start + 3)
        gap = (state - run.sim[:, plant.state])[:, base] / setup.clock.dt * legs.has_dynamics
        loads = last_loads(setup, legs, steps.loads, stage)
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
        state = with_base(setup, legs.imu, state, belief.inertial)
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
        inertial = legs.imu.fuse(before, VELOCITY, stand.error, stand.weight)
        inertial, footing, slope = levelled(
            setup, legs, inertial, steps, carried(soles, before, inertial), motion, stand.chances
        )
        inertial, twist = untwisted(setup, legs, inertial, steps, soles, motion, stand.chances)
        # Where a foot stands, the base's way is the legs', and not the integral of the velocity.
        inertial = inertial._replace(position=before.position)
        swing = carried(soles, before, inertial).centre - soles.centre
        swing = (swing * stand.chances[..., None]).sum(axis=1) / (
            stand.chances.sum(axis=1, keepdims=True) + 0.01
        )
        inertial = inertial._replace(position=before.position + stand.drift * since - swing)
        inertial = with_poses(setup, legs, inertial, stage)

        soles = carried(soles, before, inertial)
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
            swings=xp.where(is_due[:, None], ~is_loaded & is_free(steps.surprise), steps.swings),
        )
        inertial = inertial._replace(position=inertial.position - drop)
        return belief._replace(inertial=inertial, steps=steps, ground=ground)
