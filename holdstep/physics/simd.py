"""The `simd` backend: MJX's step as vector code, with one env in each lane, on all cores."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import mujoco
import numpy as np

from holdstep.compiler.kernel import Kernel, Threads
from holdstep.physics.arrays import HOST, Array
from holdstep.physics.cpu import STEP, CpuEngine, at_offsets
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.kernels import KernelEngine, code_of, shapes_of
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.pool import cores


class SimdEngine(KernelEngine):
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
        key = (name, *options, *shapes_of(params).items())
        if key not in self._kernels:
            code = code_of(self.model, self.backend, name, *options, shapes_of(params))
            self._kernels[key] = Kernel(code)
        return self._kernels[key]

    def _run(
        self, kernel: Kernel, given: list[Array], steps: int = 1, unwanted: Collection[int] = ()
    ) -> list[Array]:
        return kernel(*given, steps=steps, unwanted=unwanted, threads=self.threads)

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
