"""Each algorithm's hyperparameters, and what each task changes of them."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from holdstep import checks


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every learner has. docs/training.md explains the less obvious ones."""

    steps: int = 1_000_000
    num_envs: int
    minibatch: int = 256
    learning_rate: float
    gamma: float = 0.99
    hidden: tuple[int, ...]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _checked(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)

    def annealed_rate(self, progress: Any) -> Any:
        """The learning rate, when the share `progress` of the run's steps is done."""
        return self.learning_rate * (1 - (1 - _FINAL_RATE) * progress)


@dataclass(frozen=True, kw_only=True)
class PpoSettings(Settings):
    """Of `ppo`."""

    num_envs: int = 32
    learning_rate: float = 5e-4
    hidden: tuple[int, ...] = (64, 64)
    rollout: int = 64
    epochs: int = 10
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    entropy_bonus: float = 0.0
    log_std: float = -0.7


@dataclass(frozen=True, kw_only=True)
class PpoJaxSettings(PpoSettings):
    """Of `ppo-jax`."""

    privileged_critic: bool = False


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(Settings):
    """What `sac` and `td3` share."""

    num_envs: int = 16
    learning_rate: float = 1e-3
    hidden: tuple[int, ...] = (128, 128)
    updates_per_step: float = 0.125
    warmup: int = 2000
    return_steps: int = 3
    tau: float = 0.02
    buffer: int = 1_000_000


@dataclass(frozen=True, kw_only=True)
class SacSettings(OffPolicySettings):
    """Of `sac`."""

    temperature: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Td3Settings(OffPolicySettings):
    """Of `td3`."""

    exploration: float = 0.2


ALGORITHMS: dict[str, type[PpoSettings | OffPolicySettings]] = {
    "ppo": PpoSettings,
    "sac": SacSettings,
    "td3": Td3Settings,
    "ppo-jax": PpoJaxSettings,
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
    "Quadrotor": {"steps": 300_000, "log_std": -1.5},
    "Swimmer": {"gamma": 0.9995, "gae_lambda": 0.98, "rollout": 256, "num_envs": 16},
    "HalfCheetah": {"steps": 2_000_000, "gamma": 0.98, "gae_lambda": 0.92, "log_std": -1.0},
    "Hopper": {"gamma": 0.993},
    "Walker2d": {"steps": 2_000_000},
    "Ant": _LARGE | {"steps": 3_000_000, "hidden": [128, 128]},
    "Go1Joystick": _LARGE | {"gamma": 0.97, "hidden": [128, 128]},
    "G1Joystick": _LARGE
    | {"steps": 20_000_000, "num_envs": 256, "rollout": 24, "gamma": 0.97, "hidden": [128, 128]}
    | {"epochs": 3, "learning_rate": 1e-3, "log_std": -1.2},
    "SO101Push": _LARGE
    | {"steps": 6_000_000, "num_envs": 256, "rollout": 32, "gamma": 0.97, "hidden": [128, 128]}
    | {"learning_rate": 7e-4, "log_std": -1.5},
    "Humanoid": _LARGE,
    "HumanoidStandup": _LARGE | {"steps": 1_500_000},
}
_BALANCING = {"exploration": 0.1}  # more noise than this topples the pole
_FALLING = {"warmup": 10_000, "tau": 0.05}
_OFF_POLICY_TASKS: dict[str, dict[str, Any]] = {
    "Quadrotor": {"steps": 250_000},
    "Swimmer": {"return_steps": 24},
    "Hopper": {"gamma": 0.99},
}
_OWN_TASKS: dict[str, dict[str, dict[str, Any]]] = {
    "sac": {"InvertedPendulum": {"return_steps": 8}},
    "td3": {
        "CartPole": _BALANCING,
        "InvertedPendulum": _BALANCING,
        "InvertedDoublePendulum": _BALANCING,
        "Hopper": _FALLING,
        "Walker2d": _FALLING,
        "Ant": _FALLING | {"exploration": 0.1, "return_steps": 1},
        "Humanoid": _FALLING,
    },
}


def settings_for(algo: str, task: str, given: dict[str, Any]) -> Settings:
    """The defaults of `algo` for the task of this class name, with the user's changes."""
    kind = ALGORITHMS[checks.choose("algo", algo, ALGORITHMS)]
    own = _PPO_TASKS.get(task, {})
    if issubclass(kind, OffPolicySettings):  # of PPO's, only the gamma and a quarter of the steps
        steps = max(own.get("steps", Settings.steps) // 4, _FEWEST_OFF_POLICY_STEPS)
        own = {"steps": steps, "gamma": own.get("gamma", Settings.gamma)}
        own |= _OFF_POLICY_TASKS.get(task, {}) | _OWN_TASKS[algo].get(task, {})
    for name in given:
        checks.choose(f"{algo} setting", name, [field.name for field in dataclasses.fields(kind)])
    return kind(**own | given)


def _checked(name: str, value: Any, kind: object) -> Any:
    if kind is bool:
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}.")
        return value
    if kind is int:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return checks.count(name, whole, 2 if name == "minibatch" else 1)
    if kind is not float:
        widths = value if isinstance(value, list | tuple) else [value]
        return tuple(checks.count(f"Each width in {name}", width) for width in widths)
    if name == "temperature":
        return checks.positive(name, value)
    highest = 1 if name in ("gamma", "gae_lambda", "tau") else 100
    return checks.number(name, value, -10 if name == "log_std" else 0, highest)
