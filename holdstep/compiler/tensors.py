"""Arrays of a graph's values, as NumPy arrays of objects."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from holdstep.compiler.graph import DTYPES, Graph, Node, Unsupported, Value

type Tensor = np.ndarray
_KINDS = {np.dtype(dtype): kind for kind, dtype in DTYPES.items()}


def kind_of(variable: Any) -> str:
    """Of a jaxpr's variable, or of an array."""
    dtype = getattr(variable, "aval", variable).dtype
    if dtype not in _KINDS:
        raise Unsupported(f"the compiler lacks the type {dtype}")
    return _KINDS[dtype]


def tensor(value: Any) -> Tensor:
    if type(value) is Node:
        return filled([value], ())
    return np.asarray(value).astype(object, copy=False)


def filled(values: Sequence[Value], shape: Sequence[int]) -> Tensor:
    return np.fromiter(values, object, len(values)).reshape(shape)


def each(function: Callable[..., Value], *leading: str) -> Callable[..., Tensor]:
    """`function(*leading, *values)` over tensors, which broadcast."""

    def apply(*tensors: Any) -> Tensor:
        spread = np.frompyfunc(functools.partial(function, *leading), len(tensors), 1)
        return tensor(spread(*map(tensor, tensors)))

    return apply


def inputs(graph: Graph, variable: Any) -> Tensor:
    """New input nodes, of the shape and the type of a jaxpr's variable or of an array."""
    aval = getattr(variable, "aval", variable)
    kind = kind_of(aval)
    return filled([graph.new("input", kind, (), graph.top) for _ in range(aval.size)], aval.shape)
