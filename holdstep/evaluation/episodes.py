"""A batch of episodes that runs to its end: no resets, and those that have ended drop out."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from holdstep import wrappers
from holdstep.envs.registration import full_id
from holdstep.envs.session import Session, checked_action
from holdstep.estimators.base import Estimate
from holdstep.loop.describe import state_names
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.random import seed_keys
from holdstep.storage.setups import EnvSetup
from holdstep.wrappers.attach import tick_seconds

LONGEST_FOREIGN = 100_000  # steps


class Stepped(NamedTuple):
    reward: Array
    done: Array
    diverged: Array
    success: Array | None
    error: Array  # (n, states): estimate minus truth


class Episodes(ABC):
    obs: Array  # of the running episodes
    names: list[str]  # of the entries of `Stepped.error`
    spaces: tuple[Any, Any]
    dt: float

    @abstractmethod
    def start(self, seed: int, count: int, options: dict[str, Any] | None) -> None: ...

    @abstractmethod
    def step(self, action: Array) -> Stepped: ...

    @abstractmethod
    def keep(self, going: Array) -> None: ...

    @abstractmethod
    def picture(self) -> np.ndarray:
        """Of the first running episode."""

    @abstractmethod
    def close(self) -> None: ...


class OwnEpisodes(Episodes):
    def __init__(self, setup: EnvSetup, most: int) -> None:
        self.session = Session(setup.config(), most)
        blueprint = self.session.blueprint
        if blueprint.horizon >= 2**31 - 1:
            raise ValueError("An endless episode cannot be evaluated. Give episode_seconds.")
        self.spaces, self.dt, self.names = (
            self.session.spaces(),
            blueprint.clock.dt,
            state_names(blueprint.model),
        )
        self._viewer: Any = None

    def start(self, seed: int, count: int, options: dict[str, Any] | None) -> None:
        session = self.session
        session.state = None
        # A device keeps its batch's size, which it was compiled for; the CPU drops ended episodes.
        self._shrinks = session.blueprint.backend == "cpu"
        self.keys, self._rows, self.obs = (
            seed_keys(seed, count),
            np.arange(session.num_envs),
            session.reset(seed, options).obs,
        )
        self.keep(self._rows < count)

    def step(self, action: Array) -> Stepped:
        session, rows, size = self.session, self._rows, self.spaces[1].shape[0]
        actions = np.zeros((len(session.current().keys), size))
        actions[rows] = checked_action(action, (len(rows), size))
        seen, outcome, _ = session.step(actions)
        state, tick = session.current(), session.tick
        truth, estimate = tick.flow.to_host((state.sim[:, tick.engine.state], tick.estimate(state)))
        error = tick.engine.space.minus(np, np.concatenate(estimate, axis=1), truth)
        self.obs = seen.obs[rows]
        stepped = Stepped(
            outcome.reward,
            outcome.terminated | outcome.truncated,
            outcome.diverged,
            seen.success,
            error,
        )
        return tree_map(lambda x: x[rows], stepped)

    def keep(self, going: Array) -> None:
        self._rows, self.obs = self._rows[going], self.obs[going]
        if self._shrinks:
            self.session.state = tree_map(lambda x: x[self._rows], self.session.state)
            self._rows = np.arange(len(self._rows))

    def estimate_and_goal(self) -> tuple[Estimate, Array]:
        state = self.session.current()
        return tree_map(
            lambda x: np.asarray(x, float)[self._rows],
            (self.session.tick.estimate(state), state.goal),
        )

    def picture(self) -> np.ndarray:
        from holdstep.envs.rendering import Viewer

        self._viewer = self._viewer or Viewer(self.session.blueprint)
        estimate, goal = self.estimate_and_goal()
        truth = np.asarray(self.session.current().outputs.qpos, float)[self._rows[0]]
        return self._viewer.draw(truth, estimate.qpos[0], goal[0])

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()


class ForeignEpisodes(Episodes):
    """Any Gymnasium id, with holdstep's keywords applied by its wrappers."""

    def __init__(self, setup: EnvSetup, most: int, filmed: bool) -> None:
        self._envs = [_foreign_env(setup, filmed and not k) for k in range(most)]
        env = self._envs[0]
        self.spaces = env.observation_space, env.action_space
        if not isinstance(env.observation_space, gym.spaces.Box):
            raise ValueError(
                f"{setup.env_id} must have a Box observation space, not {env.observation_space}."
            )
        self.names = [f"obs[{k}]" for k in range(env.observation_space.low.size)]
        self.dt = 1 / env.metadata.get("render_fps", 30)
        with contextlib.suppress(ValueError):
            self.dt = setup.keywords.get("dt") or tick_seconds(env)

    def start(self, seed: int, count: int, options: dict[str, Any] | None) -> None:
        self._running = self._envs[:count]
        self.obs = np.array(
            [env.reset(seed=seed + k, options=options)[0] for k, env in enumerate(self._running)]
        )

    def step(self, action: Array) -> Stepped:
        if isinstance(space := self.spaces[1], gym.spaces.Box):
            action = np.clip(
                checked_action(action, (len(self._running), *space.shape)), space.low, space.high
            )
        obs, reward, terminated, truncated, infos = zip(
            *(env.step(one) for env, one in zip(self._running, action, strict=True)), strict=True
        )
        self.obs = np.array(obs)
        error = self.obs - np.array(
            [info.get("true_obs", one) for info, one in zip(infos, obs, strict=True)]
        )
        success = (
            np.array([info["is_success"] for info in infos])
            if all("is_success" in info for info in infos)
            else None
        )
        done = np.logical_or(terminated, truncated)
        return Stepped(
            np.array(reward, float), done, done & False, success, error.reshape(len(obs), -1)
        )

    def keep(self, going: Array) -> None:
        self._running, self.obs = [self._running[k] for k in going.nonzero()[0]], self.obs[going]

    def picture(self) -> np.ndarray:
        return np.asarray(self._running[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _foreign_env(setup: EnvSetup, filmed: bool) -> gym.Env[Any, Any]:
    keywords = dict(setup.keywords)
    dt, pairs = (
        keywords.pop("dt", None),
        [keywords.pop(name, None) for name in ("positions", "velocities")],
    )
    estimator = keywords.pop("estimator", None) or "direct"
    stack: list[tuple[Callable[..., Any], Any]] = [
        (wrapper, [value])
        for name, wrapper in (
            ("sensors", wrappers.SensorModel),
            ("sensor_delay", wrappers.SensorDelay),
            ("sensor_noise", wrappers.SensorNoise),
        )
        if (value := keywords.pop(name, None)) and estimator != "truth"
    ]
    link = [keywords.pop(f"action_{name}", 0.0) for name in ("delay", "jitter", "dropout")]
    if any(link):
        stack.append((wrappers.ActionDelay, link))
    if estimator not in ("truth", "direct"):
        stack.append((wrappers.EstimateState, [estimator, *pairs]))
    if filmed:
        keywords["render_mode"] = "rgb_array"
    try:
        env = gym.make(full_id(setup.env_id), **keywords)
    except TypeError as error:
        raise ValueError(
            f"{setup.env_id} does not take the keywords {', '.join(keywords)}: {error}"
        ) from None
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gym.wrappers.TimeLimit(env, LONGEST_FOREIGN)
    for wrapper, arguments in stack:
        env = wrapper(env, *arguments, dt=dt)
    return env


def open_episodes(setup: EnvSetup, most: int, filmed: bool = False) -> Episodes:
    return ForeignEpisodes(setup, most, filmed) if setup.is_foreign else OwnEpisodes(setup, most)
