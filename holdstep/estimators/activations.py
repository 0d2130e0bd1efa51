"""Actuators' activations, which no sensor reads, from the commands and the nominal model."""

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.engine import Engine
from holdstep.physics.manifold import BALL
from holdstep.physics.model import ctrl_bounds, integrator_name

_INTEGRATOR, _FILTER, _EXACT = (
    int(getattr(mujoco.mjtDyn, f"mjDYN_{name}")) for name in ("INTEGRATOR", "FILTER", "FILTEREXACT")
)


class Activations:
    """Filters and integrators have a closed form. Any other kind takes the physics steps."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        model = engine.model
        (self._owners,) = model.actuator_actnum.nonzero()
        kinds = model.actuator_dyntype[self._owners]
        h = model.opt.timestep
        # A servo on a ball joint or between two sites wraps its activation around.
        wraps = (model.jnt_type == BALL).any() or (model.actuator_trnid[:, 1] >= 0).any()
        plain = np.isin(kinds, (_INTEGRATOR, _FILTER, _EXACT)).all() and model.na == len(kinds)
        special = model.actuator_actlimited.any() or model.nplugin or model.nu != model.nactuator
        special = special or integrator_name(model) == "rk4"
        self._is_linear = plain and not (wraps or special or model.opt.disableactuator)
        rate = h / np.maximum(model.actuator_dynprm[self._owners, 0], mujoco.mjMINVAL)
        pull = np.where(kinds == _EXACT, -np.expm1(-rate), rate)
        self._kept, self._gained = np.where(kinds == _INTEGRATOR, [[1], [h]], [1 - pull, pull])
        self._bounds = ctrl_bounds(model)

    def after(self, state: Array, ctrl: Array) -> Array:
        """`act` after the substeps of `ctrl` (n, substeps, nu), from `state` (qpos, qvel, act)."""
        engine = self._engine
        xp = self._engine.xp
        substeps = ctrl.shape[1]
        if not self._is_linear:
            return engine.advance(engine.start(state, ctrl[:, 0]), ctrl, substeps).sim[
                :, engine.act
            ]
        ctrl = ctrl[..., : engine.model.nu]
        inputs = xp.minimum(xp.maximum(ctrl, self._bounds[0]), self._bounds[1]).take(
            self._owners, -1
        )
        weights = self._gained * self._kept ** np.arange(substeps)[::-1, None]
        return self._kept**substeps * state[:, -len(self._owners) :] + (weights * inputs).sum(
            axis=1
        )
