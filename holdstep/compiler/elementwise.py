"""JAX's elementwise primitives, for one scalar."""

import math
from collections.abc import Callable
from typing import Any

from holdstep.compiler.graph import BITS, FLOATS, Graph, Node, Value, constant

Rule = Callable[..., Value]  # from the graph, the operands' kind and the operands
_SAME = ("sqrt", "floor", "ceil", "tan", "asin", "acos", "atan", "tanh", "exp", "log", "neg")
# pi / 2 in parts whose products with a count of quarter turns are exact, up to 8,192 of them.
_QUARTER_TURN = (1.5703125, 4.837512969970703125e-4, 7.54978995489188216e-8)


def _unary(op: str) -> Rule:
    return lambda graph, kind, x: graph.unary(op, kind, x)


def _binary(op: str, on_bools: str | None = None) -> Rule:
    return lambda graph, kind, x, y: graph.binary(
        on_bools if kind == "b" and on_bools else op, kind, x, y
    )


def _comparison(op: str, swapped: bool = False) -> Rule:
    return lambda graph, _, x, y: graph.binary(op, "b", *((y, x) if swapped else (x, y)))


def _division(op: str) -> Rule:
    def rule(graph: Graph, kind: str, x: Value, y: Value) -> Value:
        if kind in FLOATS:
            return graph.binary(op, kind, x, y)
        # The processor traps on a divisor of 0, and can on -1. These are XLA's results for them.
        minus_one = constant(-1, kind)
        by_zero = graph.binary("eq", "b", y, 0)
        by_minus_one = kind != "u" and graph.binary("eq", "b", y, minus_one)
        safe = graph.select(kind, graph.binary("or", "b", by_zero, by_minus_one), 1, y)
        result = graph.binary(op, kind, x, safe)
        result = graph.select(kind, by_minus_one, graph.unary("neg", kind, result), result)
        return graph.select(kind, by_zero, minus_one if op == "div" else x, result)

    return rule


def _shift(op: str) -> Rule:
    def rule(graph: Graph, kind: str, x: Value, by: Value) -> Value:
        most = BITS[kind] - 1
        within = graph.binary("eq", "b", graph.binary("and", kind, by, most), by)
        shifted = graph.binary(op, kind, x, graph.select(kind, within, by, most))
        return shifted if op == "ashr" else graph.select(kind, within, shifted, 0)

    return rule


def _not(graph: Graph, kind: str, x: Value) -> Value:
    if kind == "b":
        return graph.unary("not", kind, x)
    return graph.binary("xor", kind, x, constant(-1, kind))


def _abs(graph: Graph, kind: str, x: Value) -> Value:
    if kind in FLOATS:
        return graph.unary("fabs", kind, x)
    return graph.binary("max", kind, x, graph.unary("neg", kind, x))


def _sign(graph: Graph, kind: str, x: Value) -> Value:
    zero = constant(0, kind)
    negative = graph.select(kind, graph.binary("lt", "b", x, zero), constant(-1, kind), x)
    return graph.select(kind, graph.binary("lt", "b", zero, x), constant(1, kind), negative)


def _integer_pow(graph: Graph, kind: str, x: Value, y: int) -> Value:
    power = constant(1, kind)
    for _ in range(abs(y)):
        power = graph.binary("mul", kind, power, x)
    return power if y >= 0 else graph.binary("div", kind, 1.0, power)


def _series(graph: Graph, x: Value, coefficients: list[float]) -> Value:
    """The polynomial with these coefficients, the constant first."""
    total: Value = 0.0
    for coefficient in reversed(coefficients):
        total = graph.binary("add", "f", graph.binary("mul", "f", total, x), coefficient)
    return total


