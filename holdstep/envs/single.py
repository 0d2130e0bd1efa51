"""`gym.make`: one env, as a batch of one."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.base import OneEnv
from holdstep.envs.session import Session
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.tasks.base import Task


class HoldstepEnv(OneEnv, gym.Env[Any, np.ndarray]):
    """One env. Make it with `gym.make` or `holdstep.make`."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}
    _rows = 0

    def __init__(self, task: type[Task] | str, **keywords: Any) -> None:
        self.session = Session(Config.from_keywords(task, **keywords), 1)
        self.observation_space, self.action_space = self.session.spaces()
        self.render_mode = self.config.render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / self.dt)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options` may fix its "qpos", "qvel", "act" and "goal"."""
        outputs = self.session.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        if self.render_mode == "human":
            self.render()
        info = self.session.tick.info(outputs, np.zeros(1, bool))
        return self._observation(outputs.obs[0]), row_of(info, 0)

    def step(self, action: ArrayLike) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """One tick: the observation, the reward, terminated, truncated and `info`."""
        action = checks.action(action, self.action_space.shape or ())
        outputs, (reward, terminated, truncated, diverged), _ = self.session.step(action[None])
        if self.render_mode == "human":
            self.render()
        return (
            self._observation(outputs.obs[0]),
            reward.item(),
            terminated.item(),
            truncated.item(),
            row_of(self.session.tick.info(outputs, diverged), 0),
        )

    def close(self) -> None:
        """End its threads and its window."""
        self.session.close()


def row_of(info: dict[str, Any], i: int) -> dict[str, Any]:
    """Env i's part of a batched `info`, sharing no memory with it."""
    row = {}
    for key, value in info.items():
        if type(value) is dict:
            row[key] = row_of(value, i)
        else:
            row[key] = value.item(i) if value.ndim == 1 else value[i].copy()
    return row
