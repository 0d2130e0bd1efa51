"""A stand-in for `mujoco.batch.Batch`, for models with state outside `mjSTATE_INTEGRATION`.

MuJoCo keeps which bodies sleep in `MjData`, and a Batch can neither save nor restore that. Here it
follows the integration state in each row, so a row alone decides what happens next.
"""

import copy
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from holdstep.physics.engine import integration_state, set_integration_state

_SLEEP = int(mujoco.mjtEnableBit.mjENBL_SLEEP)
_LISTS = (
    "tree_asleep",
    "tree_awake",
    "body_awake",
    "body_awake_ind",
    "parent_awake_ind",
    "dof_awake_ind",
)
_COUNTS = ("ntree_awake", "nbody_awake", "nparent_awake", "nv_awake")


def has_hidden_state(model: mujoco.MjModel) -> bool:
    return bool(model.opt.enableflags & _SLEEP or model.flex_ipc.any())


def _get_sleep(data: mujoco.MjData) -> np.ndarray:
    counts = [getattr(data, name) for name in _COUNTS]
    return np.concatenate([*(getattr(data, name) for name in _LISTS), counts])


def _set_sleep(data: mujoco.MjData, sleep: np.ndarray) -> None:
    for name in _LISTS:
        field = getattr(data, name)
        field[:] = sleep[: len(field)]
        sleep = sleep[len(field) :]
    for name, count in zip(_COUNTS, sleep, strict=True):
        setattr(data, name, int(count))


class SleepStart:
    """The sleep state at a reset: bodies that start asleep do so unless they were moved."""

    def __init__(self, model: mujoco.MjModel) -> None:
        sleepless = copy.copy(model)
        sleepless.opt.enableflags &= ~_SLEEP
        data = mujoco.MjData(model)
        self.awake = _get_sleep(mujoco.MjData(sleepless))
        self._default = _get_sleep(data)
        joints = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
        self._asleep = data.tree_asleep[model.body_treeid[model.jnt_bodyid[joints]]] >= 0
        self._qpos0 = model.qpos0.copy()

    def __call__(self, qpos: np.ndarray) -> np.ndarray:
        moved = ((qpos != self._qpos0) & self._asleep).any(axis=1, keepdims=True)
        return np.where(moved, self.awake, self._default)


class SerialBatch:
    """The part of a Batch that the `cpu` engine uses, one row after another on one `MjData`."""

    def __init__(self, model: mujoco.MjModel, nsim: int) -> None:
        self.nsim = nsim
        self._model = copy.copy(model)
        self._data = mujoco.MjData(model)
        self._awake = SleepStart(model).awake
        self._size = len(integration_state(model, self._data))
        self.state = np.zeros((nsim, self._size + len(self._awake)))
        self.warning = np.zeros((nsim, len(self._data.warning), 2), np.int32)
        self._bound: dict[str, np.ndarray] = {}
        self._expanded: dict[str, np.ndarray] = {}

    def bind(self, name: str) -> np.ndarray:
        return self._rows(self._bound, self._data, name)

    def expand(self, name: str) -> np.ndarray:
        return self._rows(self._expanded, self._model, name)

    def _rows(self, known: dict[str, np.ndarray], source: object, name: str) -> np.ndarray:
        if name not in known:
            known[name] = getattr(source, name)[None].repeat(self.nsim, axis=0)
        return known[name]

    def set_const(self, ids: np.ndarray) -> None:
        """Each row's constants are derived when it is loaded."""

    def forward(self, ids: np.ndarray | None, stage: int = 0) -> None:
        for _ in self._each(ids):
            pass  # loading a row is a forward pass

    def step(self, ids: np.ndarray | None, nstep: int = 1) -> None:
        for _ in self._each(ids):
            mujoco.mj_step(self._model, self._data, nstep)

    def rollout(
        self,
        nstep: int,
        control: np.ndarray | None,
        control_spec: int,
        record: Sequence[str | int],
        ids: np.ndarray | None,
    ) -> dict[str | int, np.ndarray]:
        traces: dict[str | int, list[np.ndarray]] = {item: [] for item in record}
        for row in self._each(ids):
            for k in range(nstep):
                if control is not None:
                    mujoco.mj_setState(self._model, self._data, control[row, k], control_spec)
                mujoco.mj_step(self._model, self._data)
                for item, trace in traces.items():
                    trace.append(self._read(item))
        n = self.nsim if ids is None else len(ids)
        return {item: np.reshape(trace, (n, nstep, -1)) for item, trace in traces.items()}

    def _read(self, item: str | int) -> np.ndarray:
        if isinstance(item, str):
            return getattr(self._data, item).copy()
        state = np.empty(mujoco.mj_stateSize(self._model, item))
        mujoco.mj_getState(self._model, self._data, state, item)
        return state

    def _each(self, ids: np.ndarray | None) -> Iterator[int]:
        """Load each row, give its place in `ids`, and then save it."""
        data = self._data
        for place, i in enumerate(range(self.nsim) if ids is None else ids):
            self._load(i)
            yield place
            self.state[i, : self._size] = integration_state(self._model, data)
            self.state[i, self._size :] = _get_sleep(data)
            self.warning[i, :, 1] += data.warning.number
            for name, rows in self._bound.items():
                rows[i] = getattr(data, name)

    def _load(self, i: int) -> None:
        model = self._model
        data = self._data
        if self._expanded:
            for name, rows in self._expanded.items():
                getattr(model, name)[:] = rows[i]
            strength = model.actuator_acc0.copy()
            mujoco.mj_setConst(model, data)
            model.actuator_acc0[:] = strength
        mujoco.mj_resetData(model, data)
        set_integration_state(model, data, self.state[i])
        # A sleeping body keeps the derived fields of its last waking step, so those come first.
        _set_sleep(data, self._awake)
        mujoco.mj_forward(model, data)
        _set_sleep(data, self.state[i, self._size :])
        data.qacc[data.tree_asleep[model.dof_treeid] >= 0] = 0
