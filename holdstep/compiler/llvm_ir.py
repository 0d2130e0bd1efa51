"""A schedule as LLVM's text, on vectors of `lanes` values.

Values pass between functions in slots, each one vector of a scratch array. The functions are
short, because LLVM's time grows faster than their length.
"""

import itertools
import struct
from collections.abc import Collection, Sequence

from holdstep.compiler.graph import BITS, COMPARISONS, FLOATS, INTRINSICS, Node, Value, constant
from holdstep.compiler.schedule import Repeat, Run, Steps

_LONGEST = 600  # nodes in a function
_SCALARS = {"f": "float", "d": "double", "i": "i32", "l": "i64", "u": "i32", "b": "i1"}
_SUFFIXES = _SCALARS | {"f": "f32", "d": "f64"}  # in the names of intrinsics
_SIGNS = {"i": "s", "l": "s", "u": "u", "b": "u"}


def _home(node: Node) -> Node:
    """The node whose slot holds this one's value."""
    while node.op in ("result", "update"):
        node = node.args[1]
    return node


class Module:
    """The function @step(ptr slots). `ends` are inputs and outputs, which get the first slots.

    A `wide` one has slots for 64-bit values. It never fuses a product with a sum, so that it
    rounds as NumPy does, and alike for any number of lanes.
    """

    def __init__(self, steps: Steps, ends: Sequence[Node], lanes: int, wide: bool = False) -> None:
        self.lanes = lanes
        self.wide = wide
        self.types = {kind: f"<{lanes} x {scalar}>" for kind, scalar in _SCALARS.items()}
        self.slots = {node: k for k, node in enumerate(ends)}
        self.declarations: set[str] = set()
        self.operations = 0
        self._bodies: list[_Function] = []
        self._labels = itertools.count()
        main = _Function(self)
        self._write(main, steps)
        functions = [
            main.text("step"),
            *(body.text(f"f{k}") for k, body in enumerate(self._bodies)),
        ]
        self.text = "\n".join([*sorted(self.declarations), *functions])

    def slot(self, node: Node) -> int:
        return self.slots.setdefault(_home(node), len(self.slots))

    def _write(self, main: _Function, steps: Steps) -> None:
        for step in steps:
            label = f"l{next(self._labels)}"
            if isinstance(step, Repeat):
                main.lines.append(f"br label %{label}\n{label}:")
                self._write(main, step.head)
                main.branch(step.mask, f"{label}.body", f"{label}.end")
                self._write(main, step.body)
                main.lines.append(f"br label %{label}\n{label}.end:")
            elif step.guard is None:
                self._call(main, step)
            else:
                main.branch(step.guard, label, f"{label}.idle")
                self._call(main, step)
                main.lines.append(f"br label %{label}.end\n{label}.idle:")
                self._call(main, Run(None, [], [(node, 0) for node in step.zeroed], []))
                main.lines.append(f"br label %{label}.end\n{label}.end:")

    def _call(self, main: _Function, run: Run) -> None:
        items: list[Node | tuple[Node, Value]] = [*run.nodes, *run.copies]
        self.operations += len(run.nodes)
        zeroed = set(run.zeroed)
        for start in range(0, len(items), _LONGEST):
            body = _Function(self, run.guard, zeroed)
            for item in items[start : start + _LONGEST]:
                if isinstance(item, Node):
                    body.compute(item)
                else:
                    body.copy(*item)
            main.lines.append(f"call void @f{len(self._bodies)}(ptr %slots)")
            self._bodies.append(body)


