"""Gymnasium ids for tasks."""

import sys
from typing import Any

import gymnasium as gym

from holdstep import checks
from holdstep.checks import resolve
from holdstep.envs.specs import OwnLength, steer
from holdstep.physics.specs import make_specs_pickle
from holdstep.tasks.base import Task, load_task

_SINGLE = "holdstep.envs.single:HoldstepEnv"
_VECTOR = "holdstep.envs.vector:HoldstepVectorEnv"
# Each task's class, its file under tasks/, and the ticks in its episodes at its default rates.
BUILTIN = {
    "CartPole": ("cart_pole", 500),
    "CartPoleSwingUp": ("cart_pole_swing_up", 500),
    "Ant": ("ant", 1000),
    "HalfCheetah": ("half_cheetah", 1000),
    "Hopper": ("hopper", 1000),
    "Humanoid": ("humanoid", 1000),
    "HumanoidStandup": ("humanoid_standup", 1000),
    "InvertedDoublePendulum": ("inverted_double_pendulum", 1000),
    "InvertedPendulum": ("inverted_pendulum", 1000),
    "Pusher": ("pusher", 100),
    "Reacher": ("reacher", 50),
    "Swimmer": ("swimmer", 1000),
    "Walker2d": ("walker2d", 1000),
    "Go1Joystick": ("go1_joystick", 1000),
    "G1Joystick": ("g1_joystick", 1000),
    "SO101Push": ("so101_push", 150),
    "Quadrotor": ("quadrotor", 250),
    "ServoArm": ("servo_arm", 300),
    "TendonFinger": ("tendon_finger", 100),
    "FourBar": ("four_bar", 250),
    "FlexCarry": ("flex_carry", 75),
    "Custom": ("custom", None),
}
REGISTERED_BY: dict[str, str] = {}  # by id, the module whose import registers it


def register(env_id: str, task: type[Task] | str, **defaults: Any) -> None:
    """Make a `Task` class available to every interface as `env_id`, such as "lab/MyArm-v0".

    `defaults` are keywords of `gym.make`, which a caller's own replace.
    """
    if not isinstance(task, str):
        load_task(task)
    _register(env_id, {"task": task, **defaults}, None)
    caller = sys._getframe(1)
    if caller.f_code.co_name == "<module>":
        REGISTERED_BY[env_id] = caller.f_globals.get("__name__", "__main__")


def register_builtins() -> None:
    make_specs_pickle()
    for name, (file, steps) in BUILTIN.items():
        _register(f"holdstep/{name}-v0", {"task": f"holdstep.tasks.{file}:{name}"}, steps)


def _register(env_id: str, keywords: dict[str, Any], steps: int | None) -> None:
    limit = None if steps is None else OwnLength(steps)
    gym.register(
        env_id, _SINGLE, vector_entry_point=_VECTOR, max_episode_steps=limit, kwargs=keywords
    )
    steer(gym.spec(env_id))


def holdstep_ids() -> list[str]:
    return [env_id for env_id, spec in gym.registry.items() if spec.entry_point == _SINGLE]


def full_id(env_id: str) -> str:
    """The registered id, ours or not, that is meant by "Hopper" or "module:lab/Arm-v0"."""
    module, _, name = str(env_id).rpartition(":")
    if module:
        resolve(f"{module}:")
    for candidate in (name, f"holdstep/{name}", f"{name}-v0", f"holdstep/{name}-v0"):
        if candidate in holdstep_ids() or (candidate == name and name in gym.registry):
            return candidate
    try:
        return checks.choose("environment", name, holdstep_ids())
    except ValueError as error:
        raise ValueError(
            f"{error} For a task of your own, put the module that registers it first, as in "
            "my_tasks:lab/Arm-v0."
        ) from None


def holdstep_id(env_id: str) -> str:
    """As `full_id`, for an id that must be a holdstep env's."""
    return checks.choose("holdstep environment", full_id(env_id), holdstep_ids())


def registered_keywords(env_id: str) -> dict[str, Any]:
    """The task and the defaults that a holdstep id was registered with."""
    return dict(gym.registry[holdstep_id(env_id)].kwargs)
