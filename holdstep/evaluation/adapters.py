"""Policies behind what they were trained with: a stack of frames, or a rescaling of actions."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from holdstep.deploy.chunks import Answer, Scheduler, inference_ticks
from holdstep.evaluation.episodes import Episodes
from holdstep.evaluation.policies import Policy
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.action_scale import ActionScale
from holdstep.tasks.layout import Layout, Observation


class Adapter(Policy):
    """Passes everything on."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.name = policy.name
        self.width = policy.width

    def begin(self, episodes: Episodes, first: int) -> None:
        self.policy.begin(episodes, first)

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        return self.policy.act(obs, episodes)

    def keep(self, going: Array) -> None:
        self.policy.keep(going)


class Rescaled(Adapter):
    """As Gymnasium's `RescaleAction`, from the range that the policy was trained on."""

    def __init__(self, policy: Policy, trained: gym.spaces.Box, actual: gym.spaces.Box) -> None:
        super().__init__(policy)
        self._trained = ActionScale.of_bounds(trained.low, trained.high)
        self._actual = ActionScale.of_bounds(actual.low, actual.high)

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        return self._actual(self._trained.inverse(super().act(obs, episodes)))


class Stacked(Adapter):
    """The last `frames` observations, oldest first.

    On a new first axis they start as copies of the first, as with Gymnasium's
    `FrameStackObservation`. Along the last axis they start as zeros, as with SB3's `VecFrameStack`.
    `each` is applied to every frame before it is stacked.
    """

    def __init__(
        self, policy: Policy, frames: int, new_axis: bool, each: Callable[[Any], Any] | None
    ) -> None:
        super().__init__(policy)
        self._frames = frames
        self._new_axis = new_axis
        self._each = each

    def layout_of(self, frame: Layout) -> Layout:
        def stacked(shape: tuple[int, ...]) -> tuple[int, ...]:
            if self._new_axis:
                return (self._frames, *shape)
            return (*shape[:-1], self._frames * shape[-1])

        return Layout({name: stacked(shape) for name, shape in frame.shapes.items()})

    def begin(self, episodes: Episodes, first: int) -> None:
        super().begin(episodes, first)
        self._earlier: tuple[Any, ...] = ()

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        frame = obs if self._each is None else self._each(obs)
        padding = frame if self._new_axis else tree_map(np.zeros_like, frame)
        frames = (*(self._earlier or [padding] * (self._frames - 1)), frame)
        self._earlier = frames[1:]
        if self._new_axis:
            return super().act(tree_map(lambda *x: np.stack(x, axis=1), *frames), episodes)
        return super().act(tree_map(lambda *x: np.concatenate(x, axis=-1), *frames), episodes)

    def keep(self, going: Array) -> None:
        super().keep(going)
        self._earlier = tree_map(lambda x: x[going], self._earlier)


class Scheduled(Adapter):
    """A policy that may give chunks of actions, and that takes `seconds` for each."""

    def __init__(self, policy: Policy, seconds: float) -> None:
        super().__init__(policy)
        self._seconds = seconds

    def begin(self, episodes: Episodes, first: int) -> None:
        super().begin(episodes, first)
        self._scheduler = Scheduler(
            inference_ticks(self._seconds, episodes.dt), episodes.looks_ahead
        )

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        def ask(playing: Array | None) -> Answer:
            seen = obs if playing is None else episodes.foreseen(playing)
            return np.array(self.policy.act(seen, episodes)).copy

        return self._scheduler.act(ask)

    def keep(self, going: Array) -> None:
        super().keep(going)
        self._scheduler.keep(going)
