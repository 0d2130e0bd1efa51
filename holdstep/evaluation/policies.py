"""Every kind of policy behind one interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from holdstep.control import AGENTS, Agent
from holdstep.evaluation.episodes import Episodes, OwnEpisodes
from holdstep.physics.arrays import Array
from holdstep.storage.network import Network
from holdstep.storage.runs import Run
from holdstep.storage.setups import EnvSetup

WIDTH = 64  # the batch that a policy of unknown arithmetic always gets


class Policy(ABC):
    name: str = "policy"
    setup: EnvSetup | None = None  # the env that it was trained on, if it says
    sizes: tuple[int | None, int | None] = (None, None)  # of its observation and its action
    width: int | None = None  # the most episodes that it takes at once

    def begin(self, episodes: Episodes, first: int) -> None:  # noqa: B027
        """Start on a batch whose first episode has the number `first`."""

    @abstractmethod
    def act(self, episodes: Episodes) -> Array:
        """Actions for the episodes that are still running."""

    def keep(self, going: Array) -> None:  # noqa: B027
        """Only the episodes in the mask `going` are left."""


class NetworkPolicy(Policy):
    def __init__(self, network: Network, setup: EnvSetup | None = None) -> None:
        self.network, self.setup, self.sizes = network, setup, network.sizes

    def act(self, episodes: Episodes) -> Array:
        return self.network(episodes.obs)


class AgentPolicy(Policy):
    def __init__(self, build: Callable[[Any], Agent]) -> None:
        self._build = build

    def begin(self, episodes: Episodes, first: int) -> None:
        if not isinstance(episodes, OwnEpisodes):
            raise ValueError(f"{self.name} plans with the model, so it needs a holdstep env.")
        self._agent = self._build(episodes.session.blueprint)
        self._agent.reset(keys=episodes.keys)

    def act(self, episodes: Any) -> Array:
        return self._agent.act(*episodes.estimate_and_goal())

    def keep(self, going: Array) -> None:
        self._agent.keep(going)


class CallablePolicy(Policy):
    """Episode k is always row k % WIDTH of WIDTH rows, because float32 products depend on both.

    If the callable has a `reset` method, that is called before each batch of episodes.
    """

    width = WIDTH

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self._function = function

    def begin(self, episodes: Episodes, first: int) -> None:
        self._rows = first % WIDTH + np.arange(len(episodes.obs))
        self._obs = episodes.obs[:1].repeat(WIDTH, axis=0)
        if hasattr(self._function, "reset"):
            self._function.reset()

    def act(self, episodes: Episodes) -> Array:
        self._obs[self._rows] = episodes.obs
        actions = np.asarray(self._function(self._obs.copy()))
        if actions.shape[:1] != (WIDTH,):
            raise ValueError(
                f"The policy gave shape {actions.shape} for {WIDTH} observations. It must give "
                "one action for each."
            )
        return actions[self._rows]

    def keep(self, going: Array) -> None:
        self._rows = self._rows[going]


class _Predictor:
    """An object with SB3's `predict`, which may be recurrent."""

    def __init__(self, model: Any, normalizer: Any) -> None:
        self._model, self._normalizer = model, normalizer

    def reset(self) -> None:
        self._state, self._starts = None, np.ones(WIDTH, bool)

    def __call__(self, obs: Array) -> Array:
        obs = obs if self._normalizer is None else self._normalizer.normalize_obs(obs)
        action, self._state = self._model.predict(
            obs, self._state, self._starts, deterministic=True
        )
        self._starts = np.zeros(WIDTH, bool)
        return action


def load_policy(policy: Any, normalizer: str | os.PathLike[str] | None = None) -> Policy:
    """From a folder, an SB3 model or zip, an ONNX file, an agent's name or class, or a callable.

    `normalizer` is the file of the `VecNormalize` that an SB3 model was trained behind.
    """
    if isinstance(policy, Policy):
        return policy
    policy = policy.folder if isinstance(policy, Run) else policy
    loaded = _load(policy, None if normalizer is None else Path(normalizer))
    named = isinstance(policy, str | os.PathLike)
    loaded.name = (
        Path(policy).resolve().name if named else getattr(policy, "__name__", type(policy).__name__)
    )
    return loaded


def _load(policy: Any, normalizer: Path | None) -> Policy:
    path = Path(policy) if isinstance(policy, str | os.PathLike) else None
    if hasattr(policy, "predict") or (path and path.is_file() and path.suffix.lower() == ".zip"):
        return _load_sb3(path or policy, normalizer)
    if normalizer is not None:
        raise ValueError("Only an SB3 model takes a normalizer.")
    if isinstance(policy, str) and policy in AGENTS:
        return AgentPolicy(AGENTS[policy])
    if isinstance(kind := getattr(policy, "func", policy), type) and issubclass(kind, Agent):
        return AgentPolicy(policy)
    if isinstance(policy, Network):
        return NetworkPolicy(policy)
    if callable(policy):
        return CallablePolicy(policy)
    if path and path.is_dir() and not (path / "export.json").exists():
        run = Run.open(path)
        return NetworkPolicy(run.load()[1], run.setup)
    if path and (path.is_dir() or (path.is_file() and path.suffix.lower() == ".onnx")):
        from holdstep.deploy.onnx_policy import OnnxPolicy, read_export

        setup, actor = read_export(path) if path.is_dir() else (None, OnnxPolicy(path))
        loaded = CallablePolicy(actor)
        loaded.setup, loaded.sizes = setup, actor.sizes
        return loaded
    missing = " There is no such file." if path and not path.exists() else ""
    raise ValueError(
        f"Unknown policy {str(policy)!r}.{missing} Valid: a run folder, an SB3 .zip, an .onnx "
        f"file, a callable, {', '.join(AGENTS)}."
    )


def _load_sb3(model: Any, file: Path | None) -> Policy:
    from holdstep.evaluation import sb3_policies

    if isinstance(model, Path):
        model, normalizer = sb3_policies.load_zip(model, file)
    elif file is not None:
        normalizer = sb3_policies.load_normalizer(file)
    else:
        normalizer = (
            model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
        )
    try:
        return NetworkPolicy(sb3_policies.network_of(model, normalizer))
    except (ValueError, AttributeError):
        return CallablePolicy(_Predictor(model, normalizer))
