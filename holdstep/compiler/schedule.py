"""Putting a graph's nodes in order: as few long runs as possible, each under one guard or none."""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from holdstep.compiler.graph import Graph, Loop, Node, Value
from holdstep.compiler.guards import Guards, reachable


class Run(NamedTuple):
    """Straight code. It is skipped, and `zeroed` set to zero, if `guard` is false in all lanes."""

    guard: Node | None
    nodes: list[Node]
    copies: list[tuple[Node, Value]]  # into variables or outputs, after the nodes
    zeroed: list[Node]


class Repeat(NamedTuple):
    """Run `head`, leave unless `mask` holds in some lane, run `body`, and start again."""

    head: list[Run | Repeat]
    mask: Value
    body: list[Run | Repeat]


Steps = list[Run | Repeat]


def schedule(graph: Graph, outputs: list[tuple[Node, Value]]) -> Steps:
    """Steps that compute each value, and copy it into its node."""
    roots = [value for _, value in outputs]
    scheduler = _Scheduler(Guards(graph, roots), roots)
    return [*scheduler.steps(graph.top, roots), Run(None, [], outputs, [])]


class _Scheduler:
    def __init__(self, guards: Guards, roots: list[Value]) -> None:
        self._guards = guards
        self._done: set[Node] = set()
        self._variables: dict[Loop, list[Node]] = collections.defaultdict(list)
        # What a loop reads from the loop around it.
        self._outside: dict[Loop, dict[Node, None]] = collections.defaultdict(dict)
        for node in reachable([*roots, *guards.of.values()]):
            guard = guards.of.get(node)
            if node.op == "variable":
                self._variables[node.loop].append(node)
                self._note(node.loop, [node.loop.first[node], guard])
            elif node.op == "loop":
                self._note(node.inner, [node.inner.mask])
            else:
                self._note(node.loop, [*node.args, guard])

    def _note(self, user: Loop, values: Iterable[Value | None]) -> None:
        for value in values:
            if type(value) is Node and value.loop.depth < user.depth:
                loop = user
                while loop.parent is not None and loop.parent is not value.loop:
                    loop = loop.parent
                self._outside[loop][value] = None

    def _before(self, node: Node) -> list[Node]:
        values = self._outside[node.inner] if node.op == "loop" else node.args
        found = (self._guards.of.get(node), *values)
        return [value for value in found if type(value) is Node and value.loop is node.loop]

    def _depth_first(self, loop: Loop, roots: Iterable[Value]) -> list[Node]:
        """Each value just before its first use, so that few are held at once."""
        order = []
        stack = [(root, False) for root in roots if type(root) is Node and root.loop is loop][::-1]
        while stack:
            node, ready = stack.pop()
            if node in self._done:
                continue
            if ready:
                self._done.add(node)
                order.append(node)
            else:
                stack.append((node, True))
                stack += [(other, False) for other in reversed(self._before(node))]
        return order

    def steps(self, loop: Loop, roots: Iterable[Value]) -> Steps:
        """In rounds: first what has no guard, and then the work of each guard in turn."""
        guard_of = self._guards.of
        places: dict[Node, tuple[int, int]] = {}
        order = self._depth_first(loop, roots)
        for node in order:
            turn = guard_of[node].index if node in guard_of and node.op != "variable" else 0
            last = max((places.get(other, (0, 0)) for other in self._before(node)), default=(0, 0))
            places[node] = last[0] + (last[1] > turn), turn
        order = [node for node in order if node.op not in ("input", "variable", "result")]
        order.sort(key=places.__getitem__)
        steps: Steps = []
        for (_, is_loop), group in itertools.groupby(order, lambda n: (places[n], n.op == "loop")):
            nodes = list(group)
            if is_loop:
                steps += [step for node in nodes for step in self._repeat(node.inner)]
            else:
                zeroed = [node for node in nodes if node in self._guards.zeroed]
                steps.append(Run(guard_of.get(nodes[0]), nodes, [], zeroed))
        return steps

    def _repeat(self, loop: Loop) -> Steps:
        head = self.steps(loop, [loop.mask])
        body = self.steps(loop, [loop.next[variable] for variable in self._variables[loop]])
        by_guard: dict[Node | None, list[Node]] = collections.defaultdict(list)
        for variable in self._variables[loop]:
            by_guard[self._guards.of.get(variable)].append(variable)
        starts: Steps = []
        for guard, variables in by_guard.items():
            starts.append(Run(guard, [], [(v, loop.first[v]) for v in variables], variables))
            body.append(Run(guard, [], [(v, loop.next[v]) for v in variables], []))
        return [*starts, Repeat(head, loop.mask, body)]
