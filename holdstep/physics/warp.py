"""The `warp` backend: what differs from `mjx`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.device import MjxEngine, mjx
from holdstep.physics.engine import LARGEST, Engine, Fields
from holdstep.physics.refusals import require


class WarpEngine(MjxEngine):
    """MJX on MuJoCo Warp, in float32. Warp has no autodiff, so derivatives are MJX-JAX's."""

    backend = "warp"

    def _make_data(self, n: int) -> Any:
        model = self.model
        contacts = _contacts_per_env(model)
        rows = 6 * model.neq + 2 * (model.nv + model.ntendon) + 4 * contacts
        # Warp shares one contact buffer among all envs.
        return mjx.make_data(
            model, jax.local_devices()[0], "warp", naconmax=n * contacts, njmax=rows
        )

    def _overflow(self, data: Any) -> Array:
        from mujoco.mjx.third_party.mujoco_warp import OverflowType

        harmless = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.BADQACC
        harmless |= OverflowType.HFIELD  # it keeps a pair's first 50 contacts, as MuJoCo does
        return (data._impl.overflow & ~int(harmless) != 0) & (abs(data.qvel) < LARGEST).all()

    def explain_divergence(self, sim: Array, substeps: int, params: Fields | None) -> None:
        """An overflow ends an env as diverged: a callback would keep programs out of the cache."""
        if self._overflows(sim, substeps, params):
            contacts = _contacts_per_env(self.model)
            raise RuntimeError(
                f"Warp's contact buffers overflowed, at {contacts} contacts per env. Enlarge them "
                "in the MJCF's <custom> element: "
                f'<numeric name="contacts_per_env" data="{2 * contacts}"/>'
            )

    @functools.partial(jax.jit, static_argnums=(0, 2))
    def _overflows(self, sim: Array, substeps: int, params: Fields | None) -> Any:
        def rollout(model: Any, data: Any) -> Array:
            def substep(data: Any, _: None) -> Any:
                after = self._step(model, data, data.ctrl)
                return after, self._overflow(after)

            return jax.lax.scan(substep, data, length=substeps + 1)[1]

        return self._each(rollout, sim, params).any()

    @functools.cached_property
    def _jax(self) -> Engine:
        require(self.model, "mjx")
        return MjxEngine(self.model, self.keyframe)

    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        return self._jax.qderiv(sim, params, bias)

    def inverse(self, sim: Array, qacc: Array, discrete: bool) -> Array:
        return self._jax.inverse(sim, qacc, discrete)

    def force_residual(self, sim: Array) -> Array:
        return self._jax.force_residual(sim)

    def jacobian(
        self, function: Callable[[Engine, Any, Array], Array], inputs: Any, width: int
    ) -> Array:
        return self._jax.jacobian(function, inputs, width)


def _contacts_per_env(model: mujoco.MjModel) -> int:
    """The MJCF's `contacts_per_env` numeric, or four for each geom that collides."""
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, "contacts_per_env") >= 0:
        return int(model.numeric("contacts_per_env").data[0])
    colliding = np.count_nonzero(model.geom_contype | model.geom_conaffinity)
    return 4 * (int(colliding) + model.npair + 1)
