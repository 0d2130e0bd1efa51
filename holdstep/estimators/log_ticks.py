"""When an estimator runs on a log whose times may be uneven or repeated."""

import math

import numpy as np

from holdstep.signals.clock import Clock

MOST_STEPS = 5_000_000
_EVEN = 1e-3  # of the spacing: how far from a grid the times of an even log are


class LogTicks:
    """The log's own instants, or a fine grid for an estimator that needs `even` ticks.

    Each row is answered by the first tick that is not before it. That tick may use only what was
    known at the row's own time. `spacing` is the usual time between the fastest sensor's samples.
    """

    def __init__(
        self, time: np.ndarray, spacing: float, timestep: float, even: bool, has_commands: bool
    ) -> None:
        instants = np.unique(time)
        span = instants[-1] - instants[0]
        grid = np.linspace(instants[0], instants[-1], len(instants))
        on_own = not even or abs(instants - grid).max() < _EVEN * spacing / 2
        finest = min(spacing, timestep) if has_commands else spacing  # which change at any row
        dt = span / (len(instants) - 1) if on_own else finest
        substeps = math.ceil(dt / timestep - 1e-4)
        self.clock = Clock(dt / substeps, substeps)
        if even and span / self.clock.timestep > MOST_STEPS:
            raise ValueError(
                f"The log spans {span:g} s, which takes more than the limit of {MOST_STEPS:,} "
                "physics steps. Times must be in seconds. Split a log that has long pauses."
            )
        self.times = instants if on_own else instants[0] + dt * np.arange(math.ceil(span / dt) + 1)
        self.of_row = np.searchsorted(self.times, time - (0 if on_own else _EVEN * dt))
        self.known_at = self.times.copy()
        np.minimum.at(self.known_at, self.of_row, time)
        self._time = time

    def samples_by(self, times: np.ndarray) -> np.ndarray:
        """For each tick, how many of the samples at `times` have been taken by then."""
        return np.searchsorted(times, self.times + 1e-6, side="right")

    def mean_ctrl(self, ctrl: np.ndarray) -> np.ndarray:
        """Each tick's mean of the rows' held `ctrl`. One that it cannot know counts in the next."""
        time = self._time
        impulse = np.concatenate([0 * ctrl[:1], np.cumsum(ctrl[:-1] * np.diff(time)[:, None], 0)])
        row = np.maximum(np.searchsorted(time, self.known_at - 1e-9) - 1, 0)
        total = impulse[row] + ctrl[row] * (self.times - time[row])[:, None]
        return np.diff(total, axis=0) / np.diff(self.times)[:, None]
