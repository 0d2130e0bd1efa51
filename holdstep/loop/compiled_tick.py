"""The tick as native code around the calls of `cpu` or `simd`. Importing this imports JAX."""

import warnings
from typing import Any

import numpy as np

from holdstep.compiler.kernel import Threads
from holdstep.loop.state import EnvState, Outcome, Start
from holdstep.loop.stepping import Stepping
from holdstep.loop.tick import Tick
from holdstep.physics.arrays import HOST, Array, tree_map
from holdstep.physics.engine import Fields
from holdstep.physics.in_place import InPlace, Rows
from holdstep.physics.pool import cores
from holdstep.physics.relay import relay, relayed
from holdstep.signals.random import next_episode


def trace(tick: Tick, state: EnvState, idles: bool = True) -> tuple[InPlace, InPlace]:
    """`advance` and `reset`, for states like `state`. It raises if they cannot be compiled."""
    example = tree_map(lambda x: x[:1].copy(), state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `tick` has given them
        twin = Tick(tick.blueprint, relayed(tick.dynamics), relay(tick.engine))

    def typed(state: EnvState) -> EnvState:
        return tree_map(lambda was, new: twin.xp.asarray(new, was.dtype), example, state)

    def advance(state: EnvState, action: Array, idle: Array) -> tuple[Any, ...]:
        moved, *rest = twin.advance_and_blame(state, action, idle if idles else None)
        return typed(moved), *rest

    def reset(keys: Array, curriculum: Fields) -> EnvState:
        return typed(twin.reset(keys, None, curriculum))

    return (
        InPlace(advance, example, example.action, example.done, carries=True),
        InPlace(reset, example.keys, example.curriculum),
    )


class CompiledTick(Stepping):
    """It works in place: a state that it returns is views, which its next call overwrites.

    Any other state is copied in. Values are those of `tick`, to rounding.
    """

    flow = HOST

    def __init__(self, tick: Tick, state: EnvState, idles: bool) -> None:
        """`idles` says whether `advance` will be given `idle`."""
        self._tick = tick
        self._threads = Threads(cores())
        self._advance, self._reset = trace(tick, state, idles)
        self._resetting = self._reset.program(len(state.keys))
        self._state_bytes = self._resetting.results[-1].end
        self._frame = self._advance.rows(len(state.keys), self._threads)
        self._starts: dict[int, Rows] = {}

    def close(self) -> None:
        self._threads.close()

    def kept[Tree](self, tree: Tree) -> Tree:
        return tree_map(np.ndarray.copy, tree)

    def _sized(self, n: int) -> Rows:
        if len(self._frame.records) != n:
            self._frame = self._advance.rows(n, self._threads)
        return self._frame

    def _holding(self, state: EnvState) -> Rows:
        if state is not self._frame.arguments[0]:
            tree_map(np.copyto, self._sized(len(state.keys)).arguments[0], state)
        return self._frame

    def advance(
        self, state: EnvState, action: Array, idle: Array | None = None
    ) -> tuple[EnvState, Outcome]:
        frame = self._holding(state)
        state, actions, idling = frame.arguments
        actions[...] = action
        if idle is None:
            idling.fill(False)
        else:
            idling[...] = idle
        frame.run()
        _, outcome, blame = frame.results
        if 1 in blame.task.tobytes():
            blame.warn()
        return state, outcome

    def _started(self, keys: Array, curriculum: Fields) -> np.ndarray:
        """The records of first states. Frames have sizes that double, so that there are few."""
        n = len(keys)
        size = 1 << (n - 1).bit_length()
        if size not in self._starts:
            self._starts[size] = self._reset.rows(size, self._threads, self._resetting)
        frame = self._starts[size]
        tree_map(_fill, frame.arguments, (keys, curriculum))
        frame.run()
        return frame.records[:n, : self._state_bytes]

    def reset(
        self, keys: Array, start: Start | None = None, curriculum: Fields | None = None
    ) -> EnvState:
        if start is not None or curriculum is None:
            return self._tick.reset(keys, start, curriculum)
        frame = self._sized(len(keys))
        frame.records[:, : self._state_bytes] = self._started(keys, curriculum)
        return frame.arguments[0]

    def restart(
        self, state: EnvState, mask: Array, keys: Array | None = None, start: Start | None = None
    ) -> EnvState:
        if start is not None:
            return self._tick.restart(self.kept(state), mask, keys, start)
        (rows,) = mask.nonzero()
        frame = self._holding(state)
        if len(rows):
            keys = next_episode(state.keys[rows]) if keys is None else keys[rows]
            curriculum = {name: values[rows] for name, values in state.curriculum.items()}
            frame.records[rows, : self._state_bytes] = self._started(keys, curriculum)
        return frame.arguments[0]


def _fill(rows: Array, given: Array) -> None:
    rows[: len(given)] = given
    rows[len(given) :] = given[0]
