"""Checks of users' values, with errors that name the value and the valid choices."""

import difflib
import math
import numbers
import pkgutil
from collections.abc import Iterable
from typing import Any

Range = tuple[float, float]


def choose(what: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is among `choices`."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    near = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint} Valid: {', '.join(choices) or 'none'}.")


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
