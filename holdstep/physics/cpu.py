"""The `cpu` backend: MuJoCo's own thread pool, in float64."""

import copy
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, cast

import mujoco
import numpy as np
from mujoco.batch import Batch

from holdstep.physics.arrays import HOST, Array, times, tree_map
from holdstep.physics.cpu_qderiv import QDeriv
from holdstep.physics.engine import DERIVED, LARGEST, Advance, Engine, Fields, set_integration_state
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import dense, disabled
from holdstep.physics.pool import Pool
from holdstep.physics.serial_batch import SleepStart, has_hidden_state

_STATE = int(
    mujoco.mjtState.mjSTATE_QPOS | mujoco.mjtState.mjSTATE_QVEL | mujoco.mjtState.mjSTATE_ACT
)
_CTRL = int(mujoco.mjtState.mjSTATE_CTRL)
_MOCAP = int(mujoco.mjtState.mjSTATE_MOCAP_POS | mujoco.mjtState.mjSTATE_MOCAP_QUAT)
_FATAL = int(mujoco.mjtWarning.mjWARN_BADQPOS)  # this warning and the later ones mean divergence
STEP = 1e-6  # of differences
_ROWS_AT_ONCE = 16_384  # bounds the memory of a Jacobian


class SolverWarning(RuntimeWarning):
    """MuJoCo raised a warning, named in the message, and the simulation carried on."""


def _in_turn[Method: Callable[..., Any]](method: Method) -> Method:
    """An engine's pools are shared scratch space, so threads take turns."""

    @functools.wraps(method)
    def locked(self: CpuEngine, *arguments: Any, **keywords: Any) -> Any:
        with self.lock:
            return method(self, *arguments, **keywords)

    return cast(Method, locked)


