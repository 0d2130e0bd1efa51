"""`Dynamics`: the model as batched, pure functions, for model-based agents."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics import linearization
from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.backends import make_engine
from holdstep.physics.engine import Engine
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import ModelSource, disabled, integrator_name, load_model
from holdstep.physics.refusals import BACKENDS


class State(NamedTuple):
    """Positions, velocities and actuator activations, with any leading batch axes."""

    qpos: Array  # (..., nq)
    qvel: Array  # (..., nv)
    act: Array  # (..., na)


class SparseMatrix(NamedTuple):
    """Entry k of `values` (..., nnz) stands at (rows[k], columns[k]); the rest is always zero."""

    values: Array
    rows: np.ndarray
    columns: np.ndarray


class Dynamics:
    """One tick of a model: `substeps` physics steps under a held `ctrl`.

    Every method takes one state or a leading batch axis, and changes no env. On `mjx` and `warp`
    they return JAX arrays and work inside `jit`, `vmap` and `scan`. Mocap bodies stand where
    `keyframe` has them. Several threads may share one.
    """

    def __init__(
        self,
        model: ModelSource,
        substeps: int = 1,
        backend: str = "cpu",
        keyframe: Keyframe = None,
    ) -> None:
        self.model = load_model(model)
        self.substeps = checks.count("substeps", substeps)
        self.backend = checks.choose("backend", backend, BACKENDS)
        self.keyframe = keyframe
        self.dt: float = self.substeps * self.model.opt.timestep
        self.engine = make_engine(self.model, backend, keyframe)
        self._compiled: dict[str, Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Dynamics, (self.model, self.substeps, self.backend, self.keyframe)

    def close(self) -> None:
        """End the threads that the calls so far have started. A later call starts new ones."""
        self.engine.close()
        if "_unclamped" in vars(self):
            self._unclamped.close()

    def step(self, qpos: Array, qvel: Array, ctrl: Array, act: Array | None = None) -> State:
        """The state one tick later. It is NaN where the simulation diverged."""
        engine = self.engine
        substeps = self.substeps

        def step(sim: Array) -> State:
            result = engine.advance(sim, sim[:, engine.ctrl], substeps)
            sim = engine.xp.where(result.diverged[:, None], np.nan, result.sim)
            return State(sim[:, engine.qpos], sim[:, engine.qvel], sim[:, engine.act])

        return self._call("step", step, qpos=qpos, qvel=qvel, act=act, ctrl=ctrl)

    def qderiv(
        self,
        qpos: Array,
        qvel: Array,
        ctrl: Array,
        act: Array | None = None,
        bias: bool = True,
        sparse: bool = False,
    ) -> Any:
        """d(actuator + passive - bias force)/d(qvel), as (..., nv, nv) or a `SparseMatrix`.

        `bias=False` leaves out the Coriolis part, as the implicitfast integrator does.
        """
        function = functools.partial(self.engine.qderiv, bias=bool(bias))
        matrix = self._call(
            f"qderiv {bool(bias)}", function, qpos=qpos, qvel=qvel, act=act, ctrl=ctrl
        )
        if not sparse:
            return matrix
        rows, columns = self._coupled
        return SparseMatrix(matrix[..., rows, columns], rows, columns)

    def linearize(
        self, qpos: Array, qvel: Array, ctrl: Array, act: Array | None = None, sensors: bool = False
    ) -> tuple[Array, ...]:
        """(A, B) of the held tick, with x = (position tangent, qvel, act) and u = ctrl.

        With `sensors`, also (C, D): the Jacobians of `sensordata` at the given state.
        """
        function = functools.partial(
            linearization.linearize, self._unclamped, self.model, self.substeps, bool(sensors)
        )
        return self._call(
            f"linearize {bool(sensors)}", function, qpos=qpos, qvel=qvel, act=act, ctrl=ctrl
        )

    def check_linearization(
        self,
        qpos: Array,
        qvel: Array,
        ctrl: Array,
        act: Array | None = None,
        sizes: Any = (1e-1, 1e-2, 1e-3, 1e-4),
    ) -> linearization.Check:
        """How the error of A dx shrinks with the size of dx, at one state."""
        if np.ndim(qpos) != 1:
            raise ValueError(
                f"check_linearization takes one state, not qpos of shape {np.shape(qpos)}."
            )
        transition = np.asarray(self.linearize(qpos, qvel, ctrl, act)[0], float)
        state = np.concatenate([qpos, qvel, np.zeros(self.model.na) if act is None else act])
        sizes = np.array([checks.positive("a size", size) for size in sizes])
        return linearization.check(
            self.model,
            self.keyframe,
            self.substeps,
            state,
            np.asarray(ctrl, float),
            transition,
            sizes,
        )

    def inverse(
        self,
        qpos: Array,
        qvel: Array,
        qacc: Array,
        discrete: bool = False,
        ctrl: Array | None = None,
        act: Array | None = None,
    ) -> Array:
        """The generalised force (..., nv) that actuators must supply for `qacc`.

        With `discrete`, `qacc` is (next qvel - qvel) / timestep of one Euler or implicit substep.
        That depends on `ctrl` and `act` only through actuators that damp.
        """
        if discrete and integrator_name(self.model) == "rk4":
            raise ValueError(
                "RK4 has no discrete inverse. Use discrete=False, or another integrator."
            )
        function = functools.partial(self.engine.inverse, discrete=bool(discrete))
        return self._call(
            f"inverse {bool(discrete)}",
            function,
            qpos=qpos,
            qvel=qvel,
            act=act,
            ctrl=ctrl,
            qacc=qacc,
        )

    def force_residual(
        self, qpos: Array, qvel: Array, ctrl: Array, act: Array | None = None
    ) -> Array:
        """M qacc + bias - passive - actuator - constraint force (..., nv); zero when solved."""
        return self._call(
            "residual", self.engine.force_residual, qpos=qpos, qvel=qvel, act=act, ctrl=ctrl
        )

    @functools.cached_property
    def _unclamped(self) -> Engine:
        return self.engine.variant(disabled(self.model, "CLAMPCTRL"))

    @functools.cached_property
    def _coupled(self) -> tuple[np.ndarray, ...]:
        """The pairs of dofs that a force can couple: on one chain, tendon, actuator or flex."""
        m = self.model
        data = mujoco.MjData(self.model)
        mujoco.mj_fwdPosition(m, data)
        coupled = np.full((m.nv, m.nv), bool(m.nflex or m.nplugin))
        for rownnz, rowadr, colind in (
            (m.ten_J_rownnz, m.ten_J_rowadr, m.ten_J_colind),
            (data.moment_rownnz, data.moment_rowadr, data.moment_colind),
        ):
            for start, length in zip(rowadr, rownnz, strict=True):
                dofs = colind[start : start + length]
                coupled[np.ix_(dofs, dofs)] = True
        coupled[np.repeat(np.arange(m.nv), m.D_rownnz), m.D_colind] = True
        return coupled.nonzero()

    def _call(self, key: str, function: Callable[..., Any], **given: Array | None) -> Any:
        """Check the arguments, and call `function(sim, *qacc)` on them as a batch."""
        m = self.model
        engine = self.engine
        xp = self.engine.xp
        widths = {"qpos": m.nq, "qvel": m.nv, "act": m.na, "ctrl": m.nu, "qacc": m.nv}
        arrays = []
        for name, value in given.items():
            array = xp.zeros(widths[name]) if value is None else xp.asarray(value, float)
            if array.shape[-1:] != (widths[name],):
                raise ValueError(
                    f"{name} must have shape (..., {widths[name]}), not {array.shape}."
                )
            if xp is np and not np.isfinite(array).all():
                raise ValueError(f"{name} must be finite, not {array}.")
            arrays.append(array)
        try:
            lead = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        except ValueError:
            shapes = ", ".join(f"{k} {a.shape}" for k, a in zip(given, arrays, strict=True))
            raise ValueError(f"The batch axes differ: {shapes}.") from None
        n = int(np.prod(lead))
        rows = [xp.broadcast_to(a, (*lead, a.shape[-1])).reshape(n, a.shape[-1]) for a in arrays]

        def batched(qpos: Array, qvel: Array, act: Array, ctrl: Array, *rest: Array) -> Any:
            return function(engine.start(xp.concatenate([qpos, qvel, act], axis=1), ctrl), *rest)

        if key not in self._compiled:
            self._compiled[key] = engine.flow.compile(batched)
        return tree_map(lambda x: x.reshape(*lead, *x.shape[1:]), self._compiled[key](*rows))
