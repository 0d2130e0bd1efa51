"""Each sensor's noise, bias and delay, from its gaps to the fitted motion."""

from typing import NamedTuple

import numpy as np

from holdstep.identification.problem import Problem
from holdstep.identification.record import Series
from holdstep.identification.rollouts import Rollouts, sampled
from holdstep.identification.statistics import white_part
from holdstep.identification.stretches import samples_of

_LAGS = np.arange(-0.05, 0.1501, 0.00025)  # seconds behind the first encoders
_VAGUE = 0.005  # a standard deviation of a delay that tells nothing


class Traits(NamedTuple):
    series: Series
    noise: np.ndarray  # without the rounding
    bias: np.ndarray | None = None
    lag: float | None = None  # behind the first encoders, by the stamps
    lag_spread: float = 0.0
    jitter: float = 0.0  # between sample and stamp


def _noise(series: Series, white: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(white**2 - series.resolution**2 / 12, 0))


def traits_of(problem: Problem, x: np.ndarray, spread: np.ndarray, exact: Rollouts) -> list[Traits]:
    """`exact` are rollouts on `cpu`, which has every kind of sensor."""
    rig = exact.rig
    figures = exact.figures
    stretches = problem.stretches
    starts = problem.starts(problem.shift)
    run = exact.run(stretches, x[None], starts[None], sensordata=True)
    assert run.states is not None and run.sensordata is not None
    states = np.concatenate([starts[:, None], run.states], axis=1)
    found = {}
    for k, (encoders, samples) in enumerate(zip(rig.encoders, stretches.samples, strict=True)):
        series = encoders.series
        trace = states[..., rig.model.jnt_qposadr[encoders.joints]]
        gaps = (
            sampled(trace, exact.sample_times(samples, k, x[None])[0] / exact.timestep)
            - samples.values
        )
        white = series.roughness.copy()
        # A model adds errors of its own, and so does fast motion to the bare readings.
        white[encoders.entries] = np.minimum(
            [white_part(entry) for entry in gaps.transpose(2, 0, 1)], 1.5 * white[encoders.entries]
        )
        found[series] = Traits(
            series,
            _noise(series, white),
            lag=float(figures.value_of("sensor_delay", k, x)),
            lag_spread=float(figures.value_of("sensor_delay", k, spread)),
            jitter=float(figures.value_of("stamp_jitter", k, x)) * series.timing.jitter,
        )
    for series in exact.record.series:
        channel = series.channel
        if speeds := rig.joint_entries(series, "qvel"):
            trace = states[..., rig.model.nq + rig.model.jnt_dofadr[speeds.joints]]
            found[series] = _compared(series, speeds.entries, trace, stretches.begin, exact)
        elif not (channel.reads_state or channel.space.quats):
            entries = np.arange(channel.space.size)
            trace = run.sensordata[..., channel.columns]
            found[series] = _compared(series, entries, trace, stretches.begin, exact)
        found.setdefault(series, Traits(series, _noise(series, series.roughness)))
    return [found[series] for series in exact.record.series]


def _compared(
    series: Series, entries: np.ndarray, trace: np.ndarray, begins: np.ndarray, exact: Rollouts
) -> Traits:
    seconds = exact.steps * exact.timestep
    samples = samples_of(series, entries, begins + _LAGS[-1], seconds - np.ptp(_LAGS))
    white = series.roughness.copy()
    if np.isfinite(samples.values[..., 0]).sum() < 10:
        return Traits(series, _noise(series, white))

    def gaps_at(lag: float) -> np.ndarray:
        return samples.values - sampled(trace, (samples.time + _LAGS[-1] - lag) / exact.timestep)

    def cost(lag: float) -> float:
        return float(np.log(np.nanvar(gaps_at(lag), axis=(0, 1)) + 1e-12).sum())

    best = min(_LAGS[::8], key=cost)
    lag = float(min(_LAGS[abs(_LAGS - best) < 0.002], key=cost))
    gaps = gaps_at(lag)
    bias = np.zeros(len(white))
    bias[entries] = np.nanmean(gaps, axis=(0, 1))
    scale = np.nanstd(gaps, axis=(0, 1)) + 1e-9
    slopes = np.nan_to_num(gaps_at(lag + 0.002) - gaps_at(lag - 0.002)) / 0.004 / scale
    pulls = np.nansum(slopes * (gaps - bias[entries]) / scale, axis=(1, 2))
    information = (slopes**2).sum() + 1e-9
    spread = float(np.sqrt(max((pulls**2).sum(), information)) / information)
    unexplained = [white_part(entry) or np.inf for entry in gaps.transpose(2, 0, 1)]
    white[entries] = np.minimum(unexplained, 1.5 * white[entries])
    is_told = spread < _VAGUE and _LAGS[0] < lag < _LAGS[-1]
    return Traits(series, _noise(series, white), bias, lag if is_told else None, spread)
