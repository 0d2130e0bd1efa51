"""What `simd` and `cuda` share: an engine whose step is a kernel that holdstep has compiled."""

import importlib.metadata
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from holdstep.compiler.cache import cached, sources
from holdstep.compiler.graph import Unsupported
from holdstep.compiler.kernel import Code
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.model import without_history

MOST_HEIGHTS = 10_000  # the compiler has no tables, so each one costs code
_VERSIONS = repr([importlib.metadata.version(name) for name in ("jax", "mujoco-mjx")]).encode()
_SOURCES = sources(Path(__file__).parent)


def code_of(model: mujoco.MjModel, backend: str, name: str, *arguments: Any) -> Code:
    """Of the function `name` in `kernel_steps`, which is imported only if the cache lacks it."""

    def build() -> Code:
        from holdstep.physics import kernel_steps

        return getattr(kernel_steps, name)(model, backend, *arguments)

    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    request = repr((backend, name, arguments)).encode()
    return cached([saved.tobytes(), request, _VERSIONS, _SOURCES], build)


def compiler_refusal(model: mujoco.MjModel, backend: str, sensors: bool = False) -> str | None:
    """Why the model's step cannot be compiled. If it can, that is done, for later use."""
    fields = model.geom_dataid[model.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD)]
    if (model.hfield_nrow * model.hfield_ncol)[fields].sum() > MOST_HEIGHTS:
        return f"it has a height field of over {MOST_HEIGHTS:,} points"
    model = without_history(model)
    try:
        code_of(model, backend, "compile_step", model.nu, False, {})
        if sensors and model.nsensor:
            code_of(model, backend, "compile_derive", ("sensordata",), {})
    except Unsupported as error:
        return str(error)
    return None


def shapes_of(params: Fields) -> dict[str, tuple[int, ...]]:
    return {field: values.shape[1:] for field, values in params.items()}


class KernelEngine(Engine):
    @abstractmethod
    def _kernel(self, name: str, params: Fields, *options: Any) -> Any:
        """Of the function `name` in `kernel_steps`, as `_run` takes it."""

    @abstractmethod
    def _run(
        self, kernel: Any, given: list[Array], steps: int = 1, unwanted: Collection[int] = ()
    ) -> list[Array]:
        """As `Kernel.__call__`."""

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
        xp = self.xp
        n = len(sim)
        size = ctrl.shape[-1]
        commands = xp.broadcast_to(ctrl if ctrl.ndim == 3 else ctrl[:, None], (n, substeps, size))
        moves = xp.ones((n, substeps)) if skip is None else np.arange(substeps) >= skip[:, None]
        step = self._kernel("compile_step", params or {}, size, sensordata)
        given = [sim, commands, moves, *(params or {}).values()]
        after, trace, readings = self._run(step, given, substeps, () if states else (1,))
        after = self.flow.assign(after, (self.command_columns(ctrl), commands[:, -1]))
        traces = trace if states else None, readings if sensordata else None
        run = self._rolled_back(sim, Advance(after, xp.zeros(n, bool), {}, *traces))
        return self._with_derived(run, needs, params)

    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        if not needs:
            return {}
        names = tuple(sorted(set(needs)))
        fields = self._run(
            self._kernel("compile_derive", params or {}, names), [sim, *(params or {}).values()]
        )
        return {name: field[:, 0] for name, field in zip(names, fields, strict=True)}
