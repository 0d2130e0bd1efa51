"""All of a robot's sensors, fed from one trace and one block of random draws a tick."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from holdstep.physics.arrays import Array, Flow
from holdstep.signals.channel import Channel, as_slice
from holdstep.signals.clock import Clock
from holdstep.signals.packets import Packets
from holdstep.signals.pipeline import Pipeline, PipelineState
from holdstep.signals.random import Block, Draws, Purpose, Rng, Stream

Readings = dict[str, Packets]  # by sensor name


class SensingState(NamedTuple):
    block: Block | None
    lines: tuple[PipelineState, ...]


class Sensing:
    """`init` and `update` of several channels."""

    def __init__(
        self,
        flow: Flow,
        channels: tuple[Channel, ...],
        clock: Clock,
        stream: int = Purpose.SENSORS,
    ) -> None:
        self.xp, self._stream = flow.xp, stream
        lines = [Pipeline(flow, channel, clock) for channel in channels]
        normals = np.cumsum([0, *(line.normals for line in lines)]).tolist()
        uniforms = np.cumsum([0, *(line.uniforms for line in lines)]).tolist()
        self._draws = Stream(self.xp, stream + 1, normals[-1], uniforms[-1])
        shares = zip(itertools.pairwise(normals), itertools.pairwise(uniforms), strict=True)
        self._parts = [
            (
                channel.name,
                channel.reads_state,
                as_slice(channel.columns),
                line,
                slice(*normal),
                slice(*uniform),
            )
            for channel, line, (normal, uniform) in zip(channels, lines, shares, strict=True)
        ]
        traced = {
            c.reads_state for c, line in zip(channels, lines, strict=True) if line.needs_trace
        }
        self.traces_state, self.traces_sensordata = True in traced, False in traced
        self.reads_sensordata = not all(channel.reads_state for channel in channels)

    def _inputs(
        self, draws: Draws, state: Array, sensordata: Array
    ) -> Iterator[tuple[str, Pipeline, Array, Draws]]:
        normal, uniform = draws
        for name, reads_state, columns, line, normals, uniforms in self._parts:
            source = (state if reads_state else sensordata)[..., columns]
            yield (
                name,
                line,
                source,
                draws if normal is None else Draws(normal[:, normals], uniform[:, uniforms]),
            )

    def init(
        self, keys: Array, state: Array, sensordata: Array = None
    ) -> tuple[SensingState, Readings]:
        """Start at the reset `state` (n, nq + nv + na) and its `sensordata`."""
        rng, lines, readings = Rng(self.xp, keys, self._stream), [], {}
        block, draws = self._draws.init(keys)
        for name, line, value, own in self._inputs(draws, state, sensordata):
            started, readings[name] = line.init(value, rng, own)
            lines.append(started)
        return SensingState(block, tuple(lines)), readings

    def update(
        self,
        sensed: SensingState,
        keys: Array,
        tick: Array,
        states: Array,
        sensordata: Array = None,
    ) -> tuple[SensingState, Readings]:
        """End tick `tick`, given traces of (n, substeps, ...), or of (n, 1, ...) if not needed."""
        lines, readings = [], {}
        block, draws = self._draws.update(sensed.block, keys, tick)
        inputs = self._inputs(draws, states, sensordata)
        for state, (name, line, trace, own) in zip(sensed.lines, inputs, strict=True):
            after, readings[name] = line.update(state, tick, trace, own)
            lines.append(after)
        return SensingState(block, tuple(lines)), readings
