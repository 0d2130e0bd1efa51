"""One sensor's way from the physics to the controller: sample, spoil, queue, deliver.

A delay is split into whole ticks and a remainder. Each tick samples the packets that are due that
many whole ticks later, reaching back by the remainder into a short history of substeps. So the
queue holds packets only, and a long delay costs no more work than a short one.
"""

import functools
import math
from fractions import Fraction
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from holdstep.physics.arrays import Array, Flow, pick, push, tree_map
from holdstep.physics.manifold import Manifold
from holdstep.signals.channel import Channel
from holdstep.signals.clock import Clock
from holdstep.signals.errors import Calibration, Errors, Lagging, low_pass
from holdstep.signals.packets import Packets, first_packets, receive
from holdstep.signals.random import Draws, Rng
from holdstep.signals.sensor import Sensor

MOST_SAMPLES_A_TICK = 1000


def sample_trace(xp: ModuleType, space: Manifold, trace: Array, position: Array) -> Array:
    """`trace` (n, length, size) at the fractional indices `position` (n, slots)."""
    before = xp.minimum(xp.maximum(xp.floor(position), 0), trace.shape[1] - 2)
    index = before.astype(np.int32)
    return space.interpolate(
        xp, pick(xp, trace, index), pick(xp, trace, index + 1), (position - before)[..., None]
    )


class Queue(NamedTuple):
    """Packets on their way, by the tick that sampled them. The newest is last."""

    value: Array  # (n, ticks, slots, size)
    age: Array | None  # (n, ticks, slots), as of the tick that sampled them
    due: Array | None  # (n, ticks, slots): the ticks by which jitter delays them; -1 for never


class PipelineState(NamedTuple):
    filter: Lagging | None
    history: Array | None  # (n, substeps, size): the end of the earlier trace
    calibration: Calibration
    lag: Array | None  # (n, 1): the episode's delay in substeps, if it is drawn
    phase: Array | None  # (n, 1): how long before the window's end the last sample was, in units
    queue: Queue | None
    latest: tuple[Array, Array] | None  # the held reading and its age


