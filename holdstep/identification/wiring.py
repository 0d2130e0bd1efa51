"""Mistakes in a log's mapping that a fit would explain away with absurd figures."""

import numpy as np

from holdstep.identification.figures import LONGEST_DELAY
from holdstep.identification.record import Record
from holdstep.identification.rig import Rig
from holdstep.loop.describe import ctrl_meaning, joint_of_ctrl
from holdstep.physics.model import actuator_of_ctrl

_FOLLOWS = 0.8  # a correlation between a reading and a servo's target
_CLEARLY = 0.25  # by which that must exceed the right target's
_MOVES = 10  # times its noise
_SAMPLES = 5000  # at most


def check_servos_are_followed(record: Record, rig: Rig) -> None:
    """Refuse an encoder that runs against its position servo's target, or with another's."""
    model = rig.own
    meanings = [ctrl_meaning(model, i) for i in actuator_of_ctrl(model)]
    joints = joint_of_ctrl(model)
    is_servo = np.array([unit in ("rad", "m") for unit, _ in meanings]) & (joints >= 0)
    scale = np.array([amount for _, amount in meanings])
    names = dict(zip(rig.own_joints.tolist(), rig.names, strict=True))
    for series, entries, measured in rig.encoders:
        every = 1 + len(series.time) // _SAMPLES
        edges = series.time[::every, None] + [-0.001, 0]
        lags = np.linspace(0, LONGEST_DELAY, 26)
        targets = _standardised(record.mean_ctrl(edges - lags[:, None, None])[:, :, 0] * scale)
        for entry, joint in zip(entries, rig.own_joints[measured], strict=True):
            values = series.values[::every, entry, None]
            is_own = is_servo & (joints == joint)
            if not is_own.any() or values.std() < _MOVES * series.roughness[entry]:
                continue
            match = (targets * _standardised(values)).mean(axis=1)  # (lags, nu)
            needed = max(_FOLLOWS, match[:, is_own].max() + _CLEARLY)
            best = np.where(is_servo, match.max(axis=0), -1)
            if -match[:, is_own].min() > needed:
                raise ValueError(
                    f"Joint {names[joint]!r} reads the opposite of its servo's target. Reverse the "
                    "sign of the one that differs from the model, as in --columns qpos=-a,b."
                )
            if best.max() > needed and targets[..., is_own].any():
                raise ValueError(
                    f"Joint {names[joint]!r} follows the target of {names[joints[best.argmax()]]!r}"
                    ", and not its own. In --columns, list qpos in the order of the model's "
                    "joints, and ctrl in that of its actuators."
                )


def _standardised(values: np.ndarray) -> np.ndarray:
    """Over the second last axis. What is constant becomes zero."""
    spread = values.std(axis=-2, keepdims=True)
    return (values - values.mean(axis=-2, keepdims=True)) / np.where(spread > 1e-6, spread, np.inf)
