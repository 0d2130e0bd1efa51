"""Telling cheaply whether a model or a plain object has been changed."""

from collections import deque
from collections.abc import Hashable, Mapping
from types import ModuleType

import mujoco
import numpy as np

# Large, and made by the compiler from files: an edit of these is not followed.
_ASSETS = ("mesh_", "tex_data", "bvh_", "oct_", "skin_", "flex_stiffness", "flex_bending")
_DEPTH = 4


class ModelFingerprint:
    """Call it for a value that is equal to an earlier one unless the model was edited since."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._options = model.opt
        fields = _fields(model) | {f"opt.{k}": v for k, v in _fields(model.opt).items()}
        self._arrays = [
            value.data
            for name, value in fields.items()
            if isinstance(value, np.ndarray) and value.size and not name.startswith(_ASSETS)
        ]
        self._numbers = [k for k, v in _fields(model.opt).items() if isinstance(v, int | float)]

    def __call__(self) -> Hashable:
        return b"".join(self._arrays), *[getattr(self._options, name) for name in self._numbers]


def _fields(record: object) -> dict[str, object]:
    return {name: getattr(record, name) for name in dir(record) if not name.startswith("_")}


def fingerprint(value: object, depth: int = _DEPTH) -> Hashable:
    """Of numbers, arrays, and containers and objects of them, down to `depth` levels."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | np.ndarray | np.generic):
        return np.asarray(value).tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if depth and isinstance(value, Mapping):
        return tuple((key, fingerprint(item, depth - 1)) for key, item in value.items())
    if depth and isinstance(value, list | tuple | set | deque):
        return tuple(fingerprint(item, depth - 1) for item in value)
    plain = hasattr(value, "__dict__") and not (callable(value) or isinstance(value, ModuleType))
    return fingerprint(vars(value), depth - 1) if depth and plain else id(value)
