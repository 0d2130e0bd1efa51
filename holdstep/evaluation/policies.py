"""Every kind of policy behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from holdstep.evaluation.episodes import Episodes, OwnEpisodes
from holdstep.physics.arrays import Array, tree_map
from holdstep.storage.network import Network
from holdstep.storage.setups import EnvSetup
from holdstep.tasks.layout import Layout, Observation

if TYPE_CHECKING:
    from holdstep.control import Agent

WIDTH = 64  # the batch that a policy of unknown arithmetic always gets


class Policy(ABC):
    name: str = "policy"
    setup: EnvSetup | None = None  # the env that it was trained on, if it says
    layout: Layout | None = None  # of the observation that it takes, if it says
    action_space: gym.Space[Any] | None = None  # that it was trained on, if it says
    sizes: tuple[int | None, int | None] = (None, None)  # of its flat observation and its action
    width: int | None = None  # the most episodes that it takes at once
    inference_time: float = 0.0  # in seconds, if it says

    def prepare(self, layout: Layout) -> None:  # noqa: B027
        """Get ready for observations of this layout."""

    def begin(self, episodes: Episodes, first: int) -> None:  # noqa: B027
        """Start on a batch whose first episode has the number `first`."""

    @abstractmethod
    def act(self, obs: Observation, episodes: Episodes) -> Array:
        """Actions for the episodes that are still running."""

    def keep(self, going: Array) -> None:  # noqa: B027
        """Only the episodes in the mask `going` are left."""


class NetworkPolicy(Policy):
    def __init__(self, network: Network, setup: EnvSetup | None = None) -> None:
        self.network = network
        self.setup = setup
        self.sizes = network.sizes
        bounds = network.low.astype(float), network.high.astype(float)
        self.action_space = gym.spaces.Box(*bounds, dtype=np.float64)

    def prepare(self, layout: Layout) -> None:
        own = self.layout
        if own is not None and own.is_dict and own.shapes == layout.shapes:  # in whichever order
            inputs = np.concatenate([np.r_[own.columns[name]] for name in layout.shapes])
            self.network = self.network.reordered(inputs)
            self.layout = layout
        self._layout = layout

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        return self.network(self._layout.join(np, obs))


class OnnxFilePolicy(Policy):
    def __init__(self, path: Path, setup: EnvSetup | None = None) -> None:
        self.path = path
        self.setup = setup

    def prepare(self, layout: Layout) -> None:
        from holdstep.deploy.onnx_policy import OnnxPolicy

        self.actor = OnnxPolicy(self.path, layout)
        self.sizes = self.actor.sizes
        self._layout = layout

    def begin(self, episodes: Episodes, first: int) -> None:
        self.actor.reset()
        self._rows = np.arange(episodes.running)

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        return self.actor(self._layout.join(np, obs), self._rows)

    def keep(self, going: Array) -> None:
        self._rows = self._rows[going]


class AgentPolicy(Policy):
    def __init__(self, build: Callable[[Any], Agent]) -> None:
        self._build = build

    def begin(self, episodes: Episodes, first: int) -> None:
        if not isinstance(episodes, OwnEpisodes):
            raise ValueError(f"{self.name} plans with the model, so it needs a holdstep env's id.")
        self._agent = self._build(episodes.session.blueprint)
        self._agent.reset(keys=episodes.keys)

    def act(self, obs: Observation, episodes: Any) -> Array:
        return self._agent.act(*episodes.estimate_and_goal())

    def keep(self, going: Array) -> None:
        self._agent.keep(going)


class CallablePolicy(Policy):
    """Episode k is always row k % WIDTH of WIDTH rows, because float32 products depend on both.

    If the callable has a `reset` method, that is called before each batch of episodes.
    """

    width = WIDTH

    def __init__(self, function: Callable[[Any], Array]) -> None:
        self._function = function

    def begin(self, episodes: Episodes, first: int) -> None:
        self._rows = first % WIDTH + np.arange(episodes.running)
        self._obs: Any = None
        if hasattr(self._function, "reset"):
            self._function.reset()

    def act(self, obs: Observation, episodes: Episodes) -> Array:
        def placed(whole: Array, rows: Array) -> Array:
            whole[self._rows] = rows
            return whole.copy()

        if self._obs is None:
            self._obs = tree_map(lambda rows: rows[:1].repeat(WIDTH, axis=0), obs)
        actions = np.asarray(self._function(tree_map(placed, self._obs, obs)))
        if actions.shape[:1] != (WIDTH,):
            raise ValueError(
                f"The policy gave shape {actions.shape} for {WIDTH} observations. It must give "
                "one action for each."
            )
        return actions[self._rows]

    def keep(self, going: Array) -> None:
        self._rows = self._rows[going]


class Predicting:
    """An object with SB3's `predict`, which may be recurrent, as a callable."""

    def __init__(self, model: Any, normalizer: Any) -> None:
        self._model = model
        self._normalizer = normalizer

    def reset(self) -> None:
        self._state = None
        self._starts = np.ones(WIDTH, bool)

    def __call__(self, obs: Any) -> Array:
        obs = obs if self._normalizer is None else self._normalizer.normalize_obs(obs)
        action, self._state = self._model.predict(
            obs, self._state, self._starts, deterministic=True
        )
        self._starts = np.zeros(WIDTH, bool)
        return action
