"""The one check of a real sensor's samples, for logs and for `Runtime`.

It undoes an encoder's wrap, and skips a lone sample that no robot could give. Where such samples
go on, the unit or the source is wrong, and it raises an error that says so.
"""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep.physics.manifold import HINGE, SLIDE, joint_name
from holdstep.physics.model import is_disabled
from holdstep.signals.channel import Channel

TOP_SPEED = 100.0  # rad/s or m/s: of a link, and of a change of speed between two samples
TOP_ROTOR_SPEED = 3000.0  # rad/s, of a joint with no limits whose load is balanced on its axis
TOP_GYRO = 80.0  # rad/s; the widest gyros end at 4,000 degrees a second
TOP_ACCELERATION = 2000.0  # m/s²
ABSURD = 1e9
MOST_SKIPPED = 5  # in a row
_TURN = 2 * math.pi
_WINDOW = _TURN + 0.1  # a sensor that wraps stays within this of zero
_SLACK = 1.0  # rad or m between samples, for noise and for stamps that come in bursts
_BASELINE = 0.02  # seconds over which a speed is taken
_ADVICE = "Readings are in SI units: radians, metres and seconds."


class Past(NamedTuple):
    """What an `Intake` remembers of the samples so far."""

    start: float
    time: float  # of the newest sample
    raw: np.ndarray
    value: np.ndarray  # the same, unwrapped
    anchor: tuple[float, np.ndarray]  # an earlier time and value, to take the speed from
    speed: np.ndarray | None
    admitted: int = 1
    near_one: int = 0  # how many had a magnitude of about 1
    in_a_row: int = 0  # how many were just skipped
    skipped: int = 0
    fault: str = ""  # of the last one that was


class Intake:
    """Given `home`, the nominal qpos, a first angle that is a whole turn from it is moved there."""

    def __init__(
        self, model: mujoco.MjModel, channel: Channel, home: np.ndarray | None = None
    ) -> None:
        size = channel.space.size
        self.name = channel.name
        self._kind = channel.kind
        self._quats = channel.space.quats
        self._gravity = float(np.linalg.norm(model.opt.gravity))
        self._labels = [f"entry {k}" for k in range(size)]
        self._hinges = np.zeros(size, bool)
        self._top_speed = np.full(size, TOP_SPEED)
        self._home = home[channel.columns] if home is not None and self._kind == "qpos" else None
        top = {"gyro": TOP_GYRO, "accelerometer": TOP_ACCELERATION}.get(self._kind, np.inf)
        self._high = np.full(size, max(top, channel.sensor.limit or 0))
        self._low = -self._high
        self._noise = 10 * float(np.max(np.hypot(channel.noise, channel.sensor.bias)))
        if channel.reads_state:
            self._read_joints(model, channel)
        self._low = self._low - self._noise
        self._high = self._high + self._noise
        for start in self._quats:
            self._top_speed[start : start + 4] = np.inf

    def _read_joints(self, model: mujoco.MjModel, channel: Channel) -> None:
        if self._kind == "qvel":
            joints = model.dof_jntid[channel.dofs]
        else:
            joints = np.searchsorted(model.jnt_qposadr, channel.columns, side="right") - 1
        kinds = model.jnt_type[joints]
        limited = model.jnt_limited[joints].astype(bool) & (kinds >= SLIDE)
        limited &= not (is_disabled(model, "LIMIT") or is_disabled(model, "CONSTRAINT"))
        self._labels = [f"joint {joint_name(model, joint)!r}" for joint in joints]
        self._top_speed[(kinds == HINGE) & ~limited & _balanced(model)[joints]] = TOP_ROTOR_SPEED
        if self._kind == "qvel":
            self._high = self._top_speed
            self._low = -self._top_speed
            return
        self._hinges = kinds == HINGE
        low, high = model.jnt_range[joints].T
        margin = np.where(self._hinges, 0.5, 0.1) + 0.1 * (high - low)  # limits are soft
        self._low = np.where(limited, low - margin, -np.inf)
        self._high = np.where(limited, high + margin, np.inf)

    def admit(
        self, past: Past | None, time: float, raw: np.ndarray
    ) -> tuple[Past, np.ndarray | None]:
        """The next `past`, and the sample's value, or None if it is to be skipped."""
        if abs(raw).max() > ABSURD:
            raise ValueError(f"Sensor {self.name!r} reads {raw}, which no robot can. {_ADVICE}")
        value = self._unwrapped(past, time, raw) if self._hinges.any() else raw
        fault = self._out_of_range(value) or (past and self._too_fast(past, time, value))
        if fault:
            return self._skipping(past, fault), None
        if self._quats:
            value = value.copy()
            for start in self._quats:
                value[start : start + 4] /= np.linalg.norm(value[start : start + 4])
        if past is None:
            return Past(time, time, raw, value, (time, value), None), value
        near_one = bool(self._is_near_one(value))
        past = past._replace(
            admitted=past.admitted + 1, near_one=past.near_one + near_one, in_a_row=0
        )
        if time >= past.time:
            past = past._replace(time=time, raw=raw, value=value)
        if (span := time - past.anchor[0]) >= _BASELINE - 1e-6:
            past = past._replace(anchor=(time, value), speed=(value - past.anchor[1]) / span)
        return past, value

    def admit_all(self, times: np.ndarray, raw: np.ndarray) -> Past | None:
        """The `past` after a whole log, if it is plain that `admit` passes each sample as it is."""
        if self._quats or not len(raw) or abs(raw).max() > ABSURD:
            return None
        if ((raw < self._low) | (raw > self._high)).any():
            return None
        if self._kind == "qpos":
            most = np.minimum(TOP_SPEED * np.diff(times), math.pi)
            if (abs(np.diff(raw, axis=0)) > most[:, None]).any():
                return None
        near_one = int(np.sum(self._is_near_one(raw[1:])))
        last = times[-1], raw[-1]
        return Past(times[0], *last, raw[-1], last, None, len(raw), near_one)

    def _is_near_one(self, values: np.ndarray) -> Any:
        if self._kind != "accelerometer":
            return False
        square = np.vecdot(values, values)
        return (square > 0.25) & (square < 4)

    def check_unit(self, past: Past) -> None:
        """Refuse what only the samples so far, taken together, show to be in another unit."""
        if self._gravity > 5 and past.near_one > 0.8 * (past.admitted - 1) > 0:
            raise ValueError(
                f"Accelerometer {self.name!r} reads about 1, where gravity is {self._gravity:.3g}. "
                "It seems to be in g: give it in m/s²."
            )

    def _skipping(self, past: Past | None, fault: str) -> Past:
        if past is None or past.in_a_row >= MOST_SKIPPED or past.skipped > 10 + past.admitted / 20:
            raise ValueError(f"In sensor {self.name!r}, {fault}. {_ADVICE}")
        return past._replace(in_a_row=past.in_a_row + 1, skipped=past.skipped + 1, fault=fault)

    def _unwrapped(self, past: Past | None, time: float, raw: np.ndarray) -> np.ndarray:
        wraps = self._hinges & (abs(raw) < _WINDOW)
        value = raw
        expected = self._home
        if past is not None:
            value = raw + _TURN * np.rint((past.value - past.raw) / _TURN)
            expected = _expected(past, time)
            jumped = (abs(raw - past.raw) > math.pi) | (past.value != past.raw)
            wraps = wraps & jumped & (abs(past.raw) < _WINDOW)
        if expected is not None:
            nearest = value + _TURN * np.rint((expected - value) / _TURN)
            value = np.where(wraps & (abs(nearest - expected) < math.pi / 2), nearest, value)
        # An encoder that counts from 0 to 2 pi, on a joint whose range lies across zero.
        inside = value + _TURN * ((value < self._low) * 1.0 - (value > self._high))
        fits = self._hinges & (abs(raw) < _WINDOW) & (self._low <= inside) & (inside <= self._high)
        return np.where(fits, inside, value)

    def _out_of_range(self, value: np.ndarray) -> str | None:
        outside = (value < self._low) | (value > self._high)
        if outside.any():
            k = outside.argmax()
            return (
                f"{self._labels[k]} reads {value[k]:.6g}, outside of the possible "
                f"{self._low[k]:.3g} to {self._high[k]:.3g}"
            )
        for start in self._quats:
            if abs((norm := np.linalg.norm(value[start : start + 4])) - 1) > 0.1:
                return f"the quaternion at entry {start} has length {norm:.3g}, and must have 1"
        return None

    def _too_fast(self, past: Past, time: float, value: np.ndarray) -> str | None:
        if self._kind != "qpos":
            return None
        slack = _SLACK + self._noise
        since, anchor = past.anchor
        wild = abs(value - anchor) > self._top_speed * abs(time - since) + slack
        if past.speed is not None:
            change = np.minimum(abs(value - _expected(past, time)), abs(value - past.value))
            surprise = change > TOP_SPEED * abs(time - past.time) + slack
            wild |= surprise & np.isfinite(self._top_speed)
        if not wild.any():
            return None
        k = wild.argmax()
        return (
            f"{self._labels[k]} goes from {anchor[k]:.6g} to {value[k]:.6g} in "
            f"{time - since:.3g} s, which is faster than it can move"
        )


