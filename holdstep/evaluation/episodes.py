"""A batch of episodes that runs to its end: no resets, and those that have ended drop out."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from holdstep import checks
from holdstep.envs.session import Session
from holdstep.estimators.base import Estimate
from holdstep.loop.blueprint import FOREVER
from holdstep.loop.describe import state_names
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.random import seed_keys
from holdstep.storage.setups import EnvSetup
from holdstep.tasks.layout import Observation


class Stepped(NamedTuple):
    reward: Array
    done: Array
    diverged: Array
    success: Array | None
    error: Array  # (n, states): estimate minus truth


class Episodes(ABC):
    obs: Observation  # of the running episodes
    running: int  # how many those are
    longest: int  # the most ticks that one can last
    names: list[str]  # of the entries of `Stepped.error`
    spaces: tuple[Any, Any]
    dt: float
    looks_ahead = False  # whether it has `foreseen`

    def foreseen(self, actions: Array) -> Observation:
        """What the estimator expects to observe after these (running, ticks, nu) actions."""
        raise NotImplementedError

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
        config = setup.config()
        # Episodes end before compiling would pay, and a score must not depend on those before it.
        self.session = Session(config.replace(compiled=bool(config.compiled)), most)
        blueprint = self.session.blueprint
        if blueprint.horizon == FOREVER:
            raise ValueError("An endless episode cannot be evaluated. Give episode_seconds.")
        self.spaces = self.session.spaces()
        self.dt = blueprint.clock.dt
        self.longest = blueprint.horizon
        self.names = state_names(blueprint.model)
        self.looks_ahead = blueprint.looks_ahead and not blueprint.config.cameras

    def foreseen(self, actions: Array) -> Observation:
        tick = self.session.tick
        state = self.session.current()
        everyone = np.zeros((len(state.keys), *actions.shape[1:]))
        everyone[self._rows] = checks.action(
            actions, (self.running, actions.shape[1], *self.spaces[1].shape)
        )
        return tick.perception.layout.split(
            np.asarray(tick.foreseen(state, everyone), float)[self._rows]
        )

    def start(self, seed: int, count: int, options: dict[str, Any] | None) -> None:
        session = self.session
        session.state = None
        self.keys = seed_keys(seed, count)
        self._rows = np.arange(session.num_envs)
        self.obs = session.observation(session.reset(seed, options))
        self.keep(self._rows < count)

    def step(self, action: Array) -> Stepped:
        session = self.session
        rows = self._rows
        size = self.spaces[1].shape[0]
        actions = np.zeros((len(session.current().keys), size))
        actions[rows] = checks.action(action, (len(rows), size))
        outputs, outcome, _ = session.step(actions)
        self.obs = session.observation(outputs, rows)
        stepped = Stepped(
            outcome.reward,
            outcome.terminated | outcome.truncated,
            outcome.diverged,
            outputs.success,
            estimation_error(session),
        )
        return tree_map(lambda x: x[rows], stepped)

    def keep(self, going: Array) -> None:
        self._rows = self._rows[going]
        self.running = len(self._rows)
        self.obs = tree_map(lambda x: x[going], self.obs)
        # A device keeps its batch's size, which it was compiled for; the CPU drops ended episodes.
        if not self.session.blueprint.is_on_device:
            self.session.state = tree_map(lambda x: x[self._rows], self.session.state)
            self._rows = np.arange(self.running)

    def estimate_and_goal(self) -> tuple[Estimate, Array]:
        state = self.session.current()
        return tree_map(
            lambda x: np.asarray(x, float)[self._rows],
            (self.session.tick.estimate(state), state.goal),
        )

    def picture(self) -> np.ndarray:
        return self.session.picture(self._rows[0])

    def close(self) -> None:
        self.session.close()


def estimation_error(session: Session) -> Array:
    """(n, states): the estimate minus the truth."""
    state = session.current()
    tick = session.tick
    truth, estimate = tick.flow.to_host((state.sim[:, tick.engine.state], tick.estimate(state)))
    return tick.engine.space.minus(np, np.concatenate(estimate, axis=1), truth)
