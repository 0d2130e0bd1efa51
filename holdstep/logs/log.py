"""A log: the streams of one recording, on one time line."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.logs.streams import Request, Stream, holds_commands, streams_of
from holdstep.logs.table import Table
from holdstep.loop.describe import state_entries
from holdstep.loop.factors import names_of
from holdstep.physics.manifold import SLIDE, joint_name
from holdstep.physics.model import actuator_of_ctrl
from holdstep.signals.channel import bind
from holdstep.signals.sensor import Sensor


class Log(NamedTuple):
    """In SI units, with the commands as `ctrl`."""

    name: str
    time: np.ndarray
    readings: dict[str, np.ndarray]  # with NaN in rows that have no sample
    actions: np.ndarray | None  # held from each row
    sensors: tuple[Sensor, ...]  # one for each of the readings
    streams: dict[str, Stream]  # as they were read, by "ctrl" or the sensor's name

    def mapping(self, model: mujoco.MjModel) -> list[list[str]]:
        """Rows of a stream's name, one of its entries, and where that was read."""
        rows = []
        for name, stream in self.streams.items():
            entries = ["time", *_entry_names(model, stream)]
            rows += [
                [name, entry, f"{stream.source}: {column}"]
                for entry, column in zip(entries, stream.columns, strict=True)
            ]
        return rows


def _entry_names(model: mujoco.MjModel, stream: Stream) -> list[str]:
    if stream.sensor is None:
        actuators = names_of(model, "actuator")
        return [actuators[i] for i in actuator_of_ctrl(model)]
    channel = bind(model, stream.sensor)
    if not channel.reads_state:
        return [str(k) for k in range(channel.space.size)]
    entries = state_entries(model)
    return [entries[column].name for column in channel.columns]


def joined(name: str, tables: list[Table], request: Request) -> Log:
    """Each command holds until the next, and the rows before the first are left out."""
    streams = _streams(tables, request)
    if len(tables) == 1:
        time = next(iter(streams.values())).time
        rows = dict.fromkeys(streams, np.arange(len(time)))
    else:
        _check_one_clock(list(streams.values()))
        time = np.unique(np.concatenate([stream.time for stream in streams.values()]))
        rows = {key: np.searchsorted(time, stream.time) for key, stream in streams.items()}
    readings = {}
    for key, stream in streams.items():
        readings[key] = np.full((len(time), stream.values.shape[1]), np.nan)
        readings[key][rows[key]] = stream.values
    actions = readings.pop("ctrl", None)
    if actions is not None:
        latest = np.where(np.isfinite(actions), np.arange(len(time))[:, None], 0)
        actions = np.take_along_axis(actions, np.maximum.accumulate(latest), axis=0)
        kept = np.isfinite(actions).all(axis=1)
        if kept.sum() < 2:
            raise ValueError(f"The columns {streams['ctrl'].columns[1:]} hold no whole command.")
        time = time[kept]
        actions = actions[kept]
        readings = {key: values[kept] for key, values in readings.items()}
    sensors = tuple(stream.sensor for stream in streams.values() if stream.sensor)
    return Log(name, time, readings, actions, sensors, streams)


def _streams(tables: list[Table], request: Request) -> dict[str, Stream]:
    sources = [table.source for table in tables]
    of_commands = [t for t in tables if holds_commands(t, request, sources)]
    found = []
    for table in tables:
        try:
            found += streams_of(table, request, sources)
        except ValueError as error:
            raise ValueError(f"In {table.source}: " * (len(tables) > 1) + str(error)) from None
    if of_commands:  # another table's torques are then measurements
        found = [s for s in found if s.sensor or s.source in {t.source for t in of_commands}]
    if not request.sensors:
        found = [part for stream in found for part in _by_timing(request.model, stream)]
    streams: dict[str, Stream] = {}
    for stream in found:
        stream = _named_apart(stream, streams)
        streams[str(stream.sensor.name) if stream.sensor else "ctrl"] = stream
    wanted = [str(s.name) for s in request.sensors] + ["ctrl"] * bool(of_commands)
    wanted += [name for name in request.columns if name != "time"]
    wanted += ["qpos"] * (not streams.keys() - {"ctrl"})
    for name in (name for name in wanted if name not in streams):
        among = "; ".join(
            f"{t.source}: " * (len(tables) > 1) + ", ".join(t.headings)
            for t in (of_commands if name == "ctrl" and of_commands else tables)
        )
        raise ValueError(
            f"No columns were found for {name!r} among: {among}. Name them, as in --columns "
            f"{name}=a,b."
        )
    return streams


def _by_timing(model: mujoco.MjModel, stream: Stream) -> Iterator[Stream]:
    """Joints that never come in the same row, as an arm's and its gripper's, are two sensors."""
    sensor = stream.sensor
    present = np.isfinite(stream.values)
    if sensor is None or sensor.source not in ("qpos", "qvel") or present.all(axis=1).any():
        if sensor is None or sensor.name != "qvel" or present.any():
            yield stream
        return
    joints = [j for j in range(model.njnt) if model.jnt_type[j] >= SLIDE]
    names = np.array(sensor.joints or [joint_name(model, j) for j in joints])
    if len(names) != present.shape[1]:
        yield stream
        return
    groups = np.unique(present, axis=1, return_inverse=True)[1]
    for group in dict.fromkeys(groups[present.any(axis=0)]):
        own = groups == group
        yield stream._replace(
            sensor=dataclasses.replace(sensor, joints=names[own].tolist()),
            values=stream.values[:, own],
            columns=[stream.columns[0], *np.array(stream.columns[1:])[own].tolist()],
        )


def _named_apart(stream: Stream, others: dict[str, Stream]) -> Stream:
    """A second sensor of other joints gets a name of its own. Any other second one is refused."""
    sensor = stream.sensor
    name = str(sensor.name) if sensor else "ctrl"
    if name not in others:
        return stream
    alike = [o for o in others.values() if sensor and o.sensor and o.sensor.source == name]
    taken = [o.sensor.joints if o.sensor else None for o in alike]
    if sensor and sensor.joints and all(j and set(j).isdisjoint(sensor.joints) for j in taken):
        return stream._replace(sensor=dataclasses.replace(sensor, name=f"{name}_{len(alike) + 1}"))
    raise ValueError(
        f"Both {others[name].source} and {stream.source} hold {name!r}. Choose one, as in "
        f"--columns {name}={stream.source}, or put each recording's files in a folder of their own."
    )


def _check_one_clock(streams: list[Stream]) -> None:
    late = max(streams, key=lambda stream: stream.time[0])
    early = min(streams, key=lambda stream: stream.time[-1])
    if late.time[0] >= early.time[-1]:
        raise ValueError(
            f"{early.source} ends at {early.time[-1]:.12g} s, and {late.source} begins at "
            f"{late.time[0]:.12g} s. Stamp both by one clock."
        )
