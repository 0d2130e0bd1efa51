"""The result of an evaluation, and its statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 2000


def interquartile_mean(values: np.ndarray) -> Any:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def bootstrap(statistic: Callable[[np.ndarray], Any], episodes: int) -> tuple[float, float]:
    """The 95 % percentile interval of `statistic`, which maps rows of episode numbers to values."""
    rng = np.random.default_rng(0)
    rows = max(1, min(RESAMPLES, 2**22 // episodes))
    values = [
        statistic(rng.integers(episodes, size=(rows, episodes)))
        for _ in range(-(-RESAMPLES // rows))
    ]
    low, high = np.quantile(np.concatenate(values), [0.025, 0.975])
    return float(low), float(high)


@dataclass(frozen=True, eq=False)
class Report:
    """Entry k of each array is of the episode seeded `seed + k`."""

    returns: np.ndarray
    lengths: np.ndarray  # ticks
    successes: np.ndarray | None  # at the last tick; None if the task has no such measure
    diverged: np.ndarray
    estimation_error: dict[str, float]  # the root mean square over all ticks, by state

    @property
    def mean(self) -> float:
        """Of the returns."""
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95 % bootstrap interval of `mean`."""
        return bootstrap(lambda rows: self.returns[rows].mean(axis=1), len(self.returns))

    @property
    def iqm(self) -> float:
        """The mean of the middle half of the returns."""
        return float(interquartile_mean(self.returns))

    @property
    def iqm_interval(self) -> tuple[float, float]:
        """The 95 % bootstrap interval of `iqm`."""
        return bootstrap(lambda rows: interquartile_mean(self.returns[rows]), len(self.returns))

    @property
    def success_rate(self) -> float | None:
        """None if the task has no measure of success."""
        return None if self.successes is None else float(self.successes.mean())

    @property
    def divergences(self) -> int:
        """How many episodes blew up, or had a reward or an observation that was not finite."""
        return int(self.diverged.sum())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        scores = ("returns", "lengths", "mean", "interval", "iqm", "iqm_interval", "success_rate")
        return {name: getattr(self, name) for name in (*scores, "divergences", "estimation_error")}

    def __str__(self) -> str:
        lines = [
            f"episodes            {len(self.returns)}, {self.lengths.mean():.0f} ticks long on "
            "average",
            "mean return         {:.1f}  (95 %: {:.1f} to {:.1f})".format(
                self.mean, *self.interval
            ),
            "interquartile mean  {:.1f}  (95 %: {:.1f} to {:.1f})".format(
                self.iqm, *self.iqm_interval
            ),
            f"divergences         {self.divergences}",
        ]
        if self.success_rate is not None:
            lines.append(f"success rate        {self.success_rate:.0%}")
        if max(self.estimation_error.values(), default=0) > 1e-12:  # beyond rounding
            width = max(map(len, self.estimation_error))
            lines.append("estimation error, RMS")
            lines += [
                f"  {name:<{width}}  {error:.3g}" for name, error in self.estimation_error.items()
            ]
        return "\n".join(lines)
