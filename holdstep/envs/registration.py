"""Gymnasium ids for tasks."""

from typing import Any

import gymnasium as gym

from holdstep import checks
from holdstep.checks import resolve
from holdstep.tasks.base import Task, load_task

_SINGLE, _VECTOR = "holdstep.envs.single:HoldstepEnv", "holdstep.envs.vector:HoldstepVectorEnv"
# Each task's class, and its file under tasks/.
BUILTIN = {
    "CartPole": "cart_pole",
    "CartPoleSwingUp": "cart_pole_swing_up",
    "Ant": "ant",
    "HalfCheetah": "half_cheetah",
    "Hopper": "hopper",
    "Humanoid": "humanoid",
    "HumanoidStandup": "humanoid_standup",
    "InvertedDoublePendulum": "inverted_double_pendulum",
    "InvertedPendulum": "inverted_pendulum",
    "Pusher": "pusher",
    "Reacher": "reacher",
    "Swimmer": "swimmer",
    "Walker2d": "walker2d",
    "Go1Joystick": "go1_joystick",
    "Quadrotor": "quadrotor",
    "ServoArm": "servo_arm",
    "TendonFinger": "tendon_finger",
    "FourBar": "four_bar",
    "FlexCarry": "flex_carry",
    "Custom": "custom",
}


def register(env_id: str, task: type[Task] | str, **defaults: Any) -> None:
    """Make a `Task` class available to every interface as `env_id`, such as "lab/MyArm-v0"."""
    if not isinstance(task, str):
        load_task(task)
    gym.register(env_id, _SINGLE, vector_entry_point=_VECTOR, kwargs={"task": task, **defaults})


def register_builtins() -> None:
    for name, file in BUILTIN.items():
        register(f"holdstep/{name}-v0", f"holdstep.tasks.{file}:{name}")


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
    return checks.choose("environment", name, holdstep_ids())


def registered_keywords(env_id: str) -> dict[str, Any]:
    """The task and the defaults that a holdstep id was registered with."""
    return dict(
        gym.registry[checks.choose("holdstep environment", full_id(env_id), holdstep_ids())].kwargs
    )
