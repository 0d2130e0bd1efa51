"""Running a staged function in place, on a block of memory with one record for each row."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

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


Run = Callable[[], None]
# From arrays of arguments and of results, to what computes the latter from the former, in place.
Bind = Callable[[list[np.ndarray], list[np.ndarray]], Run]


class Call(NamedTuple):
    bind: Bind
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

    def _bound(self, call: Call) -> Run:
        takes, gives = (list(map(self._view, fields)) for fields in call[1:])
        if all(view.shape[1] == 1 for view in (*takes, *gives)):
            return call.bind([view[:, 0] for view in takes], [view[:, 0] for view in gives])
        # One row of the frame stands for several of the call's, which must be evenly spaced.
        given, made = ([view.copy() for view in views] for views in (takes, gives))
        run = call.bind(*([_joined(array) for array in arrays] for arrays in (given, made)))

        def through_copies() -> None:
            _copy(given, takes)
            run()
            _copy(gives, made)

        return through_copies


def copying(function: Callable[..., Sequence[np.ndarray]]) -> Bind:
    """The `Bind` of a function that returns its results."""
    return lambda takes, gives: lambda: _copy(gives, function(*takes))


def _copy(targets: Sequence[np.ndarray], sources: Sequence[np.ndarray]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[...] = source


def _joined(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array) * array.shape[1], *array.shape[2:])
