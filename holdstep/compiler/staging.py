"""Cutting a traced function at its calls to Python, into stages of native code between them.

All that a row holds is one record of bytes: the results, the arguments, what the calls take and
give, and the values that one stage leaves for a later one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from holdstep.compiler import lowering, tensors
from holdstep.compiler.building import building
from holdstep.compiler.cache import assembled_once
from holdstep.compiler.driver import Span, driver
from holdstep.compiler.graph import BITS, Graph, Node, Unsupported, Value
from holdstep.compiler.kernel import Native
from holdstep.compiler.llvm_ir import Module
from holdstep.compiler.program import Bind, Call, Field, Program
from holdstep.compiler.schedule import schedule

MOST_NODES = 200_000  # beyond this, compiling takes longer than it is likely to save
type Cell = tuple[int, str]  # its offset in the record, and its kind

_ON_HOST = core.Primitive("on_host")
_ON_HOST.multiple_results = True
_ON_HOST.def_abstract_eval(lambda *_, bind, avals: avals)


def on_host(bind: Bind, results: Sequence[Any], *arguments: Any) -> Any:
    """A call of Python as a step of a trace. It gives arrays of the types of `results`.

    It is called once for all rows, with theirs joined along axis 0, and must keep them apart.
    """
    avals = tuple(jax.core.ShapedArray(result.shape, result.dtype) for result in results)
    return _ON_HOST.bind(*arguments, bind=bind, avals=avals)


class _Stage(NamedTuple):
    nodes: list[Node]  # those that no earlier stage has computed
    reads: list[Node]
    writes: list[tuple[Cell, Value]]


class Staged:
    """`function` traced for one row, in 64 bits. All arrays have a leading axis of length 1.

    It gives a list. Its first `carried` results replace as many arguments, in place.
    """

    def __init__(
        self, function: Callable[..., Any], examples: Sequence[Any], carried: int = 0
    ) -> None:
        closed = lowering.traced(function, examples, wide=True)
        self._size = 0
        self._homes: dict[Node, Cell] = {}
        self._stages: list[_Stage] = []
        self._stage_of: dict[Node, _Stage] = {}
        self._whole: dict[tuple[Any, ...], Field] = {}
        with building():
            graph = Graph(MOST_NODES)
            arguments = [tensors.inputs(graph, aval) for aval in closed.in_avals]
            results = lowering.call(graph, closed, arguments)
            self._results = [self._field(tensors.kind_of(x), x.shape) for x in closed.out_avals]
            given = [Field(tensors.kind_of(x), x.shape, 0) for x in closed.in_avals]
            if [x[:2] for x in given[:carried]] != [x[:2] for x in self._results[:carried]]:
                raise Unsupported("its state changes its shapes or its types")
            self._arguments = self._results[:carried] + [
                self._field(*x[:2]) for x in given[carried:]
            ]
            for field, nodes in zip(self._arguments, arguments, strict=True):
                self._settle(field, nodes)
            self._calls = [self._cut(*call) for call in graph.calls]
            self._add_stage(list(zip(self._results, results, strict=True)))

    def _field(self, kind: str, shape: tuple[int, ...]) -> Field:
        field = Field(kind, shape, self._size)
        self._size = field.end
        return field

    def _settle(self, field: Field, values: np.ndarray) -> None:
        """From now on, `values` can be read from `field`."""
        self._whole[field.kind, field.shape, *values.flat] = field
        for cell, value in zip(_cells(field), values.flat, strict=True):
            if type(value) is Node:
                self._homes.setdefault(value, cell)

    def _cut(self, bind: Bind, arguments: Any, results: Any) -> Call:
        takes = []
        new = []
        for kind, values in arguments:
            field = self._whole.get((kind, values.shape, *values.flat))
            if field is None:
                field = self._field(kind, values.shape)
                new.append((field, values))
            takes.append(field)
        self._add_stage(new)
        gives = [self._field(kind, nodes.shape) for kind, nodes in results]
        for field, values in (*new, *zip(gives, (nodes for _, nodes in results), strict=True)):
            self._settle(field, values)
        return Call(bind, takes, gives)

    def _add_stage(self, written: list[tuple[Field, np.ndarray]]) -> None:
        writes = [
            (cell, value)
            for field, values in written
            for cell, value in zip(_cells(field), values.flat, strict=True)
            if self._homes.get(value) != cell
        ]
        stage = _Stage([], [], writes)
        stack = [value for _, value in writes]
        seen = set()
        while stack:
            node = stack.pop()
            if type(node) is not Node or node in seen:
                continue
            seen.add(node)
            if node.op == "result":
                raise Unsupported("it has a loop of JAX's")
            if node in self._stage_of and node not in self._homes:
                self._homes[node] = self._field(node.kind, ()).offset, node.kind
                self._stage_of[node].writes.append((self._homes[node], node))
            if node in self._homes:
                stage.reads.append(node)
            else:
                self._stage_of[node] = stage
                stage.nodes.append(node)
                stack += node.args
        self._stages.append(stage)

    def compile(self, lanes: int) -> Program:
        steps: list[Native | Call] = []
        for stage, call in zip(self._stages, [*self._calls, None], strict=True):
            if stage.writes:
                with building():
                    steps.append(self._native(stage, lanes))
            if call:
                steps.append(call)
        return Program(self._size, steps, self._arguments, self._results)

    def _native(self, stage: _Stage, lanes: int) -> Native:
        graph = Graph()
        reads = sorted(stage.reads, key=self._homes.__getitem__)
        own: dict[Any, Node] = {
            node: graph.new("input", node.kind, (), graph.top) for node in reads
        }
        ends = list(own.values())
        for node in sorted(stage.nodes, key=lambda node: node.index):
            arguments = tuple(own.get(value, value) for value in node.args)
            own[node] = graph.new(node.op, node.kind, arguments, graph.top)
        copies = [
            (graph.new("output", kind, (), graph.top), own.get(value, value))
            for (_, kind), value in stage.writes
        ]
        ends += [node for node, _ in copies]
        module = Module(schedule(graph, copies), ends, lanes, wide=True)
        spans = _spans([self._homes[node] for node in reads]), _spans([c for c, _ in stage.writes])
        text = module.text + driver(*spans, lanes, len(module.slots), wide=True)
        return Native(assembled_once(text), lanes, module.operations + lanes * len(ends))


def _cells(field: Field) -> Iterator[Cell]:
    return ((field.offset + k * BITS[field.kind] // 8, field.kind) for k in range(field.size))


def _spans(cells: list[Cell]) -> list[Span]:
    spans: list[Span] = []
    for offset, kind in cells:
        last = spans[-1] if spans else None
        if last and last.kind == kind and last.offset + last.size * BITS[kind] // 8 == offset:
            spans[-1] = last._replace(size=last.size + 1)
        else:
            spans.append(Span(kind, 1, 0, offset))
    return spans
