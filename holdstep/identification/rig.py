"""The model as it was when it was logged: on a fixed base, or hung in the air."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from holdstep.identification.record import Record, Series
from holdstep.loop.factors import names_of
from holdstep.physics import rotations
from holdstep.physics.keyframes import Keyframe, keyframe_data
from holdstep.physics.manifold import FREE, SLIDE, joint_indices
from holdstep.physics.model import compile_spec, disabled, is_disabled
from holdstep.signals.channel import as_joint_sensor

SWAY = 0.15  # rad/s of the base, as an RMS, from which the figures suffer
MOST_SWAY = 1.0


class Encoders(NamedTuple):
    """The entries of a series that are of hinges and slides."""

    series: Series
    entries: np.ndarray
    joints: np.ndarray  # the rig's


class Rig:
    """`model` has the user's bodies, actuators and sensors, and all joints but the free ones."""

    def __init__(
        self, spec: mujoco.MjSpec, own: mujoco.MjModel, record: Record, keyframe: Keyframe
    ) -> None:
        self.own = own
        self.own_joints = np.flatnonzero(own.jnt_type != FREE)
        self.names = [names_of(own, "joint")[j] for j in self.own_joints]
        self.notes: list[str] = []
        self.encoders = [e for s in record.series if (e := self.joint_entries(s, "qpos"))]
        if not self.encoders:
            raise ValueError(
                "The logs have the position of no hinge and no slide, and identify fits to those."
            )
        self.measured = np.unique(np.concatenate([e.joints for e in self.encoders]))
        self.logs = len(record.spans)
        self.is_zeroed = all(_starts_at_zero(encoders, record) for encoders in self.encoders)
        rest = keyframe_data(own, keyframe)
        self.rest_qpos = rest.qpos[joint_indices(own, self.own_joints)[0]]
        self.model = _welded(spec, own)
        self.is_hung = False
        robots = own.body_rootid[own.jnt_bodyid[self.own_joints[self.measured]]]
        for joint in np.flatnonzero(own.jnt_type == FREE):
            body = own.jnt_bodyid[joint]
            loose = own.body_rootid[own.geom_bodyid] == body
            self.model.geom_contype[loose] = self.model.geom_conaffinity[loose] = 0
            if body in robots:
                self._hang(joint, rest, record)
        mujoco.mj_setConst(self.model, mujoco.MjData(self.model))

    def joint_entries(self, series: Series, kind: str) -> Encoders | None:
        """Of a series of this kind, which is "qpos" or "qvel"."""
        own = self.own
        if series.channel.kind != kind:
            return None
        addresses = own.jnt_qposadr if kind == "qpos" else own.nq + own.jnt_dofadr
        scalar = own.jnt_type[self.own_joints] >= SLIDE
        entries, joints = (
            (series.channel.columns[:, None] == addresses[self.own_joints]) & scalar
        ).nonzero()
        return Encoders(series, entries, joints) if len(entries) else None

    def leave_out_idle_contacts(self, poses: np.ndarray) -> None:
        """They cost time, and keep a model off `simd`."""
        data = mujoco.MjData(self.model)
        for pose in () if is_disabled(self.model, "CONTACT") else poses:
            data.qpos = pose
            mujoco.mj_fwdPosition(self.model, data)
            if data.ncon:
                return
        self.model = disabled(self.model, "CONTACT")

    def _hang(self, joint: int, rest: mujoco.MjData, record: Record) -> None:
        own = self.own
        body = own.jnt_bodyid[joint]
        self.is_hung = True
        self.model = disabled(self.model, "CONTACT")
        pose = rest.joint(joint).qpos
        mujoco.mj_kinematics(own, rest)
        attitude = Rotation.from_quat(pose[3:], scalar_first=True)
        source = "as at its nominal pose"
        sway = 0.0
        for series in record.series:
            channel = as_joint_sensor(own, series.channel) or series.channel
            at = np.flatnonzero(channel.columns == own.jnt_qposadr[joint] + 3)
            if channel.kind == "qpos" and len(at):
                quats = channel.in_joint_frame(series.values)[:, at[0] : at[0] + 4]
                turns = Rotation.from_quat(quats, scalar_first=True)
                ups = turns.inv().apply([0, 0, 1])
                sway = max(sway, 3 * float(np.linalg.norm(ups.std(axis=0))))  # at about 3 rad/s
                up = ups.mean(axis=0)
            elif (
                channel.kind == "accelerometer"
                and own.body_weldid[own.site_bodyid[channel.target]] == body
            ):
                force = rest.site_xmat[channel.target].reshape(3, 3) @ series.values.mean(axis=0)
                up = rotations.unrotate(pose[3:], force)
            else:
                if series.channel.kind == "gyro" and own.jnt_dofadr[joint] + 3 in channel.dofs:
                    spread = np.maximum(series.values.var(axis=0) - series.roughness**2, 0)
                    sway = max(sway, float(np.sqrt(spread.sum())))
                continue
            attitude = Rotation.align_vectors([[0, 0, 1]], [attitude.apply(up)])[0] * attitude
            source = f"tilted as {series.channel.name!r} shows"
        if sway > MOST_SWAY:
            raise ValueError(
                f"The base turns at about {sway:.2g} rad/s in the logs. A robot with a free base "
                "must be logged while that is held still, with its feet in the air."
            )
        self.model.body_pos[body] = pose[:3]
        self.model.body_quat[body] = attitude.as_quat(scalar_first=True)
        self.model.body_sameframe[body] = 0
        self.notes.append(
            f"The base is taken to be held still in the air, {source}. The logs tell nothing of "
            "its mass, or of contacts."
        )
        if sway > SWAY:
            self.notes.append(
                f"The base swayed at {sway:.2g} rad/s, which the fit takes for the joints' own "
                "error. Clamp it, and record again."
            )


def _starts_at_zero(encoders: Encoders, record: Record) -> bool:
    """As encoders do that count from wherever the robot was when the log began."""
    series = encoders.series
    firsts = np.searchsorted(series.time, [start for start, _ in record.spans])
    firsts = series.values[np.minimum(firsts, len(series.time) - 1)][:, encoders.entries]
    return bool((abs(firsts) <= np.minimum(3 * series.resolution[encoders.entries], 0.002)).all())


def _welded(spec: mujoco.MjSpec, own: mujoco.MjModel) -> mujoco.MjModel:
    spec = spec.copy()
    free = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    bases = {joint.parent.name for joint in free}
    fixed = {"", "world", *(body.name for body in spec.bodies if body.mocap), *bases}
    holding = [
        eq
        for eq in spec.equalities
        if eq.objtype == mujoco.mjtObj.mjOBJ_BODY and {eq.name1, eq.name2} <= fixed
    ]
    for element in [*spec.keys, *holding, *free] if free else ():
        spec.delete(element)
    model = compile_spec(spec)
    for name in ("actuator_gainprm", "actuator_biasprm"):  # a damping ratio follows the inertia
        getattr(model, name)[:] = getattr(own, name)
    return model
