"""Holding an estimator to its sensors: each one is used, or the user is told."""

import warnings
from collections.abc import Collection

import numpy as np

from holdstep.estimators.base import Estimator, Setup
from holdstep.estimators.registry import estimator_name
from holdstep.signals.channel import Channel


class UnusedSensorWarning(UserWarning):
    """An estimator leaves a sensor aside."""


def unused_sensors(estimator: Estimator, setup: Setup) -> list[Channel]:
    used = {channel.name for channel in estimator.sensors_used(setup)}
    return [channel for channel in setup.sensors if channel.name not in used]


def check_sensors(
    estimator: Estimator, setup: Setup, read_directly: Collection[str] = (), optional: bool = False
) -> None:
    """Refuse too few sensors, and one that is ignored though it could tell what no other does.

    For `optional` ones, which no user listed, that is a warning.
    """
    estimator.check(setup)
    unused = [c for c in unused_sensors(estimator, setup) if c.name not in read_directly]
    if not unused:
        return
    known = np.isin(setup.model.dof_jntid, [setup.model.joint(j).id for j in setup.goal_joints])
    for channel in setup.of_joints("qpos"):
        known[channel.dofs] |= all(channel.name != other.name for other in unused)
    missed = [c for c in unused if not known[c.dofs if c.reads_state else slice(None)].all()]
    names = ", ".join(repr(channel.name) for channel in missed or unused)
    message = (
        f"{estimator_name(estimator)} cannot use the sensor {names}"
        f"{', and part of the pose has no other' * bool(missed)}. estimator='ekf' takes any "
        "sensor, and fused=False keeps one for its readings alone."
    )
    if missed and not optional:
        raise ValueError(message)
    if missed or not optional:
        warnings.warn(message, UnusedSensorWarning, stacklevel=2)
