"""The ground's slope, from the points that have lately stood on it, and what that says of the tilt.

An accelerometer's bias looks just like a tilt. Most floors are level, so a slope that is within
what that bias could feign is put down to it. A larger one, or rough ground, tells nothing of it.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from holdstep.physics.arrays import Array

MEMORY = 0.5  # seconds
LEVEL_ODDS = 3.0  # that a floor is level, before any evidence
SLOPES = 0.1  # rad: the deviation of those that are not
HEIGHT_NOISE = 1e-4  # m√s, of a standing point on smooth ground
SMOOTH = 1e-3  # m: the roughness that doubles its variance


class Footing(NamedTuple):
    """Sums over the standing points, about their centre at each instant."""

    scatter: Array  # (n, 3, 3)
    weight: Array  # (n,)


class Slope(NamedTuple):
    gradient: Array  # (n, 2): the ground's rise along x and y, or zero if it is level
    is_level: Array  # (n, 1): the probability
    noise: Array  # (n, 1): the square of a standing point's `HEIGHT_NOISE` on this ground


def footing_of(points: Array, weights: Array) -> Footing:
    """`points` (n, points, 3) are on the ground, as surely as `weights` (n, points) say."""
    total = weights.sum(axis=1)
    centre = (points * weights[..., None]).sum(axis=1) / (total[:, None] + 1e-9)
    apart = points - centre[:, None]
    return Footing((apart * weights[..., None]).swapaxes(1, 2) @ apart, total)


def averaged(mean: Footing, new: Footing, dt: float) -> Footing:
    share = -np.expm1(-dt / MEMORY)
    return Footing(*(old + share * (now - old) for old, now in zip(mean, new, strict=True)))


def slope_of(xp: ModuleType, mean: Footing, feigned: Array, variance: Array) -> Slope:
    """A bias feigns slopes of `variance` (n, 2), and `feigned` is already put down to one."""
    spread = mean.scatter[:, :2, :2] + 1e-6 * np.eye(2)
    adjugate = xp.stack([spread[:, 1, ::-1], spread[:, 0, ::-1]], axis=1) * (2 * np.eye(2) - 1)
    inverse = adjugate / (spread[:, 0, 0] * spread[:, 1, 1] - spread[:, 0, 1] ** 2)[:, None, None]
    gradient = (inverse * mean.scatter[:, None, :2, 2]).sum(axis=2)
    misfit = mean.scatter[:, 2, 2] - (gradient * mean.scatter[:, :2, 2]).sum(axis=1)
    roughness = xp.maximum(misfit, 0) / (mean.weight + 1e-9)
    noise = HEIGHT_NOISE**2 * (1 + roughness[:, None] / SMOOTH**2)
    doubt = xp.einsum("nii->ni", inverse) * noise / MEMORY
    if_level = variance + doubt
    ratio = SLOPES**2 / if_level
    evidence = xp.log1p(ratio) - (gradient + feigned) ** 2 / if_level * ratio / (1 + ratio)
    log_odds = evidence.sum(axis=1, keepdims=True) / 2 + np.log(LEVEL_ODDS)
    is_level = (1 + xp.tanh(log_odds / 2)) / 2
    return Slope(gradient * (1 - is_level) * SLOPES**2 / (SLOPES**2 + doubt), is_level, noise)


def levelling(
    xp: ModuleType, now: Footing, slope: Slope, feigned: Array, variance: Array, dt: float
) -> tuple[Array, Array]:
    """The rotation (n, 2) about x and y that would make the ground level, and 1 / its deviation."""
    reach = xp.einsum("nii->ni", now.scatter[:, :2, :2]) + 1e-9
    rise = now.scatter[:, :2, 2] / reach
    own = slope.noise / (reach * dt)
    far = ((rise + feigned) ** 2 / (9 * variance + own)).sum(axis=1, keepdims=True)
    weight = slope.is_level / xp.sqrt(own) / (1 + far**2)
    return rise[:, ::-1] * np.array([-1, 1]), weight[:, ::-1]
