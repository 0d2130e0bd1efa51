"""`gym.make_vec`: a native vector env, in all three autoreset modes."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from holdstep import checks
from holdstep.envs.base import EnvBase
from holdstep.envs.session import Seed, Session, checked_action
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.loop.tick import info_of
from holdstep.tasks.base import Task


class HoldstepVectorEnv(EnvBase, gym.vector.VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}

    def __init__(
        self,
        task: type[Task] | str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            autoreset_mode = AutoresetMode(
                checks.choose("autoreset_mode", autoreset_mode, [m.value for m in AutoresetMode])
            )
        self.session = open_session(
            Config.from_keywords(task, **keywords), num_envs, autoreset_mode, max_episode_steps
        )
        self.num_envs, self.render_mode = self.session.num_envs, self.config.render_mode
        self.single_observation_space, self.single_action_space = self.session.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {
            **self.metadata,
            "autoreset_mode": autoreset_mode,
            "render_fps": round(1 / self.dt),
        }

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        seen = self.session.reset(seed, options)
        if isinstance(seed, int):
            super().reset(seed=seed)
        everyone = np.ones(self.num_envs, bool)
        mask = np.array((options or {}).get("reset_mask", everyone))
        return seen.obs.copy(), _with_masks(info_of(seen, ~everyone), mask)

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        seen, (reward, terminated, truncated, diverged), final = self.session.step(
            checked_action(actions, self.action_space.shape or ())
        )
        everyone = np.ones(self.num_envs, bool)
        info = _with_masks(info_of(seen, diverged), everyone)
        if final is not None and (done := terminated | truncated).any():
            final_obs = np.full(self.num_envs, None, object)
            for i in done.nonzero()[0]:
                final_obs[i] = final.obs[i].copy()
            final_info = _with_masks(info_of(final, diverged), done)
            info |= {
                "final_obs": final_obs,
                "_final_obs": done,
                "final_info": final_info,
                "_final_info": done,
            }
        if self.render_mode == "human":
            self.render()
        return seen.obs.copy(), reward, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode == "human":
            self._frames(1)
        return tuple(self._frames(self.num_envs)) if self.render_mode == "rgb_array" else None

    def close_extras(self, **kwargs: Any) -> None:
        self._close_viewer()


def open_session(
    config: Config, num_envs: int, mode: AutoresetMode, max_episode_steps: int | None
) -> Session:
    """No `TimeLimit` can wrap a batch, so `max_episode_steps` sets the episode's length itself."""
    session = Session(config, num_envs, mode)
    if max_episode_steps in (None, -1):
        return session
    seconds = checks.count("max_episode_steps", max_episode_steps) * session.blueprint.clock.dt
    return Session(config.replace(episode_seconds=seconds), num_envs, mode)


def _with_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """A copy of `info` in Gymnasium's form, where `_key` says which envs have `key`."""
    masked = {}
    for key, value in info.items():
        masked[key] = _with_masks(value, mask) if type(value) is dict else value.copy()
        masked[f"_{key}"] = mask
    return masked
