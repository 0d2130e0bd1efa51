"""Which of a model's numbers `friction`, `damping`, `gains` and `armature` scale."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep.physics.model import is_disabled

_AFFINE, _MUSCLE, _DC_MOTOR, _USER = (
    int(getattr(mujoco.mjtGain, f"mjGAIN_{name}"))
    for name in ("AFFINE", "MUSCLE", "DCMOTOR", "USER")
)
_COLUMNS = np.arange(mujoco.mjNGAIN)
_FEEDBACK = 0b11  # the bits of `actuator_ctrlspec` for a position and a velocity input
_VOLTAGE = 0b1000


class Scaled(NamedTuple):
    """Row k of the model's field `name` is multiplied by draw number `draw[k]`, to `power`."""

    name: str
    draw: np.ndarray
    power: np.ndarray  # of the field's shape


class Factors(NamedTuple):
    owners: list[str]  # of each draw: the name of its joint, tendon or actuator
    fields: list[Scaled]
    acts: bool
    lack: str  # what is missing, if it does not act


def _scaled(
    model: mujoco.MjModel, name: str, draw: ArrayLike, power: ArrayLike = 1
) -> list[Scaled]:
    """Nothing, if all that would be scaled is zero."""
    values = getattr(model, name)
    powers = np.broadcast_to(power, values.shape).astype(int)
    if not (values * powers).any():
        return []
    return [Scaled(name, np.broadcast_to(draw, len(values)), powers)]


def _friction(model: mujoco.MjModel) -> Factors:
    # One factor for all contacts, since a contact takes the larger friction of its two geoms.
    fields = []
    if _has_contact_friction(model):
        for name in ("geom_friction", "pair_friction", "flex_friction"):
            fields += _scaled(model, name, 0)
    if not is_disabled(model, "FRICTIONLOSS"):
        fields += _scaled(model, "dof_frictionloss", 1 + np.arange(model.nv))
        fields += _scaled(model, "tendon_frictionloss", 1 + model.nv + np.arange(model.ntendon))
    acts = bool(fields) and not is_disabled(model, "CONSTRAINT")
    lack = "the model has no contact with friction, and no frictionloss"
    return Factors(["contacts", *_dof_names(model), *names_of(model, "tendon")], fields, acts, lack)


def _has_contact_friction(model: mujoco.MjModel) -> bool:
    overridden = model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
    if is_disabled(model, "CONTACT") or overridden:
        return False
    bodies = model.body_weldid[model.geom_bodyid]
    meet = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    meet &= bodies[:, None] != bodies
    if not is_disabled(model, "FILTERPARENT"):
        parents = model.body_weldid[model.body_parentid[bodies]]
        family = (parents[:, None] == bodies) & (bodies > 0)
        meet &= ~(family | family.T)
    rubs = np.maximum.outer(model.geom_condim, model.geom_condim) > 1
    return bool((meet & rubs).any() or (model.pair_dim > 1).any() or model.flex_contype.any())


def _damping(model: mujoco.MjModel) -> Factors:
    sizes = {"dof": model.nv, "tendon": model.ntendon, "actuator": model.nactuator}
    shares = np.split(np.arange(sum(sizes.values())), [model.nv, model.nv + model.ntendon])
    draws = dict(zip(sizes, shares, strict=True))
    fields = []
    for owner, draw in draws.items():
        fields += _scaled(model, f"{owner}_damping", draw)
        fields += _scaled(model, f"{owner}_dampingpoly", draw)
    # The kv of a position servo, and of a damper. A velocity servo's is its gain.
    servo = (model.actuator_biasprm[:, 1] != 0) & (
        model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
    )
    damper = model.actuator_gaintype == _AFFINE
    for name, which in (("actuator_biasprm", servo), ("actuator_gainprm", damper)):
        fields += _scaled(model, name, draws["actuator"], which[:, None] & (_COLUMNS == 2))
    lack = "no joint, tendon or actuator has any damping"
    owners = [*_dof_names(model), *names_of(model, "tendon"), *names_of(model, "actuator")]
    return Factors(owners, fields, bool(fields), lack)


def _gains(model: mujoco.MjModel) -> Factors:
    kinds = model.actuator_gaintype[:, None]
    inputs = model.actuator_ctrlspec[:, None]
    is_dc = kinds == _DC_MOTOR
    opaque = (model.actuator_plugin[:, None] >= 0) | (kinds == _USER)
    opaque |= is_dc & (inputs != 0) & (inputs & (_FEEDBACK | _VOLTAGE) == 0)
    if opaque.any():
        raise ValueError(
            f"randomize['gains'] finds no gain to scale in actuator {opaque.argmax()}: it is a "
            "plugin, a user's own kind, or a DC motor that takes a torque alone."
        )
    linear = np.where(kinds == _MUSCLE, np.isin(_COLUMNS, (2, 3)), _COLUMNS < 3)
    # A DC motor's torque is over its resistance, unless its controller sets it through kp, ki, kd.
    motor = np.where(inputs & _FEEDBACK, np.isin(_COLUMNS, (4, 5, 6)), -1 * (_COLUMNS == 0))
    draw = np.arange(model.nactuator)
    fields = _scaled(model, "actuator_gainprm", draw, np.where(is_dc, motor, linear))
    fields += _scaled(model, "actuator_biasprm", draw, linear & ~is_dc)
    acts = bool(fields) and not is_disabled(model, "ACTUATION")
    return Factors(
        names_of(model, "actuator"), fields, acts, "the model has no actuator that works"
    )


def _armature(model: mujoco.MjModel) -> Factors:
    fields = _scaled(model, "dof_armature", np.arange(model.nv))
    return Factors(_dof_names(model), fields, bool(fields), "no joint has any armature")


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """Of all bodies, joints, sites, tendons or actuators. A nameless one is as in "joint3"."""
    count = getattr(model, "njnt" if kind == "joint" else f"n{kind}")
    return [getattr(model, kind)(i).name or f"{kind}{i}" for i in range(count)]


def _dof_names(model: mujoco.MjModel) -> list[str]:
    joints = names_of(model, "joint")
    return [joints[joint] for joint in model.dof_jntid]


FACTORS: dict[str, Callable[[mujoco.MjModel], Factors]] = {
    "friction": _friction,
    "damping": _damping,
    "gains": _gains,
    "armature": _armature,
}
