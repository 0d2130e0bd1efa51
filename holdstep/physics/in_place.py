"""A function of trees of rows, compiled to run in place. Importing this imports JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from holdstep.compiler.kernel import ALONE, Threads, host_lanes
from holdstep.compiler.program import Frame, Program
from holdstep.compiler.staging import Staged
from holdstep.physics.arrays import Array, leaves, tree_map


class Rows:
    """The `arguments` and the `results` of n rows, as trees of views, and `run` to compute them."""

    def __init__(self, frame: Frame, arguments: Any, results: Any) -> None:
        self.records = frame.records
        self.run = frame.run
        self.arguments = _like(arguments, frame.arguments)
        self.results = _like(results, frame.results)


class InPlace:
    """`function` traced on `examples` of one row. It raises if that cannot be compiled.

    If it `carries`, its first result is the next value of its first argument, and replaces it.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, carries: bool = False) -> None:
        def flat(*arguments: Array) -> list[Array]:
            results = function(*_like(examples, arguments))
            self._results = tree_map(lambda _: 0, results)
            return leaves(results)

        self._examples = examples
        self._staged = Staged(flat, leaves(examples), len(leaves(examples[0])) * carries)
        self._programs: dict[int, Program] = {}

    def program(self, n: int) -> Program:
        """The code for about n rows. It rounds alike for any n."""
        lanes = 1 if n == 1 else host_lanes() // 2
        if lanes not in self._programs:
            self._programs[lanes] = self._staged.compile(lanes)
        return self._programs[lanes]

    def rows(self, n: int, threads: Threads = ALONE, program: Program | None = None) -> Rows:
        return Rows(Frame(program or self.program(n), n, threads), self._examples, self._results)

    def scan(self, carry: Any, rows: Any) -> tuple[Any, Any]:
        """Run a function from (carry, row) to (carry, results) on each of `rows` in turn."""
        program = self.program(1)
        kept = len(leaves(carry))
        given = slice(program.arguments[kept].offset, program.arguments[-1].end)
        made = slice(program.results[kept].offset, program.results[-1].end)
        one = self.rows(1)
        table = self.rows(len(leaves(rows)[0]), program=program)
        tree_map(np.copyto, (one.arguments[0], table.arguments[1]), (carry, rows))
        record = one.records[0].data
        for row in table.records:
            record[given] = row.data[given]
            one.run()
            row.data[made] = record[made]
        return one.results[0], table.results[1]


def _like(tree: Any, arrays: Any) -> Any:
    remaining = iter(arrays)
    return tree_map(lambda _: next(remaining), tree)
