"""Reading a robot's CSV log, as loggers and spreadsheets save it."""

import csv
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.manifold import joint_name
from holdstep.signals.channel import bind, named_sensors
from holdstep.signals.sensor import Sensor

LARGEST_FILE = 256 * 2**20  # bytes
_TITLE_ROWS = 50  # how far down the header may be
_TIME = ("time", "t", "timestamp", "times")
# The stems of numbered columns, by preference.
_STEMS = {
    "qpos": ("qpos", "posmeas", "pos", "position", "q"),
    "ctrl": ("ctrl", "action", "taumeas", "tau", "torque", "u"),
}
_NOT_SI = ("ms", "us", "µs", "ns", "min", "deg", "°", "deg/s", "°/s", "mm", "cm", "g", "rpm")
_UNIT = re.compile(r"[(\[]([^)\]]*)[)\]]\s*$")


class Log(NamedTuple):
    time: np.ndarray
    readings: dict[str, np.ndarray]
    actions: np.ndarray | None
    columns: dict[str, list[str]]  # the headings that each was read from


def read_log(
    path: str | os.PathLike[str],
    model: mujoco.MjModel,
    sensors: Sequence[Sensor] = (),
    columns: dict[str, list[str]] | None = None,
) -> Log:
    """The time, `ctrl` and the readings of `sensors`, or else of `qpos` and the MJCF's sensors.

    `columns` gives the headings for "time", "ctrl" or a sensor's name, where they are not found.
    An empty cell of a sensor means that it has no sample in that row.
    """
    file = Path(path)
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise ValueError(
                f"It is larger than the limit of {LARGEST_FILE // 2**20} MiB. Split it."
            )
        return _read(
            file.read_text(encoding="utf-8-sig").splitlines(), model, sensors, columns or {}
        )
    except UnicodeDecodeError:
        raise ValueError(f"{file}: It is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{file}: {error}") from None


def _key(heading: str) -> str:
    """A heading without its case, spacing and unit. An index in brackets stays."""
    unit = _UNIT.search(heading)
    bare = heading[: unit.start()] if unit and not unit[1].strip().isdigit() else heading
    return re.sub(r"[\W_]", "", bare.casefold())


def _read(
    lines: list[str], model: mujoco.MjModel, sensors: Sequence[Sensor], given: dict[str, list[str]]
) -> Log:
    start, delimiter, header = _find_header(
        lines, [_key(name) for name in given.get("time", _TIME)]
    )
    keys = [_key(heading) for heading in header]
    known = {
        str(s.name): s
        for s in sensors or [Sensor(name) for name in ("qpos", "qvel", *named_sensors(model))]
    }
    sizes = {"time": 1, "ctrl": model.nu} | {
        name: bind(model, sensor).space.size for name, sensor in known.items()
    }
    found = {}
    for name, size in sizes.items():
        wanted = (
            [_key(heading) for heading in given[name]]
            if name in given
            else _guess(name, size, keys, model)
        )
        if wanted and len(wanted) != size:
            raise ValueError(f"{name} needs {size} columns, not {len(wanted)}.")
        if wanted:
            found[name] = [_column(key, keys, header) for key in wanted]
    for name in given:
        checks.choose("name in --columns", name, sizes)
    if missing := [
        name for name in known if name not in found and (sensors or not found.keys() & known.keys())
    ][:1]:
        raise ValueError(
            f"No columns were found for {missing[0]!r} among: {', '.join(header)}. Name them, as "
            f"in --columns {missing[0]}=a,b."
        )

    rows = list(_rows(lines, start, delimiter, len(header)))
    if len(rows) < 2:
        raise ValueError("It needs two or more rows under its header.")
    used = sorted(set(itertools.chain(*found.values())))
    values = _numbers(rows, used, header)
    tables = {name: values[:, np.searchsorted(used, indices)] for name, indices in found.items()}
    for name in ("time", "ctrl"):
        if name in tables and (gaps := np.isnan(tables[name]).any(axis=1)).any():
            raise ValueError(
                f"Line {rows[gaps.argmax()][0]} has no {name}. Fill it in, or remove the line."
            )
    time = tables.pop("time")[:, 0]
    if (backwards := np.diff(time) < 0).any():
        raise ValueError(
            f"The time goes backwards at line {rows[backwards.argmax() + 1][0]}. Sort the rows, "
            "or split the log there."
        )
    actions = tables.pop("ctrl", None)
    return Log(
        time,
        tables,
        actions,
        {name: [header[k] for k in indices] for name, indices in found.items()},
    )


def _find_header(lines: list[str], times: list[str]) -> tuple[int, str, list[str]]:
    """The first line that has a time column, under whichever delimiter gives it one."""
    for number, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in ",;\t|":
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if sum(map(bool, cells)) > 1 and any(_key(cell) in times for cell in cells):
                return number + 1, delimiter, cells
    raise ValueError(
        f"No header with a {times[0]!r} column is in the first {_TITLE_ROWS} lines. Name that "
        "column, as in --columns time=stamp."
    )


def _guess(name: str, size: int, keys: list[str], model: mujoco.MjModel) -> list[str] | None:
    if name == "qvel" or not size:  # on most robots a derived signal, so used only on request
        return None
    stems = _TIME if name == "time" else _STEMS.get(name, (_key(name),))
    endings = [[str(k + first) for k in range(size)] for first in (0, 1)]
    endings += {1: [[""]], 3: [list("xyz")], 4: [list("wxyz")]}.get(size, [])
    options = [[stem + ending for ending in group] for stem in stems for group in endings]
    if name in _STEMS:
        owners = (
            [joint_name(model, j) for j in range(model.njnt)]
            if name == "qpos"
            else [model.actuator(i).name for i in range(model.nactuator)]
        )
        options += [[stem + _key(owner) for owner in owners] for stem in stems] + [
            [_key(owner) + stem for owner in owners] for stem in stems
        ]
        options += [[_key(owner) for owner in owners]] * (name == "qpos")
    return next(
        (option for option in options if len(option) == size and set(option) <= set(keys)), None
    )


def _column(key: str, keys: list[str], header: list[str]) -> int:
    if keys.count(key) != 1:
        raise ValueError(
            f"{keys.count(key)} columns are called {key!r}, and one must be. The columns are: "
            f"{', '.join(header)}."
        )
    heading = header[keys.index(key)]
    if (unit := _UNIT.search(heading)) and unit[1].strip().casefold() in _NOT_SI:
        raise ValueError(
            f"Column {heading!r} is in {unit[1]}. Convert it to SI units: seconds, radians and "
            "metres."
        )
    return keys.index(key)


def _rows(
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


def _numbers(rows: list[tuple[int, list[str]]], used: list[int], header: list[str]) -> np.ndarray:
    values, marks = np.empty((len(rows), len(used))), dict[str, str]()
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