class CpuEngine(Engine):
    backend = "cpu"
    flow = HOST

    def __init__(self, model: mujoco.MjModel, keyframe: Keyframe = None) -> None:
        super().__init__(model, keyframe)
        self.lock = threading.RLock()
        self._sleep = SleepStart(self.model) if has_hidden_state(model) else None
        # Separate pools, so that a plain step computes no sensor and copies out no field.
        self._stepper = Pool(disabled(self.model, "SENSOR"))
        self._sensing = Pool(self.model)
        self._viewer = Pool(self.model)
        self._stages = {**DERIVED, "sensordata": int(self.model.sensor_needstage.max(initial=1))}

    @_in_turn
    def close(self) -> None:
        for pool in (self._stepper, self._sensing, self._viewer):
            pool.close()
        for name in ("_qderiv", "_balance"):
            vars(self).pop(name, None)

    def parameters(self, fields: Fields) -> Fields:
        """The pool derives the constants that follow from them."""
        return fields

    def start(self, state: Array, ctrl: Array) -> Array:
        sim = super().start(state, ctrl)
        return sim if self._sleep is None else np.hstack([sim, self._sleep(sim[:, self.qpos])])

    @_in_turn
    def advance(
        self,
        sim: Array,
        ctrl: Array,
        substeps: int,
        params: Fields | None = None,
        *,
        skip: Array | None = None,
        needs: tuple[str, ...] = (),
        states: bool = False,
        sensordata: bool = False,
    ) -> Advance:
        _refuse_control_callback()
        n = len(sim)
        batch, ids = (self._sensing if sensordata else self._stepper).load(sim, params)
        if ctrl.ndim == 2:
            batch.state[:n, self.command_columns(ctrl)] = ctrl
        record: list[Any] = [_STATE] * states + ["sensordata"] * sensordata
        control = ctrl if ctrl.ndim == 3 else None
        if skip is None or not np.count_nonzero(skip):
            skip = None
            traces = self._run(batch, ids, substeps, control, record)
        else:
            traces = self._run_from(batch, skip, substeps, control, record)
        after = batch.state[:n]
        diverged = np.zeros(n, bool)
        # MuJoCo checks a state only at the next step.
        if np.count_nonzero(batch.warning) or not abs(after).max() < LARGEST:
            diverged = self._recover(batch, sim, ctrl, substeps, skip, traces)
        run = Advance(after.copy(), diverged, {}, traces.get(_STATE), traces.get("sensordata"))
        run = self._with_derived(run, needs, params)
        if run.sensordata is None or skip is None:
            return run
        first = np.maximum(np.arange(substeps + 1), skip[:, None])
        return run._replace(sensordata=run.sensordata[np.arange(n)[:, None], first])

    def plain_advance(
        self,
        takes: list[Array],
        params: Fields,
        gives: list[Array],
        substeps: int,
        general: Callable[[], None],
    ) -> Callable[[], None]:
        """The usual case of `advance`, from and into fixed arrays, with the least of Python.

        `takes` are a `sim` that holds any constant command, `ctrl` and optionally `skip`. `gives`
        are the `sim`, `diverged` and optionally `states`. Huge states are left to the caller, and
        any other unusual case to `general`.
        """
        sim, ctrl, *skip = takes
        after, diverged, *states = gives
        control = ctrl if ctrl.ndim == 3 else None
        record = [_STATE] * len(states)
        pool = self._stepper
        n = len(sim)

        def run() -> None:
            if (skip and np.count_nonzero(skip[0])) or mujoco.get_mjcb_control():
                return general()
            with self.lock:
                batch, ids = pool.load(sim, dict(params) if params else None)
                traces = self._run(batch, ids, substeps, control, record)
                if np.count_nonzero(batch.warning):
                    batch.warning[:] = 0
                    return general()
                after[...] = batch.state if ids is None else batch.state[:n]
            diverged.fill(False)
            if states:
                states[0][...] = traces[_STATE]
            return None

        return run

    def _run(
        self,
        batch: Batch,
        ids: Array | None,
        substeps: int,
        control: Array | None,
        record: list[Any],
    ) -> dict[Any, Array]:
        if not record and control is None:
            batch.step(ids, substeps)
            return {}
        moves_mocap = control is not None and control.shape[-1] > self.model.nu
        return batch.rollout(substeps, control, _CTRL | _MOCAP * moves_mocap, record, ids)

    def _run_from(
        self, batch: Batch, skip: Array, substeps: int, control: Array | None, record: list[Any]
    ) -> dict[Any, Array]:
        """Run each group of envs that starts at the same substep."""
        n = len(skip)
        widths = {_STATE: self.space.size, "sensordata": self.model.nsensordata}
        traces = {item: np.empty((n, substeps, widths[item])) for item in record}
        for first in np.bincount(skip).nonzero()[0].tolist():
            (ids,) = (skip == first).nonzero()
            if first and _STATE in traces:
                traces[_STATE][ids, :first] = batch.state[ids, None, self.state]
            if first < substeps:
                rest = None if control is None else control[ids, first:]
                for item, trace in self._run(batch, ids, substeps - first, rest, record).items():
                    traces[item][ids, first:] = trace
        return traces

    def _recover(
        self,
        batch: Batch,
        sim: Array,
        ctrl: Array,
        substeps: int,
        skip: Array | None,
        traces: dict[Any, Array],
    ) -> Array:
        """Deal with warnings and huge states; return which envs diverged."""
        n = len(sim)
        counts = batch.warning[:n, :, 1].copy()
        for kind in counts[:, :_FATAL].any(axis=0).nonzero()[0]:
            name = mujoco.mjtWarning(kind).name
            message = f"MuJoCo raised {name}: {mujoco.mju_warningText(kind, 0)}"
            warnings.warn(message, SolverWarning, stacklevel=1)
        (stalled,) = (counts.any(axis=1) & ~counts[:, _FATAL:].any(axis=1)).nonzero()
        if len(stalled) and (traces or ctrl.ndim == 3):
            # A rollout stops an env at any warning, so those go again one substep at a time.
            batch.state[stalled] = sim[stalled]
            for k in range(substeps):
                ids = stalled if skip is None else stalled[skip[stalled] <= k]
                if len(ids):
                    batch.warning[:] = 0
                    control = (ctrl[ids, k] if ctrl.ndim == 3 else ctrl[ids])[:, None]
                    for item, trace in self._run(batch, ids, 1, control, list(traces)).items():
                        traces[item][ids, k] = trace[:, 0]
                    counts += batch.warning[:n, :, 1]
        # MuJoCo counts only the first of two equal warnings, so the counters must start at zero.
        batch.warning[:] = 0
        huge = ~(abs(batch.state[:n, self.state]) < LARGEST).all(axis=1)
        diverged = counts[:, _FATAL:].any(axis=1) | huge
        batch.state[:n][diverged] = sim[diverged]
        for item, trace in traces.items():
            trace[diverged] = sim[diverged, None, self.state] if item == _STATE else 0
        return diverged

    @_in_turn
    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        if not needs:
            return {}
        batch, ids = self._viewer.load(sim, params)
        fields = [batch.bind(name) for name in needs]
        batch.forward(ids, max(self._stages[name] for name in needs))
        return {name: field[: len(sim)].copy() for name, field in zip(needs, fields, strict=True)}

    @functools.cached_property
    def _qderiv(self) -> QDeriv:
        return QDeriv(self)

    @_in_turn
    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        _refuse_control_callback()
        return self._qderiv(sim, params, bias)

    def inverse(self, sim: Array, qacc: Array, discrete: bool) -> Array:
        model = copy.copy(self.model)
        if discrete:
            model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE)
        data = mujoco.MjData(model)
        forces = np.empty_like(qacc)
        for i, row in enumerate(sim):
            set_integration_state(model, data, row)
            if discrete:  # the implicit step's derivative depends on which actuators saturate
                mujoco.mj_forward(model, data)
            data.qacc = qacc[i]
            mujoco.mj_inverse(model, data)
            forces[i] = data.qfrc_inverse
        return forces

    @functools.cached_property
    def _balance(self) -> Pool:
        return Pool(self.model)

    @_in_turn
    def force_residual(self, sim: Array) -> Array:
        _refuse_control_callback()
        batch, ids = self._balance.load(sim, None)
        names = ("M", "qacc", "qfrc_smooth", "qfrc_constraint")
        packed, qacc, smooth, constraint = (batch.bind(name)[: len(sim)] for name in names)
        batch.forward(ids)
        m = self.model
        lower = dense(packed, m.M_rownnz, m.M_rowadr, m.M_colind, m.nv)
        inertia = lower + np.tril(lower, -1).swapaxes(1, 2)
        return times(np, inertia, qacc) - smooth - constraint

    def jacobian(
        self, function: Callable[[Engine, Any, Array], Array], inputs: Any, width: int
    ) -> Array:
        offsets = STEP * np.concatenate([np.eye(width), -np.eye(width)])
        outputs = at_offsets(functools.partial(function, self), inputs, offsets)
        return (outputs[:, :width] - outputs[:, width:]).swapaxes(1, 2) / (2 * STEP)


def at_offsets(function: Callable[[Any, Array], Array], inputs: Any, offsets: Array) -> Array:
    """(n, offsets, outputs): `function(rows, offset)` for each of the n rows and each offset."""
    n = len(inputs[0])
    at_once = max(1, _ROWS_AT_ONCE // len(offsets))
    blocks = []
    for start in range(0, n, at_once):
        rows = np.arange(start, min(start + at_once, n)).repeat(len(offsets))
        tiled = tree_map(functools.partial(np.take, indices=rows, axis=0), inputs)
        blocks.append(function(tiled, np.tile(offsets, (len(rows) // len(offsets), 1))))
    return np.concatenate(blocks).reshape(n, len(offsets), -1)


def _refuse_control_callback() -> None:
    if mujoco.get_mjcb_control() is not None:
        raise RuntimeError(
            "A MuJoCo control callback is installed in this process. It would overwrite every "
            "command and zero the B matrix. Remove it with mujoco.set_mjcb_control(None)."
        )
