"""MJX's step and forward pass for one env, compiled for `simd` or for `cuda`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from holdstep.compiler import building, ptx
from holdstep.compiler.graph import Unsupported
from holdstep.compiler.kernel import Code
from holdstep.physics.arrays import Array
from holdstep.physics.device import MOVING, MjxEngine, library_refusal, with_fields
from holdstep.physics.engine import INTEGRATION
from holdstep.physics.model import disabled
from holdstep.physics.solver import stopping_solver

Shapes = dict[str, tuple[int, ...]]


class _OneEnv:
    """`params` has the shape of each model field that differs between envs."""

    def __init__(
        self, model: mujoco.MjModel, sensors: bool, params: Shapes, differentiable: bool = False
    ) -> None:
        model = copy.copy(model) if sensors else disabled(model, "SENSOR")
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # the compiler finds the zeros
        if reason := library_refusal(model, "mjx"):
            raise Unsupported(reason)
        self.engine = MjxEngine(model, differentiable=differentiable)
        self._params = params

    def placed(self, sim: Array, params: Sequence[Array]) -> tuple[Any, Any]:
        model, blank = self.engine.placed_for(1)
        fields = {name: sim[at] for name, at in self.engine.fields.items()}
        for name in ("qfrc_applied", "xfrc_applied"):  # masked, so that zeros cost nothing
            fields[name] = fields[name] * fields[name].any()
        return model.replace(**dict(zip(self._params, params, strict=True))), with_fields(
            blank, fields
        )

    def stepped(self, sim: Any, command: Array, params: Sequence[Array]) -> tuple[Any, Any]:
        """The next sim, and the step's data."""
        data = self.engine.step_one(*self.placed(sim, params), command)
        for name in MOVING:
            sim = sim.at[self.engine.fields[name]].set(getattr(data, name).ravel())
        return sim, data

    def compiled(self, backend: str, function: Callable[..., Any], *more: Any, **scan: Any) -> Code:
        """`function` takes a `sim`, arrays like `more`, and the params."""
        size = mujoco.mj_stateSize(self.engine.model, INTEGRATION)
        params = [np.zeros(shape, np.float32) for shape in self._params.values()]
        examples = [np.zeros(size, np.float32), *more, *params]
        with stopping_solver():
            return (ptx if backend == "cuda" else building).build(function, examples, **scan)


def compile_step(
    model: mujoco.MjModel, backend: str, commands: int, sensordata: bool, params: Shapes
) -> Code:
    """From (sim, command, moves, *params) to the next sim, its state, and the last sensordata."""
    env = _OneEnv(model, sensordata, params)
    engine = env.engine

    def step(sim: Any, command: Array, moves: Array, *params: Array) -> list[Array]:
        after, data = env.stepped(sim, command, params)
        sim = jnp.where(moves, after, sim)
        return [sim, sim[engine.state], data.sensordata[: None if sensordata else 0]]

    return env.compiled(backend, step, np.zeros(commands, np.float32), False, carried=1, stepped=2)


def compile_tangent(model: mujoco.MjModel, backend: str, params: Shapes) -> Code:
    """From (sim, a change of its state, ctrl, a change of that) to the next sim and change."""
    # From a converged warm start the solver takes no step, and so has no derivative.
    env = _OneEnv(disabled(model, "WARMSTART"), False, params, differentiable=True)
    columns = env.engine.state

    def step(sim: Any, change: Array, ctrl: Array, ctrl_change: Array) -> list[Array]:
        def moved(state: Array, ctrl: Array) -> Array:
            return env.stepped(sim.at[columns].set(state), ctrl, ())[0]

        after, changed = jax.jvp(moved, (sim[columns], ctrl), (change, ctrl_change))
        return [after, changed[columns]]

    state, ctrl = (np.zeros(size, np.float32) for size in (env.engine.space.size, model.nu))
    return env.compiled(backend, step, state, ctrl, ctrl, carried=2)


def compile_derive(
    model: mujoco.MjModel, backend: str, needs: tuple[str, ...], params: Shapes
) -> Code:
    """From (sim, *params) to the derived fields in `needs`."""
    env = _OneEnv(model, True, params)

    def derive(sim: Array, *params: Array) -> list[Array]:
        model, data = env.placed(sim, params)
        fields = env.engine.fields_of(env.engine.physics.forward(model, data), needs)
        return [fields[name] for name in needs]

    return env.compiled(backend, derive)
