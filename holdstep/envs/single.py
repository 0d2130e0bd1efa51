"""`gym.make`: one env, as a batch of one."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.base import OneEnv
from holdstep.envs.session import Session
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.loop.state import Outcome, Outputs
from holdstep.tasks.base import Task


class _Shown(NamedTuple):
    outputs: Outputs | None
    readers: list[Callable[[], Any]]  # of what `step` returns


class HoldstepEnv(OneEnv, gym.Env[Any, np.ndarray]):
    """One env. Make it with `gym.make` or `holdstep.make`."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}
    _rows = 0
    _shown = _Shown(None, [])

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
        return self.session.observation(outputs, 0), row_of(info, 0)

    def step(self, action: ArrayLike) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """One tick: the observation, the reward, terminated, truncated and `info`."""
        action = checks.action(action, self.action_space.shape or ())
        outputs, outcome, _ = self.session.step(action[None])
        if self.render_mode == "human":
            self.render()
        if outputs is not self._shown.outputs:  # a compiled tick keeps giving the same arrays
            self._shown = _Shown(outputs, self._readers(outputs, outcome))
        obs, reward, terminated, truncated, info = self._shown.readers
        return obs(), reward(), terminated(), truncated(), info()

    def _readers(self, outputs: Outputs, outcome: Outcome) -> list[Callable[[], Any]]:
        tick = self.session.tick
        obs = tick.perception.layout.split(outputs.obs)
        info = tick.info(outputs, outcome.diverged)
        readers = [_reader(part, 0) for part in (obs, *outcome[:3], info)]
        if outputs.scenes:
            readers[0] = functools.partial(self.session.observation, outputs, 0)
        return readers

    def __getstate__(self) -> Any:
        vars(self).pop("_shown", None)
        return super().__getstate__()

    def close(self) -> None:
        """End its threads and its window."""
        self.session.close()


def row_of(info: dict[str, Any], i: int) -> dict[str, Any]:
    """Env i's part of a batched `info`, sharing no memory with it."""
    return cast(dict[str, Any], _reader(info, i)())


def _reader(tree: Any, i: int) -> Callable[[], Any]:
    """What copies row i out of an array, or out of each in a dict."""
    if type(tree) is not dict:
        return functools.partial(tree.item, i) if tree.ndim == 1 else tree[i].copy
    readers = [(key, _reader(value, i)) for key, value in tree.items()]
    return lambda: {key: read() for key, read in readers}
