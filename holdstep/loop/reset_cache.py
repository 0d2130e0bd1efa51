"""Start states for the next episodes, computed ahead in bulk.

In NumPy a reset of ten envs costs nearly as much as one of a hundred, and in a large batch some
episodes end at every tick. A start follows from its key and the curriculum, so this changes no
value. A user's `reset` may read anything else too, so its draw is made again before each use.
"""

from collections.abc import Callable

import numpy as np

from holdstep.loop.state import EnvState, Start
from holdstep.physics.arrays import HOST, Array, tree_map
from holdstep.physics.engine import Fields


class ResetCache:
    def __init__(
        self,
        reset: Callable[[Array, None, Fields], EnvState],
        draw: Callable[[Array, Fields], Start] | None,
    ) -> None:
        self._reset = reset
        self._draw = draw
        self._held: tuple[EnvState, Start | None] | None = None

    def clear(self) -> None:
        self._held = None

    def covering(self, keys: Array, curriculum: Fields, mask: Array) -> EnvState:
        """States whose rows in `mask` are those of `reset(keys, None, curriculum)`."""
        wanted = keys, curriculum
        if self._held is None or self._held[0].keys.shape != keys.shape:
            self._held = self._compute(wanted)
            return self._held[0]
        states, drawn = self._held
        stale = _differ(wanted, (states.keys, states.curriculum))
        if self._draw and (fresh := mask & ~stale).any():
            rows, expected = tree_map(lambda x: x[fresh], (wanted, drawn))
            stale |= _differ(self._draw(*rows), expected).any()
        if HOST.any(stale & mask):
            self._held = HOST.masked(stale, self._compute, wanted, self._held)
        return self._held[0]

    def _compute(self, wanted: tuple[Array, Fields]) -> tuple[EnvState, Start | None]:
        keys, curriculum = wanted
        return self._reset(keys, None, curriculum), self._draw(*wanted) if self._draw else None


def _differ(first: object, second: object) -> Array:
    """(n,): the rows in which two trees are not the same."""
    found: list[Array] = []
    tree_map(lambda a, b: found.append((a != b).any(axis=tuple(range(1, a.ndim)))), first, second)
    return np.logical_or.reduce(found)
