"""The header and the numbers of a CSV file, as loggers and spreadsheets save it."""

import csv
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from holdstep.logs.headings import Heading
from holdstep.logs.table import Table

LARGEST_FILE = 256 * 2**20  # bytes
_TITLE_ROWS = 50  # how far down the header may be
_LIST = re.compile(r"[^\[]*\[(.*)\]\W*|\((.*)\)", re.DOTALL)
_NAMES = ("name", "names", "jointname", "jointnames")
Rows = list[tuple[int, list[str]]]  # line numbers and cells


def read_csv(file: Path, times: list[str]) -> Table:
    """`times` are the keys that the time's heading may have."""
    if file.stat().st_size > LARGEST_FILE:
        raise ValueError(f"It is larger than the limit of {LARGEST_FILE // 2**20} MiB. Split it.")
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        start, delimiter, headings = _find_header(lines, times)
        rows = list(_data_rows(lines, start, delimiter, len(headings)))
    except UnicodeDecodeError:
        raise ValueError("It is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except csv.Error as error:
        raise ValueError(str(error)) from None
    headings = headings + _spread_lists(headings, rows)
    numbers = functools.partial(_numbers, rows, headings)
    return Table(file.name, headings, numbers, [line for line, _ in rows])


def _entries(cell: str) -> list[str] | None:
    """Of a list as Python, NumPy or JSON prints it."""
    match = _LIST.fullmatch(cell.strip())
    if not match:
        return None
    text = match[1] or match[2] or ""
    return re.findall(r"[^;\s]+" if ";" in text else r"[^,\s]+", text)


def _spread_lists(headings: list[str], rows: Rows) -> list[str]:
    """Add a column for each entry of the cells that hold lists, and return their headings."""
    lists = {}
    for k in range(len(headings)):
        cell = next((cells[k] for _, cells in rows if cells[k].strip(" []")), "")
        if entries := _entries(cell):
            lists[k] = entries
    named = next((k for k in lists if Heading.of(headings[k]).key in _NAMES), None)
    names = [] if named is None else [name.strip("'\"") for name in lists[named]]
    added = []
    for k, first in lists.items():
        for line, cells in rows:
            entries = _entries(cells[k]) or [cells[k]] * len(first)
            if len(entries) != len(first) or (k == named and entries != first):
                entries = [cells[k]] * len(first)  # which is refused if the column is used
                if k == named:
                    raise ValueError(f"The joints' names change at line {line}. Split it there.")
            cells.extend(
                "" if entry.strip() in ("[]", "null", "None") else entry for entry in entries
            )
        heading = Heading.of(headings[k])
        unit = heading.unit or heading.suffix
        labels = names if len(names) == len(first) else range(len(first))
        added += [
            heading.bare
            + (f"_{label}" if labels is names else f"[{label}]")
            + f" ({unit})" * bool(unit)
            for label in labels
        ]
        headings[k] = f"the list {heading.bare}"
    return added


def _find_header(lines: list[str], times: list[str]) -> tuple[int, str, list[str]]:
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


def _data_rows(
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
            yield start + reader.line_num, [*cells, ""][:width]


def _numbers(rows: Rows, header: list[str], used: list[int]) -> np.ndarray:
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
