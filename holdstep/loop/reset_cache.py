"""Start states for the next episodes, computed ahead in bulk.

In NumPy a reset of ten envs costs nearly as much as one of a hundred, and in a large batch some
episodes end at every tick. A start state depends on its key alone, so this changes no value.
"""

from collections.abc import Callable
from typing import Any

from holdstep.physics.arrays import HOST, Array


class ResetCache:
    def __init__(self, reset: Callable[[Array], Any]) -> None:
        self._reset = reset
        self._states: Any = None

    def covering(self, keys: Array, mask: Array) -> Any:
        """States whose rows in `mask` are those of `reset(keys)`."""
        states = self._states
        if states is None or states.keys.shape != keys.shape:
            states = self._reset(keys)
        else:
            stale = (states.keys != keys).any(axis=1)
            if HOST.any(stale & mask):
                states = HOST.masked(stale, self._reset, keys, states)
        self._states = states
        return states
