"""A `mujoco.batch.Batch` used as scratch space: load rows, run, copy out."""

import os
import weakref

import mujoco
import numpy as np
from mujoco.batch import Batch

from holdstep.physics.engine import Fields
from holdstep.physics.inertia import INPUTS
from holdstep.physics.serial_batch import SerialBatch, has_hidden_state

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_orphans: list[Batch | None] = []


def _after_fork() -> None:
    # A forked Batch has lost its threads: using it hangs, and so does destroying it.
    for pool in _pools:
        _orphans.append(pool.batch)
        pool.batch = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """A Batch that is built at first use, and grows to the largest call."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.batch: Batch | None = None
        self._params: Fields | None = None
        _pools.add(self)

    def load(self, sim: np.ndarray, params: Fields | None) -> tuple[Batch, np.ndarray | None]:
        """Put `sim` into the first rows; return the batch and their ids (None for all)."""
        n = len(sim)
        batch = self.batch
        if batch is None or len(batch.state) < n:
            if has_hidden_state(self.model):
                batch = SerialBatch(self.model, n)
            else:
                batch = Batch(self.model, n, min(n, cores()))
            self.batch = batch
            self._params = None
        if params is not self._params:
            self._load_params(batch, params, n)
        batch.state[:n] = sim
        return batch, None if n == len(batch.state) else np.arange(n, dtype=np.int32)

    def close(self) -> None:
        """Drop the Batch, which ends its threads."""
        self.batch = None

    def _load_params(self, batch: Batch, params: Fields | None, n: int) -> None:
        if params is None:
            n = batch.nsim
        wanted = params or {name: getattr(self.model, name) for name in self._params or ()}
        changed = np.zeros(n, bool)
        for name, values in wanted.items():
            rows = batch.expand(name)[:n]
            if name in INPUTS:
                changed |= (rows != values).reshape(n, -1).any(axis=1)
            rows[:] = values
        if changed.any():
            batch.set_const(changed.nonzero()[0])
            # A muscle's strength is derived from this constant, and must not follow the load.
            if self.model.nactuator:
                batch.expand("actuator_acc0")[:] = self.model.actuator_acc0
        self._params = params
