"""An estimator over a long log, as native code. Importing this imports JAX."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.log_ticks import LogTicks
from holdstep.estimators.online import Streams, last_admitted
from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.in_place import InPlace
from holdstep.physics.reach import Reach, is_users
from holdstep.physics.relay import StagedFlow, relayed
from holdstep.signals.channel import Channel
from holdstep.signals.packets import Packets, first_packets, receive

MOST_SLOTS = 32  # samples of one sensor in a tick
_AT_ONCE = 1024  # ticks
Found = dict[str, Array]


class CompiledReplay:
    """Iterating gives `report` of every tick, in blocks. It raises if it cannot be compiled."""

    def __init__(
        self,
        estimator: Estimator,
        setup: Setup,
        channels: tuple[Channel, ...],
        streams: Streams,
        ticks: LogTicks,
        ctrl: Array,
        report: Callable[[Setup, Any, Estimate], Found],
    ) -> None:
        self._streams = streams
        self._now = ticks.times
        self._ctrl = ctrl
        self._counts = {}  # of each sensor's samples that have been taken in, after each tick
        self._slots = {}
        first = {}
        for channel in channels:
            times, values = streams[channel.name]
            due = ticks.samples_by(times)
            admitted = np.searchsorted(times, last_admitted(channel, ticks.known_at), side="right")
            counts = np.maximum(np.minimum(admitted, due), due[0])
            counts[0] = due[0]
            slots = max(1, int(np.diff(counts).max()))
            if slots > MOST_SLOTS:
                raise ValueError(f"A tick has over {MOST_SLOTS} samples of {channel.name}.")
            self._counts[channel.name] = counts
            self._slots[channel.name] = slots
            held = first_packets(np, values[:1], slots)
            age = ticks.times[0] - times[0]
            first[channel.name] = held._replace(
                age=held.age + age, latest_age=held.latest_age + age
            )
        self._state = estimator.init(setup, first)
        self._first = report(setup, self._state, estimator.first(setup, self._state, first))
        if is_users(estimator):
            Reach(estimator)
        dynamics = relayed(setup.needs_dynamics("replay"))
        traced = dataclasses.replace(setup, flow=StagedFlow(), dynamics=dynamics, _memo={})

        def tick(state: Any, row: tuple[dict[str, Packets], Array, Array]) -> tuple[Any, Found]:
            packets, ctrl, dt = row
            own = traced if estimator.needs_even_ticks else traced.with_dt(dt[0])
            after, estimate = estimator.update(own, state, packets, ctrl)
            return after, report(own, after, estimate)

        self._tick = InPlace(tick, self._state, self._rows(np.array([1])), carries=True)

    def __iter__(self) -> Iterator[Found]:
        yield self._first
        state = self._state
        for start in range(1, len(self._now), _AT_ONCE):
            ticks = np.arange(start, min(start + _AT_ONCE, len(self._now)))
            state, found = self._tick.scan(state, self._rows(ticks))
            yield tree_map(np.copy, found)

    def _rows(self, ticks: Array) -> tuple[dict[str, Packets], Array, Array]:
        packets = {name: self._packets(name, ticks) for name in self._counts}
        return packets, self._ctrl[ticks - 1], self._now[ticks] - self._now[ticks - 1]

    def _packets(self, name: str, ticks: Array) -> Packets:
        times, values = self._streams[name]
        counts = self._counts[name]
        now = self._now[ticks]
        before = counts[ticks - 1]
        held = np.where(before > counts[0], before - 1, 0)
        samples = before[:, None] + np.arange(self._slots[name])
        arrived = samples < counts[ticks, None]
        samples = np.where(arrived, samples, held[:, None])
        ages = now[:, None] - times[samples]
        return receive(np, values[held], now - times[held], values[samples], ages, arrived)
