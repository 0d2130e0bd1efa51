"""Stretches simulated under many sets of figures at once, and their gaps to the log."""

from collections.abc import Callable

import numpy as np

from holdstep.identification.figures import Figures
from holdstep.identification.record import Record
from holdstep.identification.stretches import Samples, Stretches, steps_in_a_stretch
from holdstep.physics.backends import make_engine
from holdstep.physics.engine import Advance, Engine

_NUMBERS_AT_ONCE = 4_000_000  # in the traces of one call


class Rollouts:
    """`on_work` is told the number of stretches in each call."""

    def __init__(
        self, record: Record, figures: Figures, backend: str, on_work: Callable[[int], object]
    ) -> None:
        self._on_work = on_work
        self.record = record
        self.figures = figures
        self.rig = figures.rig
        self.engine: Engine = make_engine(figures.able_model(), backend, False)
        self.steps = steps_in_a_stretch(self.rig)
        self.timestep = self.rig.model.opt.timestep

    def commands(self, stretches: Stretches, x: np.ndarray) -> np.ndarray:
        """(variants, stretches, steps, nu): what acts."""
        delays, which = np.unique(self.figures.value_of("delay", 0, x), return_inverse=True)
        edges = stretches.begin[:, None] + self.timestep * np.arange(self.steps + 1)
        return self.record.mean_ctrl(edges - delays[:, None, None])[which]

    def run(
        self, stretches: Stretches, x: np.ndarray, starts: np.ndarray, sensordata: bool = False
    ) -> Advance:
        """For figures `x` (variants, figures), from `starts` (variants, stretches, state).

        Its rows are variants times stretches.
        """
        engine = self.engine
        ctrl = self.commands(stretches, x).reshape(-1, self.steps, engine.model.nu)
        starts = starts.reshape(len(ctrl), -1)
        params = {
            name: values.repeat(len(stretches.begin), axis=0)
            for name, values in engine.parameters(self.figures.fields(x)).items()
        }
        if self.rig.is_zeroed:
            logs = np.searchsorted([end for _, end in self.record.spans], stretches.begin)
            errors = self.figures.zero_errors(x)[:, logs].reshape(len(ctrl), -1)
            params["qpos0"] = engine.model.qpos0 + errors
        self._on_work(len(ctrl))
        sim = engine.start(starts, ctrl[:, 0])
        return engine.advance(sim, ctrl, self.steps, params, states=True, sensordata=sensordata)

    def gaps(self, stretches: Stretches, x: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """(variants, stretches, rows): simulated minus logged positions, and 0 for padding."""
        variants = max(len(x), len(starts))
        x = np.broadcast_to(x, (variants, x.shape[1]))
        starts = np.broadcast_to(starts, (variants, *starts.shape[1:]))
        numbers = starts[0].size * self.steps
        parts = np.array_split(
            np.arange(variants), min(variants, -(-variants * numbers // _NUMBERS_AT_ONCE))
        )
        return np.concatenate([self._gaps(stretches, x[part], starts[part]) for part in parts])

    def _gaps(self, stretches: Stretches, x: np.ndarray, starts: np.ndarray) -> np.ndarray:
        states = self.run(stretches, x, starts).states
        assert states is not None
        states = states.reshape(*starts.shape[:2], self.steps, -1)
        gaps = []
        for k, (encoders, samples) in enumerate(
            zip(self.rig.encoders, stretches.samples, strict=True)
        ):
            columns = self.rig.model.jnt_qposadr[encoders.joints]
            trace = np.concatenate([starts[:, :, None, columns], states[..., columns]], axis=2)
            gap = sampled(trace, self.sample_times(samples, k, x) / self.timestep) - samples.values
            gaps.append(np.nan_to_num(gap).reshape(*starts.shape[:2], -1))
        return np.concatenate(gaps, axis=2)

    def sample_times(self, samples: Samples, encoders: int, x: np.ndarray) -> np.ndarray:
        delay, share = (
            self.figures.value_of(kind, encoders, x)[:, None, None]
            for kind in ("sensor_delay", "stamp_jitter")
        )
        return samples.time - delay - share * samples.wobble


def sampled(trace: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A `trace` (..., steps, entries) at fractional `steps` (..., samples), interpolated."""
    before = np.clip(np.floor(steps), 0, trace.shape[-2] - 2).astype(int)
    rows = trace.reshape(-1, trace.shape[-1])
    at = before + trace.shape[-2] * np.arange(np.prod(trace.shape[:-2])).reshape(
        *trace.shape[:-2], 1
    )
    first = rows[at]
    return first + (steps - before)[..., None] * (rows[at + 1] - first)
