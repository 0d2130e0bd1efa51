"""An estimator on real hardware: the one loop that `Runtime` and `replay` share."""

import bisect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from holdstep.estimators.base import Estimator, Setup
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel
from holdstep.signals.packets import Packets, receive

Sample = tuple[float, np.ndarray]  # its time, and its (size,) value
Streams = dict[str, tuple[Array, Array]]  # each sensor's sample times and values
_TIME = operator.itemgetter(0)
_SLACK = 1e-6  # seconds; Unix times are rounded to a quarter of this


class OnlineEstimator:
    """Starts at `now` from one sample of every sensor. Then `add` samples as they come, and `tick`.

    `estimate`, `state` and `packets` are those of the last tick, as batches of one.
    """

    def __init__(
        self,
        estimator: Estimator,
        setup: Setup,
        channels: Sequence[Channel],
        samples: dict[str, Sample],
        now: float,
    ) -> None:
        self._estimator = estimator
        self._channels = {channel.name: channel for channel in channels}
        self._waiting: dict[str, list[Sample]] = {name: [] for name in self._channels}
        self._held = dict(samples)
        self._now = now
        self.setup = setup
        self.packets = {name: _holding(first, now, True) for name, first in samples.items()}
        self.state = estimator.init(setup, self.packets)
        self.estimate = estimator.first(setup, self.state, self.packets)

    def add(self, name: str, sample: Sample) -> None:
        bisect.insort(self._waiting[name], sample, key=_TIME)

    def tick(self, now: float, until: float, ctrl: Array) -> None:
        """Move to `now` under `ctrl`, with the samples that their delay lets in by `until`."""
        if not self._estimator.needs_even_ticks:
            self.setup = self.setup.with_dt(now - self._now)
        self._now = now
        self.packets = {name: self._take(name, now, until) for name in self._waiting}
        self.state, self.estimate = self._estimator.update(
            self.setup, self.state, self.packets, ctrl
        )

    def _take(self, name: str, now: float, until: float) -> Packets:
        waiting = self._waiting[name]
        count = bisect.bisect_right(waiting, last_admitted(self._channels[name], until), key=_TIME)
        held = _holding(self._held[name], now, False)
        if not count:
            return held
        times, values = zip(*waiting[:count], strict=True)
        self._held[name] = max(self._held[name], waiting[count - 1], key=_TIME)
        del waiting[:count]
        ages = now - np.array([times])
        arrived = np.ones((1, count), bool)
        return receive(np, held.latest, held.latest_age, np.array([values]), ages, arrived)


def last_admitted(channel: Channel, until: Any) -> Any:
    """The latest sample time that the sensor's delay lets in by `until`."""
    return until - channel.sensor.delays[0] + _SLACK


def _holding(sample: Sample, now: float, arrived: bool) -> Packets:
    value = sample[1][None]
    age = np.array([now - sample[0]])
    return Packets(value[:, None], age[:, None], np.array([[arrived]]), value, age)
