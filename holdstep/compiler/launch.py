"""A kernel from `ptx` as an operation of JAX's, so that XLA launches it among its own."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdstep.compiler.graph import DTYPES
from holdstep.compiler.kernel import Code

BLOCK = 32  # threads


def launch(code: Code, arguments: Sequence[Any], steps: int = 1) -> list[jax.Array]:
    """The results, with shapes as `Kernel` has them. Those of floats are float32."""
    given = [
        -jnp.asarray(x, bool).astype(np.int32)
        if port.kind == "b"
        else jnp.asarray(x, DTYPES[port.kind])
        for port, x in zip(code.inputs, arguments, strict=True)
    ]

    @jax.custom_batching.custom_vmap
    def on_rows(*given: jax.Array) -> list[jax.Array]:
        return _on_rows(code, steps, given)

    @on_rows.def_vmap
    def as_more_rows(size: int, batched: list[bool], *given: jax.Array) -> Any:
        full = [x if b else jnp.stack([x] * size) for b, x in zip(batched, given, strict=True)]
        n = full[0].shape[1]
        results = on_rows(*(x.reshape(size * n, *x.shape[2:]) for x in full))
        return [x.reshape(size, n, *x.shape[1:]) for x in results], [True] * len(results)

    results = zip(code.outputs, on_rows(*given), strict=True)
    return [x != 0 if port.kind == "b" else x for port, x in results]


def _on_rows(code: Code, steps: int, given: Sequence[jax.Array]) -> list[jax.Array]:
    n = len(given[0])
    wanted = [
        jax.ShapeDtypeStruct(
            (n, *[steps] * (k >= code.carried), *port.shape),
            np.int32 if port.kind == "b" else DTYPES[port.kind],
        )
        for k, port in enumerate(code.outputs)
    ]
    counts = np.array([n, steps], np.int32)
    call = _custom_call(code.machine_code, n, [x for x in wanted if x.size])
    results = iter(call(counts, *(x for x in given if x.size)))
    return [next(results) if x.size else jnp.zeros(x.shape, x.dtype) for x in wanted]


def _custom_call(ptx: bytes, threads: int, results: list[jax.ShapeDtypeStruct]) -> Any:
    settings = {
        "name": "run",
        "kernel_type": "ptx",
        "kernel_data": ptx.decode(),
        "grid_x": -(-threads // BLOCK),
        "block_x": BLOCK,
        "shared_mem_bytes": 0,
        **dict.fromkeys(["grid_y", "grid_z", "block_y", "block_z"], 1),
    }
    attributes = ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        results,
        custom_call_api_version=1,
        legacy_backend_config=f"{{{attributes}}}",
    )
