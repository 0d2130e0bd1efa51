"""LLVM's text for @run, which brings rows into lanes, steps them, and writes them back.

@run(slots, table, next, rows, steps) takes blocks of rows from the counter `next` until none is
left, so that any number of threads can share the work. `table` has three integers for each array:
its address, or 0 to leave it out, and its strides in bytes by row and by step. Arrays are float64.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

_TO_LANE = {
    "f": "%y = fptrunc double %x to float\nstore float %y, ptr %lane",
    "i": "%y = fptosi double %x to i32\nstore i32 %y, ptr %lane",
    "u": "%y = fptoui double %x to i32\nstore i32 %y, ptr %lane",
    "b": "%t = fcmp une double %x, 0.0\n%y = sext i1 %t to i32\nstore i32 %y, ptr %lane",
}
_FROM_LANE = {
    "f": "%x = load float, ptr %lane\n%y = fpext float %x to double",
    "i": "%x = load i32, ptr %lane\n%y = sitofp i32 %x to double",
    "u": "%x = load i32, ptr %lane\n%y = uitofp i32 %x to double",
    "b": "%x = load i32, ptr %lane\n%t = icmp ne i32 %x, 0\n%y = uitofp i1 %t to double",
}


class Port(NamedTuple):
    """An argument or a result of one row."""

    kind: str
    shape: tuple[int, ...]
    size: int


def _transfer(name: str, lanes: int, cell: str) -> str:
    """Lanes past the last row repeat it, so that they take no longer than it does."""
    return f"""
define internal void @{name}(ptr %slots, ptr %entry, i64 %size, i64 %first, i64 %rows, i64 %step) noinline {{
start:
%row_stride_at = getelementptr i64, ptr %entry, i64 1
%step_stride_at = getelementptr i64, ptr %entry, i64 2
%array = load ptr, ptr %entry
%row_stride = load i64, ptr %row_stride_at
%step_stride = load i64, ptr %step_stride_at
%step_offset = mul i64 %step, %step_stride
%last = sub i64 %rows, 1
%absent = icmp eq ptr %array, null
br i1 %absent, label %done, label %row
row:
%k = phi i64 [0, %start], [%next_k, %row_done]
%wanted = add i64 %first, %k
%index = call i64 @llvm.smin.i64(i64 %wanted, i64 %last)
%row_offset = mul i64 %index, %row_stride
%offset = add i64 %row_offset, %step_offset
%values = getelementptr i8, ptr %array, i64 %offset
br label %column
column:
%c = phi i64 [0, %row], [%next_c, %column]
%cell = getelementptr double, ptr %values, i64 %c
%lane = getelementptr [{lanes} x i32], ptr %slots, i64 %c, i64 %k
{cell}
%next_c = add i64 %c, 1
%more_columns = icmp slt i64 %next_c, %size
br i1 %more_columns, label %column, label %row_done
row_done:
%next_k = add i64 %k, 1
%more_rows = icmp slt i64 %next_k, {lanes}
br i1 %more_rows, label %row, label %done
done:
ret void
}}"""  # noqa: E501


def driver(
    inputs: Sequence[Port], outputs: Sequence[Port], carried: int, stepped: int, lanes: int
) -> str:
    """The ports hold the first slots, in order.

    After each step the first `carried` outputs replace as many inputs, and they are written out
    after the last. The next `stepped` inputs are read at each step, and the other outputs written.
    """
    ports = [*inputs, *outputs]
    starts = [0, *itertools.accumulate(port.size for port in ports)]

    def calls(direction: str, indices: Sequence[int], step: str) -> str:
        return "\n".join(
            f"%slots{k} = getelementptr [{lanes} x i32], ptr %slots, i64 {starts[k]}\n"
            f"%entry{k} = getelementptr [3 x i64], ptr %table, i64 {k}\n"
            f"call void @{direction}_{ports[k].kind}(ptr %slots{k}, ptr %entry{k}, "
            f"i64 {ports[k].size}, i64 %first, i64 %rows, i64 {step})"
            for k in indices
            if ports[k].size
        )

    count = len(inputs)
    transfers = [
        _transfer(f"read_{kind}", lanes, f"%x = load double, ptr %cell\n{_TO_LANE[kind]}")
        + _transfer(f"write_{kind}", lanes, f"{_FROM_LANE[kind]}\nstore double %y, ptr %cell")
        for kind in sorted({port.kind for port in ports})
    ]
    return f"""{"".join(transfers)}
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define void @run(ptr %slots, ptr %table, ptr %next, i64 %rows, i64 %steps) {{
start:
%results = getelementptr [{lanes} x i32], ptr %slots, i64 {starts[count]}
br label %take
take:
%first = atomicrmw add ptr %next, i64 {lanes} monotonic
%more_rows = icmp slt i64 %first, %rows
br i1 %more_rows, label %block, label %done
block:
{calls("read", [*range(carried), *range(carried + stepped, count)], "0")}
br label %one_step
one_step:
%k = phi i64 [0, %block], [%next_k, %one_step]
{calls("read", range(carried, carried + stepped), "%k")}
call void @step(ptr %slots)
{calls("write", range(count + carried, len(ports)), "%k")}
call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %results, i64 {starts[carried] * lanes * 4}, i1 0)
%next_k = add i64 %k, 1
%more_steps = icmp slt i64 %next_k, %steps
br i1 %more_steps, label %one_step, label %block_done
block_done:
{calls("write", range(count, count + carried), "0")}
br label %take
done:
ret void
}}"""
