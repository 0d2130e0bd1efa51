"""A function of one row as a kernel for NVIDIA's GPUs, with one row in each thread.

LLVM writes PTX, which the GPU's driver compiles. Arrays are float32, or of a port's own 32-bit
type. A boolean is an int32 of 0 or -1, as in a slot.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm

from holdstep.compiler.building import expanded
from holdstep.compiler.driver import Port
from holdstep.compiler.kernel import Code
from holdstep.compiler.series import SeriesGraph

_TRIPLE = "nvptx64-nvidia-cuda"
_OLDEST_GPU = "sm_75"
# These are within 2 units of the last place, as XLA's own are. The exact ones are subroutines.
_QUICKER = {"div.rn": "div.full", "rcp.rn": "rcp.approx", "sqrt.rn": "sqrt.approx"}


def build(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    carried: int = 0,
    stepped: int = 0,
) -> Code:
    """As `building.build`. The kernel `run` takes (rows, steps), and each array with any values."""
    module, inputs, outputs = expanded(SeriesGraph(), function, examples, carried, 1)
    row = _row(inputs, outputs, len(module.slots), carried, stepped)
    code = _assembled(module.text + row, [port.size for port in (*inputs, *outputs)])
    return Code(code, inputs, outputs, carried, stepped, 1, module.operations)


def _arrays(sizes: Sequence[int], attributes: str = "") -> str:
    return ", ".join(f"ptr {attributes} %array{k}" for k, size in enumerate(sizes) if size)


def _row(inputs: list[Port], outputs: list[Port], slots: int, carried: int, stepped: int) -> str:
    """@row brings one row into the slots, steps it, and writes it back."""
    sizes = [port.size for port in (*inputs, *outputs)]
    starts = [0, *itertools.accumulate(sizes)]
    count = len(inputs)
    names = (f"%v{k}" for k in itertools.count())

    def copied(source: tuple[str, int], target: tuple[str, int], size: int) -> str:
        lines = []
        for k in range(size):
            old, new, value = itertools.islice(names, 3)
            lines += [
                f"{old} = getelementptr float, ptr {source[0]}, i64 {source[1] + k}",
                f"{new} = getelementptr float, ptr {target[0]}, i64 {target[1] + k}",
                f"{value} = load <1 x float>, ptr {old}",
                f"store <1 x float> {value}, ptr {new}",
            ]
        return "\n".join(lines)

    def moved(ports: Sequence[int], index: str) -> str:
        lines = []
        for k in filter(sizes.__getitem__, ports):
            ends = [(f"%values{k}", 0), ("%slots", starts[k])]
            lines += [
                f"%values{k} = getelementptr [{sizes[k]} x float], ptr %array{k}, i64 {index}",
                copied(ends[k >= count], ends[k < count], sizes[k]),
            ]
        return "\n".join(lines)

    return f"""
define void @row(i64 %row, i64 %steps, {_arrays(sizes)}) alwaysinline {{
start:
%slots = alloca [{slots} x <1 x float>]
%first = mul i64 %row, %steps
{moved([*range(carried), *range(carried + stepped, count)], "%row")}
br label %one_step
one_step:
%k = phi i64 [0, %start], [%next, %one_step]
%index = add i64 %first, %k
{moved(range(carried, carried + stepped), "%index")}
call void @step(ptr %slots)
{moved(range(count + carried, len(sizes)), "%index")}
{copied(("%slots", starts[count]), ("%slots", 0), starts[carried])}
%next = add i64 %k, 1
%more = icmp slt i64 %next, %steps
br i1 %more, label %one_step, label %done
done:
{moved(range(count, count + carried), "%row")}
ret void
}}"""


def _entry(sizes: Sequence[int]) -> str:
    return f"""
define ptx_kernel void @run(ptr %counts, {_arrays(sizes, "noalias")}) {{
start:
%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
%width = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%before = mul i32 %block, %width
%index = add i32 %before, %thread
%rows = load i32, ptr %counts
%has_row = icmp slt i32 %index, %rows
br i1 %has_row, label %work, label %done
work:
%steps_at = getelementptr i32, ptr %counts, i64 1
%count = load i32, ptr %steps_at
%row = zext i32 %index to i64
%steps = zext i32 %count to i64
call void @row(i64 %row, i64 %steps, {_arrays(sizes)})
br label %done
done:
ret void
}}"""


def _assembled(text: str, sizes: Sequence[int]) -> bytes:
    """As one function whose slots are variables, so that the driver keeps them in registers."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_GPU, opt=1)
    text = text.replace(" noinline", " alwaysinline").replace("store volatile", "store")
    text = text.replace("void @row", "internal void @row", 1)
    module = llvm.parse_assembly(text + _entry(sizes))
    module.triple = _TRIPLE
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(0)))
    ptx = machine.emit_assembly(module)
    for exact, quick in _QUICKER.items():
        ptx = ptx.replace(f"{exact}.f32", f"{quick}.f32")
    return str(ptx).encode()
