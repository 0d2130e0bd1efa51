"""The commands and the readings that one table holds, in the model's terms."""

import itertools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.logs.columns import Columns, Header
from holdstep.logs.table import Table
from holdstep.physics.manifold import SLIDE, joint_name
from holdstep.signals.channel import bind, named_sensors
from holdstep.signals.sensor import Sensor

_OF_COMMANDS = re.compile(
    "cmd|command|control(?!ler)|ctrl|action|target|goal|desired|setpoint", re.I
)
# Between rows, in a time that has no unit, and that is too long for seconds or milliseconds.
_SPACINGS = {1e-6: (500, 1e5), 1e-9: (5e5, 5e8)}


@dataclass(frozen=True)
class Request:
    """What to look for: `sensors`, or else `qpos` and the MJCF's sensors.

    `columns` and `units` are by "time", "ctrl" or a sensor's name. An entry of `columns` holds
    headings, or one file's name or topic.
    """

    model: mujoco.MjModel
    sensors: tuple[Sensor, ...] = ()
    columns: dict[str, list[str]] = field(default_factory=dict)
    units: dict[str, list[str]] = field(default_factory=dict)
    takes_all: bool = False  # velocities too, and positions of only some joints

    def __post_init__(self) -> None:
        names = [str(s.name) for s in self.sensors] or ["qpos", "qvel", *named_sensors(self.model)]
        for option, given in (("columns", self.columns), ("units", self.units)):
            for name in given:
                checks.choose(f"name in --{option}", name, ["time", "ctrl", *names])


class Stream(NamedTuple):
    sensor: Sensor | None  # None for the commands
    time: np.ndarray
    values: np.ndarray  # with NaN in rows that have no sample
    latency: np.ndarray | None  # from each stamp to its arrival, where the table has that
    columns: list[str]  # the headings that it was read from, with any factor
    source: str


def is_whole(table: Table, request: Request) -> bool:
    """Whether a file holds both commands and positions, and so needs no other."""
    found = _columns(table, request, [], is_part=True, of_commands=False)
    kinds = {bind(request.model, sensor).kind if sensor else "ctrl" for sensor in found}
    return {"ctrl", "qpos"} <= kinds and not re.match(r"(joint.?)?state", table.source, re.I)


def holds_commands(table: Table, request: Request, sources: list[str]) -> bool:
    """Whether, among several, this is the table of the commands."""
    if (chosen := request.columns.get("ctrl", [""])[0]) in sources:
        return table.source == chosen
    return len(sources) > 1 and bool(_OF_COMMANDS.search(table.source))


def streams_of(table: Table, request: Request, sources: list[str]) -> list[Stream]:
    """`sources` names all tables of its log."""
    of_commands = holds_commands(table, request, sources)
    found = _columns(table, request, sources, len(sources) > 1, of_commands)
    if not found:
        return []
    if len(table.rows) < 2:
        raise ValueError("It needs two or more rows under its header.")
    header = Header(table.headings, request.model, request.units)
    clock = header.time(request.columns.get("time"))
    if clock is None:
        raise ValueError(f"It has no time among: {header}. Name it, as in --columns time=stamp.")
    arrival = header.arrival()
    every = [clock, *found.values(), *[arrival] * bool(arrival)]
    used = sorted(set(itertools.chain(*(columns.indices for columns in every if columns))))
    numbers = table.numbers(used)

    def values(columns: Columns) -> np.ndarray:
        return (
            numbers[:, np.searchsorted(used, columns.indices)] * columns.factors + columns.offsets
        )

    time = values(clock)[:, 0]
    _check_time(table, time, is_sorted=arrival is None)
    unit = _unit_of(time) if clock.factors[0] == 1 else 1
    latency = arrival and unit * (values(arrival)[:, 0] - time)
    order = np.argsort(time, kind="stable")
    if None in found:
        _check_commands(table, values(found[None]))
    stamps = clock._replace(factors=clock.factors * unit).described(table.headings)
    return [
        Stream(
            sensor,
            unit * time[order],
            values(columns)[order],
            None if latency is None else latency[order],
            stamps + columns.described(table.headings),
            table.source,
        )
        for sensor, columns in found.items()
    ]


