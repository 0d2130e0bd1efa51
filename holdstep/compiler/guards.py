"""Finding the work that can be skipped while a condition is false in every lane.

A value that is masked by a condition, such as a row of a Jacobian by its contact, is zero where
that is false. So are its products, and sums of those. Such a condition is a guard. All that is zero
without it, and all that only those values need, runs under one test of it.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from holdstep.compiler.graph import Graph, Node, Value, is_zero

Conditions = frozenset[Node]
LEAST_WORK = 60  # the operations under a guard that repay its tests
_NONE: Conditions = frozenset()
_ZERO_WITH_ANY = {"mul", "and"}
_ZERO_WITH_ALL = {"add", "sub", "sum", "or", "max", "min", "neg", "fabs", "sqrt", "lt", "ne"}


def needs(node: Node) -> Iterable[Any]:
    """What must be computed, at some time, for `node` to be."""
    if node.op == "variable":
        return node.loop.first[node], node.loop.next[node]
    return (node.inner.mask,) if node.op == "loop" else node.args


def reachable(roots: Iterable[Value]) -> list[Node]:
    """In the order in which they were made."""
    seen = {root for root in roots if type(root) is Node}
    stack = list(seen)
    while stack:
        for other in needs(stack.pop()):
            if type(other) is Node and other not in seen:
                seen.add(other)
                stack.append(other)
    return sorted(seen, key=lambda node: node.index)


def _shared(zero_without: dict[Any, Conditions], values: Iterable[Any]) -> Conditions:
    found = None
    for value in values:
        if not is_zero(value):
            own = zero_without.get(value, _NONE)
            found = own if found is None or found is own else found & own
            if not found:
                break
    return found or _NONE


def _conditions(node: Node, zero_without: dict[Any, Conditions]) -> Conditions:
    op = node.op
    args = node.args
    if op in _ZERO_WITH_ANY:
        return zero_without.get(args[0], _NONE) | zero_without.get(args[1], _NONE)
    if op in _ZERO_WITH_ALL:
        return _shared(zero_without, args)
    if op == "select":
        found = _shared(zero_without, args[1:])
        if is_zero(args[2]) and type(args[0]) is Node:
            return found | (zero_without.get(args[0]) or {args[0]})
        return found
    if op in ("div", "result"):
        return zero_without.get(args[op == "result"], _NONE)
    return _NONE


def _zero_without(nodes: list[Node]) -> dict[Any, Conditions]:
    """For each node, the conditions that make it zero if any one of them is false.

    A loop's variable is taken to keep those of its first value, until a pass shows otherwise.
    """
    lost: dict[Node, Conditions] = collections.defaultdict(frozenset)
    variables = [node for node in nodes if node.op == "variable"]
    while True:
        found: dict[Any, Conditions] = {}
        for node in nodes:
            if node.op == "variable":
                conditions = found.get(node.loop.first[node], _NONE) - lost[node]
            else:
                conditions = _conditions(node, found)
            if conditions:
                found[node] = conditions
        broken = {v: found.get(v, _NONE) - found.get(v.loop.next[v], _NONE) for v in variables}
        if not any(broken.values()):
            return found
        for variable, conditions in broken.items():
            lost[variable] |= conditions


class Guards:
    """Turns every "sum" into additions, and gives nodes their guards.

    A sum of terms with different guards becomes a "total" in memory, and an "update" of it under
    each guard.
    """

    def __init__(self, graph: Graph, roots: list[Value]) -> None:
        self._graph = graph
        nodes = reachable(roots)
        found = _zero_without(nodes)
        work = collections.Counter(guard for conditions in found.values() for guard in conditions)
        self._own: dict[Any, Node] = {}
        for node, conditions in found.items():
            best = max(conditions, key=lambda guard: (work[guard], guard.index))
            if work[best] >= LEAST_WORK:
                self._own[node] = best
        self._fixed: dict[Node, Node | None] = dict.fromkeys(self._own.values())
        self.of: dict[Node, Node] = {}  # the guard under which a node runs
        self.zeroed: set[Node] = set()  # those that are read even where they were skipped
        self.order = [part for node in nodes for part in self._expanded(node)]
        self._assign(roots)

    def _added(self, node: Node, terms: list[Any]) -> Iterator[Node]:
        """Additions, of which the last is the sum of two or more terms."""
        if len(terms) > 8:  # two chains, which the processor can overlap
            halves = [list(self._added(node, terms[k::2])) for k in (0, 1)]
            yield from (*halves[0], *halves[1])
            terms = [half[-1] for half in halves]
        total = terms[0]
        for term in terms[1:]:
            operands = ("sub", term.args[0]) if term.op == "neg" else ("add", term)
            total = self._graph.new(operands[0], node.kind, (total, operands[1]), node.loop)
            yield total

    def _expanded(self, node: Node) -> list[Node]:
        if node.op != "sum":
            return [node]
        groups: dict[Node | None, list[Any]] = {None: []}
        for term in node.args:
            groups.setdefault(None if node in self._own else self._own.get(term), []).append(term)
        plain = groups.pop(None)
        parts = list(self._added(node, plain)) if plain else []
        if groups:
            start = (parts or plain or [0])[-1]
            total = self._graph.new("total", node.kind, (start,), node.loop)
            self._fixed[total] = None
            parts.append(total)
            for guard in sorted(filter(None, groups), key=lambda guard: guard.index):
                parts += self._added(node, [total, *groups[guard]])
                total = self._graph.new("update", node.kind, (parts[-1], total), node.loop)
                self._fixed[total] = guard
                parts.append(total)
            self._fixed[node] = self._fixed[total]
        node.op = parts[-1].op
        node.args = parts.pop().args
        return [*parts, node]

    def _assign(self, roots: list[Value]) -> None:
        """From users to what they use. A node whose users share a guard takes it."""
        wanted: dict[Any, Node | None] = dict.fromkeys(
            [*roots, *filter(None, self._fixed.values())]
        )

        def want(values: Iterable[Any], guard: Node | None) -> None:
            for value in values:
                if type(value) is Node and wanted.setdefault(value, guard) is not guard:
                    wanted[value] = None

        want(self._own.values(), None)
        for node in self.order:
            if node.op in ("variable", "loop"):
                want(needs(node), self._own.get(node))
        for node in reversed(self.order):
            if node not in wanted and node.op != "variable":
                continue
            guard = wanted.get(node)
            if node.op in ("loop", "result", "input"):
                continue
            if node in self._fixed:
                guard = self._fixed[node]
            elif node.op == "variable" or guard is None or guard.loop.depth > node.loop.depth:
                guard = self._own.get(node)
                self.zeroed.add(node)
            if guard is not None:
                self.of[node] = guard
            want(node.args, guard)