class _Function:
    def __init__(
        self, module: Module, guard: Node | None = None, zeroed: Collection[Node] = ()
    ) -> None:
        self._module = module
        self._guard = guard
        self._zeroed = zeroed
        self._types = module.types
        self._names: dict[Node, str] = {}
        self.lines: list[str | Node] = []  # a node stands for its store, if it needs one

    def _define(self, expression: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _address(self, node: Node) -> str:
        slot = self._module.slot(node)
        widest = self._types["d" if self._module.wide else "f"]
        return self._define(f"getelementptr {widest}, ptr %slots, i64 {slot}")

    def _load(self, node: Node) -> str:
        stored = self._types["i" if node.kind == "b" else node.kind]
        name = self._define(f"load {stored}, ptr {self._address(node)}")
        return (
            self._define(f"icmp slt {stored} {name}, zeroinitializer") if node.kind == "b" else name
        )

    def store(self, node: Node, name: str) -> None:
        stored = self._types["i" if node.kind == "b" else node.kind]
        if node.kind == "b":
            name = self._define(f"sext {self._types['b']} {name} to {stored}")
        # LLVM would make a masked store of an update, and those are very slow on AMD's processors.
        store = "store volatile" if node.op == "update" else "store"
        self.lines.append(f"{store} {stored} {name}, ptr {self._address(node)}")

    def read(self, value: Value, kind: str) -> str:
        if isinstance(value, Node):
            if value not in self._names:
                self._names[value] = self._load(value)
            return self._names[value]
        if kind in FLOATS:
            return f"splat ({_SCALARS[kind]} 0x{struct.pack('>d', constant(value, kind)).hex()})"
        return f"splat ({_SCALARS[kind]} {int(value)})"

    def _intrinsic(self, name: str, result: str, kind: str, operands: Sequence[str]) -> str:
        given = self._types[kind]
        name = f"@llvm.{name}.v{self._module.lanes}{_SUFFIXES[kind]}"
        self._module.declarations.add(
            f"declare {result} {name}({', '.join([given] * len(operands))})"
        )
        return f"call {result} {name}({', '.join(f'{given} {x}' for x in operands)})"

    def branch(self, mask: Value, some: str, none: str) -> None:
        """Go on at the label `some`, unless `mask` is false in all lanes."""
        lanes = self._load(mask) if type(mask) is Node else self.read(mask, "b")
        holds = self._define(self._intrinsic("vector.reduce.or", "i1", "b", [lanes]))
        self.lines.append(f"br i1 {holds}, label %{some}, label %{none}\n{some}:")

    def _guarded(self, name: str, kind: str, idle: Value) -> str:
        """An idle lane gets what skipping gives, so that its neighbours cannot affect it."""
        if self._guard is None:
            return name
        condition = self.read(self._guard, "b")
        otherwise = self.read(idle, kind)
        result = self._types[kind]
        return self._define(
            f"select {self._types['b']} {condition}, {result} {name}, {result} {otherwise}"
        )

    def copy(self, node: Node, value: Value) -> None:
        self.store(node, self._guarded(self.read(value, node.kind), node.kind, 0))

    def compute(self, node: Node) -> None:
        if node.op in ("total", "update"):
            name = self._guarded(self.read(node.args[0], node.kind), node.kind, node.args[-1])
            self.store(node, name)
        else:
            name = self._define(self._expression(node))
            name = self._guarded(name, node.kind, 0) if node in self._zeroed else name
            self.lines.append(node)
        self._names[node] = name

    def _expression(self, node: Node) -> str:
        op = node.op
        result = self._types[node.kind]
        if op == "select":
            condition = self.read(node.args[0], "b")
            x, y = (self.read(arg, node.kind) for arg in node.args[1:])
            return f"select {self._types['b']} {condition}, {result} {x}, {result} {y}"
        kind = next(arg.kind for arg in node.args if type(arg) is Node)
        given = self._types[kind]
        operands = [self.read(arg, kind) for arg in node.args]
        x = operands[0]
        y = operands[-1]
        if op in INTRINSICS:
            return self._intrinsic(op, result, kind, operands)
        if op in COMPARISONS:
            return self._comparison(op, kind, x, y)
        if op in ("max", "min"):
            other = self._define(self._comparison("lt", kind, *((x, y) if op == "max" else (y, x))))
            if kind in FLOATS and type(node.args[1]) is Node:  # a NaN in either passes on
                is_nan = self._define(self._comparison("ne", kind, y, y))
                other = self._define(f"or {self._types['b']} {other}, {is_nan}")
            return f"select {self._types['b']} {other}, {result} {y}, {result} {x}"
        if op == "convert":
            return self._conversion(x, kind, node.kind)
        if op == "bitcast":
            return f"bitcast {given} {x} to {result}"
        if op == "not":
            return f"xor {given} {x}, splat (i1 1)"
        if op == "neg":
            return f"fneg {given} {x}" if kind in FLOATS else f"sub {given} zeroinitializer, {x}"
        if kind in FLOATS:
            return f"f{op} {'' if self._module.wide else 'contract '}{given} {x}, {y}"
        return f"{_SIGNS[kind] * (op in ('div', 'rem'))}{op} {given} {x}, {y}"

    def _conversion(self, x: str, old: str, new: str) -> str:
        result = self._types[new]
        if old in FLOATS and new not in FLOATS:
            name = f"fpto{_SIGNS[new]}i.sat.v{self._module.lanes}{_SUFFIXES[new]}"
            return self._intrinsic(name, result, old, [x])
        if old in FLOATS:
            op = "fpext" if new == "d" else "fptrunc"
        elif new in FLOATS:
            op = f"{_SIGNS[old]}itofp"
        elif BITS[old] == BITS[new]:
            op = "bitcast"
        else:
            op = {"i": "sext", "u": "zext", "l": "trunc"}[old]
        return f"{op} {self._types[old]} {x} to {result}"

    def _comparison(self, op: str, kind: str, x: str, y: str) -> str:
        if kind in FLOATS:
            return f"fcmp {'u' if op == 'ne' else 'o'}{op} {self._types[kind]} {x}, {y}"
        return f"icmp {_SIGNS[kind] * (op in ('lt', 'le'))}{op} {self._types[kind]} {x}, {y}"

    def text(self, name: str) -> str:
        """Once all functions are written, and so it is known which values others read."""
        lines = []
        for line in self.lines[:]:
            if isinstance(line, str):
                lines.append(line)
            elif line in self._module.slots:
                end = len(self.lines)
                self.store(line, self._names[line])
                lines += map(str, self.lines[end:])
        head = f"define internal void @{name}(ptr noalias %slots) noinline nounwind"
        return "\n".join([head + " {", *lines, "ret void", "}"])
