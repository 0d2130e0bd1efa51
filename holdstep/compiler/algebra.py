"""Reductions, sorting and linear algebra. Entries that are known to be zero cost nothing."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from holdstep.compiler.elementwise import RULES
from holdstep.compiler.graph import (
    DTYPES,
    FLOATS,
    Graph,
    Node,
    Value,
    constant,
    is_zero,
)
from holdstep.compiler.tensors import Tensor, each, filled, kind_of, tensor

Row = dict[int, Value]  # the entries that are not zero


def _identity(op: str, kind: str) -> Value:
    if op in ("max", "min"):
        if kind in FLOATS:
            return -math.inf if op == "max" else math.inf
        if kind != "b":
            return getattr(np.iinfo(DTYPES[kind]), "min" if op == "max" else "max")
    return constant({"mul": 1, "and": -1, "min": 1}.get(op, 0), kind)


def reduce(op: str, graph: Graph, kind: str, x: Tensor, axes: Sequence[int], **_: Any) -> Tensor:
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = x.shape[: x.ndim - len(axes)]
    rows = x.reshape(math.prod(shape), math.prod(x.shape[len(shape) :])).tolist()
    if op == "add":
        return filled([graph.sum(kind, row) for row in rows], shape)
    pair = functools.partial(RULES[op], graph, kind)
    return filled([functools.reduce(pair, row or [_identity(op, kind)]) for row in rows], shape)


def accumulate(op: str, graph: Graph, kind: str, x: Tensor, axis: int, reverse: bool) -> Tensor:
    order = (slice(None),) * axis + (slice(None, None, -1 if reverse else 1),)
    pair = np.frompyfunc(functools.partial(RULES[op], graph, kind), 2, 1)
    return pair.accumulate(x[order], axis)[order]


def arg_best(
    better: str, graph: Graph, kind: str, x: Tensor, axes: Sequence[int], index_dtype: Any
) -> Tensor:
    """The first index at which no other entry is `better`: "lt" for argmin, "gt" for argmax."""
    best, *others = np.moveaxis(x, axes[0], 0)
    index = tensor(np.zeros(np.shape(best), int))
    for k, other in enumerate(others, start=1):
        wins = each(functools.partial(RULES[better], graph, kind))(other, best)
        best = each(graph.select, kind)(wins, other, best)
        index = each(graph.select, kind_of(np.empty(0, index_dtype)))(wins, k, index)
    return index


def sort(
    graph: Graph, kinds: Sequence[str], xs: Sequence[Tensor], axis: int, before: str
) -> list[Tensor]:
    """A stable sort by the first operand, which exchanges neighbours."""
    columns = [list(np.moveaxis(x, axis, 0)) for x in xs]
    count = len(columns[0])
    precedes = each(functools.partial(RULES[before], graph, kinds[0]))
    for done in range(count):  # each pass brings the first of the rest to its place
        for k in reversed(range(done, count - 1)):
            swaps = precedes(columns[0][k + 1], columns[0][k])
            for kind, column in zip(kinds, columns, strict=True):
                select = each(graph.select, kind)
                pair = column[k : k + 2]
                column[k : k + 2] = select(swaps, *pair[::-1]), select(swaps, *pair)
    return [np.stack(column, axis) if count else x for column, x in zip(columns, xs, strict=True)]


def _rows(
    x: Tensor, batch: Sequence[int], summed: Sequence[int]
) -> tuple[list[list[Row]], list[int]]:
    free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
    matrices = x.transpose([*batch, *free, *summed]).reshape(sizes).tolist()
    rows = [
        [{k: value for k, value in enumerate(row) if not is_zero(value)} for row in matrix]
        for matrix in matrices
    ]
    return rows, [x.shape[axis] for axis in free]


def _unsigned(value: Value) -> tuple[Value, bool]:
    if type(value) is Node and value.op == "neg":
        return value.args[0], True
    return value, False


def _weight(product: Value, factor: Value) -> tuple[Any, ...] | None:
    """What `factor` was multiplied or masked by to give `product`, if that is plain to see."""
    product, sign = _unsigned(product)
    factor, other_sign = _unsigned(factor)
    if product is factor:
        return (sign != other_sign,)
    if type(product) is not Node:
        return None
    ways = []
    if product.op == "mul":
        ways = [product.args, product.args[::-1]]
    elif product.op == "select" and is_zero(product.args[2]):
        ways = [product.args[1::-1]]
    for inner, by in ways:
        is_later = type(inner) is Node and inner.index >= getattr(factor, "index", math.inf)
        if is_later and (found := _weight(inner, factor)):
            return (found[0] ^ (sign != other_sign), *found[1:], by)
    return None


def _is_symmetric(left: list[Row], right: list[Row]) -> bool:
    """Whether the product is J' diag(w) J, of which half is enough."""
    if len(left) != len(right) or len(left) < 2:
        return False
    weights: dict[int, list[Any]] = {}
    for ours, theirs in zip(left, right, strict=True):
        if ours.keys() != theirs.keys():
            return False
        for k, value in ours.items():
            weights.setdefault(k, []).append(_weight(value, theirs[k]))
    return all(len(w) == 1 or (w[0] and w.count(w[0]) == len(w)) for w in weights.values())


