"""What the controller's computer receives from one sensor in one tick."""

from types import ModuleType
from typing import NamedTuple

from holdstep.physics.arrays import Array, pick


class Packets(NamedTuple):
    """Slots for the packets of one tick, oldest sample first, and the newest reading so far.

    Sample times are given as ages, in seconds before now: those stay exact in float32.
    """

    value: Array  # (n, slots, size)
    age: Array  # (n, slots)
    arrived: Array  # (n, slots): whether the slot holds a packet
    latest: Array  # (n, size): an older packet never replaces it
    latest_age: Array  # (n,)


def first_packets(xp: ModuleType, value: Array, slots: int = 1) -> Packets:
    """A sample (n, size) of this instant, as the only packet."""
    age = xp.zeros((len(value), slots))
    return Packets(
        value[:, None].repeat(slots, axis=1), age, age + xp.arange(slots) == 0, value, age[:, 0]
    )


def silence(last: Packets, dt: float) -> Packets:
    """The next tick's, if none arrives."""
    return last._replace(arrived=last.arrived & False, latest_age=last.latest_age + dt)


def receive(
    xp: ModuleType, latest: Array, latest_age: Array, value: Array, age: Array, arrived: Array
) -> Packets:
    """Take in this tick's packets. `latest_age` is the held reading's age as of now."""
    ages = xp.where(arrived, age, xp.inf)
    newest = ages.argmin(axis=1)
    newest_age = pick(xp, ages, newest)
    newer = newest_age <= latest_age
    latest = xp.where(newer[:, None], pick(xp, value, newest), latest)
    return Packets(value, age, arrived, latest, xp.where(newer, newest_age, latest_age))
