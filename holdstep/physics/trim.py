"""The command that holds a model still at a pose."""

from typing import NamedTuple

import numpy as np

from holdstep.physics.dynamics import Dynamics
from holdstep.physics.model import ctrl_bounds


class Trim(NamedTuple):
    """A state at rest, and the command that holds it there."""

    state: np.ndarray  # (nq + nv + na,), at rest
    ctrl: np.ndarray  # (nu,)


def trim(of: Dynamics, qpos: np.ndarray) -> Trim:
    """The `ctrl` and `act` that come closest to holding `qpos`, by Gauss-Newton."""
    model = of.model
    dynamics = Dynamics(model, keyframe=of.keyframe)
    nv = model.nv
    na = model.na
    qpos = np.asarray(qpos, float)
    qvel = np.zeros(nv)
    act = np.zeros(na)
    low, high = ctrl_bounds(model)
    ctrl = np.clip(np.zeros(model.nu), low, high)
    for _ in range(8):
        reached = dynamics.step(qpos, qvel, ctrl, act)
        a, b = dynamics.linearize(qpos, qvel, ctrl, act)
        slope = np.hstack([(a - np.eye(len(a)))[nv:, 2 * nv :], b[nv:]])
        drift = np.concatenate([reached.qvel, reached.act - act])
        change = np.linalg.lstsq(slope, -drift, rcond=1e-8)[0]
        act = act + change[:na]
        ctrl = np.clip(ctrl + change[na:], low, high)
    return Trim(np.concatenate([qpos, qvel, act]), ctrl)
