"""The map from -1..1 to an action's bounds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from holdstep.physics.arrays import Array


class ActionScale(NamedTuple):
    """Call it with values that run from -1 to 1."""

    centre: np.ndarray
    reach: np.ndarray

    @classmethod
    def of_bounds(cls, low: ArrayLike, high: ArrayLike) -> ActionScale:
        return cls(np.add(high, low, dtype=float) / 2, np.subtract(high, low, dtype=float) / 2)

    def __call__(self, unit: Array) -> Array:
        return self.centre + self.reach * unit

    def inverse(self, action: Array) -> Array:
        return (action - self.centre) / self.reach
