"""Noticing a sensor that repeats one value, which an estimator would follow without complaint."""

from collections.abc import Iterator

import mujoco
import numpy as np

from holdstep.loop.describe import joint_of_ctrl, state_entries
from holdstep.physics.model import ctrl_bounds
from holdstep.signals.channel import Channel

PATIENCE = 0.5  # seconds for which a changed command may show no effect, beyond the delays
_REPEATS = 20  # which such noise gives by chance less than once in 2,000
_SHARE = 0.1  # of a command's range: a change that should show
_UNBOUNDED = 0.2  # such a change, of a command that has no range


class StuckWatch:
    """An entry is stuck if it repeats to the last bit, despite its noise and a changed command.

    A blocked joint still shows its noise. So a sensor whose noise is lost in its resolution is
    not watched.
    """

    def __init__(self, model: mujoco.MjModel, channel: Channel, command_delay: float) -> None:
        sensor = channel.sensor
        size = channel.space.size
        self._is_noisy = np.min(sensor.noise) > np.max(sensor.resolution) / 2
        self._wait = PATIENCE + sensor.longest_delay + command_delay
        low, high = ctrl_bounds(model)
        self._change = np.where(np.isfinite(high - low), _SHARE * (high - low), _UNBOUNDED)
        self._labels = [f"entry {k} of {channel.name!r}" for k in range(size)]
        self._drives = np.ones((size, model.nu), bool)  # which commands should move each entry
        if channel.reads_state and len(channel.dofs) == size:
            entries = state_entries(model)
            self._labels = [f"{entries[k].name} of {channel.name!r}" for k in channel.columns]
            own = model.dof_jntid[channel.dofs, None] == joint_of_ctrl(model)
            self._drives = own | ~own.any(axis=1, keepdims=True)
        self._value = np.full(size, np.nan)
        self._repeats = np.zeros(size, int)
        self._ctrl = np.zeros((size, model.nu))  # as it was when each entry last changed
        self._due = np.full(size, np.inf)  # the time by which it should have changed again

    def update(self, time: float, value: np.ndarray, ctrl: np.ndarray) -> None:
        changed = value != self._value
        self._value = value
        self._repeats = np.where(changed, 0, self._repeats + 1)
        self._ctrl[changed] = ctrl
        self._due[changed] = np.inf
        is_driven = ((abs(ctrl - self._ctrl) > self._change) & self._drives).any(axis=1)
        self._due[is_driven] = np.minimum(self._due[is_driven], time + self._wait)

    def doubts(self, newest: float) -> Iterator[str]:
        """`newest` is the time of the sensor's newest sample."""
        is_stuck = (newest > self._due) & (self._repeats >= _REPEATS) & self._is_noisy
        for k in np.flatnonzero(is_stuck):
            yield f"{self._labels[k]} is stuck at {self._value[k]:.6g}, though the command changed"
