"""The ground that a legged robot is predicted on: a sloping plane, and a height under each foot.

The model itself has a level floor. A foot's geom is shifted instead of the ground under it, and
gravity is turned instead of the plane, since every backend can do those for each env.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.estimators.feet import UP, Feet, Soles
from holdstep.estimators.strapdown import Strapdown
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Advance

LEVELLING = 0.3  # seconds in which the ground under a raised foot becomes that of the others
_RAISED = 0.005  # m
_TOUCHING = 1e-4  # m; a foot exactly on the ground would touch it or not by rounding


class Ground(NamedTuple):
    pivot: Array  # (n, 3): a point of the plane, under the robot
    slope: Array  # (n, 2): the plane's rise along x and y
    heights: Array  # (n, feet): of the ground under each, over the plane
    shifts: Array  # (n, feet, 3): of each foot's geom, which stand for those heights


def clearances(feet: Feet, ground: Ground, soles: Soles) -> Array:
    """(n, points): how high each is over the ground."""
    return _over_plane(feet, ground, soles) - ground.heights[:, feet.foot_of]


def _over_plane(feet: Feet, ground: Ground, soles: Soles) -> Array:
    apart = feet.points(soles) - ground.pivot[:, None]
    return apart[..., 2] - (apart[..., :2] * ground.slope[:, None]).sum(axis=2)


def followed(
    setup: Setup, feet: Feet, ground: Ground, soles: Soles, modelled: Array, chances: Array
) -> Ground:
    """So that a foot that stands has its `modelled` clearance, and none sinks further."""
    xp = setup.xp
    real, model = (feet.by_foot(x).min(axis=2) for x in (clearances(feet, ground, soles), modelled))
    stands = xp.minimum(2 * feet.by_foot(chances).max(axis=2), 1)
    rise = xp.minimum(stands * (real - model), real - xp.minimum(model, -_TOUCHING))
    heights = ground.heights + rise
    real = real - rise
    mean = (heights * stands).sum(axis=1, keepdims=True) / (
        stands.sum(axis=1, keepdims=True) + 1e-9
    )
    pull = -np.expm1(-setup.clock.dt / LEVELLING) * stands.max(axis=1, keepdims=True)
    return ground._replace(
        heights=heights + pull * (real > _RAISED) * xp.minimum(mean - heights, real)
    )


def centred(
    feet: Feet, ground: Ground, soles: Soles, base: Array, slope: Array
) -> tuple[Ground, Array]:
    """On a plane of `slope` under `base`, and how far (n, 3) the robot must drop for that."""
    moved = ground._replace(pivot=base * (1 - UP) + ground.pivot * UP, slope=slope)
    change = _over_plane(feet, moved, soles) - _over_plane(feet, ground, soles)
    heights = ground.heights + feet.by_foot(change)[..., 0]
    drop = heights.mean(axis=1, keepdims=True)
    heights = heights - drop
    shifts = rotations.unrotate(feet.by_foot(soles.quat)[:, :, 0], -heights[..., None] * UP)
    return moved._replace(heights=heights, shifts=shifts), drop * UP


def on_slope(
    setup: Setup,
    imu: Strapdown,
    plant: Any,
    ground: Ground,
    sim: Array,
    run: Callable[[Array], Advance],
) -> Advance:
    """`run(sim)` in the frame of the ground's plane. The base's trace stays in that frame."""
    xp = setup.xp
    slope = ground.slope
    turn = rotations.exp(xp, xp.stack([-slope[:, 1], slope[:, 0], 0 * slope[:, 0]], axis=1))
    start = plant.state.start
    place = slice(start + imu.qpos_start, start + imu.qpos_start + 3)
    quat = slice(place.stop, place.stop + 4)
    velocity = slice(start + imu.dof_start, start + imu.dof_start + 3)

    def turned(sim: Array, turn: Array) -> Array:
        return setup.flow.assign(
            sim,
            (place, ground.pivot + rotations.rotate(turn, sim[:, place] - ground.pivot)),
            (quat, rotations.multiply(turn, sim[:, quat])),
            (velocity, rotations.rotate(turn, sim[:, velocity])),
        )

    pull = rotations.rotate(turn, imu.gravity) - imu.gravity
    forces = xp.concatenate([pull, 0 * pull], axis=1)[:, None] * setup.model.body_mass[:, None]
    result = run(setup.flow.assign(turned(sim, turn), (plant.xfrc, forces.reshape(len(sim), -1))))
    back = rotations.conjugate(turn)
    derived = result.derived
    if derived:
        pivot = ground.pivot[:, None]
        derived = {
            "xpos": pivot + rotations.rotate(back[:, None], derived["xpos"] - pivot),
            "xquat": rotations.multiply(back[:, None], derived["xquat"]),
        }
    return result._replace(sim=turned(result.sim, back), derived=derived)
