"""A robot's hardware as one object, and its TOML file."""

import dataclasses
import inspect
import os
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from holdstep import checks
from holdstep.signals.commands import Link
from holdstep.signals.parts import PARTS
from holdstep.signals.sensor import Sensor

FORMAT = 2  # 1 has no [randomize]
LARGEST_FILE = 1_000_000  # bytes


@dataclass(frozen=True)
class Profile:
    """The sensors, the link that carries commands, and the estimator that suits them."""

    sensors: tuple[Sensor, ...]
    commands: Link = field(default_factory=Link)
    estimator: str | None = None
    path: str | None = field(default=None, compare=False)  # for error messages
    complete: bool = False  # whether the sensors already hold what the MJCF declares
    optional: bool = False  # whether an estimator may leave some aside, as no user listed them
    randomize: dict[str, Any] = field(default_factory=dict, hash=False)  # what is in doubt

    def __post_init__(self) -> None:
        object.__setattr__(self, "sensors", tuple(self.sensors))
        for sensor in self.sensors:
            if not isinstance(sensor, Sensor):
                raise ValueError(f"sensors must be a list of Sensor, but it holds {sensor!r}.")
        if not isinstance(self.randomize, dict):
            raise ValueError(f"randomize must be a table of ranges, not {self.randomize!r}.")
        names = [sensor.name for sensor in self.sensors]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"Two sensors are named {name!r}. Give each its own name=.")

    def to_dict(self) -> dict[str, Any]:
        """The tables of this profile's file."""
        tables = {
            "format": FORMAT if self.randomize else 1,
            "commands": changed_fields(self.commands),
            "sensors": [changed_fields(s) for s in self.sensors],
        }
        optional = {"estimator": self.estimator, "randomize": self.randomize}
        return tables | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_dict(cls, tables: dict[str, Any], path: str | None = None) -> Profile:
        """From the tables of a TOML profile, whose `path` goes into error messages."""
        for key in tables:
            checks.choose("entry", key, ["format", "estimator", "commands", "sensors", "randomize"])
        if tables.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise ValueError(
                f"It has format {tables['format']!r}, and this holdstep reads up to {FORMAT}. "
                "Upgrade "
                "holdstep."
            )
        entries = tables.get("sensors")
        if not isinstance(entries, list) or not entries:
            raise ValueError(
                "It lists no sensor. Start each with a line [[sensors]], in double brackets."
            )
        sensors = [_entry(f"[[sensors]] entry {k + 1}", _sensor, e) for k, e in enumerate(entries)]
        link = _entry("[commands]", _link, tables.get("commands", {}))
        return cls(
            tuple(sensors),
            link,
            tables.get("estimator"),
            path,
            randomize=tables.get("randomize", {}),
        )


type Sensors = Profile | str | os.PathLike[str] | Sensor | Sequence[Sensor]


def profile_of(sensors: object) -> Profile:
    """From a profile, its TOML file or its tables, a `Sensor`, or a list of either kind."""
    if isinstance(sensors, dict):
        return Profile.from_dict(sensors)
    if isinstance(sensors, list) and sensors and all(isinstance(s, dict) for s in sensors):
        return Profile.from_dict({"sensors": sensors})
    if isinstance(sensors, Profile):
        return sensors
    if isinstance(sensors, str | os.PathLike):
        return read_profile(sensors)
    if isinstance(sensors, Sensor) or (isinstance(sensors, list | tuple) and sensors):
        return Profile((sensors,) if isinstance(sensors, Sensor) else tuple(sensors))
    raise ValueError(
        f"sensors must be 'ideal', 'realistic', a TOML path or a list of Sensor, not {sensors!r}."
    )


def read_profile(path: str | os.PathLike[str]) -> Profile:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(
            f"Unknown sensors {str(path)!r}. Valid: 'ideal', 'realistic', a list of Sensor, or the "
            "path of a TOML profile that exists."
        )
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise ValueError(f"It is larger than the limit of {LARGEST_FILE:,} bytes.")
        return Profile.from_dict(tomllib.loads(file.read_text(encoding="utf-8-sig")), str(file))
    except UnicodeDecodeError:
        raise ValueError(f"{file}: It is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Write numbers with a decimal point and no unit, and text in straight quotes."
        raise ValueError(f"{file}: It is not valid TOML: {error}. {hint}") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _entry(where: str, build: Callable[[dict[str, Any]], Any], table: Any) -> Any:
    try:
        if not isinstance(table, dict):
            raise ValueError(f"It must be a table of keys and values, not {table!r}.")
        return build(dict(table))
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _sensor(table: dict[str, Any]) -> Sensor:
    part: Any = (
        PARTS[checks.choose("part", table.pop("part"), PARTS)] if "part" in table else Sensor
    )
    keys = {*inspect.signature(part).parameters, *inspect.signature(Sensor).parameters, "part"}
    for key in table:
        checks.choose("key", key, sorted(keys - {"fields"}))
    if part is Sensor and "source" not in table:
        raise ValueError('It needs a source, such as source = "qpos", or a part.')
    return part(**table)


def _link(table: dict[str, Any]) -> Link:
    return Link(
        **{
            checks.choose("key", key, inspect.signature(Link).parameters): v
            for key, v in table.items()
        }
    )


def changed_fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = {f: getattr(record, f.name) for f in dataclasses.fields(record)}
    return {f.name: value for f, value in values.items() if value != f.default}
