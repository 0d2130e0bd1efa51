"""`Sensor`: the description of one piece of measuring hardware."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.checks import Range

Spread = float | tuple[float, ...]  # one value for all entries, or one for each


class Delayed:
    """What follows from the `delay` and `jitter` of a sensor or a command link."""

    delay: float | Range
    jitter: float

    @property
    def delays(self) -> Range:
        """The least and the greatest delay, without jitter."""
        return self.delay if isinstance(self.delay, tuple) else (self.delay, self.delay)

    @property
    def mean_delay(self) -> float:
        """In seconds, with jitter."""
        return (sum(self.delays) + self.jitter) / 2

    @property
    def longest_delay(self) -> float:
        """In seconds, with jitter."""
        return self.delays[1] + self.jitter


@dataclass(frozen=True)
class Sensor(Delayed):
    """A measurement of `source`, which is "qpos", "qvel" or the name of an MJCF sensor.

    The effects act in this order: bandwidth, sampling, scale error, bias and drift, noise, limit,
    resolution, and then dropout, delay and jitter on the way. Times are seconds, and the other
    figures are in the source's unit, with radians for orientations.
    """

    source: str
    joints: Sequence[str | int] | None = None  # of "qpos" or "qvel"; all of them if None
    name: str | None = None  # unique; the source if None
    rate_hz: float | None = None  # if None, once a tick and exactly `delay` before it
    delay: float | Range = 0.0  # a (low, high) pair is drawn for each episode
    jitter: float = 0.0  # a further delay, uniform up to this bound
    dropout: float = 0.0  # the probability that a packet is lost
    bandwidth_hz: float | None = None  # the corner of a first-order low-pass filter
    scale_error: Spread = 0.0  # a standard deviation, drawn once an episode
    bias: Spread = 0.0  # a standard deviation, drawn once an episode
    drift: Spread = 0.0  # a random walk, per square root of a second
    noise: Spread = 0.0  # a standard deviation, drawn once a sample
    limit: float | None = None  # readings are clipped to plus or minus this
    resolution: Spread = 0.0  # readings are whole multiples of this
    phase: float = 0.0  # with a rate, samples are taken at phase + k / rate_hz
    fused: bool = True  # False keeps it from the estimator: it is then for `readings` alone

    def __post_init__(self) -> None:
        for field in ("source", "name"):
            value = getattr(self, field)
            if not (isinstance(value, str) and value) and (field, value) != ("name", None):
                raise ValueError(f"A sensor's {field} must be text, such as 'qpos', not {value!r}.")
        of = f"of sensor {self.name or self.source!r}"
        clean: dict[str, Any] = {
            "name": self.name or self.source,
            "delay": checks.number_or_span(f"The delay {of}", self.delay),
            "jitter": checks.number(f"The jitter {of}", self.jitter),
            "dropout": checks.number(f"The dropout {of}", self.dropout, 0, 1),
            "phase": checks.number(f"The phase {of}", self.phase, -math.inf),
        }
        for field in ("rate_hz", "bandwidth_hz", "limit"):
            if getattr(self, field) is not None:
                clean[field] = checks.positive(f"The {field} {of}", getattr(self, field))
        for field in SPREADS:
            value = getattr(self, field)
            what = f"The {field} {of}"
            several = isinstance(value, list | tuple) or np.ndim(value) == 1
            clean[field] = (
                tuple(checks.number(what, v) for v in value)
                if several
                else checks.number(what, value)
            )
        if self.joints is not None:
            one = isinstance(self.joints, str) or not np.iterable(self.joints)
            joints: Any = [self.joints] if one else self.joints
            clean["joints"] = tuple(
                j if isinstance(j, str) else checks.count(f"A joint {of}", j, 0) for j in joints
            )
            if not clean["joints"] or len(set(clean["joints"])) < len(clean["joints"]):
                raise ValueError(f"The joints {of} must list each joint once, not {self.joints!r}.")
        if not isinstance(self.fused, bool):
            raise ValueError(f"fused {of} must be True or False, not {self.fused!r}.")
        if self.phase and self.rate_hz is None:
            raise ValueError(f"The phase {of} needs a rate_hz.")
        for field, value in clean.items():
            object.__setattr__(self, field, value)

    @property
    def is_ideal(self) -> bool:
        """Whether it reads the true value, with no delay."""
        return self == self.flawless()

    def flawless(self) -> Sensor:
        """This sensor without any of its effects."""
        return Sensor(self.source, self.joints, self.name, fused=self.fused)

    def degraded(self, delay: float | Range = 0.0, noise: float = 0.0) -> Sensor:
        """This sensor with a further delay, and with further noise added in quadrature."""
        return dataclasses.replace(
            self, delay=add_delays(self.delay, delay), noise=np.hypot(self.noise, noise).tolist()
        )


SPREADS = ("scale_error", "bias", "drift", "noise", "resolution")


def add_delays(first: float | Range, second: float | Range) -> float | Range:
    (a, b) = checks.span("A delay", first)
    (c, d) = checks.span("A delay", second)
    return checks.number_or_span("A delay", (a + c, b + d))
