"""The `mjx` backend, which `warp` and `cuda` build on: traceable, and batched with `vmap`."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.arrays import Array
from holdstep.physics.device_flow import DeviceFlow
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.manifold import BALL, FREE
from holdstep.physics.model import closed_chain_rows, ctrl_bounds, disabled, without_history

warnings.filterwarnings("ignore", "np.append converted", FutureWarning, "mujoco.mjx")
with contextlib.redirect_stdout(io.StringIO()):  # without Warp, the import prints two lines
    from mujoco import mjx

    from holdstep.physics.mjx_step import MjxStep

# The fields of a `sim`, and their `mjtState` components: those that a step changes, and the rest.
MOVING = {
    "time": "TIME",
    "qpos": "QPOS",
    "qvel": "QVEL",
    "act": "ACT",
    "qacc_warmstart": "WARMSTART",
    "plastic": "PLASTIC",
}
_HELD = {
    name: name.upper()
    for name in ("ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat")
}
_SLOWEST_SPIN = 1e-7  # rad/s; MJX's quaternion step has a zero derivative below 1e-8


def library_refusal(model: mujoco.MjModel, backend: str) -> str | None:
    """MJX's own reason to refuse `model`, if it has one."""
    model = without_history(model)
    try:
        _put_model(model, backend)
        if backend == "mjx":  # some features are refused only here
            mjx.make_data(model, jax.local_devices()[0], "jax")
    except NotImplementedError as error:
        return f"MJX does not implement this: {str(error).rstrip('.')}"
    return None


def _put_model(model: mujoco.MjModel, backend: str) -> Any:
    if backend == "warp":
        import warp

        warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
    with jax.ensure_compile_time_eval():
        impl = "warp" if backend == "warp" else "jax"
        mode = _graph_mode(model) if backend == "warp" else None
        placed = mjx.put_model(model, jax.local_devices()[0], impl, mode)
        if backend == "warp":  # it would print a line for each solve that runs to its limit
            placed = placed.tree_replace({"opt._impl.warn_overflow": 0})
        # Arrays pinned to one device could not be used by a sharded program.
        return jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), placed)


def _graph_mode(model: mujoco.MjModel) -> Any:
    """The MJCF's text `warp_graph_mode`. By default a GPU's graphs are captured only once."""
    from mujoco.mjx.warp.types import GraphMode

    text = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, "warp_graph_mode")
    if text < 0:
        return None if jax.default_backend() == "cpu" else GraphMode.WARP_STAGED
    name = model.text_data[model.text_adr[text] :][: model.text_size[text] - 1].decode()
    return GraphMode[checks.choose("warp_graph_mode", name, GraphMode.__members__)]


def with_fields(data: mjx.Data, fields: Fields) -> mjx.Data:
    """`data` with these flat values, each in its field's own shape and type."""
    old = {name: getattr(data, name) for name, values in fields.items() if values.size}
    return data.replace(
        **{name: fields[name].reshape(was.shape).astype(was.dtype) for name, was in old.items()}
    )


