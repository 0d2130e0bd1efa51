"""qDeriv on the CPU: MuJoCo's analytic derivative, with the terms that it leaves out.

MuJoCo keeps qDeriv in the sparsity of the inertia matrix, so it drops every force whose
transmission spans two branches of the tree. Those are added here as J' (dF/dv) J. For forces with
no closed form in MuJoCo (plugins, flexes and the others in `_is_opaque`), the whole matrix comes
from centred differences.
"""

import weakref

import mujoco
import numpy as np

from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.engine import Engine, Fields
from holdstep.physics.model import ctrl_bounds, dense, disabled, is_disabled
from holdstep.physics.pool import Pool

_AFFINE_GAIN = int(mujoco.mjtGain.mjGAIN_AFFINE)
_MUSCLE_GAIN = int(mujoco.mjtGain.mjGAIN_MUSCLE)
_AFFINE_BIAS = int(mujoco.mjtBias.mjBIAS_AFFINE)
_MOMENT = ("actuator_moment", "moment_rownnz", "moment_rowadr", "moment_colind")


class QDeriv:
    """Callable as `Engine.qderiv`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = weakref.proxy(engine)  # which owns this, and must be freed when dropped
        model = self.model = disabled(engine.model, "CONSTRAINT", "SENSOR", "AUTORESET")
        self.tendons, self.actuators = across_branches(model)
        self.opaque = _is_opaque(model, self.tendons, self.actuators)
        if not self.opaque:  # MuJoCo fills qDeriv only while it takes an implicit step
            model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
        self._pool = Pool(model)
        self._coriolis = Pool(disabled(model, "SPRING", "DAMPER", "ACTUATION"))

    def __call__(self, sim: Array, params: Fields | None, bias: bool) -> Array:
        if self.opaque:
            return self._differenced(sim, params, bias)
        model = self.model
        names = ["ten_J", "ten_velocity"] * bool(len(self.tendons))
        names += [
            *_MOMENT,
            "actuator_length",
            "actuator_velocity",
            "actuator_force",
            "qfrc_actuator",
        ] * bool(len(self.actuators))
        matrix, data = self._step(self._pool, sim, params, names)
        if not bias:
            matrix -= self._step(self._coriolis, sim, params, [])[0]
        if len(self.tendons):
            layout = model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
            jacobian = dense(data["ten_J"], *layout, model.nv)[:, self.tendons]
            slope = self._damper_slopes(data, params or {})
            matrix += jacobian.swapaxes(1, 2) @ (slope[..., None] * jacobian)
        if len(self.actuators):
            values, counts, starts, columns = (data[name] for name in _MOMENT)
            moment = dense(values, counts, starts, columns, model.nv)[:, self.actuators]
            slope = self._actuator_slopes(sim, data, params or {})
            matrix += moment.swapaxes(1, 2) @ (slope[..., None] * moment)
        return matrix

    def _step(
        self, pool: Pool, sim: Array, params: Fields | None, names: list[str]
    ) -> tuple[Array, Fields]:
        """MuJoCo's qDeriv and the named fields; after one step both are of the state before."""
        batch, ids = pool.load(sim, params)
        data = {name: batch.bind(name)[: len(sim)] for name in ["qDeriv", *names]}
        batch.step(ids)
        m = self.model
        return dense(data["qDeriv"], m.D_rownnz, m.D_rowadr, m.D_colind, m.nv), data

    def _damper_slopes(self, data: Fields, params: Fields) -> Array:
        """dF/dv of F = -(b + b1 |v| + b2 v^2) v."""
        speed = abs(data["ten_velocity"][:, self.tendons])
        linear = params.get("tendon_damping", self.model.tendon_damping)[..., self.tendons]
        quadratic, cubic = self.model.tendon_dampingpoly[self.tendons].T
        return -(linear + 2 * quadratic * speed + 3 * cubic * speed**2)

    def _actuator_slopes(self, sim: Array, data: Fields, params: Fields) -> Array:
        """dF/dv of F = gain(length, v) input + bias(length, v), and zero where F saturates."""
        model = self.model
        engine = self.engine
        inputs = np.clip(sim[:, engine.ctrl], *ctrl_bounds(model))
        (stateful,) = (model.actuator_actadr >= 0).nonzero()
        last = (model.actuator_actadr + model.actuator_actnum - 1)[stateful]
        inputs[:, stateful] = sim[:, engine.act][:, last]
        shape = (len(sim), *model.actuator_gainprm.shape)
        gain = np.broadcast_to(params.get("actuator_gainprm", model.actuator_gainprm), shape)
        bias = np.broadcast_to(params.get("actuator_biasprm", model.actuator_biasprm), shape)
        gain_slope = gain[..., 2] * (model.actuator_gaintype == _AFFINE_GAIN)
        for i in self.actuators[model.actuator_gaintype[self.actuators] == _MUSCLE_GAIN]:
            gain_slope[:, i] = _muscle_slope(model, i, data, gain[:, i])
        slope = gain_slope * inputs + bias[..., 2] * (model.actuator_biastype == _AFFINE_BIAS)
        low, high = model.actuator_forcerange.T
        inside = (low < data["actuator_force"]) & (data["actuator_force"] < high)
        return (slope * (inside | ~model.actuator_forcelimited.astype(bool)))[:, self.actuators]

    def _differenced(self, sim: Array, params: Fields | None, bias: bool) -> Array:
        def force(engine: Engine, inputs: tuple[Array, Fields | None], offset: Array) -> Array:
            rows = inputs[0].copy()
            rows[:, engine.qvel] += offset
            batch, ids = self._pool.load(rows, tree_map(np.asarray, inputs[1]))
            smooth = batch.bind("qfrc_smooth")
            coriolis = batch.bind("qfrc_bias")
            batch.forward(ids)
            return (smooth + (not bias) * coriolis)[: len(rows)]

        return self.engine.jacobian(force, (sim, params), self.model.nv)


