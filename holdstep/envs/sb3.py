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

from holdstep import checks
from holdstep.envs.base import EnvBase, Member
from holdstep.envs.registration import registered_keywords
from holdstep.envs.session import Session
from holdstep.envs.single import row_of
from holdstep.loop.config import RENDER_MODES, Config


def make_sb3(
    env_id: str, num_envs: int = 1, seed: int | None = None, **keywords: Any
) -> HoldstepVecEnv:
    """`num_envs` envs as one SB3 `VecEnv`. It reports episodes itself, and needs no `Monitor`.

    It takes the keywords of `gym.make`.
    """
    config = Config.from_keywords(**(registered_keywords(env_id) | keywords))
    env = HoldstepVecEnv(Session(config, num_envs, AutoresetMode.SAME_STEP))
    if seed is not None:
        env.seed(seed)
    return env


class HoldstepVecEnv(EnvBase, VecEnv):
    """A batch of envs with SB3's interface. Make it with `make_sb3`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.render_mode = self.config.render_mode
        super().__init__(session.num_envs, *session.spaces())
        self.metadata: dict[str, Any] = {
            "render_modes": RENDER_MODES,
            "render_fps": round(1 / self.dt),
        }
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, int)
        self._began = time.time()

    def reset(self) -> Any:
        options = self._options
        if any(own.keys() != options[0].keys() for own in options):
            raise ValueError(
                "Every env must be given the same reset options, though with its own values."
            )
        outputs = self.session.reset(
            self._seeds, {key: np.stack([own[key] for own in options]) for key in options[0]}
        )
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = 0
        self._lengths[:] = 0
        self.reset_infos = _rows(self.session.tick.info(outputs, np.zeros(self.num_envs, bool)))
        return self.session.observation(outputs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = checks.action(actions, (self.num_envs, *(self.action_space.shape or ())))

    def step_wait(self) -> VecEnvStepReturn:
        outputs, (reward, terminated, truncated, diverged), final = self.session.step(self._actions)
        tick = self.session.tick
        done = terminated | truncated
        self._returns += reward
        self._lengths += 1
        infos = _rows(tick.info(final, diverged) | {"TimeLimit.truncated": truncated & ~terminated})
        fresh = tick.info(outputs, np.zeros_like(done))
        for i in done.nonzero()[0].tolist():
            episode = {
                "r": self._returns.item(i),
                "l": self._lengths.item(i),
                "t": time.time() - self._began,
            }
            infos[i].update(
                terminal_observation=self.session.observation(final, i), episode=episode
            )
            self.reset_infos[i] = row_of(fresh, i)
        self._returns[done] = 0
        self._lengths[done] = 0
        if self.render_mode == "human":
            self._draw(1)
        return self.session.observation(outputs), reward.astype(np.float32), done, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._draw(self.num_envs)

    def close(self) -> None:
        self.session.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(member, attr_name) for member in self._members(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for member in self._members(indices):
            member.assign(attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        # It gives `info["episode"]` as a Monitor does, which is what SB3 asks this for.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _members(self, indices: VecEnvIndices) -> list[Member]:
        chosen = [indices] if isinstance(indices, np.integer) else self._get_indices(indices)
        return [Member(self, range(self.num_envs)[i]) for i in chosen]


def _rows(info: dict[str, Any]) -> list[dict[str, Any]]:
    """One dict for each env."""
    columns = [
        _rows(v) if type(v) is dict else v.tolist() if v.ndim == 1 else v.copy()
        for v in info.values()
    ]
    return list(map(dict, map(zip, itertools.repeat(tuple(info)), zip(*columns, strict=False))))
