"""`gym.make`: one env, as a batch of one."""

from typing import Any

import gymnasium as gym
import numpy as np

from holdstep.envs.base import EnvBase
from holdstep.envs.session import Session, checked_action
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.loop.tick import info_of
from holdstep.tasks.base import Task


class HoldstepEnv(EnvBase, gym.Env[np.ndarray, np.ndarray]):
    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}
    _rows = 0

    def __init__(self, task: type[Task] | str, **keywords: Any) -> None:
        self.session = Session(Config.from_keywords(task, **keywords), 1)
        self.observation_space, self.action_space = self.session.spaces()
        self.render_mode = self.config.render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / self.dt)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        seen = self.session.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        if self.render_mode == "human":
            self.render()
        return seen.obs[0].copy(), row_of(info_of(seen, np.zeros(1, bool)), 0)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        seen, (reward, terminated, truncated, diverged), _ = self.session.step(
            checked_action(action, self.action_space.shape or ())[None]
        )
        if self.render_mode == "human":
            self.render()
        return (
            seen.obs[0].copy(),
            reward.item(),
            terminated.item(),
            truncated.item(),
            row_of(info_of(seen, diverged), 0),
        )

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        (frame,) = self._frames(1)
        return frame if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._close_viewer()


def row_of(info: dict[str, Any], i: int) -> dict[str, Any]:
    """Env i's part of a batched `info`, sharing no memory with it."""
    row = {}
    for key, value in info.items():
        if type(value) is dict:
            row[key] = row_of(value, i)
        else:
            row[key] = value.item(i) if value.ndim == 1 else value[i].copy()
    return row
