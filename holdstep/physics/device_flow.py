"""JAX's control flow, and its on-disk cache of compiled programs."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import platformdirs

from holdstep.physics.arrays import Array, Flow, as_numpy, tree_map

GROUP = 32  # neighbouring rows
TAKEN = 4  # of them in one round of `sparsely`


def cache_programs() -> None:
    """Keep compiled programs on disk for later processes, unless the user chose a place."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("holdstep") / "jax"
        jax.config.update("jax_compilation_cache_dir", str(folder))


_precisions: list[bool] = []


def _follow_precision() -> None:
    """Drop JAX's traces when float64 is switched on or off.

    They keep NumPy constants, such as MJX's RK4 tableau, in the precision of their first use.
    """
    if _precisions != [wide := jax.config.values["jax_enable_x64"]]:
        if _precisions:
            jax.clear_caches()
            gc.collect()
        _precisions[:] = [wide]


class DeviceFlow(Flow):
    """The traceable twin of `Flow`."""

    xp = jnp

    def __init__(self) -> None:
        cache_programs()

    def scan(self, step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> Any:
        carry, outputs = jax.lax.scan(step, carry, tree_map(_swap, xs))
        return carry, tree_map(_swap, outputs)

    def masked[Tree](
        self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree
    ) -> Tree:
        return jax.lax.cond(mask.any(), lambda: self.merge(mask, compute(inputs), old), lambda: old)

    def sparsely[Tree](
        self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree
    ) -> Tree:
        """In rounds, each of a few rows from every group. So no row crosses between shards."""
        if len(mask) % GROUP:
            return self.masked(mask, compute, inputs, old)

        def one_round(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            left, result = carry
            chosen = jnp.argsort(~left, axis=1)[:, :TAKEN]
            rank = left.cumsum(axis=1) - 1
            now = left & (rank < TAKEN)
            new = _from_groups(compute(_from_groups(inputs, chosen)), rank.clip(0, TAKEN - 1))
            return left & ~now, self.merge(now.ravel(), new, result)

        first = mask.reshape(-1, GROUP), old
        return jax.lax.while_loop(lambda carry: carry[0].any(), one_round, first)[1]

    def merge[Tree](self, mask: Array, chosen: Tree, other: Tree) -> Tree:
        def where(a: Array, b: Array) -> Array:
            return jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

        return tree_map(where, chosen, other)

    def any(self, mask: Array) -> bool:
        return True

    def assign(self, array: Array, *columns: tuple[Any, Array]) -> Array:
        result = jnp.asarray(array)
        for index, values in columns:
            result = result.at[:, index].set(jnp.asarray(values, result.dtype))
        return result

    def solve(self, matrix: Array, sides: Array) -> Array:
        lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        solve = functools.partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)
        return solve(lower, solve(lower, sides), transpose_a=True)

    def compile(self, function: Any) -> Any:
        def precise(*arguments: Any) -> Any:
            # By default a GPU rounds the inputs of a float32 product to 10 bits.
            with jax.default_matmul_precision("highest"):
                return function(*arguments)

        compiled = jax.jit(precise)

        def call(*arguments: Any) -> Any:
            _follow_precision()
            return compiled(*arguments)

        return call

    def to_host[Tree](self, tree: Tree) -> Tree:
        return tree_map(as_numpy, jax.device_get(tree))


def _from_groups[Tree](tree: Tree, places: Array) -> Tree:
    """The rows at `places`, which has a line of indices for each equal group of rows."""

    def taken(array: Array) -> Array:
        groups = array.reshape(len(places), len(array) // len(places), *array.shape[1:])
        rows = jax.vmap(lambda group, own: group[own])(groups, places)
        return rows.reshape(places.size, *array.shape[1:])

    return tree_map(taken, tree)


def _swap(array: Array) -> Array:
    return jnp.swapaxes(array, 0, 1)
