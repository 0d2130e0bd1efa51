"""The sensor and command stages of the tick, run on a foreign env's flat arrays."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.physics.arrays import HOST, Array
from holdstep.physics.manifold import Manifold
from holdstep.signals.channel import Channel
from holdstep.signals.clock import Clock
from holdstep.signals.commands import CommandPath, Link
from holdstep.signals.sensing import Readings, Sensing
from holdstep.signals.sensor import Sensor
from holdstep.tasks.layout import Layout

LONGEST_DELAY = 10_000  # ticks


class Site(NamedTuple):
    """What a stage knows of the env under it."""

    clock: Clock  # of one substep a tick
    horizon: int | None  # ticks in an episode
    stream: int
    layout: Layout
    whole: np.ndarray  # (size,): the entries that must not be interpolated, as an image's
    groups: np.ndarray  # (size,): entries with the same number are sampled together
    noise: np.ndarray  # (size,): the noise that inner wrappers add
    timing: np.ndarray  # (size, 3): their least and greatest delay, and longest gap between samples
    measured: np.ndarray  # (size,): False for an entry that an inner SensorModel leaves out
    action_delay: float  # of inner wrappers
    env: Any  # the one that is wrapped

    def entries(self, what: str, given: Any, part: str = "obs") -> np.ndarray:
        """Flat indices, from indices in the observation or in a part, or from a dict of those."""
        if isinstance(given, dict):
            return np.concatenate([self.entries(what, given[name], name) for name in given])
        names = ["obs", *filter(None, self.layout.shapes)]
        checks.choose("part of the foreign env's observation", part, names)
        span = np.arange(self.layout.size)[self.layout.columns.get(part, slice(None))]
        if given is None or isinstance(given, slice):
            return span[given or slice(None)]
        listed = np.atleast_1d(given).tolist()
        return span[[checks.count(f"Each of {what}", k, 0, len(span) - 1) for k in listed]]

    def check_delay(self, delay: float) -> None:
        longest = min(self.horizon or LONGEST_DELAY, LONGEST_DELAY) * self.clock.dt
        checks.delay(
            "The delay",
            delay,
            longest,
            "the episode" if self.horizon and self.horizon <= LONGEST_DELAY else "the limit",
        )


class Signal(NamedTuple):
    value: Array  # (n, size)
    age: Array  # (n, size), in seconds


class Stage:
    """A pure pair over batches. This one passes everything through."""

    keeps_bounds = True  # whether observations stay inside the space
    commands = False  # whether it acts on actions

    def __init__(self, site: Site) -> None:
        self.site = site  # as the next wrapper finds it

    def init(self, keys: Array, signal: Signal) -> tuple[Any, Signal]:
        return None, signal

    def update(self, state: Any, keys: Array, tick: Array, signal: Signal) -> tuple[Any, Signal]:
        return state, signal

    def command(self, state: Any, keys: Array, tick: Array, action: Array) -> tuple[Any, Array]:
        return state, action


class _Stepwise(Manifold):
    """Plain numbers, of which those marked `held` keep their last value between ticks."""

    def __init__(self, held: np.ndarray) -> None:
        super().__init__(len(held))
        self._held = held

    def interpolate(self, xp: ModuleType, start: Array, end: Array, fraction: Array) -> Array:
        return start + np.where(self._held, np.floor(fraction + 1e-9), fraction) * (end - start)


class Measuring(Stage):
    """Sensors on the observation's entries. An entry that no sensor lists reads zero."""

    def __init__(self, site: Site, sensors: tuple[Sensor, ...]) -> None:
        groups = site.groups.copy()
        noise = site.noise.copy()
        timing = site.timing.copy()
        listed = np.zeros(site.layout.size, bool)
        self._channels = []
        for k, sensor in enumerate(sensors):
            site.check_delay(sensor.longest_delay)
            what = f"the joints of sensor {sensor.name!r}"
            columns = site.entries(what, sensor.joints, sensor.source)
            channel = Channel(sensor, "qvel", columns, _Stepwise(site.whole[columns]), columns)
            groups[columns] = groups[columns] * (len(sensors) + 1) + k + 1
            noise[columns] = np.hypot(noise[columns], channel.noise)
            timing[columns] += (
                sensor.delays[0],
                sensor.longest_delay,
                1 / (sensor.rate_hz or np.inf),
            )
            listed[columns] = True
            self._channels.append(channel)
        measured = site.measured & listed
        super().__init__(
            site._replace(groups=groups, noise=noise, timing=timing, measured=measured)
        )
        self._sensing = Sensing(HOST, tuple(self._channels), site.clock, site.stream)
        self.keeps_bounds = False

    def init(self, keys: Array, signal: Signal) -> tuple[Any, Signal]:
        pipelines, packets = self._sensing.init(keys, signal.value)
        return pipelines, self._read(packets, signal)

    def update(self, state: Any, keys: Array, tick: Array, signal: Signal) -> tuple[Any, Signal]:
        pipelines, packets = self._sensing.update(state, keys, tick, signal.value[:, None])
        return pipelines, self._read(packets, signal)

    def _read(self, packets: Readings, signal: Signal) -> Signal:
        value = np.zeros(signal.value.shape)
        age = signal.age.copy()
        for channel in self._channels:
            got = packets[channel.name]
            value[:, channel.columns] = got.latest
            age[:, channel.columns] += got.latest_age[:, None]
        return Signal(value, age)


