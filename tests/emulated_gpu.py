"""Where there is no GPU, the processor runs a `cuda` kernel's own code, one thread after another."""

import ctypes
import functools

import jax
import llvmlite.binding as llvm
import numpy as np

from holdstep.compiler import cache, kernel, launch, ptx
from holdstep.physics import refusals


def emulate(monkeypatch, folder):
    """The cache goes into `folder`, since its kernels are of no use to a GPU."""
    if refusals.has_nvidia_gpu():
        return
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(refusals, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(ptx, "_assembled", lambda text, sizes: kernel.assembled(text))
    monkeypatch.setattr(launch, "_custom_call", _on_the_processor)


@functools.cache
def _engine(code):
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), kernel.host_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _on_the_processor(code, threads, wanted):
    def run(counts, *given):
        arrays = [*map(np.ascontiguousarray, given), *(np.empty(x.shape, x.dtype) for x in wanted)]
        kinds = [ctypes.c_int64] * 2 + [ctypes.c_void_p] * len(arrays)
        row = ctypes.CFUNCTYPE(None, *kinds)(_engine(code).get_function_address("row"))
        for k in range(threads):
            row(k, int(counts[1]), *(array.ctypes.data for array in arrays))
        return arrays[len(given) :]

    return functools.partial(jax.pure_callback, run, wanted)