def _expected(past: Past, time: float) -> np.ndarray:
    return past.value if past.speed is None else past.value + past.speed * (time - past.time)


def _balanced(model: mujoco.MjModel) -> np.ndarray:
    """Which joints carry a load whose centre of mass is on their axis, as a wheel's is."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    arms = np.cross(data.subtree_com[model.jnt_bodyid] - data.xanchor, data.xaxis)
    swung = model.body_subtreemass[model.jnt_bodyid] * (arms**2).sum(axis=1)
    return swung < 0.05 * model.dof_M0[model.jnt_dofadr]


def check_gyro_unit(time: np.ndarray, gyro: np.ndarray, force: np.ndarray, name: str) -> None:
    """Refuse a gyro that turns far faster than gravity does in the accelerometer beside it.

    Both are (rows, 3) in one frame, with NaN where there is no sample.
    """
    rows = np.isfinite(gyro + force).all(axis=1) & (np.diff(time, append=np.inf) > 0)
    time = time[rows]
    if len(time) < 2:
        return
    up = force[rows] / np.maximum(np.linalg.norm(force[rows], axis=1, keepdims=True), 1e-9)
    claimed = np.cumsum(np.cross(up, gyro[rows])[:-1] * np.diff(time)[:, None], axis=0)
    every = max(1, round(0.1 / float(np.median(np.diff(time)))))
    claimed = np.diff(claimed[::every], axis=0).ravel()
    seen = np.diff(up[1::every], axis=0).ravel()
    match = claimed @ seen
    if len(seen) >= 15 and match > 0.7 * np.linalg.norm(claimed) * np.linalg.norm(seen):
        factor = claimed @ claimed / match
        if factor > 20:
            raise ValueError(
                f"Gyro {name!r} reads {factor:.0f} times the rate at which gravity turns in the "
                "accelerometer. It seems to be in degrees a second, or in counts: give it in rad/s."
            )
