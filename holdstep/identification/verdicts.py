"""How well the logs tell each figure, and which figures they give no reason to change."""

import enum

import numpy as np

from holdstep.identification.figures import OPTIONAL, Figures
from holdstep.identification.problem import Linearised

_VAGUE_LIMIT = 0.2  # a standard deviation of the logarithm of a force limit


class Verdict(enum.IntEnum):
    FITTED = 0
    AS_NOMINAL = 1
    UNTOLD = 2
    STILL = 3
    NO_BETTER = 4

    def __str__(self) -> str:
        return (
            "fitted",
            "kept: the logs agree with it",
            "kept: the logs do not tell it",
            "kept: its joint barely moved",
            "kept: the fit was no better on held-out data",
        )[self]


def covariance_of(linearised: Linearised, figures: Figures, free: np.ndarray) -> np.ndarray:
    """Of all figures. One that is not `free` has its prior's.

    Each is widened where the stretches disagree about it by more than their noise explains.
    """
    residuals, jacobian = linearised
    columns = jacobian.reshape(len(jacobian), -1)
    prior = np.diag(1 / figures.covariance.diagonal()[free])
    inverse = np.linalg.inv(columns @ columns.T + prior)
    pulls = np.einsum("fsr,sr->fs", jacobian, residuals)
    pulls -= pulls.mean(axis=1, keepdims=True)
    sandwich = inverse @ (pulls @ pulls.T + prior) @ inverse
    widening = np.sqrt(np.maximum(sandwich.diagonal() / inverse.diagonal(), 1))
    covariance = np.diag(figures.prior**2.0)
    covariance[np.ix_(free, free)] = inverse * np.outer(widening, widening)
    return covariance


def without_the_unshown(
    figures: Figures, x: np.ndarray, covariance: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Put such figures back to nominal, one by one. Returns x, and which they are.

    The others follow to first order. So of two that can stand in for each other, one remains.
    """
    optional = figures.are(*OPTIONAL)
    is_new_limit = figures.unlimited
    kept = np.zeros(len(x), bool)
    while True:
        spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        distance = abs(x - figures.nominal) / spread
        vague = (spread > figures.prior / 2) & (distance < 2) & ~figures.are("delay")
        vague |= is_new_limit & (spread > _VAGUE_LIMIT)
        unshown = free & ~kept & (vague | (optional & (distance < 3)))
        if not unshown.any():
            return np.clip(x, figures.low, figures.high), kept
        k = np.where(unshown, distance + 3 * ~optional, np.inf).argmin()
        x = x + covariance[k] / covariance[k, k] * (figures.nominal[k] - x[k])
        kept[k] = True
        covariance = given(covariance, np.arange(len(x)) == k)


def given(covariance: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What remains of a covariance once some figures are held."""
    shared = covariance[known]
    return covariance - shared.T @ np.linalg.solve(shared[:, known], shared)
