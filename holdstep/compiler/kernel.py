"""Machine code for this processor, and running it over rows on several threads."""

import ctypes
import functools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from holdstep.compiler.driver import Port

_RUN = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)
_ALIGNMENT = 64  # bytes
_THREAD_WORK = 300_000  # the vector operations that repay waking a thread


@functools.cache
def host() -> tuple[str, str, str]:
    """The system, the processor and its features, which machine code is good for."""
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


def host_lanes() -> int:
    """The float32 values in one of this processor's vectors."""
    features = host()[2].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, processor, features = host()
    return llvm.Target.from_triple(triple).create_target_machine(
        processor, features, opt=1, jit=True
    )


class Code(NamedTuple):
    machine_code: bytes  # an object file
    inputs: list[Port]
    outputs: list[Port]
    carried: int
    stepped: int
    lanes: int
    slots: int
    operations: int


class Kernel:
    """A compiled function of one row, as a scan over `steps` for each of n rows.

    Its first `carried` arguments are (n, ...), and are replaced by its first results at each step.
    The next `stepped` are (n, steps, ...), and the rest (n, ...). The carried results come back as
    (n, ...), and the others as (n, steps, ...). All are float64. Rows do not affect each other.
    """

    def __init__(self, code: Code) -> None:
        self.code = code
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.machine_code))
        self._engine.finalize_object()
        self._run = _RUN(self._engine.get_function_address("run"))

    def __call__(
        self,
        *arguments: np.ndarray,
        steps: int = 1,
        unwanted: Collection[int] = (),
        pool: ThreadPoolExecutor | None = None,
        threads: int = 1,
    ) -> list[np.ndarray]:
        """The `unwanted` results, by index, come back empty. `pool` lends all but one thread."""
        code = self.code
        n = len(arguments[0])
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps}.")
        arrays = []
        for k, (port, argument) in enumerate(zip(code.inputs, arguments, strict=True)):
            each_step = code.carried <= k < code.carried + code.stepped
            shape = (n, *[steps] * each_step, *port.shape)
            if argument.shape != shape:
                raise ValueError(f"Argument {k} has shape {argument.shape}, and must have {shape}.")
            array = np.asarray(argument, float).reshape(n, steps if each_step else 1, port.size)
            arrays.append(array if array.strides[2] == 8 else np.ascontiguousarray(array))
        results = []
        for k, port in enumerate(code.outputs):
            lead = (n * (k not in unwanted), 1 if k < code.carried else steps)
            arrays.append(np.empty((*lead, port.size)))
            results.append(arrays[-1].reshape(*lead[: 1 + (k >= code.carried)], *port.shape))
        table = np.array(
            [(a.ctypes.data if a.size else 0, *a.strides[:2]) for a in arrays], np.int64
        )
        counter = ctypes.c_int64(0)

        def work(_: object = arrays) -> None:  # it holds them, in case the caller is interrupted
            scratch = np.empty(4 * code.lanes * code.slots + _ALIGNMENT, np.uint8)
            slots = -(-scratch.ctypes.data // _ALIGNMENT) * _ALIGNMENT
            self._run(slots, table.ctypes.data, ctypes.addressof(counter), n, steps)

        blocks = -(-n // code.lanes)
        threads = min(threads, blocks, blocks * steps * code.operations // _THREAD_WORK)
        helpers = [pool.submit(work) for _ in range(threads - 1)] if pool else []
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results
