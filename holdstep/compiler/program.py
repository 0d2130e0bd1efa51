"""Running a staged function in place, on a block of memory with one record for each row."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from holdstep.compiler.graph import BITS, DTYPES
from holdstep.compiler.kernel import ALONE, Native, Threads


class Field(NamedTuple):
    """An array of one row, in its record."""

    kind: str
    shape: tuple[int, ...]
    offset: int  # in bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """Where the next field can start, so that each is aligned."""
        return self.offset + -(-self.size * BITS[self.kind] // 64) * 8


class Call(NamedTuple):
    function: Callable[..., Sequence[np.ndarray]]
    takes: list[Field]
    gives: list[Field]


class Program(NamedTuple):
    record: int  # bytes
    steps: list[Native | Call]
    arguments: list[Field]
    results: list[Field]  # they come first in the record


class Frame:
    """A program's memory for n rows. Write into `arguments`, call `run`, and read `results`.

    Both are lists of views with n rows, which each run overwrites.
    """

    def __init__(self, program: Program, n: int, threads: Threads = ALONE) -> None:
        self.records = np.zeros((n, program.record + 8), np.uint8)
        self.arguments = [self._view(field)[:, 0] for field in program.arguments]
        self.results = [self._view(field)[:, 0] for field in program.results]
        self._steps = [
            step.bound([self.records], threads) if isinstance(step, Native) else self._bound(step)
            for step in program.steps
        ]

    def run(self) -> None:
        for step in self._steps:
            step()

    def _view(self, field: Field) -> np.ndarray:
        values = self.records[:, field.offset :].view(DTYPES[field.kind])[:, : field.size]
        return values.reshape(len(values), *field.shape)

    def _bound(self, call: Call) -> Callable[[], None]:
        takes, gives = (list(map(self._view, fields)) for fields in call[1:])
        if any(view.shape[1] != 1 for view in (*takes, *gives)):
            return functools.partial(_call_joined, call.function, takes, gives)
        return functools.partial(
            _call, call.function, [view[:, 0] for view in takes], [view[:, 0] for view in gives]
        )


def _call(function: Any, takes: list[np.ndarray], gives: list[np.ndarray]) -> None:
    for view, result in zip(gives, function(*takes), strict=True):
        view[...] = result


def _call_joined(function: Any, takes: list[np.ndarray], gives: list[np.ndarray]) -> None:
    """Where one row of the frame stands for several of the function's."""
    joined = [view.reshape(len(view) * view.shape[1], *view.shape[2:]) for view in takes]
    for view, result in zip(gives, function(*joined), strict=True):
        view[...] = result.reshape(view.shape)
