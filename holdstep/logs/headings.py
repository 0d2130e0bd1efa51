"""A column's heading: its name, however it is written, and any unit that it gives."""

import re
from typing import NamedTuple

from holdstep.logs.units import parse_unit

_BRACKETS = re.compile(r"[(\[]([^)\]]*)[)\]]\s*$")
_WORDS = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-zµμ°%]+)\d*|\d+")


def key_of(text: str) -> str:
    """Without case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", text.casefold())


class Heading(NamedTuple):
    """`bare` is `key` without an ending that may be a unit, as in time_ms, and `suffix` is that."""

    text: str
    key: str
    unit: str | None  # in brackets
    bare: str
    suffix: str | None

    @classmethod
    def of(cls, text: str) -> Heading:
        brackets = _BRACKETS.search(text)
        if brackets and not brackets[1].strip().isdigit():  # an index in brackets is of the name
            key = key_of(text[: brackets.start()])
            return cls(text, key, brackets[1].strip() or None, key, None)
        words = list(_WORDS.finditer(text))
        for word in words[1:][-3:]:
            suffix = re.sub("_(per_)?", "/", text[word.start() :])
            if parse_unit(suffix):
                return cls(text, key_of(text), None, key_of(text[: word.start()]), suffix)
        return cls(text, key_of(text), None, key_of(text), None)

    def factor(self, si: str | None, names: set[str]) -> float:
        """What turns this column into the unit `si`, or into whichever SI unit for None.

        An ending that belongs to one of `names`, the model's own, is no unit.
        """
        text = self.stated_unit(si, names)
        if text is None:
            return 1.0
        unit = parse_unit(text)
        if unit is None or unit.si == "?" or si not in (None, unit.si):
            wanted = f"in {si}" if si else "in SI units" if si is None else "a pure number"
            raise ValueError(
                f"Column {self.text!r} is in {text!r}, and must be {wanted} or in a unit that "
                "converts to that. Convert it, or correct the heading."
            )
        return unit.factor

    def stated_unit(self, si: str | None, names: set[str]) -> str | None:
        if self.suffix is None:
            return self.unit
        if any(self.key.endswith(name) and len(name) >= len(key_of(self.suffix)) for name in names):
            return None
        unit = parse_unit(self.suffix)
        # A lone letter that does not fit, as in sensor_g for an angle, is part of the name.
        return None if len(self.suffix) == 1 and unit and unit.si != si else self.suffix
