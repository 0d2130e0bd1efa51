"""What a backend provides: batched, pure functions of MuJoCo's integration state."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep.physics.arrays import Array, Flow
from holdstep.physics.inertia import INPUTS, MassConstants
from holdstep.physics.keyframes import Keyframe, keyframe_data
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import without_history

Fields = dict[str, Array]  # arrays with a leading env axis, under their MjData or MjModel names
INTEGRATION = int(mujoco.mjtState.mjSTATE_INTEGRATION)
LARGEST = 1e10  # mjMAXVAL: a state beyond it has diverged

_POSITION = (
    "xpos xquat xmat xipos ximat xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat "
    "subtree_com cinert cdof ten_length actuator_length flexvert_xpos"
)
_VELOCITY = (
    "cvel ten_velocity actuator_velocity qfrc_bias qfrc_passive subtree_linvel subtree_angmom"
)
_FORCE = (
    "qacc act_dot actuator_force qfrc_actuator qfrc_smooth qfrc_constraint cacc cfrc_int cfrc_ext "
    "sensordata"
)
# The derived fields that a task may ask for, and the `mjtStage` that completes each.
DERIVED = {
    name: stage
    for stage, names in enumerate([_POSITION, _VELOCITY, _FORCE], start=1)
    for name in names.split()
}


def integration_state(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(model, INTEGRATION))
    mujoco.mj_getState(model, data, state, INTEGRATION)
    return state


def set_integration_state(model: mujoco.MjModel, data: mujoco.MjData, sim: Array) -> None:
    """Put one row of a `sim` into `data`."""
    row = np.asarray(sim[: mujoco.mj_stateSize(model, INTEGRATION)], float)
    mujoco.mj_setState(model, data, row, INTEGRATION)


class Advance(NamedTuple):
    """The result of `Engine.advance`. An env that diverged keeps the state it started from."""

    sim: Array  # (n, nstate)
    diverged: Array  # (n,)
    derived: Fields  # the fields asked for, at the final state
    states: Array | None  # (n, substeps, nq + nv + na), after each substep
    sensordata: Array | None  # (n, substeps + 1, nsensordata), at the start and after each


class Engine(ABC):
    """One model on one backend.

    A `sim` is (n, nstate) rows of `mjSTATE_INTEGRATION`, and `params` are per-env model fields
    from `parameters`. An engine holds neither between calls. A command, `ctrl`, is MuJoCo's nu
    controls, and then optionally the positions and the quaternions of all mocap bodies.
    """

    backend: str
    flow: Flow

    def __init__(self, model: mujoco.MjModel, keyframe: Keyframe = None) -> None:
        self.model = model = without_history(model)
        self.keyframe = keyframe
        self.xp = self.flow.xp
        self.space = Manifold.of_state(model)
        self.qpos = self.columns("QPOS")
        self.qvel = self.columns("QVEL")
        self.act = self.columns("ACT")
        self.state = slice(self.qpos.start, self.act.stop)
        self.warmstart = self.columns("WARMSTART")
        self.ctrl = self.columns("CTRL")
        self.xfrc = self.columns("XFRC_APPLIED")
        self.mocap = slice(self.columns("MOCAP_POS").start, self.columns("MOCAP_QUAT").stop)
        self._ctrl_and_mocap = np.r_[self.ctrl, self.mocap]
        self._rest = integration_state(model, keyframe_data(model, keyframe))

    def columns(self, component: str) -> slice:
        """Where a `sim` holds this `mjtState` component, named without its prefix."""
        bit = int(getattr(mujoco.mjtState, f"mjSTATE_{component}"))
        start = mujoco.mj_stateSize(self.model, (bit - 1) & INTEGRATION)
        return slice(start, start + mujoco.mj_stateSize(self.model, bit))

    def command_columns(self, ctrl: Array) -> slice | np.ndarray:
        """Where a `sim` holds this command."""
        return self.ctrl if ctrl.shape[-1] == self.model.nu else self._ctrl_and_mocap

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.keyframe)

    def start(self, state: Array, ctrl: Array) -> Array:
        """A fresh `sim` at `state` (n, nq + nv + na) that holds `ctrl`.

        The rest of it, such as the poses of mocap bodies, is the keyframe's.
        """
        rows = self.xp.asarray(self._rest)[None].repeat(len(state), axis=0)
        return self.flow.assign(rows, (self.state, state), (self.command_columns(ctrl), ctrl))

    def variant(self, model: mujoco.MjModel) -> Engine:
        """The same backend on a model with other options."""
        return type(self)(model, self.keyframe)

    def close(self) -> None:  # noqa: B027
        """End any threads. A later call starts new ones."""

    def explain_divergence(self, sim: Array, substeps: int, params: Fields | None) -> None:  # noqa: B027
        """Raise an error if a tick from `sim` diverges for a cause that the user can remove."""

    def parameters(self, fields: Fields) -> Fields:
        """`params` for models that differ from the nominal one in `fields`."""
        if fields.keys().isdisjoint(INPUTS):
            return fields
        return fields | self._constants(self.xp, fields)

    @functools.cached_property
    def _constants(self) -> MassConstants:
        return MassConstants(self.model)

    @abstractmethod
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
        """Run `substeps` under `ctrl`, which is (n, nu) or (n, substeps, nu).

        Env i stands still for its first `skip[i]` substeps.
        """

    def _rolled_back(self, sim: Array, run: Advance) -> Advance:
        """`run` with huge states flagged too, and each env that diverged back at `sim`."""
        xp = self.xp
        diverged = run.diverged | ~(abs(run.sim[:, : self.warmstart.stop]) < LARGEST).all(axis=1)
        if not self.flow.any(diverged):
            return run
        each = diverged[:, None, None]
        return Advance(
            xp.where(diverged[:, None], sim, run.sim),
            diverged,
            run.derived,
            None if run.states is None else xp.where(each, sim[:, None, self.state], run.states),
            None if run.sensordata is None else xp.where(each, 0, run.sensordata),
        )

    def _with_derived(self, run: Advance, needs: tuple[str, ...], params: Fields | None) -> Advance:
        """A step records the sensors of the state before it, so the last ones are still to add."""
        if run.sensordata is None:
            return run._replace(derived=self.derive(run.sim, needs, params)) if needs else run
        derived = self.derive(run.sim, (*needs, "sensordata"), params)
        final = derived["sensordata"] if "sensordata" in needs else derived.pop("sensordata")
        readings = self.xp.concatenate([run.sensordata, final[:, None]], axis=1)
        return run._replace(derived=derived, sensordata=readings)

    @abstractmethod
    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        """The derived fields in `needs`, at `sim`."""

    @abstractmethod
    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        """d(actuator + passive - bias force)/d(qvel), as (n, nv, nv)."""

    @abstractmethod
    def inverse(self, sim: Array, qacc: Array, discrete: bool) -> Array:
        """The applied and actuator force (n, nv) that produces `qacc`."""

    @abstractmethod
    def force_residual(self, sim: Array) -> Array:
        """M qacc minus the smooth and constraint forces, as (n, nv)."""

    @abstractmethod
    def jacobian(
        self, function: Callable[[Engine, Any, Array], Array], inputs: Any, width: int
    ) -> Array:
        """d function(engine, inputs, offset) / d offset at zero, as (n, outputs, width).

        `inputs` is a tree of n rows and `offset` is (n, width).
        """