class Delaying(Stage):
    """A delay. The ages that inner wrappers gave the entries travel with them."""

    def __init__(self, site: Site, delay: float | checks.Range) -> None:
        super().__init__(site._replace(timing=site.timing + (*checks.span("delay", delay), 0)))
        doubled = site._replace(
            layout=Layout({None: (2 * site.layout.size,)}),
            whole=np.tile(site.whole, 2),
            groups=np.tile(site.groups, 2),
            noise=np.tile(site.noise, 2),
            timing=np.tile(site.timing, (2, 1)),
            measured=np.tile(site.measured, 2),
        )
        self._pipeline = Measuring(doubled, (Sensor("obs", delay=delay),))

    def init(self, keys: Array, signal: Signal) -> tuple[Any, Signal]:
        return self._apart(*self._pipeline.init(keys, self._together(signal)))

    def update(self, state: Any, keys: Array, tick: Array, signal: Signal) -> tuple[Any, Signal]:
        return self._apart(*self._pipeline.update(state, keys, tick, self._together(signal)))

    def _together(self, signal: Signal) -> Signal:
        both = np.concatenate(signal, axis=1)
        return Signal(both, np.zeros(both.shape))

    def _apart(self, state: Any, both: Signal) -> tuple[Any, Signal]:
        size = both.value.shape[1] // 2
        return state, Signal(both.value[:, :size], both.value[:, size:] + both.age[:, size:])


class Commanding(Stage):
    """A link for the actions. A foreign env holds one action for a whole tick."""

    commands = True

    def __init__(self, site: Site, link: Link, neutral: np.ndarray) -> None:
        super().__init__(site._replace(action_delay=site.action_delay + link.delays[0]))
        site.check_delay(link.delays[1])
        ticks = site.clock.steps(link.delays[0])
        dt = site.clock.dt
        if link.jitter or isinstance(link.delay, tuple) or ticks % 1:
            raise ValueError(
                "Over a foreign env, an action delay must be a fixed whole number of ticks of "
                f"{dt:g} s, with no jitter, not {link.delay}. The nearest are "
                f"{np.floor(ticks) * dt:g} and {(np.floor(ticks) + 1) * dt:g}."
            )
        self._path = CommandPath(np, site.clock, link, stream=site.stream)
        self._neutral = neutral

    def init(self, keys: Array, signal: Signal) -> tuple[Any, Signal]:
        return self._path.init(np.tile(self._neutral, (len(keys), 1)), keys), signal

    def command(self, state: Any, keys: Array, tick: Array, action: Array) -> tuple[Any, Array]:
        state, acting = self._path.update(state, action, keys, tick)
        return state, acting.reshape(action.shape)
