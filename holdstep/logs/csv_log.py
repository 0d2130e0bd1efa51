"""Reading a robot's CSV log."""

import csv
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.logs.columns import TIME, Columns, Header
from holdstep.logs.csv_table import data_rows, find_header, numbers
from holdstep.logs.headings import Heading
from holdstep.physics.manifold import SLIDE, joint_name
from holdstep.signals.channel import bind, named_sensors
from holdstep.signals.sensor import Sensor

LARGEST_FILE = 256 * 2**20  # bytes


class Log(NamedTuple):
    """In SI units, with the commands as `ctrl`."""

    time: np.ndarray
    readings: dict[str, np.ndarray]
    actions: np.ndarray | None
    sensors: tuple[Sensor, ...]  # one for each of the readings
    columns: dict[str, list[str]]  # the headings that each was read from, with any factor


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


def _read(
    lines: list[str], model: mujoco.MjModel, sensors: Sequence[Sensor], given: dict[str, list[str]]
) -> Log:
    times = [Heading.of(name).key for name in given.get("time", TIME)]
    start, delimiter, texts = find_header(lines, times)
    header = Header(texts, model)
    candidates = {str(s.name): s for s in sensors or _usual_sensors(model, header, given)}
    for name in given:
        checks.choose("name in --columns", name, ["time", "ctrl", *candidates])
    options = {"time": header.time(given.get("time")), "ctrl": header.commands(given.get("ctrl"))}
    for name, sensor in candidates.items():
        options[name] = header.readings(bind(model, sensor), given.get(name))
    found = {name: columns for name, columns in options.items() if columns}
    missing = [name for name in candidates if name not in found]
    if missing and (sensors or len(missing) == len(candidates)):
        raise ValueError(
            f"No columns were found for {missing[0]!r} among: {header}. Name them, as in --columns "
            f"{missing[0]}=a,b."
        )

    rows = list(data_rows(lines, start, delimiter, len(texts)))
    if len(rows) < 2:
        raise ValueError("It needs two or more rows under its header.")
    used = sorted(set(itertools.chain(*(columns.indices for columns in found.values()))))
    values = numbers(rows, used, texts)
    tables = {
        name: values[:, np.searchsorted(used, indices)] * factors
        for name, (indices, factors) in found.items()
    }
    _check_rows(tables, [line for line, _ in rows])
    time = tables.pop("time")[:, 0]
    actions = tables.pop("ctrl", None)
    sources = {name: _sources(columns, texts) for name, columns in found.items()}
    return Log(time, tables, actions, tuple(candidates[name] for name in tables), sources)


def _usual_sensors(
    model: mujoco.MjModel, header: Header, given: dict[str, list[str]]
) -> list[Sensor]:
    """`qpos`, the MJCF's sensors, and on request `qvel`, which most robots only derive."""
    scalar = [joint_name(model, j) for j in range(model.njnt) if model.jnt_type[j] >= SLIDE]
    named = header.named_joints()
    sensors = []
    for source, size in (("qpos", model.nq), ("qvel", model.nv)):
        whole = Sensor(source)
        if source in given:
            has_base = len(given[source]) != len(scalar)
        elif source == "qpos":
            has_base = not scalar or header.readings(bind(model, whole), None) is not None
        else:
            continue
        sensors.append(whole if has_base or len(scalar) == size else Sensor(source, scalar))
    if (
        "qpos" not in given
        and 0 < len(named) < len(scalar)
        and not header.readings(bind(model, sensors[0]), None)
    ):
        lacking = ", ".join(name for name in scalar if name not in named)
        raise ValueError(
            f"It has columns for some joints, and none for: {lacking}. Name all, as in --columns "
            "qpos=a,b, or list the measured ones in a profile."
        )
    return [*sensors, *map(Sensor, named_sensors(model))]


def _check_rows(tables: dict[str, np.ndarray], lines: list[int]) -> None:
    for name in ("time", "ctrl"):
        if name in tables and (gaps := np.isnan(tables[name]).any(axis=1)).any():
            raise ValueError(
                f"Line {lines[gaps.argmax()]} has no {name}. Fill it in, or remove the line."
            )
    if (backwards := np.diff(tables["time"][:, 0]) < 0).any():
        raise ValueError(
            f"The time goes backwards at line {lines[backwards.argmax() + 1]}. Sort the rows, or "
            "split the log there."
        )


def _sources(columns: Columns, texts: list[str]) -> list[str]:
    return [
        texts[k] + f" times {factor:.6g}" * bool(factor != 1)
        for k, factor in zip(*columns, strict=True)
    ]
