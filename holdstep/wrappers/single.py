"""The wrappers over one env."""

from typing import Any

import gymnasium as gym

from holdstep.envs.base import EnvBase
from holdstep.loop.plain import for_spec
from holdstep.wrappers import effects
from holdstep.wrappers.attach import Foreign, rebuilt


class _Single(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs, effects.Effect):
    foreign: Foreign | None = None

    def attach(self, env: Any, **arguments: Any) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"{type(self).__name__} wraps one Gymnasium env, not {type(env).__name__}. For "
                "vector envs, use holdstep.wrappers.vector."
            )
        gym.utils.RecordConstructorArgs.__init__(
            self, **{k: for_spec(v) for k, v in arguments.items()}
        )
        if isinstance(env.unwrapped, EnvBase):
            gym.Wrapper.__init__(self, rebuilt(env, self))
        else:
            gym.Wrapper.__init__(self, env)
            self.foreign = Foreign(
                env, self, arguments["dt"], (env.observation_space, env.action_space)
            )
            self.observation_space = self.foreign.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        if self.foreign is None:
            return obs, info
        self.foreign.reset(self.foreign.signal(obs, info, 1), seed)
        self.shown, age = self.foreign.output(obs, 0)
        return self.shown, {"true_obs": obs, **info, "age": age}

    def step(self, action: Any) -> Any:
        if self.foreign is None:
            return self.env.step(action)
        obs, reward, terminated, truncated, info = self.env.step(self.foreign.command(action, ()))
        self.foreign.update(self.foreign.signal(obs, info, 1))
        self.shown, age = self.foreign.output(obs, 0)
        return self.shown, reward, terminated, truncated, {"true_obs": obs, **info, "age": age}


class SensorModel(effects.SensorModel, _Single):
    """`SensorModel(env, sensors)`: the `sensors` keyword."""


class SensorDelay(effects.SensorDelay, _Single):
    """`SensorDelay(env, seconds)`: the `sensor_delay` keyword."""


class SensorNoise(effects.SensorNoise, _Single):
    """`SensorNoise(env, std)`: the `sensor_noise` keyword."""


class ActionDelay(effects.ActionDelay, _Single):
    """`ActionDelay(env, seconds, jitter=0, dropout=0)`: the `action_delay` keyword and its two."""


class EstimateState(effects.EstimateState, _Single):
    """`EstimateState(env, estimator, positions, velocities)`: the `estimator` keyword."""
