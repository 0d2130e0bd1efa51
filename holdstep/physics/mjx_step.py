"""MJX-JAX's step, with four things of MuJoCo's that it leaves out.

MuJoCo subtracts the centripetal and Coriolis acceleration (dJ/dt) v from the reference acceleration
of `connect` and `weld`. Without it, a turning four-bar is 0.01 rad/s off after one tick. Its
implicitfast integrator takes the gyroscopic force of a standalone free body implicitly. Without
that, a tumbling box gains energy. It leaves out the damping of an actuator that is saturated.
And MuJoCo turns a friction pyramid with a capsule however steep
that is. Without that, a sliding foot of Ant feels another force.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx
from mujoco.mjx._src import collision_driver, collision_primitive, solver

from holdstep.physics.arrays import Array
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import closed_chain_rows, integrator_name, standalone_free_dofs
from holdstep.physics.solver import PATCHING, stopping_solver

_PLANE_CAPSULE = mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_CAPSULE


def _plane_capsule(model: mjx.Model, data: mjx.Data, key: Any, geoms: Array) -> tuple[Array, ...]:
    distance, position, frame = collision_primitive.plane_capsule(model, data, key, geoms)
    normal = frame[:, 0]
    axis = data.geom_xmat[geoms[:, 1], :, 2].repeat(2, axis=0)
    along = axis - normal * (normal * axis).sum(axis=1, keepdims=True)
    square = (along**2).sum(axis=1, keepdims=True)
    leans = square > 1e-10
    along = jnp.where(leans, along / jnp.sqrt(jnp.where(leans, square, 1)), frame[:, 1])
    return distance, position, jnp.stack([normal, along, jnp.cross(normal, along)], axis=1)


_plane_capsule.ncon = 2  # type: ignore[attr-defined]


@contextlib.contextmanager
def _with_mujocos_contacts() -> Iterator[None]:
    colliders = collision_driver._COLLISION_FUNC
    with PATCHING, mock.patch.dict(colliders, {_PLANE_CAPSULE: _plane_capsule}):
        yield


class MjxStep:
    """`forward` and `step` in place of MJX's."""

    def __init__(self, model: mujoco.MjModel, differentiable: bool = False) -> None:
        # With one iteration MJX's own solver has no loop, and so has a gradient in reverse mode.
        keeps_own = differentiable or model.opt.iterations == 1
        self._solver = contextlib.nullcontext if keeps_own else stopping_solver
        self._rows = closed_chain_rows(model)
        self._positions = Manifold.of_joints(model.jnt_type)
        self._integrator = integrator_name(model)
        damps = (model.actuator_gainprm[:, 2] != 0) | (model.actuator_biasprm[:, 2] != 0)
        self._saturates = (damps & model.actuator_forcelimited.astype(bool)).any()
        self._free = standalone_free_dofs(model)

    @_with_mujocos_contacts()
    def step(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        if self._integrator == "rk4":
            with self._solver():
                return mjx.step(model, data)
        data = self.forward(model, data)
        if self._integrator == "euler":
            return mjx.euler(model, data)
        if self._saturates:
            model = _without_saturated_damping(model, data)
        after = mjx.implicit(model, data)
        return self._with_gyroscopic(model, data, after) if len(self._free) else after

    def _with_gyroscopic(self, model: mjx.Model, data: mjx.Data, after: mjx.Data) -> mjx.Data:
        """Solve each free body's 6 by 6 block again, with the derivative of its bias force."""
        dofs = self._free
        timestep = model.opt.timestep

        def bias(change: Array) -> Array:
            moved = data.replace(qvel=data.qvel.at[dofs].add(change))
            return mjx.rne(model, mjx.com_vel(model, moved)).qfrc_bias[dofs]

        inertia = mjx.full_m(model, data)
        if (damping := mjx.deriv_smooth_vel(model, data)) is not None:
            inertia = inertia - timestep * damping
        blocks = inertia[dofs[:, :, None], dofs[:, None, :]]
        impulse = blocks @ (after.qvel - data.qvel)[dofs, None]
        slopes = jax.jacfwd(bias)(jnp.zeros(6, data.qvel.dtype))
        change = _solved(blocks + timestep * slopes, impulse)
        qvel = after.qvel.at[dofs].set(data.qvel[dofs] + change)
        return after.replace(qvel=qvel, qpos=self._positions.plus(jnp, data.qpos, timestep * qvel))

    @_with_mujocos_contacts()
    def forward(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        with self._solver():
            return (self._forward_with_chains if self._rows else mjx.forward)(model, data)

    def _forward_with_chains(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        def opening_speed(time: Array) -> Array:
            moved = data.replace(qpos=self._positions.plus(jnp, data.qpos, time * data.qvel))
            moved = mjx.make_constraint(model, mjx.com_pos(model, mjx.kinematics(model, moved)))
            return moved._impl.efc_J[: self._rows] @ data.qvel  # these rows come first

        turning = jax.jvp(opening_speed, (0.0,), (1.0,))[1]
        after = mjx.sensor_pos(model, mjx.fwd_position(model, data))
        reference = after._impl.efc_aref.at[: self._rows].add(-turning)
        after = after.tree_replace({"_impl.efc_aref": reference})
        for stage in (
            mjx.fwd_velocity,
            mjx.sensor_vel,
            mjx.fwd_actuation,
            mjx.fwd_acceleration,
            solver.solve,  # not mjx.solve, so that `stopping_solver` can replace it
            mjx.sensor_acc,
        ):
            after = stage(model, after)
        return after


def _without_saturated_damping(model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """An actuator's force that is at its limit does not change with the velocity."""
    low, high = model.actuator_forcerange.T
    force = data.actuator_force
    is_free = ((low < force) & (force < high)) | ~model.actuator_forcelimited.astype(bool)
    fields = ("actuator_gainprm", "actuator_biasprm")
    return model.replace(**{name: getattr(model, name) * is_free[:, None] for name in fields})


def _solved(matrices: Array, columns: Array) -> Array:
    """By Gauss-Jordan elimination. The matrices are close to inertias, so they need no pivots."""
    rows = jnp.concatenate([matrices, columns], axis=2)
    for k in range(rows.shape[1]):
        unit = rows[:, k] / rows[:, k, k, None]
        rows = (rows - rows[:, :, k, None] * unit[:, None]).at[:, k].set(unit)
    return rows[..., -1]
