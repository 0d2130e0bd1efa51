"""Each algorithm's hyperparameters, and what each task changes of them."""

from typing import Any

from holdstep import checks
from holdstep.physics.arrays import Array

ALGORITHMS = ("ppo", "sac", "td3", "ppo-jax")

_PPO = {
    "steps": 1_000_000, "num_envs": 32, "rollout": 64, "minibatch": 256, "epochs": 10,
    "learning_rate": 5e-4, "gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2,
    "entropy_bonus": 0.0, "log_std": -0.7, "hidden": [64, 64],
}  # fmt: skip
_OFF_POLICY = {
    "num_envs": 16, "minibatch": 256, "updates_per_step": 0.125, "warmup": 2000,
    "learning_rate": 1e-3, "gamma": 0.99, "return_steps": 3, "tau": 0.02, "buffer": 1_000_000,
    "hidden": [128, 128],
}  # fmt: skip
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _PPO,
    "ppo-jax": _PPO | {"privileged_critic": False},
    "sac": _OFF_POLICY | {"temperature": 0.1},
    "td3": _OFF_POLICY | {"exploration": 0.2},
}
_FEWEST_OFF_POLICY_STEPS = 100_000
_FINAL_RATE = 0.1  # the share of the learning rate that is left at the last step
_BRIEF = {"steps": 150_000, "gamma": 0.98, "learning_rate": 1e-3}
_SHORT_SIGHTED = {"steps": 400_000, "gamma": 0.95, "gae_lambda": 0.9, "learning_rate": 1e-3}
_LARGE = {
    "steps": 4_000_000,
    "num_envs": 128,
    "minibatch": 1024,
    "epochs": 5,
    "learning_rate": 3e-4,
    "log_std": -1.2,
    "hidden": [256, 256],
}
_PPO_TASKS: dict[str, dict[str, Any]] = {
    "CartPole": _BRIEF,
    "InvertedPendulum": _BRIEF,
    "InvertedDoublePendulum": _BRIEF | {"steps": 400_000, "learning_rate": 3e-4},
    "CartPoleSwingUp": {"steps": 600_000, "learning_rate": 1e-3},
    "Reacher": _SHORT_SIGHTED | {"log_std": -1.5},
    "Pusher": _SHORT_SIGHTED | {"steps": 1_000_000},
    "ServoArm": _SHORT_SIGHTED | {"log_std": -1.5},
    "TendonFinger": _SHORT_SIGHTED,
    "FourBar": _SHORT_SIGHTED,
    "FlexCarry": _SHORT_SIGHTED | {"steps": 200_000},
    "Quadrotor": {"steps": 300_000, "log_std": -1.5},  # trained on, its hover can grow unstable
    "Swimmer": {"gamma": 0.9995, "gae_lambda": 0.98, "rollout": 256, "num_envs": 16},
    "HalfCheetah": {"steps": 2_000_000, "gamma": 0.98, "gae_lambda": 0.92, "log_std": -1.0},
    "Hopper": {"gamma": 0.993},
    "Walker2d": {"steps": 2_000_000},
    "Ant": _LARGE | {"steps": 3_000_000, "hidden": [128, 128]},
    "Go1Joystick": _LARGE | {"gamma": 0.97, "hidden": [128, 128]},
    "Humanoid": _LARGE,
    "HumanoidStandup": _LARGE | {"steps": 1_500_000},
}
_BALANCING = {"exploration": 0.1}  # more noise than this topples the pole
_FALLING = {"warmup": 10_000, "tau": 0.05}
_OFF_POLICY_TASKS: dict[str, dict[str, dict[str, Any]]] = {
    "sac": {
        "InvertedPendulum": {"return_steps": 8},
        "Quadrotor": {"steps": 250_000},
        "Swimmer": {"return_steps": 24},
        "Hopper": {"gamma": 0.99},
    },
    "td3": {
        "CartPole": _BALANCING,
        "InvertedPendulum": _BALANCING,
        "InvertedDoublePendulum": _BALANCING,
        "Quadrotor": {"steps": 250_000},
        "Swimmer": {"return_steps": 24},
        "Hopper": _FALLING | {"gamma": 0.99},
        "Walker2d": _FALLING,
        "Ant": _FALLING | {"exploration": 0.1, "return_steps": 1},
        "Humanoid": _FALLING,
    },
}


def annealed_rate(settings: dict[str, Any], progress: Array) -> Array:
    """The learning rate, when the share `progress` of the run's steps is done."""
    return settings["learning_rate"] * (1 - (1 - _FINAL_RATE) * progress)


def settings_for(algo: str, task: str, given: dict[str, Any]) -> dict[str, Any]:
    """The defaults of `algo` for the task of this class name, with the user's changes."""
    settings = dict(DEFAULTS[checks.choose("algo", algo, ALGORITHMS)])
    own = _PPO_TASKS.get(task, {})
    if algo.startswith("ppo"):
        settings |= own
    else:  # of PPO's, these take only the task's gamma, and a quarter of its steps
        settings |= {
            "steps": max(own.get("steps", _PPO["steps"]) // 4, _FEWEST_OFF_POLICY_STEPS),
            "gamma": own.get("gamma", settings["gamma"]),
        }
        settings |= _OFF_POLICY_TASKS[algo].get(task, {})
    for name, value in given.items():
        default = settings[checks.choose(f"{algo} setting", name, settings)]
        settings[name] = _checked(name, value, default)
    return settings


def _checked(name: str, value: Any, default: Any) -> Any:
    """A user's `value`, as the kind of thing that `default` is."""
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}.")
        return value
    if isinstance(default, list):
        widths = value if isinstance(value, list | tuple) else [value]
        return [checks.count(f"Each width in {name}", width) for width in widths]
    if isinstance(default, int):
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return checks.count(name, whole, 2 if name == "minibatch" else 1)
    if name == "temperature":
        return checks.positive(name, value)
    highest = 1 if name in ("gamma", "gae_lambda", "tau") else 100
    return checks.number(name, value, -10 if name == "log_std" else 0, highest)