def dot(graph: Graph, kind: str, x: Tensor, y: Tensor, dimension_numbers: Any, **_: Any) -> Tensor:
    summed, batch = dimension_numbers
    lefts, height = _rows(x, batch[0], summed[0])
    rights, width = _rows(y, batch[1], summed[1])

    def inner(a: Row, b: Row) -> Value:
        return graph.sum(kind, [graph.binary("mul", kind, v, b[k]) for k, v in a.items() if k in b])

    entries: list[Value] = []
    for left, right in zip(lefts, rights, strict=True):
        symmetric = _is_symmetric(left, right)
        first = len(entries)
        for i, row in enumerate(left):
            for j, column in enumerate(right):
                mirrored = symmetric and j < i
                entries.append(
                    entries[first + j * len(right) + i] if mirrored else inner(row, column)
                )
    return filled(entries, [*(x.shape[axis] for axis in batch[0]), *height, *width])


def _less_products(graph: Graph, kind: str, value: Value, xs: Tensor, ys: Tensor) -> Value:
    for x, y in zip(xs, ys, strict=True):
        value = graph.binary("sub", kind, value, graph.binary("mul", kind, x, y))
    return value


def _over(graph: Graph, kind: str, x: Value, y: Value) -> Value:
    """x / y through 1 / y, which a whole column shares."""
    return graph.binary("mul", kind, x, graph.binary("div", kind, 1.0, y))


def _batched(function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    result = np.empty_like(xs[-1])
    for at in np.ndindex(result.shape[:-2]):
        result[at] = function(*(x[at] for x in xs))
    return result


def cholesky(graph: Graph, kind: str, x: Tensor) -> Tensor:
    def factor(matrix: Tensor) -> Tensor:
        lower = tensor(np.zeros(matrix.shape))
        for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
            rest = _less_products(graph, kind, matrix[i, j], lower[i, :j], lower[j, :j])
            lower[i, j] = (
                graph.unary("sqrt", kind, rest) if i == j else _over(graph, kind, rest, lower[j, j])
            )
        return lower

    return _batched(factor, x)


def triangular_solve(
    graph: Graph, kind: str, a: Tensor, b: Tensor, left_side: bool, lower: bool, **options: bool
) -> Tensor:
    transposed = options["transpose_a"] == left_side

    def solve(matrix: Tensor, sides: Tensor) -> Tensor:
        order = slice(None, None, 1 if lower != transposed else -1)
        matrix = (matrix.T if transposed else matrix)[order, order]
        result = sides[order].copy()
        for i, k in itertools.product(*map(range, result.shape)):
            rest = _less_products(graph, kind, result[i, k], matrix[i, :i], result[:i, k])
            result[i, k] = (
                rest if options["unit_diagonal"] else _over(graph, kind, rest, matrix[i, i])
            )
        return result[order]

    if left_side:
        return _batched(solve, a, b)
    return _batched(solve, a, b.swapaxes(-1, -2)).swapaxes(-1, -2)


_COMBINING = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
# Each takes the graph, the first operand's kind, the operands, and the parameters by name.
RULES_OF_ARRAYS: dict[str, Callable[..., Tensor]] = {
    **{f"reduce_{name}": functools.partial(reduce, op) for name, op in _COMBINING.items()},
    **{f"reduce_{op}": functools.partial(reduce, op) for op in ("and", "or")},
    **{f"cum{name}": functools.partial(accumulate, op) for name, op in _COMBINING.items()},
    "argmin": functools.partial(arg_best, "lt"),
    "argmax": functools.partial(arg_best, "gt"),
    "dot_general": dot,
    "cholesky": cholesky,
    "triangular_solve": triangular_solve,
}
