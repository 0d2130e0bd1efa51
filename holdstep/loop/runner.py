"""Which form of the tick runs: NumPy at first, and compiled code after a fixed number of steps.

The two round differently, so the choice follows from the script alone, and never from a clock or
from what is in the cache.
"""

import functools
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from holdstep.loop.blueprint import Blueprint
from holdstep.loop.state import EnvState, Outcome, Outputs, Start
from holdstep.loop.tick import Tick
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.reach import Reach, is_users

if TYPE_CHECKING:
    from holdstep.loop.compiled_tick import CompiledTick

NUMPY_STEPS = 2000


class Patience:
    """The steps that are left until the tick is compiled. An edit doubles the wait."""

    def __init__(self, blueprint: Blueprint, is_eager: bool = False) -> None:
        forced = False if blueprint.is_on_device else blueprint.config.compiled
        self.left = {None: 0 if is_eager else NUMPY_STEPS, True: 0, False: -1}[
            forced
        ]  # negative for never
        self._wait = 0 if forced else NUMPY_STEPS

    def start_again(self) -> None:
        self.left = self._wait = 2 * self._wait


class Runner:
    """`reset`, `restart`, `step` and `moved_to` of a tick.

    A state or an outcome that it returns may be overwritten by its next call.
    """

    def __init__(self, tick: Tick, mode: AutoresetMode, patience: Patience) -> None:
        self._tick = tick
        self._mode = mode
        self._patience = patience
        self._compiled: CompiledTick | None = None
        self._reach: Reach | None = None
        self._reset = tick.flow.compile(tick.reset)
        self._restart = tick.flow.compile(tick.restart)
        self._step = tick.flow.compile(functools.partial(tick.step, mode=mode))
        self._moved_to = tick.flow.compile(tick.moved_to)

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def close(self) -> None:
        if self._compiled is not None:
            self._compiled.close()

    def forget(self) -> None:
        """What the hooks read has changed, and compiled code has the old values."""
        if self._compiled is not None:
            self.close()
            self._compiled = self._reach = None
            self._patience.start_again()

    def _current(self) -> CompiledTick | None:
        if self._reach is not None and self._reach.has_changed():
            self.forget()
        return self._compiled

    def _compile(self, state: EnvState) -> None:
        from holdstep.loop.compiled_tick import CompiledTick

        try:
            self._reach = _users_reach(self._tick)
            self._compiled = CompiledTick(self._tick, state, self._mode is AutoresetMode.NEXT_STEP)
        except Exception as error:  # a user's code may raise anything at a traced array
            self._reach = None
            if self._tick.blueprint.config.compiled:
                raise ValueError(
                    f"This tick cannot be compiled: {_reason(error)}. Leave out compiled=True."
                ) from error
            self._patience.left = -1

    def reset(self, keys: Array, start: Start | None, curriculum: Fields) -> EnvState:
        if self._current() is None:
            state = self._reset(keys, start, curriculum)
            if self._patience.left:
                return state
            self._compile(state)
        return (self._compiled or self._tick).reset(keys, start, curriculum)

    def restart(self, state: EnvState, mask: Array, keys: Array, start: Start | None) -> EnvState:
        compiled = self._current()
        return (compiled.restart if compiled else self._restart)(state, mask, keys, start)

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Outcome, Outputs]:
        if self._current() is None and not self._patience.left:
            self._compile(state)
        if self._compiled is not None:
            return self._compiled.step(state, action, self._mode)
        self._patience.left -= self._patience.left > 0
        return self._step(state, action)

    def moved_to(self, state: EnvState, sim: Array) -> EnvState:
        return self._moved_to(self._compiled.kept(state) if self._compiled else state, sim)


def why_not_compiled(tick: Tick, state: EnvState) -> str | None:
    """Why this tick stays in NumPy, if it does."""
    from holdstep.loop.compiled_tick import trace

    try:
        _users_reach(tick)
        trace(tick, state)
    except Exception as error:
        return _reason(error)
    return None


def users_code(tick: Tick) -> list[Any]:
    """The task and the estimator, where they are not holdstep's own."""
    return [tick.task] * tick.hooks.guarded + [tick.estimator] * is_users(tick.estimator)


def _users_reach(tick: Tick) -> Reach | None:
    roots = users_code(tick)
    return Reach(*roots) if roots else None


def _reason(error: Exception) -> str:
    if type(error).__name__ == "TracerArrayConversionError":
        return "a hook or the estimator calls NumPy itself, in place of xp"
    return str(error).partition("\n")[0].rstrip(".")