def _muscle_slope(model: mujoco.MjModel, i: int, data: Fields, prm: Array) -> Array:
    """d gain / dv of muscle `i`: its isometric gain times the slope of the force-velocity curve."""
    limits = model.actuator_lengthrange[i]
    acc0 = model.actuator_acc0[i]
    lengths = data["actuator_length"][:, i]
    isometric = [
        mujoco.mju_muscleGain(length, 0, limits, acc0, p[:9])
        for length, p in zip(lengths, prm, strict=True)
    ]
    fastest = (limits[1] - limits[0]) / (prm[:, 1] - prm[:, 0]) * prm[:, 6]
    speed = data["actuator_velocity"][:, i] / fastest
    excess = prm[:, 8] - 1
    shortening = 2 * np.maximum(speed + 1, 0)
    lengthening = 2 * np.maximum(excess - speed, 0) / np.maximum(excess, mujoco.mjMINVAL)
    return np.where(speed <= 0, shortening, lengthening) * isometric / fastest


def across_branches(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The damped tendons and the active actuators whose dofs are not all on one chain."""

    def spans(dofs: np.ndarray) -> bool:
        if not len(dofs):
            return False
        start = model.M_rowadr[dofs.max()]
        chain = model.M_colind[start : start + model.M_rownnz[dofs.max()]]
        return not np.isin(dofs, chain).all()

    def rows(rownnz: np.ndarray, rowadr: np.ndarray, colind: np.ndarray) -> np.ndarray:
        return np.array(
            [spans(colind[a : a + k]) for a, k in zip(rowadr, rownnz, strict=True)], bool
        )

    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    tendons = rows(model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind)
    actuators = rows(data.moment_rownnz, data.moment_rowadr, data.moment_colind)
    tendons &= not is_disabled(model, "DAMPER")
    actuators &= not is_disabled(model, "ACTUATION")
    return tendons.nonzero()[0], actuators.nonzero()[0]


def _is_opaque(model: mujoco.MjModel, tendons: np.ndarray, actuators: np.ndarray) -> bool:
    """Whether the model has a velocity-dependent force with no closed form here."""
    if model.nplugin or model.nflex or model.ncap or model.tendon_armature.any():
        return True
    if model.jnt_actfrclimited.any() or model.tendon_actfrclimited.any():
        return True
    cables = np.diff(model.tendon_lengthspring[tendons]).any()
    return bool(cables) or bool(
        (len(tendons) or len(actuators))
        and (
            model.actuator_gaintype.max(initial=0) > _MUSCLE_GAIN
            or model.actuator_actearly.any()
            or model.actuator_damping.any()
            or model.actuator_dampingpoly.any()
            or model.opt.disableactuator
        )
    )
