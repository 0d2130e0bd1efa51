"""The constants that `mj_setConst` derives from masses, as traceable array code.

Constraint softness scales with the inverse inertia at `qpos0`. Without these, an env with
randomised masses would have other contacts on a device than on the CPU.
"""

from types import ModuleType

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.manifold import BALL
from holdstep.physics.model import dense

INPUTS = ("body_mass", "body_inertia", "body_ipos", "dof_armature")


class MassConstants:
    """Callable with `xp` and per-env fields, of which it reads those in `INPUTS`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        # Each body's velocity per unit of qvel: linear, then angular about its principal axes.
        self.jacobians = np.zeros((model.nbody, 6, model.nv))
        self.levers = np.zeros((model.nbody, 3, 6, model.nv))  # their change with `body_ipos`
        for body, jacobian in enumerate(self.jacobians):
            mujoco.mj_jacBodyCom(model, data, jacobian[:3], jacobian[3:], body)
            axes = data.xmat[body].reshape(3, 3).T
            self.levers[body, :, :3] = np.cross(jacobian[3:].T, axes[:, None]).swapaxes(1, 2)
            jacobian[3:] = data.ximat[body].reshape(3, 3).T @ jacobian[3:]
        layout = model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
        self.tendons = dense(data.ten_J[None], *layout, model.nv)[0]
        lower = dense(data.M[None], model.M_rownnz, model.M_rowadr, model.M_colind, model.nv)[0]
        self.armature = lower + np.tril(lower, -1).T - self._body_inertia(np, {})[1][0]
        self.subtrees = np.eye(model.nbody)
        for body in range(model.nbody - 1, 0, -1):
            self.subtrees[:, model.body_parentid[body]] += self.subtrees[:, body]
        # The three translations of a free joint share one weight, and so do three rotations.
        self.sharing = np.eye(model.nv)
        for joint in np.flatnonzero(model.jnt_type <= BALL):
            dofs = np.flatnonzero(model.dof_jntid == joint).reshape(-1, 3)
            self.sharing[dofs[:, :, None], dofs[:, None, :]] = 1 / 3
        self.nominal = self._weights(np, {})

    def _field(self, fields: dict[str, Array], name: str) -> Array:
        return fields.get(name, getattr(self.model, name)[None])

    def _body_inertia(self, xp: ModuleType, fields: dict[str, Array]) -> tuple[Array, Array]:
        """The bodies' Jacobians, and their part of the inertia matrix."""
        mass, inertia = (self._field(fields, name) for name in INPUTS[:2])
        jacobians = self.jacobians[None]
        if "body_ipos" in fields:
            moved = fields["body_ipos"] - self.model.body_ipos
            jacobians = jacobians + xp.einsum("nba,baki->nbki", moved, self.levers)
        diagonal = xp.concatenate([xp.repeat(mass[..., None], 3, axis=-1), inertia], axis=-1)
        rows = jacobians.reshape(len(jacobians), -1, self.model.nv)
        return jacobians, rows.swapaxes(1, 2) @ (diagonal.reshape(len(mass), -1, 1) * rows)

    def _weights(self, xp: ModuleType, fields: dict[str, Array]) -> dict[str, Array]:
        jacobians, inertia = self._body_inertia(xp, fields)
        added = self._field(fields, "dof_armature") - self.model.dof_armature
        inverse = xp.linalg.inv(self.armature + inertia + added[..., None] * np.eye(self.model.nv))
        bodies = ((jacobians @ inverse[:, None]) * jacobians).sum(axis=-1)
        return {
            "body_invweight0": bodies.reshape(len(inverse), -1, 2, 3).mean(axis=-1),
            "dof_invweight0": xp.einsum("nii->ni", inverse) @ self.sharing,
            "tendon_invweight0": xp.einsum("ti,nij,tj->nt", self.tendons, inverse, self.tendons),
        }

    def __call__(self, xp: ModuleType, fields: dict[str, Array]) -> dict[str, Array]:
        # As ratios to the nominal model, so that MuJoCo's special cases carry over.
        constants = {
            name: weight * (getattr(self.model, name) / np.maximum(self.nominal[name], 1e-30))
            for name, weight in self._weights(xp, fields).items()
        }
        if "body_mass" in fields:
            constants["body_subtreemass"] = fields["body_mass"] @ self.subtrees
        return constants
