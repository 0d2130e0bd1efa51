"""The one way in which holdstep calls a task's hooks."""

from types import ModuleType
from typing import Any

import numpy as np

from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.random import Rng
from holdstep.tasks.base import Task, defines
from holdstep.tasks.view import PrivateView, View, private_copy

HOOKS = (
    "reset",
    "to_ctrl",
    "to_mocap",
    "init_memory",
    "update_memory",
    "observe",
    "init_referee",
    "update_referee",
    "next_goal",
    "reward",
    "compute_reward",
    "terminated",
    "success",
    "info",
)


class Hooks:
    """A user's hooks work on copies, so none can change the state, or what another one sees."""

    def __init__(self, task: Task, guarded: bool = False) -> None:
        self.task = task
        functions = (getattr(task, name) for name in HOOKS)
        self.guarded = guarded or not all(map(_is_builtin, (type(task), *functions)))
        self.has_memory = defines(task, "init_memory")
        self.has_referee = defines(task, "init_referee")
        self.changes_goal = defines(task, "next_goal")
        self.moves_mocap = defines(task, "to_mocap")
        self.read: set[str] = set()  # the fields of views that guarded hooks have used

    def __call__(self, hook: str, *arguments: Any) -> Any:
        task = self.task
        function = getattr(Task, hook).__get__(task) if hook in task.unused else getattr(task, hook)
        if not self.guarded:
            return function(*arguments)
        # The result is copied too, since it may be a buffer that the hook uses again.
        return private_copy(function(*map(self._private, arguments)))

    def _private(self, argument: Any) -> Any:
        if isinstance(argument, View):
            return PrivateView(argument, self.read)
        if isinstance(argument, Rng):
            argument.curriculum = private_copy(argument.curriculum)
        return private_copy(argument)

    def init(self, hook: str, xp: ModuleType, *arguments: Any) -> Any:
        """Call a hook for a first memory, and pin its types, so that JAX compiles a step once."""
        return tree_map(lambda leaf: xp.asarray(leaf, leaf.dtype), self(hook, *arguments))

    def update(self, hook: str, old: Any, *arguments: Any) -> Any:
        """Call a hook for the next `old`, and keep its types, as a compiled loop needs."""
        return tree_map(lambda was, new: new.astype(was.dtype), old, self(hook, *arguments))

    @property
    def neutral(self) -> np.ndarray:
        """The command that holds until the first one arrives."""
        mocap = [part.ravel() for part in self.task.nominal_mocap] if self.moves_mocap else []
        return np.concatenate([self.task.neutral_ctrl, *mocap])

    def command(self, xp: ModuleType, action: Array, memory: Any) -> Array:
        """What an `Engine` takes for a clipped action."""
        ctrl = self("to_ctrl", action)
        if not self.moves_mocap:
            return ctrl
        n = len(action)
        pose = self("to_mocap", action, memory)
        if not isinstance(pose, tuple):
            pose = pose, xp.tile(self.task.nominal_mocap[1], (n, 1, 1))
        return xp.concatenate([ctrl, *(part.reshape(n, -1) for part in pose)], axis=1)

    def reward(
        self, before: View, after: View, action: Array, goal: Array, scale: float = 1.0
    ) -> tuple[Array, dict[str, Array]]:
        """The reward times `scale`, and its terms under their `info` keys."""
        reward = self("reward", before, after, action, goal)
        xp = after.xp
        if not isinstance(reward, dict):
            return _scaled(xp, reward, scale), {}
        terms = {f"reward_{name}": _scaled(xp, term, scale) for name, term in reward.items()}
        first, *rest = terms.values()
        return sum(rest, first), terms


def _is_builtin(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("holdstep.tasks.")


def _scaled(xp: ModuleType, reward: Array, scale: float) -> Array:
    return xp.asarray(reward if scale == 1 else reward * scale, float)