def _sine(graph: Graph, kind: str, x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns pi / 2). Floats take Taylor's series: C would take lanes in turn."""
    if kind == "d" or not isinstance(x, Node):
        return graph.unary("cos" if quarter_turns else "sin", kind, x)
    count = graph.unary("roundeven", "f", graph.binary("mul", "f", x, 2 / math.pi))
    rest: Value = x
    for part in _QUARTER_TURN:
        rest = graph.binary("sub", "f", rest, graph.binary("mul", "f", count, part))
    square = graph.binary("mul", "f", rest, rest)
    odd = _series(graph, square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])
    even = _series(graph, square, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    quadrant = graph.binary("add", "i", graph.unary("convert", "i", count), quarter_turns)
    swaps, flips = (
        graph.binary("ne", "b", graph.binary("and", "i", quadrant, bit), 0) for bit in (1, 2)
    )
    value = graph.select("f", swaps, even, graph.binary("mul", "f", odd, rest))
    return graph.select("f", flips, graph.unary("neg", "f", value), value)


def _log1p(graph: Graph, kind: str, x: Value) -> Value:
    """The rounding of 1 + x cancels in log(1 + x) x / ((1 + x) - 1)."""
    rounded = graph.binary("add", kind, x, 1.0)
    added = graph.binary("sub", kind, rounded, 1.0)
    result = graph.binary(
        "mul", kind, graph.unary("log", kind, rounded), graph.binary("div", kind, x, added)
    )
    is_exact = graph.binary("eq", "b", added, x)  # as for an infinite x
    result = graph.select(kind, is_exact, graph.unary("log", kind, rounded), result)
    return graph.select(kind, graph.binary("eq", "b", added, 0.0), x, result)


def _expm1(graph: Graph, kind: str, x: Value) -> Value:
    """Near zero, the rounding of u = exp(x) cancels in (u - 1) x / log(u)."""
    rounded = graph.unary("exp", kind, x)
    direct = graph.binary("sub", kind, rounded, 1.0)
    ratio = graph.binary("div", kind, x, graph.unary("log", kind, rounded))
    near = graph.binary("mul", kind, direct, ratio)
    near = graph.select(kind, graph.binary("eq", "b", direct, 0.0), x, near)
    return graph.select(kind, graph.binary("lt", "b", _abs(graph, kind, x), 0.5), near, direct)


def _logistic(graph: Graph, kind: str, x: Value) -> Value:
    decay = graph.unary("exp", kind, graph.unary("neg", kind, x))
    return graph.binary("div", kind, 1.0, graph.binary("add", kind, decay, 1.0))


def _one_minus_square(graph: Graph, kind: str, x: Value) -> Value:
    factors = (graph.binary(op, kind, 1.0, x) for op in ("add", "sub"))
    return graph.binary("mul", kind, *factors)


def _select_n(graph: Graph, kind: str, which: Value, *cases: Value) -> Value:
    result = cases[0]
    for k, case in enumerate(cases[1:], start=1):
        is_bool = type(which) is Node and which.kind == "b"
        result = graph.select(
            kind, which if is_bool else graph.binary("le", "b", k, which), case, result
        )
    return result


def _round(graph: Graph, kind: str, x: Value, rounding_method: Any) -> Value:
    return graph.unary("roundeven" if rounding_method else "round", kind, x)


RULES: dict[str, Rule] = {
    **{op: _unary(op) for op in _SAME},
    **{op: _binary(op) for op in ("add", "sub", "mul", "and", "or", "xor", "atan2", "pow")},
    **{op: _comparison(op) for op in ("lt", "le", "eq", "ne")},
    "add_any": _binary("add"),
    "max": _binary("max", "or"),
    "min": _binary("min", "and"),
    "gt": _comparison("lt", swapped=True),
    "ge": _comparison("le", swapped=True),
    "div": _division("div"),
    "rem": _division("rem"),
    "shift_left": _shift("shl"),
    "shift_right_logical": _shift("lshr"),
    "shift_right_arithmetic": _shift("ashr"),
    "not": _not,
    "abs": _abs,
    "sign": _sign,
    "round": _round,
    "integer_pow": _integer_pow,
    "select_n": _select_n,
    "log1p": _log1p,
    "expm1": _expm1,
    "logistic": _logistic,
    "sin": lambda graph, kind, x: _sine(graph, kind, x, 0),
    "cos": lambda graph, kind, x: _sine(graph, kind, x, 1),
    "square": lambda graph, kind, x: graph.binary("mul", kind, x, x),
    "one_minus_square": _one_minus_square,
    "rsqrt": lambda graph, kind, x: graph.binary("div", kind, 1.0, graph.unary("sqrt", kind, x)),
    "is_finite": lambda graph, kind, x: graph.binary("lt", "b", _abs(graph, kind, x), math.inf),
    "clamp": lambda graph, kind, low, x, high: graph.binary(
        "min", kind, graph.binary("max", kind, x, low), high
    ),
}
PARAMETERS = {"round": "rounding_method", "integer_pow": "y"}  # what a rule takes of a primitive's
