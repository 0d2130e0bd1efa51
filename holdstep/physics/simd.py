"""The `simd` backend: MJX's step as vector code, with one env in each lane, on all cores."""

import functools
import importlib.metadata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from holdstep.compiler.cache import cached, sources
from holdstep.compiler.graph import Unsupported
from holdstep.compiler.kernel import Code, Kernel, Threads
from holdstep.physics.arrays import HOST, Array
from holdstep.physics.cpu import STEP, CpuEngine, at_offsets
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import without_history
from holdstep.physics.pool import cores

_VERSIONS = repr([importlib.metadata.version(name) for name in ("jax", "mujoco-mjx")]).encode()
_SOURCES = sources(Path(__file__).parent)


def _kernel(model: mujoco.MjModel, name: str, *arguments: Any) -> Kernel:
    """Of the function `name` in `simd_step`, which is imported only if the cache lacks it."""

    def build() -> Code:
        from holdstep.physics import simd_step

        return getattr(simd_step, name)(model, *arguments)

    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    return cached([saved.tobytes(), repr((name, arguments)).encode(), _VERSIONS, _SOURCES], build)


def compiler_refusal(model: mujoco.MjModel, sensors: bool = False) -> str | None:
    """Why the model's step cannot be compiled. If it can, that is done, for later use."""
    try:
        _kernel(without_history(model), "compile_step", model.nu, False, {})
        if sensors and model.nsensor:
            _kernel(without_history(model), "compile_derive", ("sensordata",), {})
    except Unsupported as error:
        return str(error)
    return None


class SimdEngine(Engine):
    """It takes and gives NumPy arrays, and computes in float32.

    Forces and their derivatives, which need no solver, are those of `cpu`.
    """

    backend = "simd"
    flow = HOST

    def __init__(self, model: mujoco.MjModel, keyframe: Keyframe = None) -> None:
        super().__init__(model, keyframe)
        self._exact = CpuEngine(model, keyframe)
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self.threads = Threads(cores())

    def close(self) -> None:
        self._exact.close()
        self.threads.close()

    def _kernel(self, name: str, params: Fields, *options: Any) -> Kernel:
        shapes = {field: params[field].shape[1:] for field in params}
        key = (name, *options, *shapes.items())
        if key not in self._kernels:
            self._kernels[key] = _kernel(self.model, name, *options, shapes)
        return self._kernels[key]

    def _run(
        self, kernel: Kernel, given: list[Array], steps: int = 1, unwanted: Collection[int] = ()
    ) -> list[Array]:
        return kernel(*given, steps=steps, unwanted=unwanted, threads=self.threads)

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

    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        return self._exact.qderiv(sim, params, bias)

    def inverse(self, sim: Array, qacc: Array, discrete: bool) -> Array:
        return self._exact.inverse(sim, qacc, discrete)

    def force_residual(self, sim: Array) -> Array:
        return self._exact.force_residual(sim)

    def jacobian(
        self, function: Callable[[Engine, Any, Array], Array], inputs: Any, width: int
    ) -> Array:
        tangent = _Tangent(self, 1 + width)
        offsets = np.vstack([np.zeros(width), STEP * np.eye(width)])
        outputs = at_offsets(functools.partial(function, tangent), inputs, offsets)
        return (outputs[:, 1:] - outputs[:, :1]).swapaxes(1, 2) / STEP


class _Tangent(CpuEngine):
    """For groups of rows that are all close to their first. A step is linear about that one.

    A difference of two float32 steps would be mostly rounding, so each lane has a derivative.
    """

    def __init__(self, engine: SimdEngine, group: int) -> None:
        vars(self).update(vars(engine._exact))
        self._step = functools.partial(
            engine._kernel("compile_tangent", {}), threads=engine.threads
        )
        self._group = group

    def advance(self, sim: Array, ctrl: Array, substeps: int, *_: Any, **__: Any) -> Advance:
        origin, held = (x[:: self._group].repeat(self._group, axis=0) for x in (sim, ctrl))
        changes = (sim - origin)[:, self.state] / STEP, (ctrl - held) / STEP
        after, change = self._step(origin, changes[0], held, changes[1], steps=substeps)
        after[:, self.state] += STEP * change
        return Advance(after, np.zeros(len(sim), bool), {}, None, None)
