"""The header and the numbers of a CSV file, as loggers and spreadsheets save it."""

import csv
import math
from collections.abc import Iterator

import numpy as np

from holdstep.logs.headings import Heading

_TITLE_ROWS = 50  # how far down the header may be


def find_header(lines: list[str], times: list[str]) -> tuple[int, str, list[str]]:
    """The first line that has a time column, under whichever delimiter gives it one."""
    for number, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in ",;\t|":
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if sum(map(bool, cells)) > 1 and any(
                {h.key, h.bare} & set(times) for h in map(Heading.of, cells)
            ):
                return number + 1, delimiter, cells
    raise ValueError(
        f"No header with a {times[0]!r} column is in the first {_TITLE_ROWS} lines. Name that "
        "column, as in --columns time=stamp."
    )


def data_rows(
    lines: list[str], start: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip() and not cells[0].startswith("# "):
            if "".join(cells[width:]).strip() or len(cells) < width - 1:
                raise ValueError(
                    f"Line {start + reader.line_num} has {len(cells)} cells, and the header has "
                    f"{width}. It may be cut short, or have decimal commas between commas."
                )
            yield start + reader.line_num, [*cells, ""]


def numbers(rows: list[tuple[int, list[str]]], used: list[int], header: list[str]) -> np.ndarray:
    values = np.empty((len(rows), len(used)))
    marks = dict[str, str]()
    for row, (line, cells) in zip(values, rows, strict=True):
        for k, column in enumerate(used):
            text = cells[column].strip().replace("\N{MINUS SIGN}", "-")
            try:
                row[k] = float(text.replace(",", ".") or "nan")
                if math.isinf(row[k]):
                    raise ValueError(text)
            except ValueError:
                raise ValueError(
                    f"Line {line} has {text!r} under {header[column]!r}, which is not a plain "
                    "number."
                ) from None
            if (mark := "," if "," in text else "." * ("." in text)) and mark not in marks:
                marks[mark] = f"{text!r} at line {line}"
    if len(marks) > 1:
        raise ValueError(
            f"It has both {marks['.']} and {marks[',']}, so the decimal mark is ambiguous. Save "
            "it without thousands separators."
        )
    return values
