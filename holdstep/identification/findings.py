"""What `identify` returns: figures with intervals, streams, held-out errors and notes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.loop.describe import table
from holdstep.signals.profile import Profile


class Finding(NamedTuple):
    """One figure. The interval is of 95 %, and `value` is what the model or the profile holds."""

    kind: str  # such as "gain" or "delay"
    owner: str  # its joint, actuator, body or sensor
    unit: str
    nominal: float
    value: float
    low: float
    high: float
    verdict: str  # "fitted", or why the nominal figure was kept


class StreamFinding(NamedTuple):
    """The commands or one sensor. Times are in seconds, and the rest in the sensor's unit."""

    name: str
    rate_hz: float
    jitter: float  # the width of a uniform delay that spreads as the stamps do
    dropout: float
    delay: float | None = None  # behind the first encoders; None where the logs do not tell
    delay_interval: tuple[float, float] | None = None
    noise: tuple[float, ...] = ()
    resolution: tuple[float, ...] = ()
    bias: tuple[float, ...] = ()


class HeldOut(NamedTuple):
    """A joint's RMS error on the stretches that were not fitted to."""

    joint: str
    unit: str
    before: float
    after: float
    curves: np.ndarray  # (4, samples): time, the log, the nominal model and the fitted one


@dataclass(frozen=True)
class Identification:
    """`spec` and `profile` go straight into `model=` and `sensors=`."""

    spec: mujoco.MjSpec
    profile: Profile
    figures: list[Finding]
    streams: list[StreamFinding]
    held_out: list[HeldOut]
    notes: list[str]  # what the logs cannot tell, and what to record
    mapping: list[list[str]]  # where each entry of each stream was read
    logs: list[str]
    seconds: tuple[float, float]  # of the logs that were fitted to, and that were held out

    @property
    def delay(self) -> Finding:
        """From sending a command until a reading of its effect can arrive."""
        return self.figure("delay", "loop")

    def figure(self, kind: str, owner: str) -> Finding:
        """Such as `figure("damping", "elbow")`."""
        of_kind = {f.owner: f for f in self.figures if f.kind == kind}
        checks.choose("kind of figure", kind, dict.fromkeys(f.kind for f in self.figures))
        return of_kind[checks.choose(f"owner of a {kind}", owner, of_kind)]

    def to_dict(self) -> dict[str, Any]:
        """As report.json has it, with None for what is infinite."""

        def plain(record: Any) -> dict[str, Any]:
            fields = {k: v for k, v in record._asdict().items() if k != "curves"}
            return {
                k: None if isinstance(v, float) and math.isinf(v) else v for k, v in fields.items()
            }

        return {
            "logs": self.logs,
            "fitted_seconds": self.seconds[0],
            "held_out_seconds": self.seconds[1],
            "delay": plain(self.delay),
            "held_out": [plain(row) for row in self.held_out],
            "figures": [plain(row) for row in self.figures],
            "streams": [plain(row) for row in self.streams],
            "notes": self.notes,
            "mapping": self.mapping,
        }

    @property
    def headline(self) -> str:
        delay = self.delay
        return (
            f"The loop's delay is {1000 * delay.value:.1f} ms ({1000 * delay.low:.1f} to "
            f"{1000 * delay.high:.1f}). {self.seconds[0]:.3g} s of the logs were fitted to, and "
            f"{self.seconds[1]:.3g} s held out. Intervals are of 95 %."
        )

    def tables(self) -> dict[str, list[list[str]]]:
        """By title, each with its header first."""
        errors = [
            [row.joint, *(f"{1000 * e:.3g} m{row.unit}" for e in (row.before, row.after))]
            for row in self.held_out
        ]
        figures = [
            [
                f.owner,
                f.kind.replace("_", " "),
                f.unit,
                *map(_number, (f.nominal, f.value)),
                f"{_number(f.low)} to {_number(f.high)}",
                f.verdict,
            ]
            for f in self.figures
        ]
        streams = [
            [
                s.name,
                f"{s.rate_hz:.4g}",
                f"{1000 * s.jitter:.2g}",
                f"{s.dropout:.1%}",
                "{:.1f} ({:.1f} to {:.1f})".format(
                    *(1000 * t for t in (s.delay or 0, *s.delay_interval))
                )
                if s.delay_interval
                else "",
                *map(_span, (s.noise, s.resolution, s.bias)),
            ]
            for s in self.streams
        ]
        return {
            "Figures": [
                ["of", "figure", "unit", "nominal", "value", "interval", "verdict"],
                *figures,
            ],
            "Streams": [
                [
                    "stream",
                    "Hz",
                    "jitter (ms)",
                    "lost",
                    "behind the encoders (ms)",
                    "noise",
                    "resolution",
                    "bias",
                ],
                *streams,
            ],
            "Held-out RMS error": [["joint", "before", "after"], *errors],
        }

    def __str__(self) -> str:
        parts = [f"{title}\n{table(rows)}" for title, rows in self.tables().items()]
        return "\n\n".join([*parts, "\n".join([self.headline, *self.notes])])


def _number(value: float) -> str:
    return "none" if math.isinf(value) else f"{value:.4g}"


def _span(values: tuple[float, ...]) -> str:
    return " to ".join(dict.fromkeys(f"{end(values):.3g}" for end in (min, max))) if values else ""
