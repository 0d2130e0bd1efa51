"""Autoreset, over a tick in either of its forms."""

from abc import ABC, abstractmethod

from gymnasium.vector import AutoresetMode

from holdstep.loop.state import EnvState, Outcome, Outputs, Start
from holdstep.physics.arrays import Array, Flow
from holdstep.physics.engine import Fields

_NEXT_STEP = AutoresetMode.NEXT_STEP
_SAME_STEP = AutoresetMode.SAME_STEP


class Stepping(ABC):
    flow: Flow

    @abstractmethod
    def reset(
        self, keys: Array, start: Start | None = None, curriculum: Fields | None = None
    ) -> EnvState: ...

    @abstractmethod
    def advance(
        self, state: EnvState, action: Array, idle: Array | None = None
    ) -> tuple[EnvState, Outcome]: ...

    @abstractmethod
    def restart(
        self, state: EnvState, mask: Array, keys: Array | None = None, start: Start | None = None
    ) -> EnvState: ...

    def kept[Tree](self, tree: Tree) -> Tree:
        """A part of a state, in a form that later calls leave as it is."""
        return tree

    def step(
        self, state: EnvState, action: Array, mode: AutoresetMode
    ) -> tuple[EnvState, Outcome, Outputs]:
        """One tick with autoreset. Also returns the outputs before a same-step reset."""
        if mode is _NEXT_STEP and self.flow.any(state.done):
            idle = self.kept(state.done)
            moved, outcome = self.advance(state, action, idle)
            return self.restart(moved, idle), outcome, moved.outputs
        moved, outcome = self.advance(state, action)
        if mode is _SAME_STEP and self.flow.any(moved.done):
            final = self.kept(moved.outputs)
            return self.restart(moved, moved.done), outcome, final
        return moved, outcome, moved.outputs