class MjxEngine(Engine):
    """MJX-JAX. It computes in float32, or in float64 under `jax.enable_x64`."""

    backend = "mjx"
    flow = DeviceFlow()

    def __init__(
        self, model: mujoco.MjModel, keyframe: Keyframe = None, differentiable: bool = False
    ) -> None:
        super().__init__(model, keyframe)
        self.fields = {name: self.columns(part) for name, part in (MOVING | _HELD).items()}
        self._differentiable = differentiable
        self._placed: dict[Any, tuple[Any, Any]] = {}
        self._has_chains = self.backend != "warp" and closed_chain_rows(model) > 0
        self.physics = MjxStep(model, differentiable) if self.backend != "warp" else mjx
        # Jitted so that a tick which steps or derives in several places traces each only once.
        self._step = jax.jit(self.step_one)
        self._forward = jax.jit(self.physics.forward)

    def _make_data(self, n: int) -> Any:
        return mjx.make_data(self.model, jax.local_devices()[0], "jax")

    def placed_for(self, n: int) -> tuple[Any, Any]:
        """The model and blank data for a batch of n, in the precision now in force."""
        key = (jnp.result_type(float), n if self.backend == "warp" else 0)
        if key not in self._placed:
            with jax.ensure_compile_time_eval():
                data = jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), self._make_data(n))
            self._placed[key] = _put_model(self.model, self.backend), data
        return self._placed[key]

    def _each(
        self, function: Callable[..., Any], sim: Array, params: Fields | None, *rows: Any
    ) -> Any:
        """`function(model, data, *row)` for every env."""
        model, blank = self.placed_for(len(sim))

        def one(state: Array, fields: Fields | None, *row: Any) -> Any:
            data = with_fields(blank, {name: state[at] for name, at in self.fields.items()})
            return function(model.replace(**fields) if fields else model, data, *row)

        return jax.vmap(one)(sim, params, *rows)

    def step_one(self, model: Any, data: Any, command: Array) -> Any:
        nu = self.model.nu
        ctrl = command[:nu]
        pos = command[nu : nu + 3 * self.model.nmocap]  # empty, like the next, if it moves none
        quat = command[nu + 3 * self.model.nmocap :]
        if not self._differentiable:
            # MJX's implicit step would differentiate the force of an unclamped control.
            ctrl = jnp.clip(ctrl, *ctrl_bounds(self.model))
        else:
            spin = np.zeros(self.model.nv)
            spin[self.model.jnt_dofadr[self.model.jnt_type == FREE] + 3] = _SLOWEST_SPIN
            spin[self.model.jnt_dofadr[self.model.jnt_type == BALL]] = _SLOWEST_SPIN
            data = data.replace(qvel=data.qvel + jnp.where(abs(data.qvel) < spin, 2 * spin, 0))
        after = self.physics.step(
            model, with_fields(data, {"ctrl": ctrl, "mocap_pos": pos, "mocap_quat": quat})
        )
        # In float64 some integer fields come back wider, which a scan refuses.
        return jax.tree.map(lambda new, old: new.astype(old.dtype), after, data)

    def advance(
        self,
        sim: Array,
        ctrl: Array,
        substeps: int,
        params: Fields | None = None,
        *,
        skip: Array | None = None,
        needs: tuple[str, ...] = (),
        states: bool = False,
        sensordata: bool = False,
    ) -> Advance:
        def rollout(model: Any, data: Any, controls: Array, first: Array | None) -> Any:
            def substep(data: Any, inputs: tuple[Array, Array]) -> Any:
                after = self._step(model, data, inputs[0])
                if first is not None:
                    moves = inputs[1] >= first
                    after = after.replace(
                        **{f: jnp.where(moves, getattr(after, f), getattr(data, f)) for f in MOVING}
                    )
                state = jnp.concatenate([after.qpos, after.qvel, after.act])
                return after, (
                    state,
                    after.sensordata if sensordata else None,
                    self._overflow(after),
                )

            data, traces = jax.lax.scan(substep, data, (controls, jnp.arange(substeps)))
            return {name: getattr(data, name).ravel() for name in MOVING}, *traces

        if ctrl.ndim == 2:
            ctrl = jnp.repeat(ctrl[:, None], substeps, axis=1)
        moved, trace, readings, overflow = self._each(rollout, sim, params, ctrl, skip)
        after = self.flow.assign(
            sim,
            *[(self.fields[name], values) for name, values in moved.items()],
            (self.command_columns(ctrl), ctrl[:, -1]),
        )
        run = Advance(after, overflow.any(axis=1), {}, trace if states else None, readings)
        run = self._rolled_back(sim, run)
        return self._with_derived(run, needs, params)

    def _overflow(self, data: Any) -> Any:
        """MJX-JAX sizes its buffers for every possible contact, so nothing overflows."""
        return jnp.zeros((), bool)

    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        if not needs:
            return {}

        def fields(model: Any, data: Any) -> Any:
            data = self._forward(model, data)
            found = self.fields_of(data, needs)
            return {name: jnp.where(self._overflow(data), np.nan, found[name]) for name in found}

        derived = self._each(fields, sim, params)
        return {name: value.astype(sim.dtype) for name, value in derived.items()}

    def fields_of(self, data: Any, names: tuple[str, ...]) -> Fields:
        """One env's derived fields, in the shapes that MjData gives them."""
        shapes = mujoco.MjData(self.model)
        found = {}
        for name in names:
            owner = data if hasattr(type(data), name) or name in vars(data) else data._impl
            found[name] = getattr(owner, name).reshape(getattr(shapes, name).shape)
        return found

    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        def derivative(model: Any, data: Any) -> Array:
            data = mjx.fwd_position(model, data)

            def force(qvel: Array) -> Array:
                moved = mjx.fwd_actuation(model, mjx.fwd_velocity(model, data.replace(qvel=qvel)))
                return moved.qfrc_actuator + moved.qfrc_passive - bias * moved.qfrc_bias

            return jax.jacfwd(force)(data.qvel)

        return self._each(derivative, sim, params)

    def inverse(self, sim: Array, qacc: Array, discrete: bool) -> Array:
        if self._has_chains:
            raise ValueError("MJX's inverse is wrong for connect and weld. Use backend='cpu'.")

        def force(model: Any, data: Any, acceleration: Array) -> Array:
            flags = model.opt.enableflags | discrete * int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE)
            # MJX branches on the damping, so that must not be traced.
            model = model.tree_replace(
                {"opt.enableflags": flags, "dof_damping": self.model.dof_damping}
            )
            return mjx.inverse(model, data.replace(qacc=acceleration)).qfrc_inverse

        return self._each(force, sim, None, qacc)

    def force_residual(self, sim: Array) -> Array:
        def residual(model: Any, data: Any) -> Array:
            data = self._forward(model, data)
            return mjx.mul_m(model, data, data.qacc) - data.qfrc_smooth - data.qfrc_constraint

        return self._each(residual, sim, None)

    @functools.cached_property
    def _smooth(self) -> MjxEngine:
        # From a converged warm start the solver takes no step, and so has no derivative.
        return MjxEngine(disabled(self.model, "WARMSTART"), self.keyframe, differentiable=True)

    def jacobian(
        self, function: Callable[[Engine, Any, Array], Array], inputs: Any, width: int
    ) -> Array:
        def at(offset: Array) -> Array:
            return function(self._smooth, inputs, jnp.tile(offset, (len(inputs[0]), 1)))

        return jax.jacfwd(at)(jnp.zeros(width))
