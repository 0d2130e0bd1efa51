"""A legged robot's feet, and its model on a level floor."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.estimators.base import Setup
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.model import is_disabled

_PLANE, _HFIELD, _SPHERE, _CAPSULE = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE")
)
UP = np.array([0.0, 0.0, 1.0])
NEEDS = ("xpos", "xquat")


class Soles(NamedTuple):
    """Of each point that may touch the ground."""

    centre: Array  # (n, points, 3): of its sphere, which may have no radius
    quat: Array  # (n, points, 4): of its body


class Feet:
    """The foot geoms of the robot with this `base`. A sphere is one point, and a box four."""

    def __init__(self, setup: Setup, base: int, names: tuple[str, ...] | None) -> None:
        model = self._model = setup.model
        data = self._data = mujoco.MjData(model)
        data.qpos = setup.nominal.qpos
        mujoco.mj_kinematics(model, data)
        own = model.body_rootid[model.geom_bodyid] == model.body_rootid[base]
        meets = _can_collide(model) & (model.body_weldid[model.geom_bodyid] == 0) & own[:, None]
        if names is None:
            collides = meets.any(axis=1) if meets.any() else own
            (candidates,) = collides.nonzero()
            heights = np.array([self._points(geom)[1].min() for geom in candidates])
            lowest = heights.min(initial=np.inf)
            self.geoms = candidates[heights < lowest + 0.1 * (data.xpos[base, 2] - lowest)]
        else:
            known = [model.geom(i).name for i in range(model.ngeom) if model.geom(i).name]
            self.geoms = np.array(
                [model.geom(checks.choose("foot geom", n, known)).id for n in names]
            )
        if not len(self.geoms):
            raise ValueError(
                "leg_odometry found no geom under the base. Name them: LegOdometry(feet=[...])."
            )
        offsets, heights_of_points = zip(*map(self._points, self.geoms), strict=True)
        self._offsets = np.concatenate(offsets)
        self.foot_of = np.repeat(np.arange(len(self.geoms)), list(map(len, offsets)))  # by point
        self.bodies = model.geom_bodyid[self.geoms][self.foot_of]
        self.radius = np.array([self._radius(geom) for geom in self.geoms])[self.foot_of]
        self.same_body = self.bodies[:, None] == self.bodies
        self.shares = 1 / self.same_body.sum(axis=0)  # of each point in its body
        (self._ground,) = meets[self.geoms].any(axis=0).nonzero()
        self.has_ground = len(self._ground) > 0 and not is_disabled(model, "CONTACT")
        level = [
            g
            for g in self._ground
            if model.geom_type[g] == _PLANE and data.geom_xmat[g, 8] > 1 - 1e-9
        ]
        is_flat = len(level) == 1 and _HFIELD not in model.geom_type[self._ground]
        self.floor = float(
            data.geom_xpos[level[0], 2] if is_flat else np.concatenate(heights_of_points).min()
        )
        self._ground = np.array([*level, *(g for g in self._ground if g not in level)], int)

    def _radius(self, geom: int) -> float:
        return self._model.geom_size[geom, 0] * (self._model.geom_type[geom] in (_SPHERE, _CAPSULE))

    def _points(self, geom: int) -> tuple[Array, Array]:
        """Their offsets in the body's frame, and their heights in the nominal pose."""
        model = self._model
        data = self._data
        radius = self._radius(geom)
        signs = 2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
        centre, reach = np.split(model.geom_aabb[geom], 2)
        corners = centre + np.unique((signs * (reach - radius)).round(9), axis=0)
        heights = data.geom_xpos[geom, 2] + corners @ data.geom_xmat[geom, 6:] - radius
        lowest = np.argsort(heights, kind="stable")[:4]
        offsets = model.geom_pos[geom] + rotations.rotate(model.geom_quat[geom], corners[lowest])
        return offsets, heights[lowest]

    def soles(self, fields: Fields) -> Soles:
        """From the derived fields in `NEEDS`."""
        quat = fields["xquat"][:, self.bodies]
        return Soles(fields["xpos"][:, self.bodies] + rotations.rotate(quat, self._offsets), quat)

    def points(self, soles: Soles) -> Array:
        """(n, points, 3): the lowest of each sphere."""
        return soles.centre - self.radius[:, None] * UP

    def moved(self, before: Soles, after: Soles, clearances: Array) -> Array:
        """(n, points, 3): the way of each one's point of contact, which is none if it rolls.

        A sphere that has sunk in, by negative `clearances`, touches at half that depth.
        """
        down = (
            -(self.radius + (clearances * (clearances < 0)) / 2 * (self.radius > 0))[..., None] * UP
        )
        was = rotations.rotate(before.quat, rotations.unrotate(after.quat, down))
        return after.centre + down - before.centre - was

    def by_foot(self, values: Array) -> Array:
        """(n, points, ...) as (n, feet, 4 or fewer, ...), with repeats where a foot has fewer."""
        counts = np.bincount(self.foot_of)
        return values[
            :, (counts.cumsum() - counts)[:, None] + np.arange(counts.max()) % counts[:, None]
        ]

    def body_mean(self, values: Array) -> Array:
        """For each of (n, points) values, the mean of those on the same body."""
        return (values[:, None] * (self.same_body * self.shares)).sum(axis=2)

    def under(self, body: int) -> np.ndarray:
        """(points,): those that `body` carries."""
        above = self.bodies
        for _ in range(self._model.nbody):
            above = np.where(above > body, self._model.body_parentid[above], above)
        return above == body

    def level_model(self) -> mujoco.MjModel:
        """The model with a plane at `floor` for all that the feet could stand on.

        A robot does not know the terrain ahead, and the estimate of where it is there drifts.
        """
        model = copy.copy(self._model)
        plane, *others = self._ground
        body = model.geom_bodyid[plane]
        quat = self._data.xquat[body]
        model.geom_type[plane] = _PLANE
        model.geom_dataid[plane] = -1
        model.geom_rbound[plane] = 0
        model.geom_size[plane] = 0, 0, 1
        model.geom_pos[plane] = rotations.unrotate(quat, self.floor * UP - self._data.xpos[body])
        model.geom_quat[plane] = rotations.conjugate(quat)
        model.geom_contype[others] = model.geom_conaffinity[others] = 0
        model.pair_margin[
            np.isin(model.pair_geom1, others) | np.isin(model.pair_geom2, others)
        ] = -1e3
        model.geom_sameframe[[plane, *self.geoms]] = 0
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # its boxes are fixed
        return model


def _can_collide(model: mujoco.MjModel) -> np.ndarray:
    meet = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    meet[model.pair_geom1, model.pair_geom2] = True
    return meet | meet.T
