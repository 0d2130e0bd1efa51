"""`observer`: fixed gains on the nominal model. It is cheap, and at home with contacts."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.estimators.predictor import Predictor, Samples, Stage, expected, freedom
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

LARGEST_GAINS = (0.9, 0.5)  # contacts answer a harder correction with spurious forces


class Belief(NamedTuple):
    sim: Array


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
        return Belief(self.plant(setup).start(state, setup.rows(setup.neutral, len(state))))

    def correct(self, setup: Setup, belief: Belief, stage: Stage) -> Belief:
        xp = setup.xp
        plant = self.plant(setup)
        run = plant.advance(
            belief.sim, stage.ctrl, setup.clock.substeps, skip=stage.skip, states=True
        )
        change = self.nudge(setup, self.channels(setup), stage, belief.sim[:, plant.state], run)
        return Belief(
            setup.flow.assign(
                run.sim, (plant.state, plant.space.plus(xp, run.sim[:, plant.state], change))
            )
        )

    def nudge(
        self, setup: Setup, channels: tuple[Channel, ...], stage: Stage, start: Array, run: object
    ) -> Array:
        """The correction (n, 2 nv + na) that the samples of `channels` ask for."""
        xp = setup.xp
        nv = setup.model.nv
        change = xp.zeros((len(start), 2 * nv + setup.model.na))
        # Velocity sensors come last, and take over from what the positions implied.
        for channel in sorted(channels, key=lambda c: c.kind):
            samples = stage.samples[channel.name]
            residual, seen = _mean_residual(
                setup, channel, samples, expected(setup, channel, samples.at, start, run)
            )
            gains = setup.cached(
                (self.position_gain, self.velocity_gain, self.acceleration_error, channel),
                functools.partial(self._gains, setup, channel),
            )
            if channel.kind == "qpos":
                old_q = change[:, channel.dofs]
                old_v = change[:, nv + channel.dofs]
                writes = [
                    (channel.dofs, xp.where(seen, gains[0] * residual, old_q)),
                    (nv + channel.dofs, xp.where(seen, gains[1] * residual, old_v)),
                ]
            else:
                old_v = change[:, nv + channel.dofs]
                writes = [(nv + channel.dofs, old_v + seen * gains[0] * (residual - old_v))]
            change = setup.flow.assign(change, *writes)
        return change

    def _gains(self, setup: Setup, channel: Channel) -> tuple[np.ndarray, ...]:
        rate = channel.sensor.rate_hz or 1 / setup.dt
        period = max(setup.dt, 1 / rate)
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
        return np.asarray(a), b / period * freedom(setup)[channel.dofs]


def _mean_residual(
    setup: Setup, channel: Channel, samples: Samples, prediction: Array
) -> tuple[Array, Array]:
    """The mean of reading minus prediction (n, dim), and whether there was any reading (n, 1)."""
    count = samples.valid.sum(axis=1, keepdims=True)
    residual = channel.space.minus(setup.xp, samples.value, prediction) * samples.valid[..., None]
    return residual.sum(axis=1) / setup.xp.maximum(count, 1), count > 0
