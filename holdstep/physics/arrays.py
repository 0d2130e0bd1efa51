"""The array namespace and control flow that code above `physics` is written against."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

# On a device backend it is a JAX array, which has the same operators and methods.
type Array = np.ndarray


def tree_map[Tree](function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """`jax.tree.map` over tuples, named tuples and dicts, for code that must not import JAX."""
    mapped: Any = None
    if isinstance(tree, tuple):
        items = [
            None if group[0] is None else tree_map(function, *group)
            for group in zip(tree, *others, strict=True)
        ]
        mapped = tuple.__new__(type(tree), items)
    elif isinstance(tree, dict):
        mapped = {k: tree_map(function, v, *[o[k] for o in others]) for k, v in tree.items()}
    elif tree is not None:
        mapped = function(tree, *others)
    return mapped


def leaves(tree: Any) -> list[Array]:
    """The arrays of a tree, in the order in which `tree_map` meets them."""
    found: list[Array] = []
    tree_map(found.append, tree)
    return found


def push(xp: ModuleType, queue: Array, new: Array) -> Array:
    """Append `new` (n, k, ...) to `queue` (n, length, ...) and keep the last `length` entries."""
    length = queue.shape[1]
    added = new.shape[1]
    if added >= length:
        return new[:, added - length :]
    return xp.concatenate([queue[:, added:], new], axis=1)


def pick(xp: ModuleType, rows: Array, index: Array) -> Array:
    """`rows[i, index[i]]` for every env i; `index` is (n,) or (n, k)."""
    n, length = rows.shape[:2]
    if xp is not np:
        return rows[xp.arange(n).reshape(n, *[1] * (index.ndim - 1)), index]
    if n == 1:
        return rows[0].take(index, axis=0)
    # NumPy takes whole rows many times faster than it indexes with two arrays.
    starts = np.arange(0, n * length, length)
    flat = index + (starts if index.ndim == 1 else starts[:, None])
    return rows.reshape(n * length, *rows.shape[2:]).take(flat, axis=0)


def times(xp: ModuleType, matrix: Array, vector: Array) -> Array:
    """Batched product of (..., a, b) matrices with (..., b) vectors."""
    return xp.matmul(matrix, vector[..., None])[..., 0]


class Flow:
    """NumPy's control flow. `device_flow.DeviceFlow` is its traceable twin."""

    xp: ModuleType = np

    def scan(self, step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> Any:
        """`jax.lax.scan` along axis 1 of `xs`, since axis 0 is the batch."""
        outputs = []
        for k in range(leaves(xs)[0].shape[1]):
            carry, output = step(carry, tree_map(functools.partial(_column, k), xs))
            outputs.append(output)
        return carry, tree_map(lambda *ys: self.xp.stack(ys, axis=1), *outputs)

    def masked[Tree](
        self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree
    ) -> Tree:
        """`old` with the rows in `mask` replaced by those of `compute(inputs)`."""
        (rows,) = mask.nonzero()
        if len(rows) in (0, len(mask)):
            return compute(inputs) if len(rows) else old
        new = compute(tree_map(lambda x: x[rows], inputs))
        return tree_map(lambda whole, part: _with_rows(whole, rows, part), old, new)

    def sparsely[Tree](
        self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree
    ) -> Tree:
        """`masked`, for a costly `compute` and a mask that is mostly false."""
        return self.masked(mask, compute, inputs, old)

    def merge[Tree](self, mask: Array, chosen: Tree, other: Tree) -> Tree:
        """Rows of `chosen` where `mask` (n,) holds, else rows of `other`."""
        (rows,) = mask.nonzero()
        if len(rows) == len(mask):
            return chosen
        return tree_map(lambda a, b: _with_rows(b, rows, a.take(rows, axis=0)), chosen, other)

    def any(self, mask: Array) -> bool:
        """False only if no entry of `mask` holds, so that the work for them can be left out."""
        return bool(np.count_nonzero(mask))

    def assign(self, array: Array, *columns: tuple[Any, Array]) -> Array:
        """A copy of `array` (n, m) with each (index, values) pair written along axis 1."""
        array = array.copy()
        for index, values in columns:
            array[:, index] = values
        return array

    def solve(self, matrix: Array, sides: Array) -> Array:
        """x with `matrix` x = `sides`, for (n, m, m) matrices that are positive definite."""
        return np.linalg.solve(matrix, sides)

    def compile[Tree](self, function: Tree) -> Tree:
        """`function` as one compiled call, where there is a compiler."""
        return function

    def to_host[Tree](self, tree: Tree) -> Tree:
        """`tree` as NumPy arrays."""
        return tree


def _with_rows(whole: Array, rows: Array, part: Array) -> Array:
    whole = whole.copy()
    whole[rows] = part
    return whole


def _column(k: int, array: Array) -> Array:
    return array[:, k]


HOST = Flow()


def as_numpy(array: np.ndarray) -> np.ndarray:
    """A writable copy, with floats as float64 so that spaces are the same on every backend."""
    return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype)
