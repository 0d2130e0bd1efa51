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


class MassConstants:
    """Callable with (xp, body_mass (n, nbody), body_inertia (n, nbody, 3))."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        # Each body's velocity per unit of qvel: linear, then angular about its principal axes.
        self.jacobians = np.zeros((model.nbody, 6, model.nv))
        for body, jacobian in enumerate(self.jacobians):
            mujoco.mj_jacBodyCom(model, data, jacobian[:3], jacobian[3:], body)
            jacobian[3:] = data.ximat[body].reshape(3, 3).T @ jacobian[3:]
        layout = model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
        self.tendons = dense(data.ten_J[None], *layout, model.nv)[0]
        lower = dense(data.M[None], model.M_rownnz, model.M_rowadr, model.M_colind, model.nv)[0]
        nominal = model.body_mass[None], model.body_inertia[None]
        self.armature = lower + np.tril(lower, -1).T - self._body_inertia(np, *nominal)[0]
        self.subtrees = np.eye(model.nbody)
        for body in range(model.nbody - 1, 0, -1):
            self.subtrees[:, model.body_parentid[body]] += self.subtrees[:, body]
        # The three translations of a free joint share one weight, and so do three rotations.
        self.sharing = np.eye(model.nv)
        for joint in np.flatnonzero(model.jnt_type <= BALL):
            dofs = np.flatnonzero(model.dof_jntid == joint).reshape(-1, 3)
            self.sharing[dofs[:, :, None], dofs[:, None, :]] = 1 / 3
        self.nominal = self._weights(np, *nominal)

    def _body_inertia(self, xp: ModuleType, mass: Array, inertia: Array) -> Array:
        diagonal = xp.concatenate([xp.repeat(mass[..., None], 3, axis=-1), inertia], axis=-1)
        return xp.einsum("bki,nbk,bkj->nij", self.jacobians, diagonal, self.jacobians)

    def _weights(self, xp: ModuleType, mass: Array, inertia: Array) -> dict[str, Array]:
        inverse = xp.linalg.inv(self.armature + self._body_inertia(xp, mass, inertia))
        bodies = xp.einsum("bki,nij,bkj->nbk", self.jacobians, inverse, self.jacobians)
        return {
            "body_invweight0": bodies.reshape(len(mass), -1, 2, 3).mean(axis=-1),
            "dof_invweight0": xp.einsum("nii->ni", inverse) @ self.sharing,
            "tendon_invweight0": xp.einsum("ti,nij,tj->nt", self.tendons, inverse, self.tendons),
        }

    def __call__(self, xp: ModuleType, mass: Array, inertia: Array) -> dict[str, Array]:
        # As ratios to the nominal model, so that MuJoCo's special cases carry over.
        constants = {
            name: weight * (getattr(self.model, name) / np.maximum(self.nominal[name], 1e-30))
            for name, weight in self._weights(xp, mass, inertia).items()
        }
        return constants | {"body_subtreemass": mass @ self.subtrees}
