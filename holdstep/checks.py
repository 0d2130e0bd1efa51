"""Checks of users' values, with errors that name the value and the valid choices."""

import difflib
import math
import numbers
import os
import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

Range = tuple[float, float]


def choose(what: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is among `choices`."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    near = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint} Valid: {', '.join(choices) or 'none'}.")


class UnknownKeywordError(ValueError, TypeError):
    """It is a TypeError too, and has Python's wording, since some libraries probe for that."""


def keyword(owner: str, name: str, known: Iterable[str]) -> None:
    """Refuse a keyword that is not among `known`."""
    try:
        choose("keyword", name, dict.fromkeys(known))
    except ValueError as error:
        advice = str(error).partition(". ")[2]
        raise UnknownKeywordError(
            f"{owner} got an unexpected keyword argument {name!r}. {advice}"
        ) from None


def number(what: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a finite float in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{what} must be a number in SI units, such as 0.02, not {value!r}.")
    if not (math.isfinite(value) and low <= float(value) <= high):
        bounds = f"between {low:g} and {high:g}" if high < math.inf else f"{low:g} or more"
        raise ValueError(f"{what} must be finite and {bounds}, not {value}.")
    return float(value)


def positive(what: str, value: Any) -> float:
    """Return `value` as a finite float above zero."""
    if number(what, value, -math.inf) <= 0:
        raise ValueError(f"{what} must be above 0, not {value}.")
    return float(value)


def count(what: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{what} must be a whole number, {low} or more, not {value!r}.")
    if not low <= int(value) <= high:
        bounds = f"between {low} and {high:,.0f}" if high < math.inf else f"{low} or more"
        raise ValueError(f"{what} must be {bounds}, not {value}.")
    return int(value)


def span(what: str, value: Any, low: float = 0.0) -> Range:
    """Return a number or a (low, high) pair as a pair."""
    pair = list(value) if isinstance(value, tuple | list) else [value, value]
    if len(pair) != 2 or number(what, pair[0], low) > number(what, pair[1], low):
        raise ValueError(f"{what} must be a number or a (low, high) pair, not {value!r}.")
    return float(pair[0]), float(pair[1])


def number_or_span(what: str, value: Any) -> float | Range:
    """Return a number as a float, and a (low, high) pair as a pair."""
    low, high = span(what, value)
    return low if low == high else (low, high)


def delay(what: str, seconds: float, longest: float, bound: str) -> None:
    """Refuse a delay beyond `longest`, which most often means that it was given in milliseconds."""
    if seconds > longest:
        raise ValueError(
            f"{what} is {seconds:g} s, which is longer than {bound} ({longest:g} s). Delays are in "
            f"seconds: for {seconds:g} ms, write {seconds / 1000:g}."
        )


def resolve(name: str) -> Any:
    """The object that "module:name" stands for."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot load {name!r}: {error}. It is read as module:name, and the module must be in "
            "the working folder or on PYTHONPATH."
        ) from None


def finite(what: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return `value` as a new array of finite floats. One number stands for a vector of one."""
    wanted = "finite numbers" if shape is None else f"{math.prod(shape)} finite numbers"
    try:
        array = np.array(value, float, ndmin=len(shape or ()))
    except TypeError, ValueError:
        array = np.array(np.nan)
    if not np.isfinite(array).all() or shape not in (None, array.shape):
        raise ValueError(f"{what} must be {wanted}, not {value!r}.")
    return array


def action(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `value` as finite floats of this shape."""
    try:
        array = np.asarray(value, float)
    except TypeError, ValueError:
        raise ValueError(f"The action must be numbers of shape {shape}, not {value!r}.") from None
    if array.shape != shape:
        raise ValueError(f"The action has shape {array.shape}, and must have shape {shape}.")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"The action is {array[where]} at index {where}. Every entry must be finite, with no "
            "NaN."
        )
    return array


def is_file(text: str | os.PathLike[str]) -> bool:
    """Whether any text, however long or odd, is the path of a file."""
    return os.path.isfile(Path(text).expanduser())  # noqa: PTH113 - pathlib's raises for some
