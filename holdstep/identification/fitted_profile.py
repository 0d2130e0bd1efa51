"""The sensors and the command path that were found, with ranges for what is still in doubt."""

import dataclasses
import math
from typing import Any

import numpy as np

from holdstep.checks import Range
from holdstep.identification.figures import Figures
from holdstep.identification.findings import Finding
from holdstep.identification.fitting import Fit
from holdstep.identification.record import Record, Series
from holdstep.identification.rig import Rig
from holdstep.identification.sensors import Traits
from holdstep.identification.statistics import timing_of
from holdstep.identification.verdicts import Verdict
from holdstep.loop.factors import FACTORS, names_of
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor

Z = 1.96
LEAST_DELAY_DOUBT = 0.001  # no robot is the same from day to day
FACTOR_DOUBT = (0.03, 0.5)  # the least and the most, as shares
UNTOLD_DOUBT = 0.2
_FACTOR_KEYS = {
    "gain": "gains",
    "damping": "damping",
    "friction": "friction",
    "armature": "armature",
    "mass": "mass",
}


def transport(series: Series, record: Record) -> tuple[float, float]:
    """The least delay from a stamp to its arrival, and the jitter, where the logs have both."""
    if not len(series.latency):
        return 0.0, 0.0
    low, high = np.quantile(series.latency, [0.02, 0.98])
    if not -0.005 < low < 0.5:  # they are of two clocks
        return 0.0, 0.0
    # A controller that notes arrivals at its own ticks adds its wait, which an env has too.
    arrivals = series.arrivals
    nearest = record.sent[
        np.minimum(np.searchsorted(record.sent, arrivals - 1e-5), len(record.sent) - 1)
    ]
    wait = timing_of(record.sent).period * (np.mean(abs(nearest - arrivals) < 1e-5) > 0.5)
    return max(float(low), 0), max(float(high - low - wait), 0)


def profile_of_findings(
    record: Record, figures: Figures, fit: Fit, delay: Finding, traits: list[Traits]
) -> Profile:
    """`delay` is from a command's stamp to the first encoders' stamps."""
    earliest = max(min(t.lag or 0 for t in traits), -delay.value)
    first = figures.rig.encoders[0].series
    waver = next(t.jitter for t in traits if t.series is first)
    shared = max(delay.value + earliest - waver / 2, 0)
    doubt = np.maximum([delay.value - delay.low, delay.high - delay.value], LEAST_DELAY_DOUBT)
    link = Link(_delay_range(shared - doubt[0], shared + doubt[1]))
    sensors = tuple(_sensor(t, record, earliest) for t in traits)
    estimator = _estimator(record, figures.rig, shared + sensors[0].mean_delay)
    return Profile(sensors, link, estimator, randomize=_ranges(figures, fit))


def _estimator(record: Record, rig: Rig, delay: float) -> str | None:
    """Where the one that the sensors imply would fail, or would ignore a tick or more of delay."""
    if rig.is_hung:
        kinds = {series.channel.kind for series in record.series}
        return "leg_odometry" if {"gyro", "accelerometer"} <= kinds else None
    is_measured = len(rig.measured) == rig.own.njnt
    return "observer" if is_measured and delay > timing_of(record.sent).period else None


def _delay_range(low: float, high: float) -> Range:
    return round(max(low, 0), 5), round(max(high, 0), 5)


def _sensor(traits: Traits, record: Record, earliest: float) -> Sensor:
    series = traits.series
    declared = series.channel.sensor  # an env adds the MJCF's own figures to the profile's
    latency, jitter = transport(series, record)
    delay = (traits.lag or 0) - earliest + latency - declared.delays[0]
    doubt = Z * traits.lag_spread if traits.lag is not None else 0
    noise = np.sqrt(np.maximum(traits.noise**2 - np.max(declared.noise) ** 2, 0))
    sensor = Sensor(
        declared.source,
        declared.joints,
        declared.name,
        delay=_delay_range(delay - doubt, delay + doubt),
        jitter=round(math.hypot(jitter, traits.jitter), 5),
        dropout=round(series.timing.dropout, 4),
    )
    # A sensor that is read at each command is as late as its delay, and never waits for a tick.
    in_step = np.isin(series.time.round(5), record.sent.round(5)).mean() > 0.9
    in_step &= math.isclose(series.timing.period, timing_of(record.sent).period, rel_tol=0.01)
    rate = None if in_step and sensor.longest_delay else _rate(series.timing.period)
    if series.channel.space.quats:  # a turn is twice the change of its quaternion
        return dataclasses.replace(
            sensor, rate_hz=rate, noise=_spread(2 * np.median(noise, keepdims=True))
        )
    return dataclasses.replace(
        sensor,
        rate_hz=rate,
        noise=_spread(noise),
        resolution=_spread(series.resolution, 5),
        bias=0.0 if traits.bias is None else _spread(abs(traits.bias)),
    )


def _rate(period: float) -> float:
    """A rate that is all but round would beat against the control rate."""
    near = [
        rate
        for rate in (_digits(1 / period, 1), _digits(1 / period, 2))
        if abs(rate * period - 1) < 0.01
    ]
    return near[0] if near else _digits(1 / period, 3)


def _digits(value: float, count: int = 3) -> float:
    return float(f"{value:.{count}g}")


def _spread(values: np.ndarray, digits: int = 3) -> float | tuple[float, ...]:
    rounded = tuple(_digits(value, digits) for value in values)
    return rounded[0] if len(set(rounded)) == 1 else rounded


def _ranges(figures: Figures, fit: Fit) -> dict[str, Any]:
    """As `randomize`, about the fitted model."""
    own = figures.rig.own
    ranges: dict[str, dict[str, Range]] = {}
    ends = figures.values(fit.x + Z * np.outer([-1, 0, 1], fit.remaining))
    for figure, verdict, (low, value, high) in zip(figures.all, fit.verdicts, ends.T, strict=True):
        is_told = verdict in (Verdict.FITTED, Verdict.AS_NOMINAL)
        name = figure.owner
        if figure.kind in _FACTOR_KEYS and value > 0:
            shares = (
                np.clip([1 - low / value, high / value - 1], *FACTOR_DOUBT)
                if is_told
                else [UNTOLD_DOUBT] * 2
            )
            span = 1 - shares[0], 1 + shares[1]
            name = names_of(own, "actuator")[figure.index] if figure.kind == "gain" else name
        elif figure.kind == "encoder_offset" and is_told:
            span = low - value, high - value
        elif figure.kind == "zero_error" and verdict == Verdict.FITTED:
            name = figures.rig.names[figure.joint]
            most = max(abs(value), *ranges.get("encoder_offset", {}).get(name, [0]))
            span = -most, most
        elif figure.kind == "payload":
            mass = own.body_mass[figure.index] + value
            span = 1 + max((low - value) / mass, -FACTOR_DOUBT[1]), 1 + (high - value) / mass
        else:
            continue
        key = _FACTOR_KEYS.get(
            figure.kind, "mass" if figure.kind == "payload" else "encoder_offset"
        )
        ranges.setdefault(key, {})[name] = _digits(span[0]), _digits(span[1])
    usual = 1 - UNTOLD_DOUBT, 1 + UNTOLD_DOUBT
    if "friction" in ranges and any(
        f.name != "dof_frictionloss" and not f.draw.any() for f in FACTORS["friction"](own).fields
    ):
        ranges["friction"] = {"contacts": usual} | ranges["friction"]
    if "mass" in ranges:
        ranges["mass"] = {"*": (0.9, 1.1)} | ranges["mass"]
    return ranges
