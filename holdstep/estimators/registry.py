"""Estimators by name, and the one that a set of sensors implies."""

from collections.abc import Sequence

import mujoco

from holdstep import checks
from holdstep.estimators.base import Estimator
from holdstep.estimators.direct import Direct
from holdstep.estimators.ekf import Ekf
from holdstep.estimators.finite_difference import FiniteDifference
from holdstep.estimators.imu import Imu
from holdstep.estimators.kalman import Kalman
from holdstep.estimators.leg_odometry import LegOdometry
from holdstep.estimators.low_pass import LowPass
from holdstep.estimators.observer import Observer
from holdstep.estimators.truth import Truth
from holdstep.signals.channel import Channel, unmeasured_joints

ESTIMATORS: dict[str, type[Estimator]] = {
    "truth": Truth,
    "direct": Direct,
    "finite_difference": FiniteDifference,
    "low_pass": LowPass,
    "kalman": Kalman,
    "ekf": Ekf,
    "observer": Observer,
    "imu": Imu,
    "leg_odometry": LegOdometry,
}


def get_estimator(estimator: str | Estimator) -> Estimator:
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, type):
        raise ValueError(
            f"Give the estimator as an instance, {estimator.__name__}(), not as a class."
        )
    return ESTIMATORS[checks.choose("estimator", estimator, ESTIMATORS)]()


def estimator_name(estimator: str | Estimator) -> str:
    """The registered name of an estimator's class, or the class's own."""
    if isinstance(estimator, str):
        return estimator
    kind = type(estimator)
    return next((name for name, known in ESTIMATORS.items() if known is kind), kind.__name__)


def implied_estimator(
    model: mujoco.MjModel, channels: Sequence[Channel], ignored: Sequence[str] = ()
) -> Estimator:
    """`direct` if all is measured, or `finite_difference` if all positions are."""

    def gaps(kind: str) -> list[str]:
        fused = [channel for channel in channels if channel.sensor.fused]
        return [joint for joint in unmeasured_joints(model, fused, kind) if joint not in ignored]

    if missing := gaps("qpos"):
        listed = ", ".join(missing[:12]) + (
            f" and {len(missing) - 12} more" if len(missing) > 12 else ""
        )
        raise ValueError(
            f"No sensor measures the position of: {listed}. Add sensors for them, or name an "
            "estimator that can do without, such as estimator='ekf'. Valid: "
            f"{', '.join(ESTIMATORS)}."
        )
    return FiniteDifference() if gaps("qvel") else Direct()
