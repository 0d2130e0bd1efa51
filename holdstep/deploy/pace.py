"""Holding a robot's loop to the rate that its policy was trained at."""

from typing import NamedTuple

LONGEST_GAP = 25  # missed ticks that are caught up with
TOLERANCE = 0.15  # of the mean time between steps
_WINDOW = 1.0  # seconds for which a slow loop is borne
_FORGIVEN = 3  # the pauses in a window that do not count against the rate


class Pace(NamedTuple):
    dt: float
    mean_tick: float  # over about `LONGEST_GAP` of them
    gaps: tuple[float, ...] = ()  # between the steps of the last window

    def after(self, last: float, now: float) -> tuple[Pace, int]:
        """The pace with a step at `now`, and the number of ticks since the one at `last`."""
        gap = now - last
        ticks = max(1, round(gap / self.dt))
        mean_tick = self.mean_tick + (gap / ticks - self.mean_tick) / LONGEST_GAP
        advice = f"the policy needs a step every {self.dt:g} seconds. Keep that rate"
        if gap <= 0 or ticks > LONGEST_GAP or abs(mean_tick / self.dt - 1) > TOLERANCE:
            raise ValueError(
                f"time went from {last} to {now}, and {advice}, and call reset() after a pause of "
                f"more than {LONGEST_GAP} ticks."
            )
        window = max(_WINDOW, 5 * self.dt) - 1e-6
        gaps = (*self.gaps, gap)
        while len(gaps) > 2 and sum(gaps[1:]) >= window:
            gaps = gaps[1:]
        usual = sorted(gaps)[: max(1, len(gaps) - _FORGIVEN)]
        too_slow = sum(usual) > (1 + TOLERANCE) * self.dt * len(usual)
        if too_slow and len(gaps) > 1 and sum(gaps) >= window:
            raise ValueError(
                f"The loop has run at {len(gaps) / sum(gaps):.3g} Hz for {sum(gaps):.2g} s, and "
                f"{advice}. Call reset() to start again."
            )
        return Pace(self.dt, mean_tick, gaps), ticks
