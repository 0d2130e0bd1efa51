"""All that a user's code can read besides its arguments, which compiling it would freeze."""

import builtins
import collections
import dis
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

import mujoco
import numpy as np

MOST_VALUES = 5000
_LIBRARIES = {"numpy", "jax", "jaxlib", "math", "mujoco", "holdstep", "collections", "abc"}
_LIBRARIES |= {"_collections"}
_LIBRARIES |= {"functools", "itertools", "operator", "_operator", "typing", "dataclasses"}
_FIXED = (type(None), bool, int, float, complex, str, bytes, slice, range, PurePath, enum.Enum)
_FIXED += (np.generic, np.dtype, np.ufunc, mujoco.MjModel, mujoco.MjSpec)  # type: ignore[assignment]
_IMPURE = {"print", "open", "input", "eval", "exec", "globals", "vars", "setattr", "breakpoint"}
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "pop", "setdefault"}
_SET_UP = {"load", "bind", "realistic", "labels", "draw", "check", "drawback"}


class Unwatchable(ValueError):
    """The code has a side effect, or reads something whose changes cannot be seen."""


class Reach:
    """Follows the attributes of `roots`, and the globals and closures of their functions."""

    def __init__(self, *roots: object) -> None:
        self._readers: list[Callable[[], Iterable[Any]]] = []
        self._arrays: list[np.ndarray] = []
        self._seen: dict[int, Any] = {}
        self._writes = False
        self._has_mutables = False
        pending = list(roots)
        while pending:
            thing = pending.pop()
            if id(thing) not in self._seen and not isinstance(thing, _FIXED):
                self._seen[id(thing)] = thing
                pending += self._parts(thing)
            if len(self._seen) + len(pending) > MOST_VALUES:
                raise Unwatchable(f"it can read more than {MOST_VALUES:,} values")
        if self._writes and self._has_mutables:
            raise Unwatchable("it may write to a list or a dict that outlives the call")
        self._values = self._read()
        self._bytes = [array.tobytes() for array in self._arrays]

    def has_changed(self) -> bool:
        now = self._read()
        if len(now) != len(self._values) or not all(map(operator.is_, now, self._values)):
            return True
        return [array.tobytes() for array in self._arrays] != self._bytes

    def _read(self) -> list[Any]:
        return list(itertools.chain.from_iterable(read() for read in self._readers))

    def _watched(self, read: Callable[[], Iterable[Any]]) -> list[Any]:
        self._readers.append(read)
        return list(read())

    def _named(self, namespace: Any, names: Iterable[str]) -> list[Any]:
        return self._watched(functools.partial(map, namespace.get, list(names)))

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, tuple | frozenset):
            return thing
        if isinstance(thing, np.ndarray) and thing.dtype != object:
            self._arrays.append(thing)
            return ()
        if isinstance(thing, dict | list | set | collections.deque):
            self._has_mutables = True
            return self._watched(thing.values if isinstance(thing, dict) else thing.__iter__)
        if isinstance(thing, types.MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, staticmethod | classmethod):
            return (thing.__func__,)
        if isinstance(thing, property):
            return (thing.fget,)
        if isinstance(thing, functools.partial):
            return thing.func, *thing.args, *thing.keywords.values()
        if isinstance(thing, types.ModuleType):  # `_of_function` has taken its attributes
            return ()
        is_code = isinstance(thing, type) or (callable(thing) and hasattr(thing, "__name__"))
        home = str(getattr(thing if is_code else type(thing), "__module__", None))
        if isinstance(thing, type) and home.startswith("holdstep.tasks"):
            return self._of_class(thing)
        if is_code and (_is_library(home) or home == "builtins"):
            return ()
        if isinstance(thing, type):
            return self._of_class(thing)
        if isinstance(thing, types.FunctionType):
            return self._of_function(thing)
        if not is_code and hasattr(thing, "__dict__") and not getattr(thing, "__slots__", ()):
            return [type(thing), *self._watched(vars(thing).values)]
        if isinstance(thing, types.GetSetDescriptorType) or (
            _is_library(home) and not callable(thing) and home != "mujoco._structs"
        ):
            return ()
        raise Unwatchable(f"it uses {getattr(thing, '__name__', type(thing).__name__)}, of {home}")

    def _of_class(self, kind: type) -> list[Any]:
        def is_used(name: str) -> bool:
            hidden = name.startswith(("__", "_abc_", "_field")) and name != "__call__"
            return not hidden and name not in _SET_UP

        return [*kind.__bases__, *self._named(vars(kind), filter(is_used, vars(kind)))]

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        shared = function.__code__.co_freevars
        for step in steps:
            stores = step.opname in ("STORE_GLOBAL", "STORE_ATTR")
            if stores or (step.opname == "STORE_DEREF" and step.argval in shared):
                raise Unwatchable(f"{function.__name__} assigns to {step.argval}")
        if calls := {
            n for n in loaded & _IMPURE if function.__globals__.get(n, builtins) is builtins
        }:
            raise Unwatchable(f"{function.__name__} calls {min(calls)}")
        self._writes |= bool(names & _MUTATORS) or any(s.opname == "STORE_SUBSCR" for s in steps)
        cells = function.__closure__ or ()
        found = self._named(function.__globals__, loaded)
        found += self._watched(lambda: [cell.cell_contents for cell in cells])
        found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        found += [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        modules = set()
        for thing in found:  # it grows, with what the function may read of modules
            if isinstance(thing, types.ModuleType) and thing not in modules:
                modules.add(thing)
                if not _is_library(thing.__name__):
                    found += self._named(vars(thing), names)
                elif thing is np and "random" in names:
                    raise Unwatchable(f"{function.__name__} draws from np.random")
        return found


def _is_library(module: str) -> bool:
    """Of those whose functions depend on their arguments alone."""
    return module.partition(".")[0] in _LIBRARIES and not module.startswith("numpy.random")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def is_users(thing: object) -> bool:
    return not type(thing).__module__.startswith("holdstep.")
