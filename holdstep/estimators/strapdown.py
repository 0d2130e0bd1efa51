"""Inertial navigation with an error-state Kalman filter, shared by `imu` and `leg_odometry`.

The 15 errors are, in threes: rotation in the world frame, velocity, position, gyro bias and
accelerometer bias. Every measurement reads some of them directly.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.estimators.base import Setup
from holdstep.physics import rotations
from holdstep.physics.arrays import Array, pick, times
from holdstep.physics.manifold import BALL, FREE
from holdstep.signals.sensing import Readings

GYRO_NOISE = 3e-4  # rad/s/√Hz, at the least
GYRO_SCALE_NOISE = 4e-4  # the same per rad/s of motion, for errors of scale and alignment
BIAS_WALK = 1e-4  # rad/s/√s, at the least
GYRO_BIAS = 0.01  # rad/s, at the least


class Inertial(NamedTuple):
    """Of the body that carries the IMU; the velocity and the position are those of the IMU."""

    quat: Array  # (n, 4)
    velocity: Array  # (n, 3), in the world frame, like the position
    position: Array
    gyro_bias: Array  # (n, 3), in the body frame, like the next two
    force_bias: Array
    rate: Array  # the last gyro reading
    force: Array  # (n, 3): the last specific force, in the world frame
    covariance: Array  # (n, 15, 15)


class Timed(NamedTuple):
    value: Array  # (n, slots, 3), oldest first
    time: Array  # (n, slots): seconds after the state's own time
    valid: Array  # (n, slots)


class Strapdown:
    """A gyro and an accelerometer on a body with a free or a ball joint."""

    def __init__(self, setup: Setup, who: str) -> None:
        model = setup.needs_dynamics(who).model
        self.setup = setup
        self.xp = setup.xp
        if not (setup.of_kind("gyro") and setup.of_kind("accelerometer")):
            raise ValueError(
                f"{who} needs a gyro and an accelerometer among the sensors, named as in the MJCF."
            )
        self.gyro = setup.of_kind("gyro")[-1]
        self.accelerometer = setup.of_kind("accelerometer")[-1]
        body, other = (
            model.body_weldid[model.site_bodyid[c.target]] for c in (self.gyro, self.accelerometer)
        )
        joint = model.body_jntadr[body]
        if (
            body != other
            or joint < 0
            or model.jnt_type[joint] > BALL
            or model.body_weldid[model.body_parentid[body]]
        ):
            raise ValueError(
                f"{who} needs both sensors fixed to one body that has a free or ball joint to the "
                "world."
            )
        self.is_free = bool(model.jnt_type[joint] == FREE)
        self.qpos_start = int(model.jnt_qposadr[joint])
        self.dof_start = model.nq + int(model.jnt_dofadr[joint])
        self.quat = slice(
            self.qpos_start + 3 * self.is_free, self.qpos_start + 3 * self.is_free + 4
        )
        self.spin = slice(self.dof_start + 3 * self.is_free, self.dof_start + 3 * self.is_free + 3)
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        frame = data.xmat[body].reshape(3, 3)
        self._to_body = {
            c.name: frame.T @ data.site_xmat[c.target].reshape(3, 3)
            for c in (self.gyro, self.accelerometer)
        }
        self.lever = frame.T @ (data.site_xpos[self.accelerometer.target] - data.xpos[body])
        # A ball joint's angle is measured from the body's resting orientation.
        self.mount = np.array([1.0, 0, 0, 0]) if self.is_free else data.xquat[body].copy()
        self.gravity = model.opt.gravity.copy()

    def in_body(self, name: str, value: Array) -> Array:
        return (value[..., None, :] * self._to_body[name]).sum(axis=-1)

    def density(self, name: str) -> float:
        """A sensor's noise per square root of a hertz."""
        channel = self.gyro if name == self.gyro.name else self.accelerometer
        return float(channel.noise.max() / np.sqrt(channel.sensor.rate_hz or 1 / self.setup.dt))

    def init(
        self,
        quat: Array,
        velocity: Array,
        position: Array,
        packets: Readings,
        deviations: tuple[float, float, float, float],
    ) -> Inertial:
        """`deviations` are those of the tilt, velocity, position and accelerometer bias."""
        n = len(quat)
        zero = 0 * velocity
        gyro_bias = max(GYRO_BIAS, float(np.max(self.gyro.sensor.bias)))
        variances = np.repeat([*deviations[:3], gyro_bias, deviations[3]], 3) ** 2
        rate = self.in_body(self.gyro.name, packets[self.gyro.name].latest)
        return Inertial(
            quat,
            velocity,
            position,
            zero,
            zero,
            rate,
            zero - self.gravity,
            self.setup.rows(np.diag(variances), n),
        )

    def propagate(
        self, state: Inertial, gyro: Timed, force: Timed, span: Array, force_noise: Array | float
    ) -> Inertial:
        """Move `span` (n,) seconds ahead. `force_noise` is a density, in m/s²/√Hz."""
        xp = self.xp

        def turn(
            last: tuple[Array, ...], sample: Timed
        ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
            quat, rate, time = last
            # One that a filter's lag puts at or before the start still sets the rate.
            new = (sample.valid & ((sample.time > time) | (time <= 0)))[:, None]
            now = xp.where(new[:, 0], xp.maximum(sample.time, time), time)
            value = xp.where(new, sample.value, rate)
            quat = rotations.turn(
                xp, quat, ((rate + value) / 2 - state.gyro_bias) * (now - time)[:, None]
            )
            return (quat, value, now), (quat, value, now)

        readings = gyro._replace(value=self.in_body(self.gyro.name, gyro.value))
        (quat, rate, time), path = self.setup.flow.scan(
            turn, (state.quat, state.rate, 0 * span), readings
        )
        quat = rotations.turn(xp, quat, (rate - state.gyro_bias) * (span - time)[:, None])

        # Each force sample is turned into the world by the orientation at its own time.
        nearest = abs(force.time[:, :, None] - path[2][:, None]).argmin(axis=2)
        near_quat, near_rate, near_time = (pick(xp, x, nearest) for x in path)
        then = rotations.turn(xp, near_quat, near_rate * (force.time - near_time)[..., None])
        forces = rotations.rotate(
            then, self.in_body(self.accelerometer.name, force.value) - state.force_bias[:, None]
        )
        count = force.valid.sum(axis=1, keepdims=True)
        mean = xp.where(
            count > 0,
            (forces * force.valid[..., None]).sum(axis=1) / xp.maximum(count, 1),
            state.force,
        )
        velocity = state.velocity + (mean + self.gravity) * span[:, None]
        position = state.position + (state.velocity + velocity) / 2 * span[:, None]
        covariance = self._spread(state.covariance, quat, rate, mean, span, force_noise)
        return Inertial(
            quat, velocity, position, state.gyro_bias, state.force_bias, rate, mean, covariance
        )

    def _spread(
        self,
        covariance: Array,
        quat: Array,
        rate: Array,
        force: Array,
        span: Array,
        force_noise: Array | float,
    ) -> Array:
        xp = self.xp
        axes = np.eye(3)
        to_world = rotations.rotate(quat[:, None], axes).swapaxes(1, 2)
        skew = rotations.cross(force[:, None], axes)  # minus the cross-product matrix
        slopes = (
            xp.concatenate([to_world, skew], axis=1).reshape(len(quat), 18)[:, _SOURCE] * _SIGN
            + _CONSTANT
        )
        transition = np.eye(15) + slopes * span[:, None, None]
        gyro = max(GYRO_NOISE, self.density(self.gyro.name)) ** 2 + GYRO_SCALE_NOISE**2 * (
            rate**2
        ).sum(axis=1)
        walk = max(BIAS_WALK, float(np.max(self.gyro.sensor.drift)))
        noise = (
            gyro[:, None] * _BLOCK[0]
            + (force_noise**2 + 0 * gyro)[:, None] * _BLOCK[1]
            + walk**2 * _BLOCK[3]
        )
        return transition @ covariance @ transition.swapaxes(1, 2) + (noise * span[:, None])[
            ..., None
        ] * np.eye(15)

    def fuse(self, state: Inertial, errors: np.ndarray, residual: Array, weight: Array) -> Inertial:
        """Take in `residual` (n, k) of the errors with these indices; `weight` is 1 / deviation."""
        xp = self.xp
        crossed = state.covariance[:, errors] * weight[..., None]
        innovation = crossed[:, :, errors] * weight[:, None] + np.eye(len(errors))
        gain = self.setup.flow.solve(innovation, crossed).swapaxes(1, 2)
        change = times(xp, gain, residual * weight).reshape(-1, 5, 3)
        covariance = state.covariance - gain @ crossed
        # The heading is not observable, and a correction that leaks into it only adds error.
        tilt = rotations.exp(xp, change[:, 0] * np.array([1, 1, 0]))
        moved = [value + change[:, k] for k, value in enumerate(state[1:5], start=1)]
        return Inertial._make(
            [
                rotations.multiply(tilt, state.quat),
                *moved,
                state.rate,
                state.force,
                (covariance + covariance.swapaxes(1, 2)) / 2,
            ]
        )


def _error_dynamics() -> tuple[np.ndarray, ...]:
    """The 15 by 15 rates of the errors, as signed entries of (R, -[f]x), plus a constant."""
    source = np.zeros((15, 15), int)
    sign = np.zeros((15, 15))
    constant = np.zeros((15, 15))
    entries = np.arange(9).reshape(3, 3)
    source[0:3, 9:12] = entries
    sign[0:3, 9:12] = -1
    source[3:6, 12:15] = entries
    sign[3:6, 12:15] = -1
    source[3:6, 0:3] = 9 + entries
    sign[3:6, 0:3] = 1
    constant[6:9, 3:6] = np.eye(3)
    return source, sign, constant


_SOURCE, _SIGN, _CONSTANT = _error_dynamics()
_BLOCK = np.eye(5).repeat(3, axis=1)
