"""What a predictor learns of its model's error: a gain and a disturbance force for each joint.

Beside the belief runs a twin whose gains are all a little higher. The difference between their
corrections says how much of a correction a wrong gain would explain, through contacts too, and
weighted least squares does the rest. What a joint's corrections have in common over time becomes
its disturbance. Both stand still once the model needs no more correction.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.estimators.base import Setup
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.manifold import BALL, Manifold
from holdstep.physics.model import ctrl_bounds

SHARED_DOUBT = 0.13  # the deviation of a factor on all gains, such as a flat battery's
OWN_DOUBT = 0.07  # and of each joint's own
GAINS = (0.5, 1.6)
TWIN = 0.05  # how much higher its gains are
FORGETTING = 5.0  # seconds for which evidence of a gain lasts
FORCE_WALK = 0.1  # of the joint's usual force, per square root of a second
MEMORY = 0.3  # seconds over which usual sizes are averaged
LEAST_ACCELERATION = 0.5  # rad/s² or m/s²: the usual force is at least what gives this
_LARGEST_LEAD = 1.0
_SUREST = 0.05  # the least deviation of a gain that one stage can give


class ModelError(NamedTuple):
    """Each but the last is (n, nv)."""

    gain: Array  # of a joint that has none of its own, the factor that all share
    force: Array
    precision: Array  # of this joint's evidence of its gain
    pull: Array  # the gain that this evidence gives, less 1, times `precision`
    force_variance: Array
    usual_force: Array  # mean squares: of the actuator's force, and of the speed's correction
    usual_change: Array
    lead: Array  # (n, 2 nv + na): from the belief's state to the twin's


class Lesson(NamedTuple):
    """A stage, for the belief and then for its twin along axis 1."""

    passed: Array  # (n, 2, substeps or 1, nq + nv + na)
    change: Array  # (n, 2, 2 nv + na): the correction at its end
    seen: Array  # (n, nv): where that was an ordinary one


class Learner:
    """A joint has a gain if one plain motor or servo drives it, and a force if anything does."""

    def __init__(self, setup: Setup) -> None:
        model = self._model = setup.model
        self._setup = setup
        self._space = Manifold.of_state(model)
        data = mujoco.MjData(model)
        data.qpos = setup.nominal.qpos
        mujoco.mj_fwdPosition(model, data)
        drivers = np.zeros((model.nactuator, model.nv), bool)
        for k, (start, length) in enumerate(
            zip(data.moment_rowadr, data.moment_rownnz, strict=True)
        ):
            entries = slice(start, start + length)
            drivers[k, data.moment_colind[entries]] = abs(data.actuator_moment[entries]) > 1e-9
        self._is_driven = drivers.any(axis=0)
        joints = model.actuator_trnid[:, 0] * (model.actuator_trntype == 0)
        plain = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)) & (
            model.jnt_type[joints] > BALL
        )
        plain &= model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED)
        plain &= model.actuator_biastype <= int(mujoco.mjtBias.mjBIAS_AFFINE)
        plain &= (
            (model.actuator_actnum <= 1)
            & (model.actuator_plugin < 0)
            & (model.nu == model.nactuator)
        )
        self.dofs = model.jnt_dofadr[joints]  # of each actuator
        self.plain = plain & (drivers.sum(axis=0)[self.dofs] == 1)
        self._entries = model.jnt_qposadr[joints]
        self._to_joints = np.eye(model.nv)[self.dofs] * self.plain[:, None]
        self._has_gain = self._to_joints.any(axis=0)
        self._bias = model.actuator_biasprm[:, :3] * (model.actuator_biastype > 0)[:, None]
        gear = model.actuator_gear[:, 0]
        self._inertia = 1 / np.maximum(model.dof_invweight0, 1e-12)
        self._damping = model.dof_damping - (self._bias[:, 2] * gear**2) @ self._to_joints

    def init(self, n: int) -> ModelError:
        zero = self._setup.xp.zeros((n, self._model.nv))
        lead = self._setup.xp.zeros((n, 2 * self._model.nv + self._model.na))
        return ModelError(zero + 1, zero, zero, zero, zero, zero, zero, lead)

    def actuator_gains(self, error: ModelError) -> Array:
        return 1 + (error.gain[:, self.dofs] - 1) * self.plain

    def params(self, error: ModelError) -> Fields:
        """The model's fields with the gains that it has learnt."""
        if not self.plain.any():
            return {}
        gains = self.actuator_gains(error)[..., None]
        names = ("actuator_gainprm", "actuator_biasprm")[: 1 + bool(self._bias.any())]
        return {name: getattr(self._model, name) * gains for name in names}

    def actuator_forces(self, states: Array, ctrl: Array) -> Array:
        """The plain actuators' nominal forces at (n, k) states, and zero where they saturate."""
        xp = self._setup.xp
        model = self._model
        low, high = ctrl_bounds(model)
        inputs = xp.minimum(xp.maximum(ctrl[..., : model.nu], low), high)
        if model.na:
            act = states[..., model.nq + model.nv + np.maximum(model.actuator_actadr, 0)]
            inputs = xp.where(model.actuator_actnum > 0, act, inputs)
        gear = model.actuator_gear[:, 0]
        force = model.actuator_gainprm[:, 0] * inputs + self._bias[:, 0]
        force = force + self._bias[:, 1] * gear * states[..., self._entries]
        force = force + self._bias[:, 2] * gear * states[..., model.nq + self.dofs]
        least, most = np.where(
            model.actuator_forcelimited[:, None], model.actuator_forcerange, [-np.inf, np.inf]
        ).T
        return xp.where((least < force) & (force < most), force, 0)

    def update(self, error: ModelError, lesson: Lesson, ctrl: Array) -> tuple[ModelError, Array]:
        """The next error, and the correction (n, 2 nv + na) that follows from it and the lesson."""
        xp = self._setup.xp
        model = self._model
        dt = self._setup.clock.dt
        nv = model.nv
        passed, changes, seen = lesson
        change = changes[:, 0]
        speed, twins_speed = (changes[:, k, nv : 2 * nv] for k in (0, 1))
        memory = -np.expm1(-dt / MEMORY)
        usual_change = error.usual_change + memory * (speed**2 - error.usual_change) * seen
        noise = xp.maximum(usual_change, speed**2) + 1e-12

        slope = (speed - twins_speed) / TWIN
        weight = seen * slope / (noise + (_SUREST * slope) ** 2)
        kept = np.exp(-dt / FORGETTING)
        precision = kept * error.precision + weight * slope
        pull = kept * error.pull + weight * (speed + slope * (error.gain - 1))
        gain = xp.clip(self._pooled(precision, pull), *GAINS)

        drive = 0 * speed
        if self.plain.any():
            forces = (
                self.actuator_forces(passed[:, 0], ctrl).mean(axis=1) * model.actuator_gear[:, 0]
            )
            drive = forces[:, self._to_joints.argmax(axis=0)] * self._has_gain
        usual_force = error.usual_force + memory * (drive**2 - error.usual_force)
        scale = usual_force + (LEAST_ACCELERATION * self._inertia) ** 2
        variance = error.force_variance + FORCE_WALK**2 * dt * scale * self._is_driven
        missed = (self._inertia * speed + self._damping * change[:, :nv]) / dt
        share = seen * variance / (variance + noise * (self._inertia / dt) ** 2)
        share = xp.minimum(share, memory)  # slower than the corrections, which lag

        ends = self._space.plus(xp, passed[:, :, -1], changes)
        seen_entries = xp.concatenate([seen, seen, xp.ones((len(seen), model.na), bool)], axis=1)
        lead = self._space.minus(xp, ends[:, 1], ends[:, 0]) * seen_entries * np.exp(-dt)
        lead = xp.clip(lead, -_LARGEST_LEAD, _LARGEST_LEAD)
        steps = (gain - error.gain) / TWIN
        steps = xp.concatenate([steps, steps, xp.zeros((len(seen), model.na))], axis=1)
        force = error.force + share * missed
        usual = usual_force, usual_change
        after = ModelError(gain, force, precision, pull, (1 - share) * variance, *usual, lead)
        return after, change + lead * steps

    def _pooled(self, precision: Array, pull: Array) -> Array:
        """Each joint's gain, given also what the others say of the factor that they share."""
        share = 1 / (1 + precision * OWN_DOUBT**2 * self._has_gain)
        shared = (pull * share).sum(axis=1) / (
            1 / SHARED_DOUBT**2 + (precision * share).sum(axis=1)
        )
        return 1 + share * (shared[:, None] + pull * OWN_DOUBT**2 * self._has_gain)
