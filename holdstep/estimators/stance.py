"""Which points of the feet stand, and what their apparent motion says of the base's velocity."""

from typing import NamedTuple

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.feet import UP, Feet
from holdstep.estimators.strapdown import Inertial
from holdstep.physics.arrays import Array

CLEARANCE = 0.02  # m: a point that is this far above the lowest is a quarter as likely to stand
LOAD = 0.2  # of the weight: the most loaded foot stands if its sensor reads this
SLIDING = 0.03  # m/s: a point that the model moves this much faster than the stillest counts half
ROCKING = 0.015  # m/s between the points of a foot that lies flat
FASTEST_SINKING = 0.3  # m/s
MEMORY = 1.0  # seconds over which the model's sinking is compared with the real one
_BENEFIT = 0.02  # the chance of the lowest point, when none is still


class Motion(NamedTuple):
    """Of each point, since the feet were last used."""

    speeds: Array  # (n, points, 3): as the IMU and the encoders have it
    modelled: Array  # the same by the model, or zero if there is none
    clearances: Array  # (n, points): over the ground, likewise
    modelled_clearances: Array


class Standing(NamedTuple):
    chances: Array  # (n, points)
    error: Array  # (n, 3): of the base's velocity, as what is to be added
    weight: Array  # (n, 3): 1 / its deviation
    drift: Array  # (n, 3): the part of `error` that the position takes too
    agreement: Array  # (n, 2): running sums of real times modelled sinking, and of its square


def standing(
    setup: Setup,
    feet: Feet,
    motion: Motion,
    inertial: Inertial,
    loads: Array | None,
    agreement: Array,
    is_due: Array,
    slip: float,
) -> Standing:
    """`loads` (n, points) are the shares of the weight that sensors read, or negative for none."""
    xp = setup.xp
    # A soft foot sinks and rises as it stands. The model says how, if it has lately been right.
    sinking = xp.clip(motion.modelled[..., 2], -FASTEST_SINKING, FASTEST_SINKING)
    sinking = sinking * (motion.modelled_clearances < 0)
    trust = xp.clip(2 * agreement[:, :1] / (agreement[:, 1:] + 1e-4) - 0.7, 0, 1)
    real = xp.clip(motion.speeds[..., 2], -FASTEST_SINKING, FASTEST_SINKING)
    sums = xp.stack([(real * sinking).sum(axis=1), (sinking**2).sum(axis=1)], axis=1)
    agreement = agreement - np.expm1(-setup.clock.dt / MEMORY) * (sums - agreement)
    speeds = motion.speeds - (trust * sinking)[..., None] * UP

    chances = _chances(setup, speeds, motion.clearances, inertial, loads, slip) * is_due[:, None]
    slides = (motion.modelled[..., :2] ** 2).sum(axis=2)
    slides = slides - slides.min(axis=1, keepdims=True)
    level = chances / (1 + slides / SLIDING**2) * feet.shares
    upright = level / (1 + (1 - trust) * (sinking / slip) ** 2)
    weights = xp.stack([level, level, upright], axis=2)
    total = weights.sum(axis=1)
    error = -(speeds * weights).sum(axis=1) / xp.maximum(total, 1e-12)
    return Standing(
        chances, error, xp.sqrt(total) / slip, error * xp.minimum(5 * total, 1), agreement
    )


def _chances(
    setup: Setup,
    speeds: Array,
    clearances: Array,
    inertial: Inertial,
    loads: Array | None,
    slip: float,
) -> Array:
    """The tails are heavy, so that a wrong velocity cannot lock the feet out."""
    xp = setup.xp
    doubt = xp.einsum("nii->n", inertial.covariance[:, 3:6, 3:6])[:, None]
    still = 1 / (1 + (speeds**2).sum(axis=2) / (3 * slip**2 + doubt)) ** 2
    low = 1 / (1 + ((clearances - clearances.min(axis=1, keepdims=True)) / CLEARANCE) ** 2) ** 2
    benefit = _BENEFIT * low * (1 - (still * low).max(axis=1, keepdims=True)) ** 4
    gravity = np.linalg.norm(setup.model.opt.gravity)
    is_carried = xp.clip(2 * inertial.force[:, 2:] / gravity - 0.2, 0, 1)
    chances = (still + benefit) * low * is_carried
    if loads is None:
        return chances
    bears = (loads / xp.maximum(loads.max(axis=1, keepdims=True), LOAD)) ** 4
    return xp.where(loads < 0, chances, (xp.sqrt(still) + 5 * benefit) * bears)


def flatness(feet: Feet, speeds: Array) -> Array:
    """(n, points): near 1 on a foot that does not rock. It needs no velocity of the base."""
    apart = speeds[..., 2] - feet.body_mean(speeds[..., 2])
    return 1 / (1 + feet.body_mean(apart**2) / ROCKING**2) ** 2
