"""All logs of one robot as one record: end to end, with a pause between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from holdstep.estimators.replaying import admitted, check_commands, checked_spacing
from holdstep.identification.statistics import Timing, resolution_of, timing_of, white_part
from holdstep.logs.log import Log
from holdstep.physics.model import ctrl_bounds, ctrl_delay
from holdstep.signals.channel import Channel, bind

_PAUSE = 100.0  # seconds


@dataclass(frozen=True, eq=False)
class Series:
    """One sensor's samples."""

    channel: Channel  # with what the MJCF declares
    time: np.ndarray
    values: np.ndarray
    latency: np.ndarray  # from stamp to arrival, of the samples whose log has both
    arrivals: np.ndarray  # of the same

    @cached_property
    def timing(self) -> Timing:
        return timing_of(self.time)

    @cached_property
    def resolution(self) -> np.ndarray:
        return np.array([resolution_of(entry) for entry in self.values.T])

    @cached_property
    def roughness(self) -> np.ndarray:
        """Each entry's noise and rounding, as far as they show with no model."""
        white = [white_part(entry, 4) for entry in self.values.T]
        return np.maximum(white, self.resolution / np.sqrt(12)) + 1e-6


class Record:
    def __init__(self, logs: Sequence[Log], model: mujoco.MjModel) -> None:
        self.spans: list[tuple[float, float]] = []  # of each log
        self.names = [log.name for log in logs]
        commands = []
        sent = []
        parts: dict[str, list[tuple[np.ndarray, ...]]] = {}
        channels: dict[str, Channel] = {}
        for log in logs:
            start = self.spans[-1][1] + _PAUSE if self.spans else 0.0
            time = log.time - log.time[0] + start
            self.spans.append((start, time[-1]))
            try:
                commands.append((np.r_[start - _PAUSE / 2, time[1:]], _commands(log, model)))
                stream = log.streams["ctrl"]
                stamps = stream.time[np.isfinite(stream.values).any(axis=1)]
                sent.append(np.unique(stamps) - log.time[0] + start)
                for sensor in log.sensors:
                    channel = channels.setdefault(str(sensor.name), bind(model, sensor))
                    if channel.sensor.joints != sensor.joints:
                        raise ValueError(
                            f"Its {sensor.name} is of other joints than {logs[0].name}'s."
                        )
                    parts.setdefault(channel.name, []).append(_samples(log, model, channel, time))
            except ValueError as error:
                raise ValueError(f"{log.name}: {error}") from None
        self.series = [
            Series(channels[name], *map(np.concatenate, zip(*own, strict=True)))
            for name, own in parts.items()
        ]
        self.sent = np.concatenate(sent)  # the commands' stamps
        self._time, ctrl = map(np.concatenate, zip(*commands, strict=True))
        self._time = np.append(self._time, self._time[-1] + _PAUSE)
        self._impulse = np.cumsum(np.diff(self._time)[:, None] * ctrl, axis=0)
        self._impulse = np.vstack([np.zeros(model.nu), self._impulse]).T
        self._declared = ctrl_delay(model)

    def mean_ctrl(self, edges: np.ndarray) -> np.ndarray:
        """(..., steps, nu): the mean of the held commands between times `edges` (..., steps + 1).

        As in an env, a command that arrives within a step counts by its share of that.
        """
        impulses = [
            np.interp(edges - delay, self._time, impulse)
            for delay, impulse in zip(self._declared, self._impulse, strict=True)
        ]
        return np.diff(np.stack(impulses, axis=-1), axis=-2) / np.diff(edges)[..., None]


def _commands(log: Log, model: mujoco.MjModel) -> np.ndarray:
    if log.actions is None:
        raise ValueError(
            "It has no commands, and the motion alone tells nothing of gains or delays. Name them, "
            "as in --columns ctrl=a,b, or ctrl=FILE or ctrl=TOPIC."
        )
    check_commands(model, log.actions)
    return np.clip(log.actions, *ctrl_bounds(model))


def _samples(
    log: Log, model: mujoco.MjModel, channel: Channel, time: np.ndarray
) -> tuple[np.ndarray, ...]:
    values = admitted(model, channel, log.time, log.readings[channel.name])
    rows = np.flatnonzero(np.isfinite(values[:, 0]))
    rows = rows[np.diff(time[rows], append=np.inf) > 0]
    if channel.kind == "qpos":
        checked_spacing(time[rows])
    stream = log.streams[channel.name]
    latency = np.full(len(stream.time), np.nan) if stream.latency is None else stream.latency
    arrivals = stream.time + latency - log.time[0] + time[0]
    known = np.isfinite(latency)
    return time[rows], values[rows], latency[known], arrivals[known]
