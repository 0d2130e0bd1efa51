"""What every reader makes of a file or a topic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Table(NamedTuple):
    source: str  # the file's name, or the topic
    headings: list[str]
    numbers: Callable[[list[int]], np.ndarray]  # of those columns, with NaN for empty cells
    rows: Sequence[int]  # each row's number in its source
    row_word: str = "line"

    @classmethod
    def of(cls, source: str, columns: dict[str, np.ndarray], row_word: str) -> Table:
        values = np.column_stack(list(columns.values())).astype(float)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise ValueError(f"{list(columns)[column]!r} is infinite in {row_word} {row + 1}.")
        rows = range(1, len(values) + 1)
        return cls(source, list(columns), lambda used: values[:, used], rows, row_word)

    def place(self, row: int | np.integer) -> str:
        return f"{self.row_word} {self.rows[int(row)]}"
