"""The float32 functions of C's library, as arithmetic. A GPU has no such library to call."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdstep.compiler import lowering
from holdstep.compiler.graph import Graph
from holdstep.compiler.tensors import tensor

_LN2 = (0.693359375, -2.12194440e-4)  # in parts, of which the first has exact multiples
_MANTISSA = 23  # bits
_BIAS = 127  # of the exponent


def _polynomial(x: jax.Array, coefficients: list[float]) -> jax.Array:
    """The constant comes first."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _power_of_two(k: jax.Array) -> jax.Array:
    return ((k + _BIAS) << _MANTISSA).view(jnp.float32)


def _exp(x: jax.Array) -> jax.Array:
    x = jnp.clip(x, -104, 89)  # beyond these it is zero or infinite
    doublings = jnp.rint(x / math.log(2))
    rest = x - doublings * _LN2[0] - doublings * _LN2[1]
    k = doublings.astype(jnp.int32)
    near_one = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    return near_one * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))


def _log(x: jax.Array) -> jax.Array:
    bits = x.view(jnp.int32)
    k = (bits - np.float32(0.5**0.5).view(np.int32)) >> _MANTISSA
    near_one = (bits - (k << _MANTISSA)).view(jnp.float32)
    s = (near_one - 1) / (near_one + 1)
    value = s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(5)]) + k * math.log(2)
    otherwise = jnp.where(x == 0, -np.inf, jnp.where(x < 0, np.nan, x))
    return jnp.where((x > 0) & (x < np.inf), value, otherwise)


def _pow(x: jax.Array, y: jax.Array) -> jax.Array:
    sign = jnp.where(y != jnp.floor(y), np.nan, jnp.where(y / 2 == jnp.floor(y / 2), 1.0, -1.0))
    return jnp.where(y == 0, 1.0, jnp.where(x < 0, sign, 1.0) * _exp(y * _log(abs(x))))


def _tanh(x: jax.Array) -> jax.Array:
    near_zero = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return jnp.where(abs(x) < 0.3, near_zero, jnp.sign(x) * (1 - 2 / (_exp(2 * abs(x)) + 1)))


def _atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    larger = jnp.maximum(abs(x), abs(y))
    ratio = jnp.where(larger == 0, 0.0, jnp.minimum(abs(x), abs(y)) / larger)
    is_steep = ratio > math.tan(math.pi / 8)
    t = jnp.where(is_steep, (ratio - 1) / (ratio + 1), ratio)
    angle = t * _polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(9)])
    angle = jnp.where(is_steep, angle + math.pi / 4, angle)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(x < 0, math.pi - angle, angle), y)


_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    "exp": _exp,
    "log": _log,
    "pow": _pow,
    "tanh": _tanh,
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, jnp.ones_like(x)),
    "asin": lambda x: _atan2(x, jnp.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: _atan2(jnp.sqrt((1 - x) * (1 + x)), x),
    "tan": lambda x: jnp.sin(x) / jnp.cos(x),
}


class SeriesGraph(Graph):
    """A graph that has these in place of calls."""

    def _node(self, op: str, kind: str, args: tuple[Any, ...]) -> Any:
        if op not in _FUNCTIONS:
            return super()._node(op, kind, args)
        function = lowering.traced(_FUNCTIONS[op], [np.float32(0)] * len(args), wide=False)
        return lowering.call(self, function, list(map(tensor, args)))[0].item()
