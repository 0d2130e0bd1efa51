"""The wrappers over a vector env, in any autoreset mode."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from holdstep.envs.base import EnvBase
from holdstep.loop.plain import for_spec
from holdstep.wrappers import effects
from holdstep.wrappers.attach import Foreign, rebuilt
from holdstep.wrappers.stages import Signal

__all__ = ["ActionDelay", "EstimateState", "SensorDelay", "SensorModel", "SensorNoise"]


class _Vector(gym.vector.VectorWrapper, gym.utils.RecordConstructorArgs, effects.Effect):
    foreign: Foreign | None = None

    def attach(self, env: Any, **arguments: Any) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise ValueError(
                f"This {type(self).__name__} wraps a Gymnasium vector env, not "
                f"{type(env).__name__}. For one env, use holdstep.wrappers."
            )
        gym.utils.RecordConstructorArgs.__init__(
            self, **{k: for_spec(v) for k, v in arguments.items()}
        )
        if isinstance(env.unwrapped, EnvBase):
            gym.vector.VectorWrapper.__init__(self, rebuilt(env, self))
        else:
            gym.vector.VectorWrapper.__init__(self, env)
            self.foreign = Foreign(
                env, self, arguments["dt"], (env.single_observation_space, env.single_action_space)
            )
            self.single_observation_space = self.foreign.space
            self.observation_space = batch_space(self.foreign.space, env.num_envs)
            self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
            self._done = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = (options or {}).get("reset_mask")
        obs, info = self.env.reset(seed=seed, options=options)
        if self.foreign is None:
            return obs, info
        self.foreign.reset(self.foreign.signal(obs, info, self.num_envs), seed, mask)
        self._done = self._done & (False if mask is None else ~mask)
        return self._shown(self.foreign, obs, info)

    def step(self, actions: Any) -> Any:
        foreign = self.foreign
        n = self.num_envs
        if foreign is None:
            return self.env.step(actions)
        obs, reward, terminated, truncated, info = self.env.step(foreign.command(actions, (n,)))
        signal = foreign.signal(obs, info, n)
        done = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and done.any():
            info = self._end_episodes(foreign, obs, signal, done, info)
        else:
            foreign.update(signal)
            if self._mode is AutoresetMode.NEXT_STEP:
                foreign.restart(signal, self._done)
        self._done = done
        shown, info = self._shown(foreign, obs, info)
        return shown, reward, terminated, truncated, info

    def _end_episodes(
        self, foreign: Foreign, obs: Any, signal: Signal, done: np.ndarray, info: dict[str, Any]
    ) -> dict[str, Any]:
        """The stage sees the final observations first, and then starts anew on the reset ones."""
        n = self.num_envs
        ended = done.nonzero()[0].tolist()
        value = signal.value.copy()
        for i in ended:
            value[i] = foreign.flat(info["final_obs"][i], 1)[0]
        foreign.update(
            Signal(value, np.where(done[:, None], foreign.ages(info["final_info"], n), signal.age))
        )
        final_obs = np.full(n, None, object)
        for i in ended:
            final_obs[i] = foreign.output(info["final_obs"][i], i)[0]
        age = foreign.output(obs)[1]
        foreign.restart(signal, done)
        return info | {
            "final_obs": final_obs,
            "final_info": info["final_info"] | {"age": age, "_age": done},
        }

    def _shown(
        self, foreign: Foreign, obs: Any, info: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        shown, age = foreign.output(obs)
        everyone = np.ones(self.num_envs, bool)
        return shown, {"true_obs": obs, "_true_obs": everyone, **info, "age": age, "_age": everyone}


class SensorModel(effects.SensorModel, _Vector):
    """`SensorModel(envs, sensors)`: the `sensors` keyword."""


class SensorDelay(effects.SensorDelay, _Vector):
    """`SensorDelay(envs, seconds)`: the `sensor_delay` keyword."""


class SensorNoise(effects.SensorNoise, _Vector):
    """`SensorNoise(envs, std)`: the `sensor_noise` keyword."""


class ActionDelay(effects.ActionDelay, _Vector):
    """`ActionDelay(envs, seconds, jitter=0, dropout=0)`: the `action_delay` keyword and its two."""


class EstimateState(effects.EstimateState, _Vector):
    """`EstimateState(envs, estimator, positions, velocities)`: the `estimator` keyword."""
