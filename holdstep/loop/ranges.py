"""The range of each draw of a `randomize` key, from one range for all or from ranges by name."""

import fnmatch
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks


class Ranges(NamedTuple):
    low: np.ndarray  # with an entry for each draw, like the next
    high: np.ndarray


def ranges_for(
    kind: str, given: Any, owners: list[str], able: np.ndarray, neutral: float, least: float
) -> Ranges:
    """`owners` names each draw's part of the model, and `able` says where a draw has an effect.

    In a dict, a name may have the shell's wildcards, and later names replace earlier ones.
    """
    what = f"randomize[{kind!r}]"
    if not isinstance(given, dict):
        return Ranges(*(np.full(len(owners), end) for end in checks.span(what, given, least)))
    if not given:
        raise ValueError(f"{what} is empty. Give a (low, high) pair, or such pairs by name.")
    ends = np.full((2, len(owners)), neutral)
    valid = dict.fromkeys(name for name, acts in zip(owners, able, strict=True) if acts)
    for pattern, span in given.items():
        matched = [
            name for name in valid if name == pattern or fnmatch.fnmatchcase(name, str(pattern))
        ]
        if not matched:
            checks.choose(f"name in {what}", pattern, valid)
        ends[:, np.isin(owners, matched)] = np.c_[
            checks.span(f"{what}[{pattern!r}]", span, least)
        ].T
    return Ranges(*ends)
