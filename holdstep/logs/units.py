"""The units that a log's headings may name, and their factors to SI."""

import math
import re
from typing import NamedTuple

from holdstep.signals.parts import GRAVITY


class Unit(NamedTuple):
    si: str  # the SI unit of the same quantity; empty for a pure number, and "?" if there is none
    factor: float


_DEGREE = math.pi / 180
_SPELLINGS = {
    Unit("", 1.0): "- none unitless",
    Unit("s", 1.0): "s sec secs second seconds",
    Unit("s", 1e-3): "ms msec msecs millis millisec millisecond milliseconds",
    Unit("s", 1e-6): "us usec usecs micros microsec microsecond microseconds",
    Unit("s", 1e-9): "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
    Unit("s", 60.0): "min minute minutes",
    Unit("rad", 1.0): "rad rads radian radians",
    Unit("rad", 1e-3): "mrad",
    Unit("rad", _DEGREE): "deg degs degree degrees ° º",
    Unit("rad", 1e-3 * _DEGREE): "mdeg",
    Unit("rad", 2 * math.pi): "rev revs turn turns revolutions rotations",
    Unit("m", 1.0): "m meter meters metre metres",
    Unit("m", 1e-2): "cm",
    Unit("m", 1e-3): "mm",
    Unit("m", 0.0254): "inch inches",
    Unit("rad/s", _DEGREE): "dps",
    Unit("rad/s", 1e-3 * _DEGREE): "mdps",
    Unit("rad/s", 2 * math.pi / 60): "rpm",
    Unit("m/s", 1.0): "mps",
    Unit("m/s²", 1.0): "mps2 mss",
    Unit("m/s²", GRAVITY): "g",
    Unit("m/s²", 1e-3 * GRAVITY): "mg",
    Unit("N", 1.0): "n newton newtons",
    Unit("N", 1e-3): "mn",
    Unit("N", 1e3): "kn",
    Unit("N m", 1.0): "nm",
    Unit("N m", 1e-3): "mnm nmm",
    Unit("N m", 1e-2): "ncm",
    Unit("T", 1.0): "tesla",
    Unit("T", 1e-6): "ut",
    Unit("T", 1e-4): "gauss",
    Unit("?", math.nan): "count counts cnt tick ticks step steps raw lsb adc pwm pct percent % ma",
}
_UNITS = {text: unit for unit, texts in _SPELLINGS.items() for text in texts.split()}
_PER_SECOND = re.compile(r"(.+?)(?:/|per)(?:s|sec|second)(2|/s|/sec)?|(.+?)s-(1|2)")


def parse_unit(text: str) -> Unit | None:
    """None if it is no unit that is known here."""
    text = text.casefold().translate(str.maketrans("\u03bc²⁻¹", "u2-1", " ^·⋅*."))
    if text == "n-m":
        text = "nm"
    if text in _UNITS:
        return _UNITS[text]
    rate = _PER_SECOND.fullmatch(text)
    if not rate or (top := _UNITS.get(rate[1] or rate[3])) is None:
        return None
    squared = rate[2] or rate[4] == "2"
    return top if top.si == "?" else Unit(top.si + ("/s²" if squared else "/s"), top.factor)
