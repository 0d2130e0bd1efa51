"""`imu`: orientation and gyro bias from a gyro and an accelerometer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.estimators.finite_difference import Differences, FiniteDifference
from holdstep.estimators.model_free import ModelFree, Tracked
from holdstep.estimators.strapdown import Inertial, Strapdown, Timed
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings

FORCE_NOISE = 0.01  # m/s²/√Hz, at the least
# At rest, readings have stayed this close to their recent means for this long.
REST_RATE = 0.035
REST_FORCE = 0.5
REST_SECONDS = 1.5
REST_SMOOTHING = 0.5
REST_NOISE = 3e-4  # rad/s/√Hz
SCALE_NOISE = 4e-4  # as in `Strapdown`; small, since only gravity corrects the tilt
LONGEST_WAIT = 0.2  # seconds
_MEASURED = np.array([6, 7, 8, 9, 10, 11])  # position and gyro bias


class Attitude(NamedTuple):
    inertial: Inertial
    age: Array  # (n,): of the newest gyro sample, which is the time that `inertial` is of
    means: Array  # (n, 2, 3): the recent rate and force
    still: Array  # (n,): seconds at rest
    joints: Differences


@dataclass(frozen=True)
class Imu(ModelFree):
    """Integrates the gyro, and corrects the tilt that would make the position run away.

    Like VQF (Laidig and Seel, 2023), it averages the acceleration in a frame that does not turn
    with the body, and learns the bias at rest. Here one Kalman filter does both, by taking the
    twice integrated acceleration as a noisy reading of zero. The heading drifts from the nominal
    one. Other joints get finite differences, or their measured velocities.
    """

    wander: float = 0.1  # m√s: how far the body strays; more trusts the gyro for longer

    def __post_init__(self) -> None:
        checks.positive("wander", self.wander)

    def check(self, setup: Setup) -> None:
        _strapdown(setup)

    def start(self, setup: Setup, packets: Readings) -> tuple[Attitude, Array]:
        xp = setup.xp
        imu = _strapdown(setup)
        joints, state = FiniteDifference().start(setup, packets)
        quat = rotations.multiply(imu.mount, state[:, imu.quat])
        force = imu.in_body(imu.accelerometer.name, packets[imu.accelerometer.name].latest)
        # A body that falls or lands at the reset gives no vertical, so it keeps the nominal one.
        steady = abs(rotations.norm(xp, force) - np.linalg.norm(imu.gravity)) < 1
        levelled = rotations.multiply(
            rotations.align(xp, rotations.rotate(quat, force), 0 * force - imu.gravity), quat
        )
        inertial = imu.init(
            xp.where(steady, levelled, quat), 0 * force, 0 * force, packets, (0.05, 0.3, 0.3, 0)
        )
        zero = 0 * force[:, 0]
        memory = Attitude(inertial, zero, xp.stack([inertial.rate, force], axis=1), zero, joints)
        return memory, self._state(setup, memory, state, packets)

    def follow(self, setup: Setup, memory: Attitude, packets: Readings) -> tuple[Attitude, Array]:
        xp = setup.xp
        imu = _strapdown(setup)
        gyro = packets[imu.gyro.name]
        accelerometer = packets[imu.accelerometer.name]
        age = memory.age + setup.dt
        # It waits for the gyro, and goes on without it once that has been silent for too long.
        reached = xp.minimum(gyro.latest_age, imu.gyro.sensor.longest_delay + LONGEST_WAIT)
        span = xp.maximum(age - reached, 0)
        timed = [
            Timed(got.value, age[:, None] - got.age, got.arrived) for got in (gyro, accelerometer)
        ]
        noise = max(FORCE_NOISE, imu.density(imu.accelerometer.name))
        inertial = imu.propagate(memory.inertial, timed[0], timed[1], span, noise)

        latest = xp.stack(
            [inertial.rate, imu.in_body(imu.accelerometer.name, accelerometer.latest)], axis=1
        )
        means = (
            memory.means
            + (latest - memory.means) * xp.minimum(span / REST_SMOOTHING, 1)[:, None, None]
        )
        limits = np.maximum(
            [REST_RATE, REST_FORCE], [5 * imu.gyro.noise.max(), 5 * imu.accelerometer.noise.max()]
        )
        calm = (((latest - means) ** 2).sum(axis=2) < limits**2).all(axis=1) & (
            (means[:, 0] ** 2).sum(axis=1) < REST_RATE**2
        )
        still = xp.where(calm, memory.still + span, 0)

        trust = xp.stack(
            [
                1 / self.wander + 0 * span,
                (still > REST_SECONDS) / max(REST_NOISE, imu.density(imu.gyro.name)),
            ],
            axis=1,
        )
        residual = xp.concatenate([-inertial.position, inertial.rate - inertial.gyro_bias], axis=1)
        inertial = imu.fuse(
            inertial, _MEASURED, residual, (trust * xp.sqrt(span)[:, None]).repeat(3, axis=1)
        )
        joints, state = FiniteDifference().follow(setup, memory.joints, packets)
        memory = Attitude(inertial, reached, means, still, joints)
        return memory, self._state(setup, memory, state, packets)

    def sensors_used(self, setup: Setup) -> tuple[Channel, ...]:
        imu = _strapdown(setup)
        return (*setup.of_kind("qpos", "qvel"), imu.gyro, imu.accelerometer)

    def drawback(self, setup: Setup) -> str | None:
        if _strapdown(setup).is_free:
            return "it does not estimate where a free body is, or its speed"
        return None if setup.unmeasured("qpos") else "every position is measured"

    def diagnostics(self, setup: Setup, state: Tracked) -> dict[str, Array]:
        """`gyro_bias` (n, 3), in rad/s about the body's axes."""
        return {"gyro_bias": state.memory.inertial.gyro_bias}

    def _state(self, setup: Setup, memory: Attitude, state: Array, packets: Readings) -> Array:
        """`state` with the orientation carried on to now, at the last rate."""
        imu = _strapdown(setup)
        inertial = memory.inertial
        rate = inertial.rate - inertial.gyro_bias
        quat = rotations.turn(
            setup.xp, inertial.quat, rate * (memory.age + imu.gyro.filter_lag)[:, None]
        )
        measured = [
            (channel.columns, packets[channel.name].latest) for channel in setup.of_kind("qvel")
        ]
        quat = rotations.multiply(rotations.conjugate(imu.mount), quat)
        return setup.flow.assign(state, *measured, (imu.quat, quat), (imu.spin, rate))


def _strapdown(setup: Setup) -> Strapdown:
    return setup.cached(Strapdown, lambda: Strapdown(setup, "imu", SCALE_NOISE))
