"""Primitives that move values. An index that is known only at run time becomes `select`s."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from holdstep.compiler.graph import Graph, Node, Value, constant
from holdstep.compiler.tensors import Tensor, each, tensor

Combine = Callable[[Tensor, Tensor], Tensor]  # an old value and an update


def _broadcast_in_dim(
    x: Tensor, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> Tensor:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, added), shape)


def _slice(x: Tensor, start_indices: Any, limit_indices: Any, strides: Any) -> Tensor:
    return tensor(x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))])


def _pad(x: Tensor, value: Tensor, padding_config: Sequence[tuple[int, int, int]]) -> Tensor:
    for axis, (before, after, between) in enumerate(padding_config):
        count = x.shape[axis]
        places = before + np.arange(count) * (between + 1)
        length = before + after + count + max(count - 1, 0) * between
        kept = (places >= 0) & (places < length)
        padded = np.broadcast_to(value, (length, *np.delete(x.shape, axis))).copy()
        padded[places[kept]] = np.moveaxis(x, axis, 0)[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _reshape(x: Tensor, new_sizes: Sequence[int], dimensions: Any, **_: Any) -> Tensor:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


# Each takes a primitive's operands, and its parameters by name.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "slice": _slice,
    "pad": _pad,
    "reshape": _reshape,
    "copy": lambda x: x,
    "stage": lambda x: x,
    "empty": lambda shape, dtype, **_: tensor(np.zeros(shape, dtype)),
    "device_put": lambda *xs, **_: xs,
    "stop_gradient": lambda x: x,
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: tensor(np.flip(x, dimensions)),
    "tile": lambda x, reps: np.tile(x, reps),
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": lambda x, axis: [tensor(part) for part in np.moveaxis(x, axis, 0)],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "iota": lambda dtype, shape, dimension, **_: tensor(np.indices(shape, dtype)[dimension, ...]),
}


def window(
    graph: Graph, kind: str, x: Tensor, starts: Sequence[Any], sizes: Sequence[int]
) -> Tensor:
    """`dynamic_slice`: a start is moved so that the window lies within `x`."""
    for axis in sorted(range(x.ndim), key=lambda axis: type(starts[axis]) is Node):
        start = starts[axis]
        last = x.shape[axis] - sizes[axis]
        places = range(last + 1) if type(start) is Node else [min(max(start, 0), last)]
        cuts = [x[(slice(None),) * axis + (slice(k, k + sizes[axis]),)] for k in places]
        x = cuts[0]
        for k, cut in enumerate(cuts[1:], start=1):
            x = each(graph.select, kind)(graph.binary("le", "b", k, start), cut, x)
    return x


def write_window(
    graph: Graph,
    kind: str,
    x: Tensor,
    starts: Sequence[Any],
    update: Tensor,
    combine: Combine,
    clip: bool,
) -> None:
    """Change `x` in place. A window outside of it is moved in if `clip`, and else dropped."""
    options = []
    for start, last in zip(starts, np.subtract(x.shape, update.shape).tolist(), strict=True):
        if clip:
            index = start.kind if type(start) is Node else "i"
            start = graph.binary("min", index, graph.binary("max", index, start, 0), last)
        places = range(last + 1) if type(start) is Node else [start] * (0 <= start <= last)
        options.append([(k, graph.binary("eq", "b", start, k)) for k in places])
    for choice in itertools.product(*options):
        here: Value = True
        for _, holds in choice:
            here = graph.binary("and", "b", here, holds)
        at: Any = (
            *(slice(k, k + size) for (k, _), size in zip(choice, update.shape, strict=True)),
            ...,
        )
        x[at] = each(graph.select, kind)(here, combine(x[at], update), x[at])


def _starts(
    rank: int, indices: Tensor, at: tuple[int, ...], axes: Sequence[int], batching: Any
) -> list[Any]:
    """Of the window for the index vector `indices[at]`."""
    given = dict(zip(axes, indices[at], strict=True)) | {own: at[of] for own, of in batching}
    return [given.get(axis, 0) for axis in range(rank)]


def gather(
    graph: Graph,
    kind: str,
    x: Tensor,
    indices: Tensor,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Tensor:
    numbers = dimension_numbers
    batching = list(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    shape = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    result = np.empty((*indices.shape[:-1], *shape), object)
    for at in np.ndindex(indices.shape[:-1]):
        starts = _starts(x.ndim, indices, at, numbers.start_index_map, batching)
        part = window(graph, kind, x, starts, slice_sizes)
        if mode.name == "FILL_OR_DROP":
            for start, last in zip(starts, np.subtract(x.shape, slice_sizes).tolist(), strict=True):
                for inside in (
                    graph.binary("le", "b", 0, start),
                    graph.binary("le", "b", start, last),
                ):
                    if inside is not True:
                        part = each(graph.select, kind)(inside, part, constant(fill_value, kind))
        result[(*at, ...)] = part.reshape(shape)
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), numbers.offset_dims)


def scatter(
    graph: Graph,
    kind: str,
    combine: Combine,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    dimension_numbers: Any,
    mode: Any,
    **_: Any,
) -> Tensor:
    numbers = dimension_numbers
    batching = list(
        zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    added = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    updates = np.moveaxis(
        updates, numbers.update_window_dims, range(indices.ndim - 1, updates.ndim)
    )
    result = x.copy()
    for at in np.ndindex(indices.shape[:-1]):
        starts = _starts(x.ndim, indices, at, numbers.scatter_dims_to_operand_dims, batching)
        update = np.expand_dims(updates[(*at, ...)], added)
        write_window(graph, kind, result, starts, update, combine, mode.name == "CLIP")
    return result
