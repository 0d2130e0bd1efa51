"""Ground that is generated from a seed, and that grows harder along x.

Its height is a formula, so that every backend and the compiled tick can read it with no table.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.physics.arrays import Array

REACH = (40.0, 25.0)  # m from the middle to the edge, along x and y
SPACING = 0.1  # m between the points of the height field
_RAMP = 24.0  # m along x, from level ground to the full height
_STARTS = 32.0  # m along x, from the easiest start to the hardest


class Kind(NamedTuple):
    height: float  # m from the lowest to the highest
    cell: float  # m between two drawn heights
    blend: float  # the share of that way in which one gives way to the next


KINDS = {
    "flat": Kind(0.0, 1.0, 1.0),
    "rough": Kind(0.06, 0.2, 1.0),
    "slopes": Kind(1.0, 4.0, 1.0),
    "steps": Kind(0.08, 0.9, 1 / 9),
}


@dataclass(frozen=True)
class Terrain:
    kind: Kind
    seed: int

    def height(self, xp: ModuleType, x: Array, y: Array) -> Array:
        """Of the ground at these places. Between the field's points it is within a few mm."""
        if not self.kind.height:
            return 0 * x
        i, along_x = self._cell(xp, x)
        j, along_y = self._cell(xp, y)
        near = self._drawn(i, j) * (1 - along_y) + self._drawn(i, j + 1) * along_y
        far = self._drawn(i + 1, j) * (1 - along_y) + self._drawn(i + 1, j + 1) * along_y
        level = xp.clip(x / _RAMP + 0.5, 0, 1)
        return self.kind.height * level * (near * (1 - along_x) + far * along_x - 0.5)

    def _cell(self, xp: ModuleType, position: Array) -> tuple[Array, Array]:
        cells = xp.clip(xp.nan_to_num(position), -100, 100) / self.kind.cell
        first = xp.floor(cells)
        share = xp.clip((cells - first - 0.5) / self.kind.blend + 0.5, 0, 1)
        return (first + 1000).astype(np.uint32), share

    def _drawn(self, i: Array, j: Array) -> Array:
        """On (0, 1), by the finaliser of Appleby's MurmurHash3."""
        bits = ((i << 16) + j) ^ np.uint32(self.seed * 0x9E3779B9 % 2**32)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        return (bits >> 8).astype(float) / 2**24

    def start(self, difficulty: Array) -> Array:
        """The x at which the ground is this hard, from 0 to 1."""
        return _STARTS * (difficulty - 0.5)

    def lay(self, spec: mujoco.MjSpec) -> None:
        """Turn the geom "floor" into this ground."""
        floor = spec.geom("floor")
        if floor is None:
            raise ValueError(
                "A terrain takes the place of the geom 'floor', which this model lacks."
            )
        axes = (np.linspace(-reach, reach, round(2 * reach / SPACING) + 1) for reach in REACH)
        heights = self.height(np, *np.meshgrid(*axes))
        rows, columns = heights.shape
        size = *REACH, np.ptp(heights), 0.5
        spec.add_hfield(
            name="terrain", size=size, nrow=rows, ncol=columns, userdata=heights.ravel()
        )
        floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
        floor.hfieldname = "terrain"
        floor.pos = 0, 0, heights.min()
