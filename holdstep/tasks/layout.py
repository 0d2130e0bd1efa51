"""An observation's parts. The tick and the learners keep them side by side in one flat array."""

import itertools
import math
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from holdstep.physics.arrays import Array

type Observation = Array | dict[str, Array]
HISTORY = "history"  # the part of a Dict observation that the `history` keyword adds


class Layout:
    """The shape of each part, in flat order. A plain observation has one, with no name."""

    def __init__(self, shapes: dict[str | None, tuple[int, ...]]) -> None:
        self.shapes = shapes
        self.is_dict = None not in shapes
        ends = list(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        self.size = ends[-1]
        self.columns = dict(zip(shapes, map(slice, ends, ends[1:]), strict=True))

    @classmethod
    def of_batch(cls, obs: Observation) -> Layout:
        """A dict's keys are sorted, as in Gymnasium's Dict spaces."""
        if isinstance(obs, dict):
            return cls({name: np.shape(obs[name])[1:] or (1,) for name in sorted(obs)})
        return cls({None: np.shape(obs)[1:]})

    @classmethod
    def of_space(cls, space: gym.Space[Any]) -> Layout:
        """Of a Box, or of the Boxes in a Dict."""
        if isinstance(space, gym.spaces.Box):
            return cls({None: space.shape})
        parts = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        boxes: dict[str | None, Any] = {
            name: part.shape for name, part in parts.items() if isinstance(part, gym.spaces.Box)
        }
        if not boxes or any(isinstance(part, gym.spaces.Dict) for part in parts.values()):
            raise ValueError(f"It needs a Box observation space, or a Dict of Boxes, not {space}.")
        return cls(boxes)

    def with_history(self, size: int) -> Layout:
        """With `size` more numbers at the end."""
        if not self.is_dict:
            return Layout({None: (self.size + size,)})
        if size and HISTORY in self.shapes:
            raise ValueError(f"The history keyword adds {HISTORY!r}, which observe returns too.")
        return Layout(self.shapes | {HISTORY: (size,)}) if size else self

    def join(self, xp: ModuleType, obs: Any) -> Array:
        """(n, size), from a batch of observations."""
        if not self.is_dict:
            return obs if obs.ndim == 2 else obs.reshape(len(obs), -1)
        return xp.concatenate([obs[name].reshape(len(obs[name]), -1) for name in self.shapes], 1)

    def split(self, flat: Array) -> Any:
        """The observations in the last axis of `flat`. They share its memory."""
        lead = flat.shape[:-1]
        if not self.is_dict:
            return flat.reshape(*lead, *self.shapes[None])
        return {
            name: flat[..., self.columns[name]].reshape(*lead, *shape)
            for name, shape in self.shapes.items()
        }

    def space(self) -> gym.Space[Any]:
        boxes: dict[Any, gym.Space[Any]] = {
            name: gym.spaces.Box(-np.inf, np.inf, shape, np.float64)
            for name, shape in self.shapes.items()
        }
        return gym.spaces.Dict(list(boxes.items())) if self.is_dict else boxes[None]
