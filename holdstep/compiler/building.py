"""From a JAX function to machine code."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from holdstep.compiler import lowering, tensors
from holdstep.compiler.driver import Port, Span, driver
from holdstep.compiler.graph import Graph
from holdstep.compiler.kernel import Code, assembled, host_lanes
from holdstep.compiler.llvm_ir import Module
from holdstep.compiler.schedule import schedule
from holdstep.compiler.tensors import kind_of


def build(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    carried: int = 0,
    stepped: int = 0,
    lanes: Literal[4, 8, 16] | None = None,
) -> Code:
    """Compile `function`, which takes arrays like `examples` and returns a sequence of arrays.

    Floats are float32. `Kernel` explains `carried` and `stepped`. What the compiler lacks raises
    `Unsupported`, with its name.
    """
    width = lanes or host_lanes()
    module, inputs, outputs = expanded(Graph(), function, examples, carried, width)
    given, returned = (
        [Span(port.kind, port.size, first + k, 0) for k, port in enumerate(ports)]
        for first, ports in ((0, inputs), (len(inputs), outputs))
    )
    text = module.text + driver(given, returned, width, len(module.slots), False, carried, stepped)
    return Code(assembled(text), inputs, outputs, carried, stepped, width, module.operations)


def expanded(
    graph: Graph,
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    carried: int,
    lanes: int,
) -> tuple[Module, list[Port], list[Port]]:
    """The step of `function`, with its arguments and its results."""
    closed = lowering.traced(function, examples, wide=False)
    inputs, outputs = (
        [Port(kind_of(aval), aval.shape, aval.size) for aval in avals]
        for avals in (closed.in_avals, closed.out_avals)
    )
    if inputs[:carried] != outputs[:carried]:
        raise ValueError("A carried result must have the shape and the type of its argument.")
    with building():
        arguments = [tensors.inputs(graph, aval) for aval in closed.in_avals]
        results = lowering.call(graph, closed, arguments)
        copies = [
            (graph.new("output", port.kind, (), graph.top), value)
            for port, result in zip(outputs, results, strict=True)
            for value in result.flat
        ]
        ends = [node for nodes in arguments for node in nodes.flat] + [node for node, _ in copies]
        return Module(schedule(graph, copies), ends, lanes), inputs, outputs


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around the work on a graph, which the garbage collector would walk again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        if collecting:
            gc.enable()
