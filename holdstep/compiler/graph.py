"""A graph of scalar operations, simplified as it is built.

Constants fold, and equal operations are shared. As in real arithmetic, 0 * x and x - x are zero,
so a NaN in x can be lost, and so can the sign of a zero. That is what removes a planar robot's
third dimension.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

MOST_NODES = 1_500_000
DTYPES: dict[str, Any] = {  # by kind
    "f": np.float32,
    "d": np.float64,
    "i": np.int32,
    "l": np.int64,
    "u": np.uint32,
    "b": np.bool_,
}
FLOATS = ("f", "d")
BITS = {kind: 8 * np.dtype(dtype).itemsize for kind, dtype in DTYPES.items()}
COMPARISONS = ("lt", "le", "eq", "ne")
# Functions of floats that LLVM has under the same name.
INTRINSICS: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "fabs": np.fabs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "roundeven": np.rint,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "pow": np.power,
}
_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    **INTRINSICS,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": operator.rshift,
    "max": max,
    "min": min,
    "div": np.divide,
    "rem": np.fmod,
    "convert": lambda x: x,
}
_COMMUTING = {"add", "mul", "and", "or", "xor", "max", "min", "eq", "ne"}


class Unsupported(ValueError):
    """The function has something that the compiler lacks."""


class Loop:
    """A `while` loop, or the whole program. Each lane runs it for as long as its `mask` holds."""

    def __init__(self, parent: Loop | None) -> None:
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.mask: Value = True
        self.first: dict[Node, Value] = {}  # for each variable, its value before the loop
        self.next: dict[Node, Value] = {}  # and after a pass


class Node:
    """One operation. `loop` is the outermost one in which all of its arguments are known."""

    __slots__ = ("args", "index", "inner", "kind", "loop", "op")
    inner: Loop  # of the operation "loop"

    def __init__(self, op: str, kind: str, args: tuple[Any, ...], loop: Loop, index: int) -> None:
        self.op = op
        self.kind = kind
        self.args = args
        self.loop = loop
        self.index = index


type Value = Node | float | int | bool


def constant(value: Any, kind: str) -> Value:
    """`value` as its kind would hold it. An integer wraps, and a float saturates."""
    if kind in FLOATS:
        return float(DTYPES[kind](value))
    if kind == "b":
        return bool(value)
    values = 2 ** BITS[kind]
    least = 0 if kind == "u" else -values // 2
    if isinstance(value, float):
        value = min(max(float(np.nan_to_num(value)), least), least + values - 1)
    return (int(value) - least) % values + least


def _folded(op: str, kind: str, x: Any, y: Any) -> Value:
    if op == "lshr":
        x %= 2 ** BITS[kind]
    elif op == "ashr" and kind == "u":
        x = constant(x, "i")
    elif op in ("div", "rem") and kind not in FLOATS:  # by Python's integers, which are exact
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        return constant(quotient if op == "div" else x - quotient * y, kind)
    return constant(_FOLDS[op](x, y), kind)


def is_zero(value: Value) -> bool:
    return type(value) is not Node and value == 0


class HostCall(NamedTuple):
    """A call out to Python. Its `results` are input nodes."""

    bind: Any
    arguments: list[tuple[str, np.ndarray]]  # each one's kind and values, like the next
    results: list[tuple[str, np.ndarray]]


class Graph:
    def __init__(self, most_nodes: int = MOST_NODES) -> None:
        self.calls: list[HostCall] = []
        self._most_nodes = most_nodes
        self.top = Loop(None)
        self.loop = self.top  # the one that is being built
        self.active: Value = True  # the lanes that reach the code that is being built
        self._count = 0
        self._shared: dict[tuple[Any, ...], Node] = {}

    def new(self, op: str, kind: str, args: tuple[Any, ...], loop: Loop) -> Node:
        """A node that is shared with no other."""
        self._count += 1
        if self._count > self._most_nodes:
            raise Unsupported(f"its code would have over {self._most_nodes:,} operations")
        return Node(op, kind, args, loop, self._count)

    def _node(self, op: str, kind: str, args: tuple[Any, ...]) -> Node:
        key = op, kind, args
        node = self._shared.get(key)
        if node is None:
            loop = self.top
            for arg in args:
                if type(arg) is Node and arg.loop.depth > loop.depth:
                    loop = arg.loop
            node = self._shared[key] = self.new(op, kind, args, loop)
        return node

    def unary(self, op: str, kind: str, x: Value) -> Value:
        """`kind` is the result's, here and below."""
        if type(x) is not Node:
            return constant(_FOLDS[op](x), kind)
        if op in ("neg", "not") and x.op == op:
            return x.args[0]
        if op == "fabs" and x.op == "neg":
            return self.unary(op, kind, x.args[0])
        if op == "convert" and x.kind == kind:
            return x
        if op == "convert" and x.kind == "b":
            return self.select(kind, x, constant(1, kind), constant(0, kind))
        if op == "convert" and kind == "b":
            return self.binary("ne", kind, x, constant(0, x.kind))
        return self._node(op, kind, (x,))

    def bitcast(self, old: str, new: str, x: Value) -> Value:
        if type(x) is not Node:
            return constant(DTYPES[old](x).view(DTYPES[new]).item(), new)
        return self._node("bitcast", new, (x,))

    def binary(self, op: str, kind: str, x: Any, y: Any) -> Value:
        if type(x) is not Node:
            if type(y) is not Node:
                return _folded(op, kind, x, y)
            if op in _COMMUTING:
                x, y = y, x
            elif x == 0 and op in ("sub", "div"):
                return self.unary("neg", kind, y) if op == "sub" else x
        elif type(y) is Node and op in _COMMUTING and y.index < x.index:
            x, y = y, x
        simpler = self._simplified(op, kind, x, y) if type(x) is Node else None
        return self._node(op, kind, (x, y)) if simpler is None else simpler

    def _simplified(self, op: str, kind: str, x: Node, y: Any) -> Value | None:
        if op == "mul":
            return self._product(kind, x, y)
        if type(y) is Node:
            if op == "sub" and x is y:
                return constant(0, kind)
            if op in ("add", "sub") and y.op == "neg":
                return self.binary("sub" if op == "add" else "add", kind, x, y.args[0])
            if op == "add" and x.op == "neg":
                return self.binary("sub", kind, y, x.args[0])
            if op == "sub" and y.index < x.index and kind in FLOATS:  # so that x - y and y - x meet
                return self.unary("neg", kind, self.binary("sub", kind, y, x))
        elif (y == 0 and op in ("add", "sub", "or", "xor")) or (y == 1 and op in ("div", "pow")):
            return x
        elif kind == "b" and op in ("and", "or"):
            return x if y == (op == "and") else y
        elif op == "pow" and y == 2:
            return self.binary("mul", kind, x, x)
        return None

    def _product(self, kind: str, x: Node, y: Any) -> Value | None:
        """Signs move outwards, and a factor of one or zero becomes a `select`."""
        if type(y) is not Node:
            if y in (0, 1):
                return x if y else y
            if y < 0 and kind in FLOATS:
                return self.unary("neg", kind, self.binary("mul", kind, x, -y))
        for factor, other in ((x, y), (y, x)):
            if type(factor) is not Node:
                continue
            if factor.op == "neg":
                return self.unary("neg", kind, self.binary("mul", kind, factor.args[0], other))
            if factor.op == "select" and factor.args[1:] == (1, 0):
                return self.select(kind, factor.args[0], other, factor.args[2])
        return None

    def select(self, kind: str, condition: Value, x: Value, y: Value) -> Value:
        """`x` where `condition` holds, and else `y`."""
        if type(condition) is not Node:
            return x if condition else y
        if x == y:
            return x
        if kind == "b":
            otherwise = self.binary("and", kind, self.unary("not", kind, condition), y)
            return self.binary("or", kind, self.binary("and", kind, condition, x), otherwise)
        if type(x) is Node and x.op == "neg" and is_zero(y):
            return self.unary("neg", kind, self.select(kind, condition, x.args[0], y))
        return self._node("select", kind, (condition, x, y))

    def sum(self, kind: str, terms: Iterable[Value]) -> Value:
        """A sum of many terms, in an order that `guards` chooses."""
        if kind == "b":
            return functools.reduce(
                functools.partial(self.binary, "or", kind), terms, constant(0, kind)
            )
        nodes: list[Value] = []
        rest: Any = 0
        for term in terms:
            if type(term) is Node:
                nodes.append(term)
            else:
                rest += term
        rest = constant(rest, kind)
        if len(nodes) > 1:
            return self.binary("add", kind, self._node("sum", kind, tuple(nodes)), rest)
        return self.binary("add", kind, nodes[0], rest) if nodes else rest
