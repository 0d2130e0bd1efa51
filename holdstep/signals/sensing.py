"""All of a robot's sensors, fed from one trace and one block of random draws a tick."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from holdstep.physics.arrays import Array, Flow
from holdstep.signals.channel import Channel, as_slice
from holdstep.signals.clock import Clock
from holdstep.signals.packets import Packets
from holdstep.signals.pipeline import Pipeline, PipelineState
from holdstep.signals.random import Draws, Purpose, Rng, Stream
from holdstep.signals.sensor import Sensor

Readings = dict[str, Packets]  # by sensor name


SensingState = tuple[PipelineState, ...]


class Sensing:
    """`init` and `update` of several channels."""

    def __init__(
        self,
        flow: Flow,
        channels: tuple[Channel, ...],
        clock: Clock,
        stream: int = Purpose.SENSORS,
    ) -> None:
        self.xp = flow.xp
        self._stream = stream
        pipelines = [Pipeline(flow, channel, clock) for channel in channels]
        normals = np.cumsum([0, *(pipeline.normals for pipeline in pipelines)]).tolist()
        uniforms = np.cumsum([0, *(pipeline.uniforms for pipeline in pipelines)]).tolist()
        self._draws = Stream(self.xp, stream + 1, normals[-1], uniforms[-1])
        shares = zip(itertools.pairwise(normals), itertools.pairwise(uniforms), strict=True)
        self._parts = [
            (
                channel.name,
                channel.reads_state,
                as_slice(channel.columns),
                pipeline,
                slice(*normal),
                slice(*uniform),
            )
            for channel, pipeline, (normal, uniform) in zip(
                channels, pipelines, shares, strict=True
            )
        ]
        traced = {
            c.reads_state
            for c, pipeline in zip(channels, pipelines, strict=True)
            if pipeline.needs_trace
        }
        self.traces_state = True in traced
        self.traces_sensordata = False in traced
        self._shares = any(channel.shared_delay for channel in channels)
        self.reads_sensordata = not all(channel.reads_state for channel in channels)

    def as_told(
        self, sensed: SensingState, readings: Readings, told: Mapping[str, Sensor], now: Array
    ) -> Readings:
        """`readings` as they are stamped by one who takes the sensors for `told`."""
        return {
            name: pipeline.as_told(state, readings[name], told[name], now)
            for state, (name, _, _, pipeline, *_) in zip(sensed, self._parts, strict=True)
        }

    def _inputs(
        self, draws: Draws, state: Array, sensordata: Array | None
    ) -> Iterator[tuple[str, Pipeline, Array, Draws]]:
        normal, uniform = draws
        for name, reads_state, columns, pipeline, normals, uniforms in self._parts:
            source = (state if reads_state or sensordata is None else sensordata)[..., columns]
            yield (
                name,
                pipeline,
                source,
                draws if not len(normal) else Draws(normal[:, normals], uniform[:, uniforms]),
            )

    def init(
        self, keys: Array, state: Array, sensordata: Array | None = None
    ) -> tuple[SensingState, Readings]:
        """Start at the reset `state` (n, nq + nv + na) and its `sensordata`."""
        rng = Rng(self.xp, keys, self._stream)
        pipelines = []
        readings = {}
        draws = self._draws(keys, self.xp.zeros(len(keys), np.int32))
        shared = Rng(self.xp, keys, Purpose.SHARED_DELAY).uniform(size=1) if self._shares else 0.0
        for name, pipeline, value, own in self._inputs(draws, state, sensordata):
            started, readings[name] = pipeline.init(value, rng, own, shared)
            pipelines.append(started)
        return tuple(pipelines), readings

    def update(
        self,
        sensed: SensingState,
        keys: Array,
        tick: Array,
        states: Array,
        sensordata: Array | None = None,
    ) -> tuple[SensingState, Readings]:
        """End tick `tick`, given traces of (n, substeps, ...), or of (n, 1, ...) if not needed."""
        pipelines = []
        readings = {}
        draws = self._draws.in_turn(keys, tick)
        inputs = self._inputs(draws, states, sensordata)
        for state, (name, pipeline, trace, own) in zip(sensed, inputs, strict=True):
            after, readings[name] = pipeline.update(state, tick, trace, own)
            pipelines.append(after)
        return tuple(pipelines), readings
