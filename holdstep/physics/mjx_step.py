"""MJX-JAX's step, with two terms of MuJoCo's that it leaves out.

MuJoCo subtracts the centripetal and Coriolis acceleration (dJ/dt) v from the reference acceleration
of `connect` and `weld`. Without it, a turning four-bar is 0.01 rad/s off after one tick. Its
implicitfast integrator takes the gyroscopic force of a standalone free body implicitly. Without
that, a tumbling box gains energy.
"""

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

from holdstep.physics.arrays import Array
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import closed_chain_rows, integrator_name, standalone_free_dofs


class MjxStep:
    """`forward` and `step` in place of MJX's. They are MJX's own where neither term applies."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._rows = closed_chain_rows(model)
        self._positions = Manifold.of_joints(model.jnt_type)
        self._integrator = integrator_name(model)
        self._free = standalone_free_dofs(model)

    def step(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        if self._integrator == "rk4":
            return mjx.step(model, data)
        data = self.forward(model, data)
        if self._integrator == "euler":
            return mjx.euler(model, data)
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
        change = jnp.linalg.solve(blocks + timestep * slopes, impulse)[..., 0]
        qvel = after.qvel.at[dofs].set(data.qvel[dofs] + change)
        return after.replace(qvel=qvel, qpos=self._positions.plus(jnp, data.qpos, timestep * qvel))

    def forward(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        if not self._rows:
            return mjx.forward(model, data)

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
            mjx.solve,
            mjx.sensor_acc,
        ):
            after = stage(model, after)
        return after
