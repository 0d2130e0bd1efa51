"""`finite_difference`: velocities from the differences of positions, as most firmware has them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.model_free import ModelFree
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel, as_slice
from holdstep.signals.sensing import Readings

_SAME_SAMPLE = 1e-6  # seconds


class Differences(NamedTuple):
    state: Array  # (n, nq + nv + na)
    samples: tuple[tuple[Array, Array], ...]  # each position sensor's last reading, and its age


@dataclass(frozen=True)
class FiniteDifference(ModelFree):
    """v = (q1 - q0) / (t1 - t0) over the sample times, held until the next sample.

    Measured joint velocities are left aside. A floating base's gyro gives its rate.
    """

    def check(self, setup: Setup) -> None:
        if not setup.of_joints("qpos"):
            raise ValueError(f"{type(self).__name__} needs a 'qpos' sensor to take differences of.")

    def sensors_used(self, setup: Setup) -> tuple[Channel, ...]:
        return (*setup.of_joints("qpos"), *_gyros(setup))

    def drawback(self, setup: Setup) -> str | None:
        return "it needs every position measured" if setup.unmeasured("qpos") else None

    def start(self, setup: Setup, packets: Readings) -> tuple[Differences, Array]:
        state = setup.measured(packets, ("qpos",))
        if rates := _rates(setup, packets):
            state = setup.flow.assign(state, *rates)
        samples = tuple(
            (c.in_joint_frame(packets[c.name].latest), packets[c.name].latest_age)
            for c in setup.of_joints("qpos")
        )
        return Differences(state, samples), state

    def follow(
        self, setup: Setup, memory: Differences, packets: Readings
    ) -> tuple[Differences, Array]:
        xp = setup.xp
        writes = []
        samples = []
        places = setup.cached(FiniteDifference, lambda: _places(setup))
        for (channel, positions, velocities), (before, age) in zip(
            places, memory.samples, strict=True
        ):
            now = packets[channel.name]
            position = channel.in_joint_frame(now.latest)
            gap = (age - now.latest_age + setup.dt)[:, None]
            held = memory.state[:, velocities]
            slope = channel.space.minus(xp, position, before) / xp.maximum(gap, _SAME_SAMPLE)
            velocity = xp.where(
                gap > _SAME_SAMPLE, self.smooth(setup, channel, held, slope, gap), held
            )
            writes += [(positions, position), (velocities, velocity)]
            samples.append((position, now.latest_age))
        state = setup.flow.assign(memory.state, *writes, *_rates(setup, packets))
        return Differences(state, tuple(samples)), state

    def smooth(
        self, setup: Setup, channel: Channel, held: Array, slope: Array, gap: Array
    ) -> Array:
        """The new velocity, from the last one and the newest slope."""
        return slope


def _places(setup: Setup) -> list[tuple[Channel, slice | np.ndarray, slice | np.ndarray]]:
    nq = len(setup.nominal.qpos)
    return [(c, as_slice(c.columns), as_slice(nq + c.dofs)) for c in setup.of_joints("qpos")]


def _gyros(setup: Setup) -> list[Channel]:
    return [channel for channel in setup.of_joints("qvel") if channel.frames is not None]


def _rates(setup: Setup, packets: Readings) -> list[tuple[np.ndarray, Array]]:
    return [(c.columns, c.in_joint_frame(packets[c.name].latest)) for c in _gyros(setup)]
