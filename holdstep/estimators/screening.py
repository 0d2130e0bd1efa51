"""Telling a sensor's outliers from real jumps, by how far its readings are from a prediction.

A reading that is far off is left out once. If the next is far off too, the prediction was wrong.
So a lone outlier does no harm, and no estimate can lock its sensors out.
"""

from typing import NamedTuple

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel

DEVIATIONS = 8.0  # of the usual residual: beyond this, and beyond `_LEAST`, a reading is far off
MEMORY = 0.5  # seconds over which the usual residual is averaged
ALARM = 0.25  # seconds for which a jump casts doubt
_LEAST = {"qpos": 0.1, "qvel": 5.0, "gyro": 5.0}  # in the sensor's unit
_OTHER = 0.5


class Screen(NamedTuple):
    usual: Array  # (n, dim): the mean square of the residual
    was_far: Array  # (n, dim): in the last stage that had a sample
    silence: Array  # (n,): seconds since that stage
    alarm: Array  # (n,): seconds for which the last jump still casts doubt


class Screened(NamedTuple):
    kept: Array  # (n, slots, dim): the entries to take in
    jumped: Array  # (n, dim): those that are far off and no outliers
    limit: Array  # (n, dim): the largest ordinary residual


def fresh_screen(setup: Setup, channel: Channel, n: int) -> Screen:
    zero = setup.xp.zeros((n, channel.space.dim))
    return Screen(zero, zero > 0, zero[:, 0], zero[:, 0])


def correction_period(setup: Setup, channel: Channel) -> float:
    """The usual seconds between stages that have a sample."""
    return max(setup.clock.dt, 1 / (channel.sensor.rate_hz or np.inf))


def is_ordinary(setup: Setup, channel: Channel, screen: Screen) -> Array:
    """(n, dim): whether samples are coming, and are near their prediction."""
    is_live = screen.silence <= 3 * correction_period(setup, channel)
    return ~screen.was_far & (is_live & (screen.alarm <= 0))[:, None]


def screened(
    setup: Setup, channel: Channel, screen: Screen, residual: Array, valid: Array
) -> tuple[Screen, Screened]:
    """For a stage's `residual` (n, slots, dim), of which the slots in `valid` hold samples."""
    xp = setup.xp
    dt = setup.clock.dt
    least = np.inf if channel.reads_force else _LEAST.get(channel.kind, _OTHER)
    limit = least + DEVIATIONS * xp.sqrt(screen.usual + channel.noise**2)
    valid = valid[..., None]
    far = valid & (abs(residual) > limit[:, None])
    seen = xp.any(valid, axis=1)
    all_far = seen & (far == valid).all(axis=1)
    period = correction_period(setup, channel)
    jumped = all_far & (screen.was_far | (screen.silence[:, None] > 3 * period))
    kept = valid & (~far | jumped[:, None])
    square = (xp.minimum(abs(residual), limit[:, None]) ** 2 * kept).max(axis=1)
    after = Screen(
        usual=screen.usual - np.expm1(-period / MEMORY) * (square - screen.usual) * seen,
        was_far=xp.where(seen, all_far, screen.was_far),
        silence=xp.where(seen[:, 0], 0, screen.silence + dt),
        alarm=xp.where(jumped.any(axis=1), ALARM, xp.maximum(screen.alarm - dt, 0)),
    )
    return after, Screened(kept, jumped, limit)