class Pipeline:
    """`init` and `update` of one channel."""

    def __init__(self, flow: Flow, channel: Channel, clock: Clock) -> None:
        sensor = channel.sensor
        substeps = clock.substeps
        self.flow = flow
        self.xp = flow.xp
        self.sensor = sensor
        self.space = channel.space
        self.clock = clock
        self._low, self._high = (float(lag) for lag in clock.steps(sensor.delays))
        self._jitter = float(clock.steps(sensor.jitter))
        self._shared = float(clock.steps(channel.shared_delay))
        self._drawn = self._low < self._high
        self._periodic = sensor.rate_hz is not None
        # In a steady pipeline, every tick delivers one packet of the same age.
        self._steady = not (self._drawn or self._periodic or sensor.jitter or sensor.dropout)
        self._ticks = int(self._high // substeps)
        self._rest = self._high - self._ticks * substeps
        reach = substeps if self._drawn else self._rest
        self.samples = 1
        self._late_ticks = 0
        if sensor.rate_hz is not None:
            # Sample times are counted in whole units of a substep, so that none is lost or
            # taken twice to rounding, in float32 or late in an episode.
            period = 1 / (sensor.rate_hz * clock.timestep)
            finest = max(1, min(100_000, int(2**30 / max(period, 2 * substeps))))
            exact = Fraction(period).limit_denominator(finest)
            scale = finest // exact.denominator
            self._period = max(1, exact.numerator * scale)
            self._unit = exact.denominator * scale
            self.samples = -(-substeps * self._unit // self._period)
            if self.samples > MOST_SAMPLES_A_TICK:
                raise ValueError(
                    f"Sensor {sensor.name!r} at {sensor.rate_hz:g} Hz would take more than the "
                    f"limit of {MOST_SAMPLES_A_TICK} samples a tick. Lower its rate_hz."
                )
            self._late_ticks = math.ceil(self._jitter / substeps)
            reach += substeps
        else:
            reach += self._jitter
        self.slots = self.samples * (1 + self._late_ticks)
        self.needs_trace = reach > 0 or sensor.bandwidth_hz is not None
        self._history = max(0, math.ceil(reach) + 1 - substeps)
        self._errors = Errors(self.xp, channel, 1 / sensor.rate_hz if sensor.rate_hz else clock.dt)
        self.normals = self.samples * self._errors.normals
        self.uniforms = self.samples * ((sensor.jitter > 0) + (sensor.dropout > 0))

    def init(
        self, value: Array, rng: Rng, draws: Draws, shared: Array | float
    ) -> tuple[PipelineState, Packets]:
        """Start at the reset state's `value` (n, size), whose sample is the first reading.

        `shared` (n, 1) is the episode's draw, on (0, 1), for the delay that all sensors share.
        """
        xp = self.xp
        n = len(value)
        calibration = self._errors.init(rng)
        normal = draws.normal[:, None, : self._errors.normals]
        calibration, reading = self._errors.apply(
            calibration, value[:, None], normal, xp.zeros((n, 1))
        )
        packets = first_packets(xp, reading[:, 0], self.slots)
        lag = None
        if self._drawn:
            own = rng.uniform(self._low, max(self._low, self._high - self._shared), 1)
            lag = own + self._shared * shared
        phase = None
        queue = None
        if self._periodic:
            offset = round(self.sensor.phase / self.clock.timestep * self._unit) % self._period
            phase = (xp.zeros((n, 1), np.int32) - offset - self._rest_units(lag)) % self._period
        shape = (n, self._ticks + self._late_ticks + 1, self.samples)
        if shape[1] > 1:
            values = reading[:, None] + xp.zeros((*shape, 1))
            timing = (
                (None, None) if self._steady else (xp.zeros(shape), xp.full(shape, -1, np.int32))
            )
            queue = Queue(values, *timing)
        state = PipelineState(
            filter=Lagging(value, value) if self.sensor.bandwidth_hz else None,
            history=value[:, None].repeat(self._history, axis=1) if self._history else None,
            calibration=calibration,
            lag=lag,
            phase=phase,
            queue=queue,
            latest=None if self._steady else (packets.latest, packets.latest_age),
        )
        return state, packets

    def update(
        self, state: PipelineState, tick: Array, trace: Array, draws: Draws
    ) -> tuple[PipelineState, Packets]:
        """End tick number `tick` (n,), counted from 1, given the source after each substep.

        Without `needs_trace`, the last substep is enough.
        """
        xp = self.xp
        sensor = self.sensor
        clock = self.clock
        filtered = state.filter
        history = state.history
        if filtered is not None and sensor.bandwidth_hz:
            filtered, trace = low_pass(
                self.flow, self.space, sensor.bandwidth_hz, clock.timestep, filtered, trace
            )
        if history is not None:
            trace = xp.concatenate([history, trace], axis=1)
            history = trace[:, -self._history :]
        phase = None
        back: Array | float = self._rest
        taken = None
        due = None
        if not self._steady:
            phase, back, taken, due = self._schedule(state, tick, draws.uniform)
        normal = draws.normal
        if self.normals:
            normal = normal.reshape(len(trace), self.samples, -1)
        calibration, value = self._errors.apply(
            state.calibration, self._sample(trace, back), normal, taken
        )
        age = None if self._steady else back * clock.timestep + xp.zeros(value.shape[:2])
        queue = Queue(
            value[:, None],
            None if age is None else age[:, None],
            None if due is None else due[:, None],
        )
        if state.queue is not None:
            queue = tree_map(functools.partial(push, xp), state.queue, queue)
        packets = self._deliver(state, tick, queue)
        latest = None if self._steady else (packets.latest, packets.latest_age)
        return PipelineState(
            filtered, history, calibration, state.lag, phase, state.queue and queue, latest
        ), packets

    def as_told(self, state: PipelineState, packets: Packets, told: Sensor, now: Array) -> Packets:
        """A packet is stamped by the delay that the sensor is believed to have, and not its own."""
        if told.delays == self.sensor.delays:
            return packets
        xp = self.xp
        own = self.sensor.delays[0] if state.lag is None else state.lag[:, 0] * self.clock.timestep
        error = sum(told.delays) / 2 - own + 0 * now
        is_first = packets.latest_age > now - 1e-4 * self.clock.timestep  # read at the reset
        latest_age = xp.maximum(packets.latest_age + error * ~is_first, 0)
        return packets._replace(
            age=xp.maximum(packets.age + error[:, None], 0), latest_age=latest_age
        )

    def _rest_units(self, lag: Array | None) -> Array | int:
        if lag is None:
            return math.ceil(self._rest * self._unit - 1e-4)
        return self.xp.ceil(lag % self.clock.substeps * self._unit).astype(np.int32)

    def _schedule(
        self, state: PipelineState, tick: Array, uniform: Array
    ) -> tuple[Array | None, Array | float, Array, Array]:
        """This tick's samples: their ages in substeps, which exist, and when each is due."""
        xp = self.xp
        sensor = self.sensor
        substeps = self.clock.substeps
        phase = state.phase
        rest = self._rest if state.lag is None else state.lag % substeps
        jitter = self._jitter * uniform[:, : self.samples] if sensor.jitter else 0.0
        due: Array | float = 0
        if phase is None:
            back = rest + jitter
            taken = True
        else:
            window = substeps * self._unit
            phase = (phase + window % self._period) % self._period
            early = phase + self._period * np.arange(self.samples, dtype=np.int32)[::-1]
            back = (early + self._rest_units(state.lag)) / self._unit
            taken = early < window
            if sensor.jitter:
                due = xp.maximum(xp.ceil((jitter - (back - rest)) / substeps), 0)
        taken = taken & (back < tick[:, None] * substeps - 1e-4)
        sent = taken & (uniform[:, -self.samples :] >= sensor.dropout) if sensor.dropout else taken
        return phase, back, taken, xp.where(sent, due, -1).astype(np.int32)

    def _sample(self, trace: Array, back: Array | float) -> Array:
        """(n, samples, size) values from `back` substeps before the end of `trace`."""
        position = trace.shape[1] - 1 - back
        if not isinstance(back, float):
            return sample_trace(self.xp, self.space, trace, position)
        k = math.floor(position)
        if k == position:
            return trace[:, k : k + 1]
        return self.space.interpolate(
            self.xp, trace[:, k : k + 1], trace[:, k + 1 : k + 2], position - k
        )

    def _deliver(self, state: PipelineState, tick: Array, queue: Queue) -> Packets:
        xp = self.xp
        dt = self.clock.dt
        if state.latest is None:
            # Until a packet has come through, the queue holds the reset state's sample.
            value = queue.value[:, 0]
            tick = tick[:, None]
            age = xp.minimum(tick * dt, self.sensor.delay)
            return Packets(value, age, tick > self._ticks, value[:, 0], age[:, 0])
        timing: Any = queue  # with its ages and due ticks
        late = np.arange(self._late_ticks, -1, -1)[None]
        if state.lag is None:
            waited = self._ticks + late
            value, age, due = tree_map(lambda x: x[:, : late.size], timing)
        else:
            waited = xp.floor_divide(state.lag, self.clock.substeps).astype(np.int32) + late
            value, age, due = tree_map(lambda x: pick(xp, x, x.shape[1] - 1 - waited), timing)
        n = len(value)
        age = age + (waited * dt)[..., None]
        arrived = due == late[..., None]
        latest, latest_age = state.latest
        return receive(
            xp,
            latest,
            latest_age + dt,
            value.reshape(n, self.slots, -1),
            age.reshape(n, -1),
            arrived.reshape(n, -1),
        )
