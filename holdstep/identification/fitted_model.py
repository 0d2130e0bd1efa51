"""The user's model with the fitted figures in it."""

import math

import mujoco
import numpy as np

from holdstep.identification.figures import JOINT_FIELDS, Figures
from holdstep.loop.describe import FITTED_GAINS, fitted_gains
from holdstep.physics.manifold import SLIDE


def with_figures(spec: mujoco.MjSpec, figures: Figures, x: np.ndarray) -> mujoco.MjSpec:
    """A copy in which only the figures that differ from the nominal ones are changed."""
    spec = spec.copy()
    spec.compile()
    rig = figures.rig
    fields = {name: rows[0] for name, rows in figures.fields(x[None]).items()}
    gains = fitted_gains(rig.own)
    for k in np.flatnonzero(x != figures.nominal):
        figure = figures.all[k]
        value = figures.values(x)[k]
        i = figure.index
        joint = spec.joints[rig.own_joints[figure.joint]]
        if figure.kind == "damping":
            joint.damping[0] = value
        elif figure.kind in JOINT_FIELDS:
            setattr(joint, JOINT_FIELDS[figure.kind].removeprefix("dof_"), value)
        elif figure.kind == "creep":
            joint.solimp_friction = fields["dof_solimp"][rig.model.jnt_dofadr[i]]
        elif figure.kind == "encoder_offset":
            in_degrees = joint.compiler.degree and rig.model.jnt_type[i] != SLIDE
            joint.ref += math.degrees(value) if in_degrees else value
        elif figure.kind == "force_limit":
            name, at = figures.limit_of(i)
            owner, prefix = (
                (joint, "actfrc") if name == "jnt_actfrcrange" else (spec.actuators[i], "force")
            )
            setattr(owner, f"{prefix}range", fields[name][at])
            setattr(owner, f"{prefix}limited", mujoco.mjtLimited.mjLIMITED_TRUE)
        elif figure.kind == "gain":
            gains[i] *= value / figure.nominal
    for name in fields.keys() & {"actuator_gainprm", "actuator_biasprm"}:
        for actuator, row in zip(spec.actuators, fields[name], strict=True):
            setattr(actuator, name.removeprefix("actuator_"), row)
    if "body_mass" in fields:
        _set_inertias(spec, rig.own, fields)
    _mark_motors(spec, rig.own, gains)
    return spec


def _set_inertias(spec: mujoco.MjSpec, own: mujoco.MjModel, fields: dict[str, np.ndarray]) -> None:
    """Of all bodies, since the compiler could otherwise derive or scale them again."""
    inertias = fields.get("body_inertia", own.body_inertia)
    for body in spec.bodies[1:]:
        if own.body_mass[body.id]:
            body.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
            body.explicitinertial = True
            body.fullinertia[0] = math.nan
            body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            body.mass = fields["body_mass"][body.id]
            body.inertia = inertias[body.id]
            body.ipos = own.body_ipos[body.id]
            body.iquat = own.body_iquat[body.id]
    spec.compiler.settotalmass = -1


def _mark_motors(spec: mujoco.MjSpec, own: mujoco.MjModel, gains: np.ndarray) -> None:
    """A logged torque is what the motor was told, so a reader must know what was fitted."""
    gains = np.where(own.actuator_biasprm[:, 1:3].any(axis=1), 1, gains)
    if old := spec.numeric(FITTED_GAINS):
        spec.delete(old)
    if (gains != 1).any():
        spec.add_numeric(name=FITTED_GAINS, data=gains, size=len(gains))
