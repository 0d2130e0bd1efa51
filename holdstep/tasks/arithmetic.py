"""Small batch-first functions that several tasks use."""

from types import ModuleType

import numpy as np

from holdstep.physics.arrays import Array


def squares(values: Array) -> Array:
    """The sum of squares of each env's entries, as (n,)."""
    return flat(values * values).sum(axis=1)


def flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def planar_tip(xp: ModuleType, lengths: np.ndarray, angles: Array) -> Array:
    """The (n, 2) end of a planar chain that lies along its first axis at zero angles."""
    headings = xp.cumsum(angles, axis=1)
    return xp.stack(
        [(lengths * xp.cos(headings)).sum(axis=1), (lengths * xp.sin(headings)).sum(axis=1)], axis=1
    )
