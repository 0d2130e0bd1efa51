"""The limits of a servo's motor, put into a model."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks


def limit_motors(model: mujoco.MjModel, torque: ArrayLike | None, speed: ArrayLike | None) -> None:
    """`torque` is the most at a standstill, and falls along a line to none at `speed`.

    That is a DC motor's back-EMF. It is a damping of the joint, which the servo makes up for until
    its force meets the limit.
    """
    if torque is not None:
        model.actuator_forcerange = _each("torque_limit", torque, model.nu)[:, None] * [-1, 1]
        model.actuator_forcelimited = True
    if speed is not None:
        if not model.actuator_forcelimited.all():
            raise ValueError("speed_limit needs a torque_limit, or a forcerange on each actuator.")
        back_emf = model.actuator_forcerange[:, 1] / _each("speed_limit", speed, model.nu)
        model.dof_damping[model.jnt_dofadr[model.actuator_trnid[:, 0]]] += back_emf
        model.actuator_biasprm[:, 2] += back_emf


def _each(name: str, given: ArrayLike, count: int) -> np.ndarray:
    values = checks.finite(name, given)
    if values.shape not in ((), (count,)) or (values <= 0).any():
        raise ValueError(f"{name} must be one positive number, or {count} of them, not {given!r}.")
    return np.broadcast_to(values, count)
