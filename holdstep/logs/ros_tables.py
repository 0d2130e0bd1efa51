"""The topics of a ROS 1 or ROS 2 bag, or of an MCAP file."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from tqdm import tqdm

from holdstep.logs.table import Table
from holdstep.signals.channel import named_sensors, sensor_kind

MOST_MESSAGES = 2_000_000
_KINDS = ("JointState", "Imu", "Float64MultiArray")
_IMU_FIELDS = {
    "gyro": "angular_velocity",
    "accelerometer": "linear_acceleration",
    "framequat": "orientation",
}
Message = tuple[str, int, Any]  # the topic, the nanoseconds at which it was recorded, and itself


def read_bag(path: Path, model: mujoco.MjModel, given: dict[str, list[str]]) -> list[Table]:
    """A table for each topic. `given` may name the topic of one of the model's IMU sensors."""
    rows = defaultdict(list)
    others: set[str] = set()
    messages = (_mcap_messages if path.suffix == ".mcap" else _bag_messages)(path, others)
    try:
        for count, (topic, recorded, message) in enumerate(
            tqdm(messages, path.name, leave=False, unit=" messages", disable=None)
        ):
            if count == MOST_MESSAGES:
                raise ValueError(f"it has more than the limit of {MOST_MESSAGES:,} messages")
            rows[topic].append(_row(message, recorded / 1e9))
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = str(error) or type(error).__name__
        raise ValueError(f"It cannot be read as a whole bag: {cause}.") from None
    if not rows:
        topics = ", ".join(sorted(others)) or "none"
        raise ValueError(f"It has no topic of {', '.join(_KINDS)}. It has: {topics}.")
    imus = [topic for topic in rows if "angular_velocity_x" in rows[topic][0]]
    tables = []
    for topic, found in rows.items():
        keys = dict.fromkeys(key for row in found for key in row)
        columns = {key: np.array([row.get(key, np.nan) for row in found]) for key in keys}
        if topic in imus:
            columns = _as_sensors(columns, _imu_sensors(model, topic, imus, given))
        tables.append(Table.of(topic, columns, "message"))
    return tables


def _is_wanted(kind: str, topic: str, others: set[str]) -> bool:
    others.add(f"{topic} ({kind})")
    return kind.rpartition("/")[2] in _KINDS


def _bag_messages(path: Path, others: set[str]) -> Iterator[Message]:
    with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
        wanted = [c for c in reader.connections if _is_wanted(c.msgtype, c.topic, others)]
        for connection, recorded, raw in reader.messages(wanted) if wanted else ():
            yield connection.topic, recorded, reader.deserialize(raw, connection.msgtype)


def _mcap_messages(path: Path, others: set[str]) -> Iterator[Message]:
    decoders = {
        "cdr": get_typestore(Stores.LATEST).deserialize_cdr,
        "ros1": get_typestore(Stores.ROS1_NOETIC).deserialize_ros1,
    }
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            if schema and _is_wanted(schema.name, channel.topic, others):
                if (encoding := channel.message_encoding) not in decoders:
                    raise ValueError(f"{channel.topic} is encoded as {encoding}, and not by ROS")
                package, *_, kind = schema.name.split("/")
                decoded = decoders[encoding](message.data, f"{package}/msg/{kind}")
                yield channel.topic, message.log_time, decoded


def _row(message: Any, recorded: float) -> dict[str, float]:
    if hasattr(message, "data"):
        return {"time": recorded} | {f"data[{k}]": x for k, x in enumerate(message.data)}
    stamp = message.header.stamp
    row = {"time": stamp.sec + stamp.nanosec / 1e9 or recorded, "arrival": recorded}
    if hasattr(message, "name"):
        for field in ("position", "velocity", "effort"):
            values = getattr(message, field)
            if len(values) and len(message.name) not in (0, len(values)):
                raise ValueError(f"a JointState has {len(values)} of {field} for {message.name}")
            labels = message.name or range(len(values))
            row |= {f"{field}_{label}": x for label, x in zip(labels, values, strict=False)}
        return row
    for field in _IMU_FIELDS.values():
        vector = getattr(message, field)
        values = {f"{field}_{a}": getattr(vector, a) for a in "wxyz" if hasattr(vector, a)}
        is_absent = getattr(message, f"{field}_covariance")[0] == -1
        is_absent |= field == "orientation" and not any(values.values())
        row |= dict.fromkeys(values, np.nan) if is_absent else values
    return row


def _imu_sensors(
    model: mujoco.MjModel, topic: str, topics: list[str], given: dict[str, list[str]]
) -> dict[str, str]:
    """The fields of this topic by the names of the model's sensors that stand for them."""
    sites: dict[int, dict[str, str]] = defaultdict(dict)
    for name in named_sensors(model):
        i = model.sensor(name).id
        kind = sensor_kind(model, i)
        on_site = model.sensor_objtype[i] == int(mujoco.mjtObj.mjOBJ_SITE)
        if kind in _IMU_FIELDS and on_site and model.sensor_refid[i] < 0:
            sites[model.sensor_objid[i]][name] = _IMU_FIELDS[kind]
    imus = [own for own in sites.values() if set(own.values()) != {"orientation"}]
    chosen = {given[name][0]: own for own in imus for name in own.keys() & given.keys()}
    if chosen.keys() & set(topics) or not imus:
        return chosen.get(topic, {})
    if len(imus) > 1 or len(topics) > 1:
        raise ValueError(
            f"The model has {len(imus)} IMUs, and the bag has {', '.join(topics)}. Say which is "
            f"which, as in --columns {next(iter(imus[0]))}={topic}."
        )
    return imus[0]


def _as_sensors(columns: dict[str, np.ndarray], sensors: dict[str, str]) -> dict[str, np.ndarray]:
    return {key: columns[key] for key in ("time", "arrival")} | {
        name + key.removeprefix(field): values
        for name, field in sensors.items()
        for key, values in columns.items()
        if key.startswith(field) and np.isfinite(values).any()
    }
