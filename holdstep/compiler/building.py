"""From a JAX function to machine code."""

import gc
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import llvmlite.binding as llvm
import numpy as np

from holdstep.compiler import lowering
from holdstep.compiler.driver import Port, driver
from holdstep.compiler.graph import Graph
from holdstep.compiler.kernel import Code, host_lanes, host_machine
from holdstep.compiler.llvm_ir import Module
from holdstep.compiler.schedule import schedule
from holdstep.compiler.tensors import filled, kind_of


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
    with jax.enable_x64(False):
        closed = jax.make_jaxpr(function)(*examples)
    inputs, outputs = (
        [Port(kind_of(aval), aval.shape, aval.size) for aval in avals]
        for avals in (closed.in_avals, closed.out_avals)
    )
    if inputs[:carried] != outputs[:carried]:
        raise ValueError("A carried result must have the shape and the type of its argument.")
    collecting = gc.isenabled()
    gc.disable()  # it would walk the growing graph again and again
    try:
        module = _module(closed, inputs, outputs, width)
    finally:
        if collecting:
            gc.enable()
    text = module.text + driver(inputs, outputs, carried, stepped, width)
    machine_code = host_machine().emit_object(llvm.parse_assembly(text))
    return Code(
        machine_code, inputs, outputs, carried, stepped, width, len(module.slots), module.operations
    )


def _module(closed: Any, inputs: list[Port], outputs: list[Port], lanes: int) -> Module:
    graph = Graph()
    given, returned = (
        [[graph.new(op, port.kind, (), graph.top) for _ in range(port.size)] for port in ports]
        for op, ports in (("input", inputs), ("output", outputs))
    )
    arguments = [filled(nodes, port.shape) for nodes, port in zip(given, inputs, strict=True)]
    with np.errstate(all="ignore"):
        results = lowering.call(graph, closed, arguments)
        copies = [
            pair
            for nodes, result in zip(returned, results, strict=True)
            for pair in zip(nodes, result.flat, strict=True)
        ]
        ends = [node for nodes in (*given, *returned) for node in nodes]
        return Module(schedule(graph, copies), ends, lanes)
