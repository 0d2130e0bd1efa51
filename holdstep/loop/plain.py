"""Keywords as plain JSON values and back, for run folders, exports and Gymnasium's specs.

What JSON has no form for is a table with one of the keys "$array", "$tuple", "$path", "$name"
(a function or a class) or "$object".
"""

import contextlib
import dataclasses
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from holdstep.checks import resolve
from holdstep.estimators.base import Estimator
from holdstep.estimators.registry import ESTIMATORS, estimator_name, get_estimator
from holdstep.signals.camera import split_cameras
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor


def encode(value: Any, file: Callable[[Any], Any] = lambda path: None) -> Any:
    """`value` in JSON's types. `file` may give a form of its own for any text or path."""
    if isinstance(value, str | os.PathLike):
        return file(value) or (value if isinstance(value, str) else {"$path": os.fspath(value)})
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return {
            "$array": array.ravel().tolist(),
            "dtype": array.dtype.name,
            "shape": list(array.shape),
        }
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {key: encode(item, file) for key, item in value.items()}
    if isinstance(value, Sensor | Profile):
        return (Profile((value,)) if isinstance(value, Sensor) else value).to_dict()
    if type(value) in (list, tuple, range):
        if value and all(isinstance(item, Sensor) for item in value):
            return Profile(tuple(value)).to_dict()
        if (split := split_cameras({"sensors": value})).get("cameras") and split["sensors"]:
            return [encode(item, file) for item in (split["sensors"], *split["cameras"])]
        items = [encode(item, file) for item in value]
        return items if type(value) is list else {"$tuple": items}
    if isinstance(value, Estimator):
        name = estimator_name(value)
        name = name if ESTIMATORS.get(name) is type(value) else name_of(type(value))
        return {"name": name, "parameters": encode(_arguments(value), file)}
    if inspect.isfunction(value) or inspect.isclass(value):
        return {"$name": name_of(value)}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return {"$object": name_of(type(value)), "fields": encode(_arguments(value), file)}
    raise ValueError(
        f"{value!r:.80} cannot be stored. Use numbers, text, arrays, dataclasses and the paths of "
        "files, and define functions at the top of a module."
    )


def for_spec(value: Any) -> Any:
    """`value` as Gymnasium can write it into a spec's JSON, or as it is if it has no such form."""
    with contextlib.suppress(TypeError, ValueError):
        json.dumps(value)
        return value
    with contextlib.suppress(ValueError):
        # An estimator that is no dataclass may hold more than its constructor was given.
        if not isinstance(value, Estimator) or dataclasses.is_dataclass(value):
            return encode(value)
    return value


def decode(value: Any) -> Any:
    """The inverse of `encode`. Anything that it did not write stays as it is."""
    if type(value) is list:
        return [decode(item) for item in value]
    if type(value) is not dict:
        return value
    if "$array" in value:
        return np.array(value["$array"], value["dtype"]).reshape(value["shape"])
    if "$tuple" in value:
        return tuple(decode(value["$tuple"]))
    if "$path" in value:
        return Path(value["$path"])
    if "$name" in value:
        return resolve(value["$name"])
    if "$object" in value:
        kind = resolve(value["$object"])
        if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
            raise ValueError(f"{value['$object']} is no dataclass or named tuple.")
        return kind(**decode(value["fields"]))
    if value.keys() == {"name", "parameters"}:
        return as_estimator(value)
    return {key: decode(item) for key, item in value.items()}


def as_estimator(given: Any) -> Estimator:
    """From an instance, a name, "module:Class", or a table of either with its parameters."""
    if not isinstance(given, dict) and not (isinstance(given, str) and ":" in given):
        return get_estimator(given)
    table = dict(given) if isinstance(given, dict) else {"name": given}
    name = str(table.pop("name", ""))
    parameters = decode(table["parameters"] if table.keys() == {"parameters"} else table)
    kind = resolve(name) if ":" in name else ESTIMATORS.get(name)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise ValueError(
            f"Unknown estimator {name!r}. Valid: {', '.join(ESTIMATORS)}, or module:Class."
        )
    try:
        return kind(**parameters)
    except TypeError as error:
        raise ValueError(f"Estimator {name!r} does not take {parameters}: {error}.") from None


def name_of(thing: Any) -> str:
    """The "module:name" by which another program imports a function or a class."""
    name = f"{thing.__module__}:{getattr(thing, '__qualname__', '<unnamed>')}"
    if "<" in name or thing.__module__ == "__main__" or resolve(name) is not thing:
        raise ValueError(
            f"{name} cannot be stored, because no other program could import it. Define it at the "
            "top of a module."
        )
    return name


def _arguments(thing: Any) -> dict[str, Any]:
    """What builds `thing` again: its constructor's parameters, from attributes of those names."""
    parameters = inspect.signature(type(thing)).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if missing := [name for name in names if not hasattr(thing, name)]:
        raise ValueError(
            f"{type(thing).__name__} cannot be stored, because it does not keep its argument "
            f"{missing[0]!r}. Make it a dataclass, or set self.{missing[0]}."
        )
    return {name: getattr(thing, name) for name in names}
