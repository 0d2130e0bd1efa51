"""What a stream shows by itself: its timing, its resolution and its noise."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

_AHEAD = 4  # samples: a lost one delays all of the next, and a late one does not
_TREND = 31  # samples over which a clock is taken to be steady
_FINEST = 2e-6  # a step below this is that of the printed digits


class Timing(NamedTuple):
    period: float
    dropout: float
    wobble: np.ndarray  # seconds by which each stamp is off a steady beat

    @property
    def jitter(self) -> float:
        """The width of a uniform delay with the same spread."""
        width = math.sqrt(12) * rms_without_outliers(self.wobble)
        return width if width > 2e-3 * self.period else 0.0


def timing_of(time: np.ndarray) -> Timing:
    """`time` is sorted, and may hold several logs with pauses between them."""
    n = len(time)
    if n <= 2 * _AHEAD:
        return Timing(float(np.ptp(time)) / max(n - 1, 1), 0.0, np.zeros(n))
    period = max(
        np.median(np.diff(time)), np.quantile(time[_AHEAD:] - time[:-_AHEAD], 0.1) / _AHEAD
    )
    for _ in range(3):
        behind = np.pad(time - period * np.arange(n), (0, _AHEAD - 1), "edge")
        floor = sliding_window_view(behind, _AHEAD).min(axis=1)
        lost = np.maximum(np.rint(np.diff(floor) / period), 0)
        runs = lost * period < max(1.0, 20 * period)  # else it is a pause
        period = np.diff(time)[runs].sum() / (1 + lost[runs]).sum()
    behind = time - period * np.cumsum(np.r_[0, 1 + lost])
    pieces = np.split(behind, np.flatnonzero(~runs) + 1)
    wobble = np.concatenate([p - uniform_filter1d(p, _TREND, mode="reflect") for p in pieces])
    return Timing(float(period), float(lost[runs].sum() / (1 + lost[runs]).sum()), wobble)


def resolution_of(values: np.ndarray) -> float:
    """The step that all of one entry's readings are multiples of, or 0."""
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    steps = steps[steps > _FINEST]
    if not len(steps):
        return 0.0
    step = np.median(steps[steps < 1.5 * np.quantile(steps, 0.05)])
    counts = steps[steps < 20 * step] / step
    fits = np.mean(abs(counts - np.rint(counts)) < 0.05) > 0.9 and len(counts) > len(steps) / 2
    repeats = len(steps) < 0.9 * len(values)
    return float(step * counts.sum() / np.rint(counts).sum()) if fits and repeats else 0.0


def white_part(errors: np.ndarray, order: int = 2) -> float:
    """The standard deviation of the white noise in series (..., samples), which may hold NaN.

    Differences remove what is slow, such as a model's error or the motion itself.
    """
    return rms_without_outliers(np.diff(errors, order)) / math.sqrt(math.comb(2 * order, order))


def rms_without_outliers(values: np.ndarray) -> float:
    values = abs(values[np.isfinite(values)])
    for _ in range(3):
        values = values[values <= 4.5 * np.sqrt(np.mean(values**2))] if len(values) else values
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0
