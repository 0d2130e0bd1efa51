"""Vectors that mix plain numbers with unit quaternions, such as `qpos`."""

from collections.abc import Callable, Iterable
from types import ModuleType

import mujoco
import numpy as np

from holdstep.physics import rotations
from holdstep.physics.arrays import Array

FREE, BALL, SLIDE, HINGE = 0, 1, 2, 3  # mjtJoint
QPOS_WIDTH = np.array([7, 4, 1, 1])
DOF_WIDTH = np.array([6, 3, 1, 1])


class Manifold:
    """`size` numbers with a quaternion at each index in `quats`; its tangents have `dim`.

    Rotations are in the quaternion's own frame, as MuJoCo's angular velocities are.
    """

    def __init__(self, size: int, quats: Iterable[int] = ()) -> None:
        self.size = int(size)
        self.quats = tuple(int(q) for q in quats)
        self.dim = self.size - len(self.quats)
        self.identity = np.zeros(self.size)
        self.identity[list(self.quats)] = 1
        # Runs of (entries, tangent entries, whether they are a quaternion).
        self._runs: list[tuple[slice, slice, bool]] = []
        start = 0
        for seen, quat in enumerate([*self.quats, self.size]):
            if quat > start:
                self._runs.append((slice(start, quat), slice(start - seen, quat - seen), False))
            if quat < self.size:
                self._runs.append(
                    (slice(quat, quat + 4), slice(quat - seen, quat - seen + 3), True)
                )
            start = quat + 4

    @classmethod
    def of_joints(cls, types: np.ndarray, extra: int = 0) -> Manifold:
        """The positions of joints of these types, followed by `extra` plain numbers."""
        ends = np.cumsum(QPOS_WIDTH[types])
        return cls(QPOS_WIDTH[types].sum() + extra, ends[types <= BALL] - 4)

    @classmethod
    def of_state(cls, model: mujoco.MjModel) -> Manifold:
        """The state (qpos, qvel, act)."""
        return cls.of_joints(model.jnt_type, model.nv + model.na)

    def plus(self, xp: ModuleType, point: Array, tangent: Array) -> Array:
        if not self.quats:
            return point + tangent
        parts = [
            rotations.turn(xp, point[..., at], tangent[..., along])
            if is_quat
            else point[..., at] + tangent[..., along]
            for at, along, is_quat in self._runs
        ]
        return xp.concatenate(parts, axis=-1)

    def minus(self, xp: ModuleType, target: Array, origin: Array) -> Array:
        """The shortest tangent with `plus(origin, tangent) == target`."""
        if not self.quats:
            return target - origin
        parts = [
            rotations.between(xp, target[..., at], origin[..., at])
            if is_quat
            else target[..., at] - origin[..., at]
            for at, _, is_quat in self._runs
        ]
        return xp.concatenate(parts, axis=-1)

    def interpolate(self, xp: ModuleType, start: Array, end: Array, fraction: Array) -> Array:
        return self.plus(xp, start, fraction * self.minus(xp, end, start))

    def in_coordinates(
        self, xp: ModuleType, point: Array, change: Callable[[Array], Array]
    ) -> Array:
        """Apply `change` to `point` with each quaternion written as a rotation vector."""
        if not self.quats:
            return change(point)
        flat = [
            rotations.log(xp, point[..., at]) if is_quat else point[..., at]
            for at, _, is_quat in self._runs
        ]
        return self.plus(xp, xp.asarray(self.identity), change(xp.concatenate(flat, axis=-1)))


def joint_indices(model: mujoco.MjModel, joints: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """The entries of `qpos` and of `qvel` that belong to `joints`, in their order."""
    qpos: list[int] = []
    dofs: list[int] = []
    for joint in joints:
        kind = model.jnt_type[joint]
        qpos.extend(model.jnt_qposadr[joint] + np.arange(QPOS_WIDTH[kind]))
        dofs.extend(model.jnt_dofadr[joint] + np.arange(DOF_WIDTH[kind]))
    return np.array(qpos, int), np.array(dofs, int)


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    return model.joint(joint).name or f"joint{joint}"
