"""Checks of what a task declares: the spelling of its members, and their values."""

import difflib
import dis
import inspect
import math
from collections.abc import Iterator
from types import CodeType

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.engine import DERIVED
from holdstep.tasks.base import Task, defines

_MEMBERS = [name for name in {*vars(Task), *Task.__annotations__} if not name.startswith("_")]
# What other suites call them.
_ALIASES = {
    "observe": ("obs", "observation", "observations"),
    "reward": ("rew", "calc_reward", "calculate_reward", "compute_rewards", "step"),
    "terminated": ("done", "dones", "terminal", "termination", "terminations"),
    "reset": ("reset_model", "reset_idx", "initialize_episode"),
    "episode_seconds": ("max_episode_steps", "episode_length", "episode_length_s", "horizon"),
    "control_hz": ("control_freq", "control_rate", "control_dt", "ctrl_dt", "frame_skip"),
    "action_bounds": ("action_space", "action_range"),
}
_MEANT = {alias: member for member, aliases in _ALIASES.items() for alias in aliases}
_PAIRS = {"update_memory": "init_memory", "update_referee": "init_referee"}


def check_spelling(task: Task) -> None:
    """Refuse a member that nothing reads, and that looks like one which the class does not set."""
    kinds = [kind for kind in type(task).__mro__ if issubclass(kind, Task)]
    own = [kind for kind in kinds if not kind.__module__.startswith("holdstep.tasks.")]
    read = {name for kind in kinds for name in _attributes_read(kind)} if own else set()
    declared = set(vars(task))
    for kind in own:
        declared |= set(vars(kind))
        for name in sorted(declared - read - set(_MEMBERS)):
            meant = _resembled(name)
            if meant and meant not in declared and not name.startswith("__"):
                raise ValueError(
                    f"{type(task).__name__} defines {name!r}, which nothing uses. Did you mean "
                    f"{meant!r}? If not, give it a name that is less like it."
                )
    for update, init in _PAIRS.items():
        if defines(task, update) and not defines(task, init):
            raise ValueError(f"{type(task).__name__} has {update}, so it needs {init} too.")


def _resembled(name: str) -> str | None:
    bare = name.lower().strip("_").removeprefix("get_").removeprefix("is_").removesuffix("_fn")
    near = difflib.get_close_matches(bare, _MEMBERS, n=1, cutoff=0.8)
    return _MEANT.get(bare) or next(iter(near), None)


def _attributes_read(kind: type) -> Iterator[str]:
    for member in vars(kind).values():
        for wrapped in ("__func__", "fget", "func"):
            member = getattr(member, wrapped, member)
        if inspect.isfunction(member):
            yield from _loads(inspect.unwrap(member).__code__)


def _loads(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _loads(instruction.argval)


def checked_needs(needs: object) -> tuple[str, ...]:
    names = (needs,) if isinstance(needs, str) else needs
    if not isinstance(names, list | tuple | set):
        raise ValueError(f"needs must list derived fields, such as ['site_xpos'], not {needs!r}.")
    return tuple(checks.choose("derived field in needs", name, DERIVED) for name in names)


def check_values(task: Task, model: mujoco.MjModel) -> None:
    """Of a task that is bound to `model`."""
    if task.control_hz is not None:
        checks.positive("The task's control_hz", task.control_hz)
    if task.episode_seconds != math.inf:
        checks.positive("The task's episode_seconds", task.episode_seconds)
    if task.set_point is not None:
        task.set_point = checks.finite("set_point, a qpos,", task.set_point, (model.nq,))
    low, high = (np.asarray(bound, float) for bound in task.action_bounds())
    if low.ndim != 1 or low.shape != high.shape or not (low <= high).all():
        raise ValueError(
            f"action_bounds must give two vectors, low and then high, not {low} and {high}."
        )
    if defines(task, "next_goal") and task.goal_joints:
        raise ValueError("A goal in goal_joints is part of the state, so next_goal cannot move it.")
    if defines(task, "to_mocap") and not model.nmocap:
        raise ValueError('The task has to_mocap, and its model has no body with mocap="true".')
