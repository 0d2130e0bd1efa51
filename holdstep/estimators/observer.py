"""`observer`: fixed gains on the nominal model. It is cheap, and at home with contacts."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.estimators.model_error import Lesson, ModelError
from holdstep.estimators.predictor import Predictor, Stage, expected, freedom
from holdstep.estimators.screening import Screen, correction_period, is_ordinary, screened
from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.engine import Advance
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

LARGEST_GAINS = (0.9, 0.5)  # contacts answer a harder correction with spurious forces


class Belief(NamedTuple):
    sim: Array
    error: ModelError | None
    screens: dict[str, Screen]


class Nudge(NamedTuple):
    change: Array  # (n, 2 nv + na)
    ordinary: Array  # (n, nv): False where a reading was an outlier or a jump, or none comes
    screens: dict[str, Screen]


@dataclass(frozen=True)
class Observer(Predictor):
    """q += a r and v += b r / T on the position residual r, then a rollout through the delay.

    T is the time between corrections. By default a is the steady-state Kalman gain (Kalata, 1984)
    for the sensor's noise and a model that is off by `acceleration_error`. b is half of its Kalman
    value, because contacts and damping remove much of a velocity error by themselves.
    It uses sensors of joints, and a floating base's gyro and quaternion.
    """

    position_gain: float | None = None
    velocity_gain: float | None = None
    acceleration_error: float = 5.0  # rad/s² or m/s²

    def __post_init__(self) -> None:
        checks.positive("acceleration_error", self.acceleration_error)
        for name in ("position_gain", "velocity_gain"):
            if getattr(self, name) is not None:
                checks.number(name, getattr(self, name), 0, 2)

    def channels(self, setup: Setup) -> tuple[Channel, ...]:
        return setup.of_joints("qpos", "qvel")

    def believe(self, setup: Setup, packets: Readings) -> Belief:
        state = setup.measured(packets)
        sim = self.plant(setup).start(state, setup.rows(setup.neutral, len(state)))
        return Belief(sim, *self.unlearnt(setup, len(state)))

    def correct(self, setup: Setup, belief: Belief, stage: Stage) -> Belief:
        plant = self.plant(setup)
        run, lesson, screens = self.observed(setup, self, self.channels(setup), belief, stage)
        error, change = self.learnt(setup, belief, stage, lesson)
        state = plant.space.plus(setup.xp, run.sim[:, plant.state], change)
        return Belief(setup.flow.assign(run.sim, (plant.state, state)), error, screens)

    def observed(
        self,
        setup: Setup,
        owner: Predictor,
        channels: tuple[Channel, ...],
        belief: Any,
        stage: Stage,
        needs: tuple[str, ...] = (),
    ) -> tuple[Advance, Lesson, dict[str, Screen]]:
        """The stage on the model of `owner`, and the corrections that these gains give."""
        plant = owner.plant(setup)
        n = len(belief.sim)
        rows = owner.copies(setup, belief, setup.xp.zeros((n, 1, plant.space.dim)))
        each = len(rows.sim) // n
        stage = tree_map(lambda x: x.repeat(each, axis=0), stage)
        run = owner.rollout(setup, rows, stage.ctrl, skip=stage.skip, states=True, needs=needs)
        change, ordinary, screens = self.nudge(
            setup, channels, stage, rows.sim[:, plant.state], run, rows.screens
        )
        assert run.states is not None
        passed, change = (x.reshape(n, each, *x.shape[1:]) for x in (run.states, change))
        run, ordinary, screens = tree_map(lambda x: x[::each], (run, ordinary, screens))
        return run, Lesson(passed, change, ordinary), screens

    def nudge(
        self,
        setup: Setup,
        channels: tuple[Channel, ...],
        stage: Stage,
        start: Array,
        run: object,
        screens: dict[str, Screen],
    ) -> Nudge:
        """The correction that the samples of `channels` ask for."""
        xp = setup.xp
        nv = setup.model.nv
        change = xp.zeros((len(start), 2 * nv + setup.model.na))
        ordinary = xp.zeros((len(start), nv), bool)
        screens = dict(screens)
        # Velocity sensors come last, and take over from what the positions implied.
        for channel in sorted(channels, key=lambda c: c.kind):
            value, at, valid = stage.samples[channel.name]
            residuals = channel.space.minus(xp, value, expected(setup, channel, at, start, run))
            before = screens[channel.name]
            screens[channel.name], (kept, jumped, limit) = screened(
                setup, channel, before, residuals, valid
            )
            count = kept.sum(axis=1)
            residual = (residuals * kept).sum(axis=1) / xp.maximum(count, 1)
            seen = count > 0
            gains = setup.cached(
                (self.position_gain, self.velocity_gain, self.acceleration_error, channel),
                functools.partial(self._gains, setup, channel),
            )
            pull = xp.where(jumped, gains[0] > 0, gains[0])
            old_v = change[:, nv + channel.dofs]
            if channel.kind == "qpos":
                # A jump says little of the speed, and in a gap the residual grows for longer.
                period = correction_period(setup, channel)
                bounded = xp.minimum(xp.maximum(residual, -limit), limit)
                rate = bounded / xp.maximum(before.silence[:, None] + setup.clock.dt, period)
                writes = [
                    (channel.dofs, xp.where(seen, pull * residual, change[:, channel.dofs])),
                    (nv + channel.dofs, xp.where(seen, gains[1] * rate, old_v)),
                ]
            else:
                writes = [(nv + channel.dofs, old_v + seen * pull * (residual - old_v))]
            change = setup.flow.assign(change, *writes)
            ordinary = setup.flow.assign(
                ordinary, (channel.dofs, is_ordinary(setup, channel, screens[channel.name]))
            )
        return Nudge(change, ordinary, screens)

    def _gains(self, setup: Setup, channel: Channel) -> tuple[np.ndarray, ...]:
        rate = channel.sensor.rate_hz or 1 / setup.dt
        period = correction_period(setup, channel)
        noise = np.maximum(channel.noise, 1e-9) / np.sqrt(period * rate)
        if channel.kind == "qvel":
            ratio = (self.acceleration_error * period / noise) ** 2
            return (2 / (1 + np.sqrt(1 + 4 / ratio)) * freedom(setup)[channel.dofs],)
        index = self.acceleration_error * period**2 / noise
        root = 4 / (4 + index + np.sqrt(8 * index + index**2))
        a = np.minimum(1 - root**2, LARGEST_GAINS[0])
        b = np.minimum((1 - root) ** 2, LARGEST_GAINS[1])
        a = a if self.position_gain is None else self.position_gain
        b = b if self.velocity_gain is None else self.velocity_gain
        return np.asarray(a), b * freedom(setup)[channel.dofs]
