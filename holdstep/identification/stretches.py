"""A record cut into short stretches, each of which is simulated from its own start.

However unstable the motion, it cannot run far from the log within one.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.identification.record import Record, Series
from holdstep.identification.rig import Encoders, Rig
from holdstep.physics.arrays import tree_map

SECONDS = 0.5
LEAST_SAMPLES = 10  # in a stretch, which is longer if they need that
MOST_SAMPLES = 64  # a faster sensor's are thinned
LEAST_STRETCHES = 6
MOST_STRETCHES = 160
HELD_OUT = 4  # one stretch in so many
_SETTLING = 0.25  # seconds of each log in which commands from before it may still act
_NEIGHBOURS = 7  # samples that a start is guessed from
_INTEGRATOR = int(mujoco.mjtDyn.mjDYN_INTEGRATOR)


class Samples(NamedTuple):
    time: np.ndarray  # (stretches, samples): since the stretch began
    wobble: np.ndarray  # of those stamps
    values: np.ndarray  # (stretches, samples, entries), with NaN for padding


class Stretches(NamedTuple):
    begin: np.ndarray  # (stretches,), in the record's time
    guess: np.ndarray  # (stretches, nq + nv + na): the state then
    doubt: np.ndarray  # (stretches, 2 nv + na): a standard deviation of that
    samples: tuple[Samples, ...]  # for each of the rig's encoders

    def only(self, chosen: np.ndarray | slice) -> Stretches:
        return tree_map(lambda x: x[chosen], self)

    def liveliest(self, count: int) -> np.ndarray:
        """About `count` indices, evenly spread, with an equal share for each joint's motion."""
        motion = np.hstack([np.nanstd(samples.values, axis=1) for samples in self.samples])
        moves = motion > 0.3 * np.quantile(motion, 0.95, axis=0)
        weight = (moves / np.maximum(moves.sum(axis=0), 1)).mean(axis=1) + 0.2 / len(moves)
        marks = (np.arange(count) + 0.5) / count * weight.sum()
        return np.unique(np.searchsorted(np.cumsum(weight), marks))


def steps_in_a_stretch(rig: Rig) -> int:
    period = rig.encoders[0].series.timing.period
    return max(1, round(max(SECONDS, LEAST_SAMPLES * period) / rig.model.opt.timestep))


def cut(record: Record, rig: Rig) -> Stretches:
    """Of a long record, an even choice among the stretches in which something moves."""
    seconds = steps_in_a_stretch(rig) * rig.model.opt.timestep
    first = rig.encoders[0].series
    begins = np.concatenate(
        [np.arange(start + _SETTLING, end - seconds, seconds) for start, end in record.spans]
    )
    begins = first.time[np.minimum(np.searchsorted(first.time, begins), len(first.time) - 1)]
    begins = np.unique(begins)
    for encoders in rig.encoders:
        begins = begins[_is_covered(encoders.series, begins, seconds)]
    if len(begins) < LEAST_STRETCHES:
        raise ValueError(
            f"The logs have {len(begins) * seconds:.2g} s of unbroken readings, and identify needs "
            f"{LEAST_STRETCHES * seconds:.2g} s. Record 20 s or more."
        )
    samples = tuple(samples_of(e.series, e.entries, begins, seconds) for e in rig.encoders)
    every = Stretches(begins, *_starts(record, rig, begins), samples)
    return every if len(begins) <= MOST_STRETCHES else every.only(every.liveliest(MOST_STRETCHES))


def _is_covered(series: Series, begins: np.ndarray, seconds: float) -> np.ndarray:
    """Whether a stretch has most of its samples, and no long gap, in which commands may be lost."""
    time = series.time
    long_gaps = np.r_[0, np.cumsum(np.diff(time) > max(8 * series.timing.period, 0.05))]
    first, last = np.searchsorted(time, [begins, begins + seconds])
    enough = (last - first) * series.timing.period > 0.4 * seconds
    first, last = np.minimum([first, last], len(time) - 1)
    return enough & (long_gaps[first] == long_gaps[last])


def samples_of(series: Series, entries: np.ndarray, begins: np.ndarray, seconds: float) -> Samples:
    first, last = np.searchsorted(series.time, [begins, begins + seconds - 1e-9])
    most = max(1, (last - first).max())
    rows = first[:, None] + np.arange(0, most, -(-most // MOST_SAMPLES))
    padding = rows >= last[:, None]
    rows = np.minimum(rows, len(series.time) - 1)
    return Samples(
        np.where(padding, 0, series.time[rows] - begins[:, None]),
        np.where(padding, 0, series.timing.wobble[rows]),
        np.where(padding[..., None], np.nan, series.values[rows][..., entries]),
    )


def _starts(record: Record, rig: Rig, begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    model = rig.model
    n = len(begins)
    qpos = np.tile(rig.rest_qpos, (n, 1))
    qvel = np.zeros((n, model.nv))
    doubt = np.tile(np.repeat([0.3, 1.0, 1.0], [model.nv, model.nv, model.na]), (n, 1))
    for encoders in rig.encoders:
        dofs = model.jnt_dofadr[encoders.joints]
        position, qvel[:, dofs] = _smoothed(encoders, begins)
        qpos[:, model.jnt_qposadr[encoders.joints]] = position
        noise = encoders.series.roughness[encoders.entries]
        period = encoders.series.timing.period
        speed = np.sqrt(np.mean(qvel[:, dofs] ** 2, axis=0))
        doubt[:, dofs] = 3 * noise + speed * period / 2
        doubt[:, model.nv + dofs] = 2 * noise / period + speed / 2
    act = np.zeros((n, model.na))
    recent = record.mean_ctrl(begins[:, None] + [-0.05, 0])[:, 0]
    for i in np.flatnonzero(model.actuator_actnum == 1):
        at = model.actuator_actadr[i]
        act[:, at] = recent[:, model.actuator_ctrladr[i]]
        if model.actuator_dyntype[i] == _INTEGRATOR:  # it holds a servo's target
            act[:, at] = qpos[:, model.jnt_qposadr[min(model.actuator_trnid[i, 0], model.njnt - 1)]]
        doubt[:, 2 * model.nv + at] = act[:, at].std() + 1e-3
    return np.hstack([qpos, qvel, act]), doubt


def _smoothed(encoders: Encoders, begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions and speeds, from a cubic through the nearest samples."""
    series = encoders.series
    middle = np.searchsorted(series.time, begins) - _NEIGHBOURS // 2
    rows = np.clip(middle, 0, len(series.time) - _NEIGHBOURS)[:, None] + np.arange(_NEIGHBOURS)
    time = (series.time[rows] - begins[:, None]) / series.timing.period
    near = (abs(time) < 4 * _NEIGHBOURS)[..., None]
    powers = time[..., None] ** np.arange(4) * near
    fit = np.linalg.pinv(powers, 1e-4) @ (series.values[rows][..., encoders.entries] * near)
    return fit[:, 0], fit[:, 1] / series.timing.period
