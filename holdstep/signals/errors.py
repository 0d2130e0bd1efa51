"""What a sensor does to a value: its low-pass filter, and its errors."""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from holdstep.physics.arrays import Array, Flow
from holdstep.physics.manifold import Manifold
from holdstep.signals.channel import Channel
from holdstep.signals.random import Rng


class Lagging(NamedTuple):
    output: Array  # (n, size)
    input: Array


def low_pass(
    flow: Flow, space: Manifold, corner_hz: float, timestep: float, state: Lagging, trace: Array
) -> tuple[Lagging, Array]:
    """A first-order filter over `trace` (n, substeps, size), exact for a piecewise linear input."""
    xp = flow.xp
    rate = 2 * math.pi * corner_hz * timestep
    settled = -math.expm1(-rate)
    of_new = 1 - settled / rate

    def substep(state: Lagging, new: Array) -> tuple[Lagging, Array]:
        pull = (settled - of_new) * space.minus(xp, state.input, state.output)
        output = space.plus(xp, state.output, pull + of_new * space.minus(xp, new, state.output))
        return Lagging(output, new), output

    return flow.scan(substep, state, trace)


class Calibration(NamedTuple):
    scale: Array | None  # (n, 1, dim)
    offset: Array | None  # (n, 1, dim): the bias, and the drift so far


class Errors:
    """Scale error, bias, drift, noise, limit and resolution, for samples `period` apart."""

    def __init__(self, xp: ModuleType, channel: Channel, period: float) -> None:
        sensor = channel.sensor
        self.xp = xp
        self.space = channel.space
        self.limit = sensor.limit
        self.scale, self.bias, self.noise, self.resolution, self.walk = (
            np.asarray(value) if np.any(value) else None
            for value in (
                sensor.scale_error,
                sensor.bias,
                sensor.noise,
                sensor.resolution,
                np.multiply(sensor.drift, math.sqrt(period)),
            )
        )
        self.normals = self.space.dim * ((self.noise is not None) + (self.walk is not None))

    def init(self, rng: Rng) -> Calibration:
        size = (1, self.space.dim)
        scale = None if self.scale is None else rng.normal(1, self.scale, size)
        if self.bias is None:
            return Calibration(scale, None if self.walk is None else self.xp.zeros((rng.n, *size)))
        return Calibration(scale, rng.normal(0, self.bias, size))

    def apply(
        self, state: Calibration, value: Array, normal: Array, taken: Array | None
    ) -> tuple[Calibration, Array]:
        """Spoil `value` (n, slots, size) with `normal` (n, slots, normals); only `taken` drift."""
        xp = self.xp
        space = self.space
        error = state.offset
        if state.scale is not None:
            value = space.in_coordinates(xp, value, lambda x: x * state.scale)
        if self.walk is not None:
            steps = self.walk * normal[..., -space.dim :]
            error = error + xp.cumsum(steps if taken is None else steps * taken[..., None], axis=1)
            state = Calibration(state.scale, error[:, -1:])
        if self.noise is not None:
            noise = self.noise * normal[..., : space.dim]
            error = noise if error is None else error + noise
        if error is not None:
            value = space.plus(xp, value, error)
        if self.limit is not None or self.resolution is not None:
            value = space.in_coordinates(xp, value, self._digitise)
        return state, value

    def _digitise(self, value: Array) -> Array:
        xp = self.xp
        step = self.resolution
        if self.limit is not None:
            value = xp.minimum(xp.maximum(value, -self.limit), self.limit)
        if step is None:
            return value
        rounded = xp.rint(value / np.where(step > 0, step, 1)) * step
        return rounded if step.all() else xp.where(step > 0, rounded, value)
