"""The `cuda` backend: the step of `simd` as one kernel on an NVIDIA GPU, with an env a thread."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp

from holdstep.compiler.kernel import Code
from holdstep.compiler.launch import launch
from holdstep.physics.arrays import Array
from holdstep.physics.device import MjxEngine
from holdstep.physics.engine import Fields
from holdstep.physics.kernels import KernelEngine, code_of, shapes_of


class CudaEngine(KernelEngine, MjxEngine):
    """It takes and gives JAX arrays, and computes in float32. Derivatives are those of `mjx`."""

    backend = "cuda"

    def _kernel(self, name: str, params: Fields, *options: Any) -> Code:
        return code_of(self.model, self.backend, name, *options, shapes_of(params))

    def _run(
        self, kernel: Code, given: list[Array], steps: int = 1, unwanted: Collection[int] = ()
    ) -> list[Array]:
        return [jnp.asarray(result, float) for result in launch(kernel, given, steps)]
