"""The command path: what the actuators get, substep by substep, of the commands that were sent."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from holdstep import checks
from holdstep.checks import Range
from holdstep.physics.arrays import Array, push
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, Rng, Stream
from holdstep.signals.sensor import Delayed, add_delays


@dataclass(frozen=True)
class Link(Delayed):
    """The connection from controller to actuators."""

    delay: float | Range = 0.0  # seconds; a (low, high) pair is drawn for each episode
    jitter: float = 0.0  # a further delay for each command, uniform up to this bound
    dropout: float = 0.0  # the probability that a command is lost, so that the last one holds

    def __post_init__(self) -> None:
        object.__setattr__(self, "delay", checks.number_or_span("action_delay", self.delay))
        object.__setattr__(self, "jitter", checks.number("action_jitter", self.jitter))
        object.__setattr__(self, "dropout", checks.number("action_dropout", self.dropout, 0, 1))

    def then(self, other: Link) -> Link:
        """Both links in series."""
        lost = self.dropout + other.dropout - self.dropout * other.dropout
        return Link(add_delays(self.delay, other.delay), self.jitter + other.jitter, lost)


class Commands(NamedTuple):
    sent: Array  # (n, slots, nu), oldest first
    lags: Array | None  # (n, slots): each one's delay in substeps, if those differ
    lag: Array | None  # (n,): the episode's delay in substeps


class CommandPath:
    """`init` and `update` of a link. `actuator_delay` (nu,) is each actuator's own, on top."""

    def __init__(
        self,
        xp: ModuleType,
        clock: Clock,
        link: Link,
        actuator_delay: Array | float = 0.0,
        stream: int = Purpose.COMMANDS,
    ) -> None:
        self.xp = xp
        self.clock = clock
        self.link = link
        self._stream = stream
        self._own = np.atleast_1d(actuator_delay)
        low, high = link.delays
        self.is_random = low < high or link.jitter > 0 or link.dropout > 0
        self._draws = Stream(xp, stream + 1, 0, 2 * (link.jitter > 0 or link.dropout > 0))
        self._lags = clock.steps(low + self._own)
        latest = clock.steps(high + link.jitter + self._own.max(initial=0))
        self.slots = int(np.ceil(latest / clock.substeps)) + 1 + (link.dropout > 0)
        self._newest = int(self._lags.min(initial=latest) // clock.substeps)
        self.is_immediate = self.slots == 1
        # The substeps until a new command begins to act.
        self.least_lag = round(float(self._lags.min(initial=latest)))

    def init(self, neutral: Array, keys: Array | None = None) -> Commands | None:
        """Until the first command arrives, `neutral` (n, nu) holds. A random link needs `keys`."""
        if self.is_immediate:
            return None
        sent = neutral[:, None].repeat(self.slots, axis=1)
        if keys is None or not self.is_random:
            return Commands(sent, None, None)
        lag = Rng(self.xp, keys, self._stream).uniform(*self.clock.steps(self.link.delays))
        return Commands(sent, self.xp.zeros(sent.shape[:2]), lag)

    def update(
        self,
        state: Commands | None,
        ctrl: Array,
        keys: Array | None = None,
        tick: Array | None = None,
    ) -> tuple[Commands | None, Array]:
        """Send `ctrl`. Returns what acts in this tick: (n, nu), or (n, substeps, nu)."""
        if state is None:
            return None, ctrl
        xp = self.xp
        lags = state.lags
        lag = state.lag
        if lags is not None and lag is not None:
            if self._draws.uniforms:
                assert keys is not None and tick is not None
                late, luck = self._draws.in_turn(keys, tick).uniform.T
                # A lost command is the same as the one before it, arriving when that one does.
                lost = luck < self.link.dropout
                before = xp.maximum(lags[:, -1] - self.clock.substeps, 0)
                lag = xp.where(lost, before, lag + late * self.clock.steps(self.link.jitter))
                ctrl = xp.where(lost[:, None], state.sent[:, -1], ctrl)
            lags = push(xp, lags, lag[:, None])
        state = Commands(push(xp, state.sent, ctrl[:, None]), lags, state.lag)
        return state, self._acting(state)

    def _acting(self, state: Commands) -> Array:
        """In each substep, the time-weighted mean of the newest commands that have arrived."""
        xp = self.xp
        substeps = self.clock.substeps
        if state.lags is None and self._newest == self.slots - 1:
            return state.sent[:, 0]
        ends = np.arange(1, substeps + 1)[:, None]
        acting = 0.0
        covered = 0.0
        for back in range(self._newest, self.slots - 1):
            lag = self._lags
            if state.lags is not None:
                lag = state.lags[:, -1 - back, None, None] + self.clock.steps(self._own)
            cover = xp.maximum(xp.minimum(ends + back * substeps - lag, 1), covered)
            acting = acting + (cover - covered) * state.sent[:, -1 - back, None]
            covered = cover
        return acting + (1 - covered) * state.sent[:, :1]

    def in_flight(self, state: Commands) -> Array:
        """(n, least_lag, nu): what acts from now until the next command does."""
        ticks = []
        for _ in range(-(-self.least_lag // self.clock.substeps)):
            state = state._replace(sent=push(self.xp, state.sent, state.sent[:, -1:]))
            ticks.append(self.each_substep(self._acting(state)))
        return self.xp.concatenate(ticks, axis=1)[:, : self.least_lag]

    def each_substep(self, acting: Array) -> Array:
        """The result of `update` as (n, substeps, nu)."""
        return acting if acting.ndim == 3 else acting[:, None].repeat(self.clock.substeps, axis=1)
