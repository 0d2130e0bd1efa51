"""`make_sb3`: a native Stable-Baselines3 `VecEnv`."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from holdstep.envs.base import EnvBase
from holdstep.envs.registration import registered_keywords
from holdstep.envs.session import Session, checked_action
from holdstep.envs.single import row_of
from holdstep.envs.vector import open_session
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.loop.tick import info_of


def make_sb3(
    env_id: str,
    num_envs: int = 1,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    **keywords: Any,
) -> "HoldstepVecEnv":
    """`num_envs` envs as one SB3 `VecEnv`. It reports episodes itself, and needs no `Monitor`."""
    config = Config.from_keywords(**(registered_keywords(env_id) | keywords))
    env = HoldstepVecEnv(open_session(config, num_envs, AutoresetMode.SAME_STEP, max_episode_steps))
    if seed is not None:
        env.seed(seed)
    return env


class HoldstepVecEnv(EnvBase, VecEnv):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.render_mode = self.config.render_mode
        super().__init__(session.num_envs, *session.spaces())
        self.metadata: dict[str, Any] = {
            "render_modes": RENDER_MODES,
            "render_fps": round(1 / self.dt),
        }
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._began = time.time()

    def reset(self) -> np.ndarray:
        options = self._options
        if any(own.keys() != options[0].keys() for own in options):
            raise ValueError(
                "Every env must be given the same reset options, though with its own values."
            )
        seen = self.session.reset(
            self._seeds, {key: np.stack([own[key] for own in options]) for key in options[0]}
        )
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        self.reset_infos = _rows(info_of(seen, np.zeros(self.num_envs, bool)))
        return seen.obs.copy()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = checked_action(actions, (self.num_envs, *(self.action_space.shape or ())))

    def step_wait(self) -> VecEnvStepReturn:
        seen, (reward, terminated, truncated, diverged), final = self.session.step(self._actions)
        done = terminated | truncated
        self._returns += reward
        self._lengths += 1
        infos = _rows(info_of(final, diverged) | {"TimeLimit.truncated": truncated & ~terminated})
        fresh = info_of(seen, np.zeros_like(done))
        for i in done.nonzero()[0].tolist():
            episode = {
                "r": self._returns.item(i),
                "l": self._lengths.item(i),
                "t": time.time() - self._began,
            }
            infos[i].update(terminal_observation=final.obs[i].copy(), episode=episode)
            self.reset_infos[i] = row_of(fresh, i)
        self._returns[done], self._lengths[done] = 0, 0
        if self.render_mode == "human":
            self._frames(1)
        return seen.obs.copy(), reward.astype(np.float32), done, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._frames(self.num_envs)

    def close(self) -> None:
        self._close_viewer()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(
            f"Cannot set {attr_name!r}: a holdstep env's configuration is frozen. Pass it to "
            "make_sb3."
        )

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise AttributeError(
            f"Cannot call {method_name!r} on single envs: this VecEnv is one native batch."
        )

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        # It gives `info["episode"]` as a Monitor does, which is what SB3 asks this for.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _rows(info: dict[str, Any]) -> list[dict[str, Any]]:
    """One dict for each env."""
    columns = [
        _rows(v) if type(v) is dict else v.tolist() if v.ndim == 1 else v.copy()
        for v in info.values()
    ]
    return list(map(dict, map(zip, itertools.repeat(tuple(info)), zip(*columns, strict=False))))
