"""Machine code for this processor, and running it over rows on several threads."""

import ctypes
import functools
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from holdstep.compiler.driver import Port

_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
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


def assembled(text: str) -> bytes:
    """LLVM's text as an object file."""
    return bytes(host_machine().emit_object(llvm.parse_assembly(text)))


class Threads:
    """The caller's thread and `count - 1` helpers, which start when they are first needed."""

    def __init__(self, count: int) -> None:
        self.count = count

    @functools.cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.count - 1)

    def share(self, work: Callable[[], None], count: int) -> None:
        """Run `work` here, and on up to `count - 1` helpers for as long as that lasts."""
        helpers = [self._pool.submit(work) for _ in range(count - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown()


ALONE = Threads(1)


class Native:
    """A loaded object file with a `driver`. A block of `lanes` rows takes `operations` a step."""

    def __init__(self, machine_code: bytes, lanes: int, operations: int) -> None:
        self._lanes = lanes
        self._operations = operations
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        self._run = _RUN(self._engine.get_function_address("run"))

    def bound(
        self, arrays: Sequence[np.ndarray], threads: Threads, steps: int = 1
    ) -> Callable[[], None]:
        """A call on these (rows, steps, ...) arrays, which it keeps alive."""
        rows = len(arrays[0])
        entries = [n for a in arrays for n in (a.ctypes.data if a.size else 0, *a.strides[:2])]
        table = (ctypes.c_int64 * len(entries))(*entries)
        table.held = arrays, self  # type: ignore[attr-defined]
        blocks = -(-rows // self._lanes)
        count = min(threads.count, blocks, blocks * steps * self._operations // _THREAD_WORK)
        sizes = ctypes.c_int64(rows), ctypes.c_int64(steps)
        if count <= 1:
            return functools.partial(self._run, table, None, *sizes)

        def shared() -> None:
            counter = ctypes.byref(ctypes.c_int64(0))
            threads.share(functools.partial(self._run, table, counter, *sizes), count)

        return shared


_loaded = functools.cache(Native)


class Code(NamedTuple):
    machine_code: bytes  # an object file, or PTX
    inputs: list[Port]
    outputs: list[Port]
    carried: int
    stepped: int
    lanes: int
    operations: int


class Kernel:
    """A compiled function of one row, as a scan over `steps` for each of n rows.

    Its first `carried` arguments are (n, ...), and are replaced by its first results at each step.
    The next `stepped` are (n, steps, ...), and the rest (n, ...). The carried results come back as
    (n, ...), and the others as (n, steps, ...). All are float64. Rows do not affect each other.
    """

    def __init__(self, code: Code) -> None:
        self.code = code
        self._native = _loaded(code.machine_code, code.lanes, code.operations)

    def results(self, n: int, steps: int, unwanted: Collection[int] = ()) -> list[np.ndarray]:
        """Arrays for the results. The `unwanted` ones, by index, have no steps."""
        code = self.code
        leads = [
            (n,) if k < code.carried else (n, steps * (k not in unwanted))
            for k in range(len(code.outputs))
        ]
        return [
            np.empty((*lead, *port.shape)) for lead, port in zip(leads, code.outputs, strict=True)
        ]

    def bound(
        self,
        arguments: Sequence[np.ndarray],
        results: Sequence[np.ndarray],
        steps: int,
        threads: Threads,
    ) -> Callable[[], None]:
        """A call on these arrays, in which a row's values of one step lie side by side."""
        code = self.code
        stepped = [code.carried <= k < code.carried + code.stepped for k in range(len(arguments))]
        stepped += [k >= code.carried for k in range(len(results))]
        arrays = [
            a if own else a[:, None] for a, own in zip((*arguments, *results), stepped, strict=True)
        ]
        return self._native.bound(arrays, threads, steps)

    def __call__(
        self,
        *arguments: np.ndarray,
        steps: int = 1,
        unwanted: Collection[int] = (),
        threads: Threads = ALONE,
    ) -> list[np.ndarray]:
        code = self.code
        n = len(arguments[0])
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps}.")
        for k, (port, argument) in enumerate(zip(code.inputs, arguments, strict=True)):
            shape = (n, *[steps] * (code.carried <= k < code.carried + code.stepped), *port.shape)
            if argument.shape != shape:
                raise ValueError(f"Argument {k} has shape {argument.shape}, and must have {shape}.")
        results = self.results(n, steps, unwanted)
        self.bound([np.ascontiguousarray(a, float) for a in arguments], results, steps, threads)()
        return results
