"""Episodes of single Gymnasium envs: another suite's, or those that a user's factory makes."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from holdstep import checks, wrappers
from holdstep.envs.base import EnvBase
from holdstep.envs.registration import full_id
from holdstep.envs.specs import OwnLength
from holdstep.evaluation.episodes import Episodes, OwnEpisodes, Stepped, estimation_error
from holdstep.evaluation.factories import FactorySetup, made_by
from holdstep.loop.describe import state_names
from holdstep.loop.plain import as_estimator
from holdstep.physics.arrays import Array, tree_map
from holdstep.storage.setups import NO_EFFECTS, EnvSetup
from holdstep.tasks.layout import Layout
from holdstep.wrappers.attach import layers, tick_seconds
from holdstep.wrappers.effects import Effect
from holdstep.wrappers.estimating import Mapping

LONGEST = 100_000  # steps, of an env that states no limit


def open_episodes(setup: EnvSetup, most: int, filmed: bool = False) -> Episodes:
    if setup.is_foreign or isinstance(setup, FactorySetup):
        return GymEpisodes(setup, most, filmed)
    return OwnEpisodes(setup, most)


class GymEpisodes(Episodes):
    def __init__(self, setup: EnvSetup, most: int, filmed: bool) -> None:
        self._envs = [_make(setup, filmed and not k) for k in range(most)]
        env = self._envs[0]
        self.spaces = env.observation_space, env.action_space
        self.longest = next(
            layer._max_episode_steps
            for layer in layers(env)
            if isinstance(layer, gym.wrappers.TimeLimit)
        )
        self.dt = 1 / env.metadata.get("render_fps", 30)
        with contextlib.suppress(ValueError):
            self.dt = setup.keywords.get("dt") or tick_seconds(env)
        if isinstance(env.unwrapped, EnvBase):
            self.names = state_names(env.unwrapped.session.blueprint.model)
        else:
            self._layout = Layout.of_space((_outermost_effect(env) or env).observation_space)
            self.names = [
                f"{name or 'obs'}[{k}]"
                for name, shape in self._layout.shapes.items()
                for k in range(np.prod(shape, dtype=int))
            ]

    def start(self, seed: int, count: int, options: dict[str, Any] | None) -> None:
        self._running = self._envs[:count]
        self.running = count
        starts = [env.reset(seed=seed + k, options=options) for k, env in enumerate(self._running)]
        self.obs = _batch([obs for obs, _ in starts])

    def step(self, action: Array) -> Stepped:
        space = self.spaces[1]
        if isinstance(space, gym.spaces.Box):
            action = checks.action(action, (self.running, *space.shape)).clip(space.low, space.high)
        else:
            action = np.asarray(action, space.dtype).reshape(self.running, *space.shape)
        obs, reward, terminated, truncated, infos = zip(
            *(env.step(one) for env, one in zip(self._running, action, strict=True)), strict=True
        )
        self.obs = _batch(obs)
        scored = all("is_success" in info for info in infos)
        return Stepped(
            reward=np.array(reward, float),
            done=np.logical_or(terminated, truncated),
            diverged=np.array([info.get("diverged", False) for info in infos], bool),
            success=np.array([info["is_success"] for info in infos]) if scored else None,
            error=np.concatenate(list(map(self._error, self._running, infos))),
        )

    def _error(self, env: gym.Env[Any, Any], info: dict[str, Any]) -> Array:
        if isinstance(env.unwrapped, EnvBase):
            return estimation_error(env.unwrapped.session)
        if (effect := _outermost_effect(env)) is None:
            return np.zeros((1, len(self.names)))
        shown, true = (
            self._layout.join(np, _batch([obs])) for obs in (effect.shown, info["true_obs"])
        )
        return shown.astype(float) - true

    def keep(self, going: Array) -> None:
        self._running = [self._running[k] for k in going.nonzero()[0]]
        self.running = len(self._running)
        self.obs = tree_map(lambda x: x[going], self.obs)

    def picture(self) -> np.ndarray:
        env = self._running[0]
        if isinstance(env.unwrapped, EnvBase):
            return env.unwrapped.session.picture(0)
        if env.render_mode != "rgb_array":
            raise ValueError(
                "To film it, let the factory make its env with render_mode='rgb_array'."
            )
        return np.asarray(env.render())

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _batch(rows: Any) -> Any:
    if isinstance(rows[0], dict):
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return np.array(rows)


def _outermost_effect(env: gym.Env[Any, Any]) -> Any:
    return next((layer for layer in layers(env) if isinstance(layer, Effect)), None)


def _make(setup: EnvSetup, filmed: bool) -> gym.Env[Any, Any]:
    if isinstance(setup, FactorySetup) and not setup.is_foreign:
        env = made_by(setup.factory)
        core: Any = env.unwrapped
        core.session = core.session.with_config(setup.config())
        for layer in layers(env):  # the one that `gym.make` has added follows the env's length
            if isinstance(getattr(layer, "_max_episode_steps", None), OwnLength):
                layer._max_episode_steps = min(core.session.blueprint.horizon, LONGEST)
        return _limited(env)
    keywords = dict(setup.keywords)
    with_effects = _take_effects(keywords)
    if isinstance(setup, FactorySetup):
        for name in keywords:
            checks.keyword("A factory's env", name, ["sensors", "estimator", *NO_EFFECTS])
        env = _limited(made_by(setup.factory))
    else:
        env = _limited(
            _by_id(setup.env_id, keywords | ({"render_mode": "rgb_array"} if filmed else {}))
        )
    # Sensors come before a stack of frames, as they would on a robot.
    stacks = [
        layer for layer in layers(env) if isinstance(layer, gym.wrappers.FrameStackObservation)
    ]
    if not stacks:
        return with_effects(env)
    stacks[-1].env = with_effects(stacks[-1].env)
    return env


def _limited(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    if any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)):
        return env
    return gym.wrappers.TimeLimit(env, LONGEST)


def _by_id(env_id: str, keywords: dict[str, Any]) -> gym.Env[Any, Any]:
    try:
        return gym.make(full_id(env_id), **keywords)
    except TypeError as error:
        raise ValueError(
            f"{env_id} does not take the keywords {', '.join(keywords)}: {error}"
        ) from None


def _take_effects(keywords: dict[str, Any]) -> Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]:
    """Remove holdstep's keywords, and return what puts their wrappers on an env."""
    dt = keywords.pop("dt", None)
    mapping = {name: keywords.pop(name, None) for name in Mapping._fields}
    estimator = as_estimator(keywords.pop("estimator", None) or "direct")
    stack: list[tuple[Callable[..., Any], Any]] = [
        (wrapper, [value])
        for name, wrapper in (
            ("sensors", wrappers.SensorModel),
            ("sensor_delay", wrappers.SensorDelay),
            ("sensor_noise", wrappers.SensorNoise),
        )
        if (value := keywords.pop(name, None)) and not estimator.is_truth
    ]
    link = [keywords.pop(f"action_{name}", 0.0) for name in ("delay", "jitter", "dropout")]
    if any(link):
        stack.append((wrappers.ActionDelay, link))
    if not (estimator.is_truth or estimator.passes_readings_on()):
        stack.append((functools.partial(wrappers.EstimateState, **mapping), [estimator]))

    def wrap(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        for wrapper, arguments in stack:
            env = wrapper(env, *arguments, dt=dt)
        return env

    return wrap