def _columns(
    table: Table, request: Request, sources: list[str], is_part: bool, of_commands: bool
) -> dict[Sensor | None, Columns]:
    header = Header(table.headings, request.model, request.units)
    given = {}
    elsewhere = set()
    for name, texts in request.columns.items():
        if texts[0] in sources or (is_part and not header.has(texts[0])):
            elsewhere |= {name} if texts[0] != table.source else set()
        else:
            given[name] = texts
    if request.columns.get("qpos", [""])[0] in set(sources) - {table.source}:
        elsewhere |= {"qvel"} - request.columns.keys()
    found: dict[Sensor | None, Columns | None] = {}
    if "ctrl" not in elsewhere:
        found[None] = header.commands(given.get("ctrl"), of_commands)
    if not of_commands:
        for sensor in request.sensors or _usual_sensors(request, header, given, is_part):
            if sensor.name not in elsewhere:
                channel = bind(request.model, sensor)
                found[sensor] = header.readings(channel, given.get(channel.name))
    return {sensor: columns for sensor, columns in found.items() if columns}


def _usual_sensors(
    request: Request, header: Header, given: dict[str, list[str]], is_part: bool
) -> list[Sensor]:
    """`qpos`, the MJCF's sensors, and on request `qvel`, which most robots only derive."""
    model = request.model
    scalar = [joint_name(model, j) for j in range(model.njnt) if model.jnt_type[j] >= SLIDE]
    sensors = []
    for source, size in (("qpos", model.nq), ("qvel", model.nv)):
        whole = Sensor(source)
        if source in given:
            has_base = len(given[source]) != len(scalar)
        elif source == "qpos" or request.takes_all or source in request.columns:
            has_base = not scalar or header.readings(bind(model, whole), None) is not None
        else:
            continue
        sensor = whole if has_base or len(scalar) == size else Sensor(source, scalar)
        named = header.named_joints(source)
        if source not in given and named and not header.readings(bind(model, sensor), None):
            if not (is_part or request.takes_all):
                lacking = ", ".join(name for name in scalar if name not in named)
                raise ValueError(
                    f"It has columns for some joints, and none for: {lacking}. Name all, as in "
                    "--columns qpos=a,b, or list the measured ones in a profile."
                )
            sensor = Sensor(source, named)
        sensors.append(sensor)
    return [*sensors, *map(Sensor, named_sensors(model))]


def _unit_of(time: np.ndarray) -> float:
    steps = np.diff(np.unique(time))
    spacing = np.median(steps) if len(steps) else 0
    return next((unit for unit, (low, high) in _SPACINGS.items() if low <= spacing <= high), 1)


def _check_time(table: Table, time: np.ndarray, is_sorted: bool) -> None:
    if (gaps := np.isnan(time)).any():
        place = table.place(gaps.argmax()).capitalize()
        raise ValueError(f"{place} has no time. Fill it in, or remove the {table.row_word}.")
    # Rows in the order of their arrival may overtake each other, but not by a second.
    if (backwards := np.diff(time) < (0 if is_sorted else -1)).any():
        raise ValueError(
            f"The time goes backwards at {table.place(backwards.argmax() + 1)}. Sort the rows, or "
            "split the log there."
        )


def _check_commands(table: Table, ctrl: np.ndarray) -> None:
    """Many gaps are a lower rate. A few are a fault."""
    gaps = np.isnan(ctrl).any(axis=1)
    if 0 < gaps.mean() < 0.1 or gaps.sum() == 1:
        place = table.place(gaps.argmax()).capitalize()
        raise ValueError(f"{place} has no ctrl. Fill it in, or remove the {table.row_word}.")
