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
BIAS_WALK = 1e-4  # rad/s/√s, at the least
GYRO_BIAS = 0.01  # rad/s, at the least
SPIKE = 5.0  # rad/s: a larger jump between gyro samples may be an outlier
FADING = 0.1  # seconds in which a silent sensor's last reading stops counting
_BLIND = np.array([0.7, 5.0])  # noise densities for each second of a gyro's and a force's silence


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
    silence: Array  # (n, 2): seconds since the gyro's and the accelerometer's last samples


class Timed(NamedTuple):
    value: Array  # (n, slots, 3), oldest first
    time: Array  # (n, slots): seconds after the state's own time
    valid: Array  # (n, slots)


class Strapdown:
    """A gyro and an accelerometer on a body with a free or a ball joint.

    `scale_noise` is the gyro's density for each rad/s, from errors of scale and alignment.
    """

    def __init__(self, setup: Setup, who: str, scale_noise: float) -> None:
        self._scale_noise = scale_noise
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
        self.body = int(body)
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
        sensors = self.gyro.sensor, self.accelerometer.sensor
        self._periods = np.array([1 / (sensor.rate_hz or 1 / setup.clock.dt) for sensor in sensors])
        self._patience = 4 * self._periods + [sensor.jitter for sensor in sensors]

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
            zero[:, :2],
        )

    def propagate(
        self, state: Inertial, gyro: Timed, force: Timed, span: Array, force_noise: Array | float
    ) -> Inertial:
        """Move `span` (n,) seconds ahead. `force_noise` is a density, in m/s²/√Hz."""
        xp = self.xp
        heard = xp.stack([gyro.valid.any(axis=1), force.valid.any(axis=1)], axis=1)
        silence = xp.where(heard, 0, state.silence + span[:, None])
        is_blind = silence > self._patience
        kept = xp.where(is_blind, xp.exp(-span / FADING)[:, None], 1)
        state = state._replace(
            rate=state.gyro_bias + kept[:, :1] * (state.rate - state.gyro_bias),
            force=kept[:, 1:] * (state.force + self.gravity) - self.gravity,
        )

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
        jumps = (
            (path[1] - xp.concatenate([state.rate[:, None], path[1][:, :-1]], axis=1)) ** 2
        ).sum(axis=2)
        spikes = (
            (jumps * (jumps > SPIKE**2)).sum(axis=1)
            * self._periods[0] ** 2
            / xp.maximum(span, 1e-4)
        )
        blind = is_blind * (_BLIND * xp.minimum(silence, 1)) ** 2
        noises = blind[:, 0] + spikes, blind[:, 1] + force_noise**2
        covariance = self._spread(state.covariance, quat, rate, mean, span, *noises)
        biases = state.gyro_bias, state.force_bias
        return Inertial(quat, velocity, position, *biases, rate, mean, covariance, silence)

    def _spread(
        self,
        covariance: Array,
        quat: Array,
        rate: Array,
        force: Array,
        span: Array,
        gyro_variance: Array,
        force_variance: Array,
    ) -> Array:
        """The variances are squared densities, and the gyro's adds to its usual one."""
        xp = self.xp
        axes = np.eye(3)
        to_world = rotations.rotate(quat[:, None], axes).swapaxes(1, 2)
        skew = rotations.cross(force[:, None], axes)  # minus the cross-product matrix
        slopes = (
            xp.concatenate([to_world, skew], axis=1).reshape(len(quat), 18)[:, _SOURCE] * _SIGN
            + _CONSTANT
        )
        transition = np.eye(15) + slopes * span[:, None, None]
        gyro = max(GYRO_NOISE, self.density(self.gyro.name)) ** 2 + self._scale_noise**2 * (
            rate**2
        ).sum(axis=1)
        walk = max(BIAS_WALK, float(np.max(self.gyro.sensor.drift)))
        noise = (
            (gyro + gyro_variance)[:, None] * _BLOCK[0]
            + force_variance[:, None] * _BLOCK[1]
            + walk**2 * _BLOCK[3]
        )
        return transition @ covariance @ transition.swapaxes(1, 2) + (noise * span[:, None])[
            ..., None
        ] * np.eye(15)

    def fuse(
        self,
        state: Inertial,
        errors: np.ndarray,
        residual: Array,
        weight: Array,
        heading: bool = False,
    ) -> Inertial:
        """Take in `residual` (n, k) of the errors with these indices; `weight` is 1 / deviation."""
        xp = self.xp
        crossed = state.covariance[:, errors] * weight[..., None]
        innovation = crossed[:, :, errors] * weight[:, None] + np.eye(len(errors))
        gain = self.setup.flow.solve(innovation, crossed).swapaxes(1, 2)
        change = times(xp, gain, residual * weight).reshape(-1, 5, 3)
        covariance = state.covariance - gain @ crossed
        # Unless the heading is measured, a correction that leaks into it only adds error.
        tilt = rotations.exp(xp, change[:, 0] * np.array([1, 1, heading]))
        moved = [value + change[:, k] for k, value in enumerate(state[1:5], start=1)]
        return Inertial._make(
            [
                rotations.multiply(tilt, state.quat),
                *moved,
                state.rate,
                state.force,
                (covariance + covariance.swapaxes(1, 2)) / 2,
                state.silence,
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
