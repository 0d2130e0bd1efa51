"""LLVM's text for @run, which brings rows into lanes, steps them, and writes them back.

@run(table, next, rows, steps) takes blocks of rows from the counter `next` until none is left, so
that any number of threads can share the work. With no counter it takes them all. `table` has three
integers for each array: its address, or 0 to leave it out, and its strides in bytes by row and by
step.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from holdstep.compiler.graph import BITS

# An array's type and a lane's, and how %x of the one becomes %y of the other.
_Cast = tuple[str, str, str, str]
_FROM_FLOAT64: dict[str, _Cast] = {
    "f": ("double", "float", "%y = fptrunc double %x to float", "%y = fpext float %x to double"),
    "i": ("double", "i32", "%y = fptosi double %x to i32", "%y = sitofp i32 %x to double"),
    "u": ("double", "i32", "%y = fptoui double %x to i32", "%y = uitofp i32 %x to double"),
    "b": (
        "double",
        "i32",
        "%t = fcmp une double %x, 0.0\n%y = sext i1 %t to i32",
        "%t = icmp ne i32 %x, 0\n%y = uitofp i1 %t to double",
    ),
}
_AS_IT_IS: dict[str, _Cast] = {
    **{
        k: (f"i{n}", f"i{n}", f"%y = or i{n} %x, 0", f"%y = or i{n} %x, 0") for k, n in BITS.items()
    },
    "b": (
        "i8",
        "i32",
        "%t = icmp ne i8 %x, 0\n%y = sext i1 %t to i32",
        "%t = icmp ne i32 %x, 0\n%y = zext i1 %t to i8",
    ),
}


class Port(NamedTuple):
    """An argument or a result of one row."""

    kind: str
    shape: tuple[int, ...]
    size: int


class Span(NamedTuple):
    """Values of one kind that lie side by side in a row of one of the table's arrays."""

    kind: str
    size: int
    array: int
    offset: int  # in bytes


def _transfer(name: str, lanes: int, slot: str, cast: _Cast, reads: bool) -> str:
    """Lanes past the last row repeat it, so that they take no longer than it does."""
    cell, lane, to_lane, to_cell = cast
    if reads:
        move = f"%x = load {cell}, ptr %cell\n{to_lane}\nstore {lane} %y, ptr %lane"
    else:
        move = f"%x = load {lane}, ptr %lane\n{to_cell}\nstore {cell} %y, ptr %cell"
    return f"""
define internal void @{name}(ptr %slots, ptr %entry, i64 %skip, i64 %size, i64 %first, i64 %rows, i64 %step) noinline {{
start:
%row_stride_at = getelementptr i64, ptr %entry, i64 1
%step_stride_at = getelementptr i64, ptr %entry, i64 2
%array = load ptr, ptr %entry
%row_stride = load i64, ptr %row_stride_at
%step_stride = load i64, ptr %step_stride_at
%step_offset = mul i64 %step, %step_stride
%offset = add i64 %step_offset, %skip
%base = getelementptr i8, ptr %array, i64 %offset
%last = sub i64 %rows, 1
{"".join(_row(k) for k in range(lanes))}
%absent = icmp eq ptr %array, null
br i1 %absent, label %done, label %column
column:
%c = phi i64 [0, %start], [%next_c, %column]
%slot = getelementptr {slot}, ptr %slots, i64 %c
{"".join(_cell(k, cell, lane, move) for k in range(lanes))}
%next_c = add i64 %c, 1
%more = icmp slt i64 %next_c, %size
br i1 %more, label %column, label %done
done:
ret void
}}"""  # noqa: E501


def _row(k: int) -> str:
    return f"""
%wanted{k} = add i64 %first, {k}
%index{k} = call i64 @llvm.smin.i64(i64 %wanted{k}, i64 %last)
%offset{k} = mul i64 %index{k}, %row_stride
%row{k} = getelementptr i8, ptr %base, i64 %offset{k}"""


def _cell(k: int, cell: str, lane: str, move: str) -> str:
    return f"""
%lane{k}.cell = getelementptr {cell}, ptr %row{k}, i64 %c
%lane{k}.lane = getelementptr {lane}, ptr %slot, i64 {k}
{move.replace("%", f"%lane{k}.")}"""


def driver(
    inputs: Sequence[Span],
    outputs: Sequence[Span],
    lanes: int,
    slots: int,
    wide: bool,
    carried: int = 0,
    stepped: int = 0,
) -> str:
    """The spans hold the first slots, in order. Arrays are float64, unless the code is `wide`.

    After each step the first `carried` outputs replace as many inputs, and they are written out
    after the last. The next `stepped` inputs are read at each step, and the other outputs written.
    """
    spans = [*inputs, *outputs]
    starts = [0, *itertools.accumulate(span.size for span in spans)]
    slot_bytes = lanes * (8 if wide else 4)
    slot = f"[{slot_bytes} x i8]"

    def calls(direction: str, indices: Sequence[int], step: str) -> str:
        return "\n".join(
            f"%slots{k} = getelementptr {slot}, ptr %slots, i64 {starts[k]}\n"
            f"%entry{k} = getelementptr [3 x i64], ptr %table, i64 {spans[k].array}\n"
            f"call void @{direction}_{spans[k].kind}(ptr %slots{k}, ptr %entry{k}, "
            f"i64 {spans[k].offset}, i64 {spans[k].size}, i64 %first, i64 %rows, i64 {step})"
            for k in indices
            if spans[k].size
        )

    count = len(inputs)
    casts = _AS_IT_IS if wide else _FROM_FLOAT64
    transfers = [
        _transfer(f"{direction}_{kind}", lanes, slot, casts[kind], direction == "read")
        for kind in sorted({span.kind for span in spans})
        for direction in ("read", "write")
    ]
    return f"""{"".join(transfers)}
declare i64 @llvm.smin.i64(i64, i64)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare ptr @malloc(i64)
declare void @free(ptr)
define void @run(ptr %table, ptr %shared, i64 %rows, i64 %steps) {{
start:
%own = alloca i64
store i64 0, ptr %own
%alone = icmp eq ptr %shared, null
%next = select i1 %alone, ptr %own, ptr %shared
%scratch = call ptr @malloc(i64 {slots * slot_bytes + 64})
%beyond = getelementptr i8, ptr %scratch, i64 63
%slots = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
%results = getelementptr {slot}, ptr %slots, i64 {starts[count]}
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
{calls("write", range(count + carried, len(spans)), "%k")}
call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %results, i64 {starts[carried] * slot_bytes}, i1 0)
%next_k = add i64 %k, 1
%more_steps = icmp slt i64 %next_k, %steps
br i1 %more_steps, label %one_step, label %block_done
block_done:
{calls("write", range(count, count + carried), "0")}
br label %take
done:
call void @free(ptr %scratch)
ret void
}}"""
