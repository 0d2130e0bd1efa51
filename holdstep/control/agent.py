"""What the agents share: the task's cost, the action delay, and the mapping to actions."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.control.problem import Problem
from holdstep.estimators.base import Estimate
from holdstep.loop.blueprint import Blueprint
from holdstep.physics.arrays import HOST, Array, times, tree_map
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.model import integrator_name, is_disabled
from holdstep.signals.random import seed_keys
from holdstep.tasks.view import View


class Agent(ABC):
    """A policy for a holdstep env, single or vector: `action = agent.act(estimate, goal)`.

    It first predicts the state at which its next command will take effect, from the commands
    that are still on their way.
    """

    def __init__(self, env: Any, seed: int = 0) -> None:
        blueprint = (
            env
            if isinstance(env, Blueprint)
            else getattr(getattr(env.unwrapped, "session", None), "blueprint", None)
        )
        if blueprint is None:
            raise ValueError(
                f"{type(self).__name__} plans with the model, so it needs a holdstep env."
            )
        self.task = blueprint.task
        self.model = blueprint.belief.model
        self.clock = blueprint.clock
        self._hooks = blueprint.hooks
        if self._hooks.moves_mocap:
            raise ValueError(f"{type(self).__name__} plans controls, and cannot move a mocap body.")
        if not self.model.nu:
            raise ValueError(f"{type(self).__name__} needs a model with an actuator.")
        self.dynamics = Dynamics(self.model, self.clock.substeps, keyframe=self.task.keyframe)
        self._backend = "cpu" if blueprint.is_on_device else blueprint.backend  # for planning
        self.setup = blueprint.setup(self.dynamics)
        self._lag = round(float(np.mean(self.clock.steps(self.setup.action_delay))))
        self._bounds = self.task.action_bounds()
        size = len(self._bounds[0])
        self._centre = self._hooks("to_ctrl", np.zeros((1, size)))[0]
        self._to_action = np.linalg.pinv((self._hooks("to_ctrl", np.eye(size)) - self._centre).T)
        self._seed = seed
        self._state = None

    @abstractmethod
    def decide(
        self, memory: Any, state: Array, goal: Array, keys: Array, tick: Array
    ) -> tuple[Any, Array]:
        """The next memory and the `ctrl` (n, nu) for `state` (n, nq + nv + na)."""

    def remember(self, n: int) -> Any:
        """The memory at the start of an episode."""
        return None

    def reset(self, mask: Array | None = None, keys: Array | None = None) -> None:
        """Forget the last episode, of all envs or of those in `mask`."""
        if mask is not None and self._state is not None:
            self._state = HOST.masked(np.asarray(mask), self._fresh, self._state[0], self._state)
        else:
            self._state = None if keys is None else self._fresh(keys)

    def keep(self, rows: Array) -> None:
        """Go on with these envs only."""
        self._state = tree_map(lambda x: x[rows], self._state)

    def _fresh(self, keys: Array) -> Any:
        n = len(keys)
        return (
            keys,
            np.zeros(n, np.int32),
            self.setup.commands.init(self.setup.rows(self.setup.neutral, n)),
            self.remember(n),
        )

    def act(self, estimate: Estimate, goal: Array | None = None) -> np.ndarray:
        """The action for `env.unwrapped.estimate` and `env.unwrapped.goal`."""
        state = np.atleast_2d(np.concatenate(estimate, axis=-1))
        goal = np.zeros((len(state), 0)) if goal is None else np.atleast_2d(goal)
        keys, tick, commands, memory = self._state or self._fresh(seed_keys(self._seed, len(state)))
        memory, ctrl = self.decide(memory, self._when_it_acts(state, commands), goal, keys, tick)
        action = np.clip(self.to_action(ctrl), *self._bounds)
        self._state = (
            keys,
            tick + 1,
            self.setup.commands.update(commands, self._hooks("to_ctrl", action))[0],
            memory,
        )  # type: ignore[assignment]
        return action.reshape(*np.shape(estimate.qpos)[:-1], -1)

    def to_action(self, ctrl: Array) -> Array:
        """The task's action that gives `ctrl`."""
        return times(np, self._to_action, ctrl - self._centre)

    def _when_it_acts(self, state: Array, commands: Any) -> Array:
        if not self._lag:
            return state
        path = self.setup.commands
        engine = self.dynamics.engine
        pending = []
        for _ in range(-(-self._lag // self.clock.substeps)):
            commands, acting = path.update(commands, commands.sent[:, -1])
            pending.append(path.each_substep(acting))
        ctrl = np.concatenate(pending, axis=1)[:, : self._lag]
        return engine.advance(engine.start(state, ctrl[:, 0]), ctrl, self._lag).sim[:, engine.state]


class Planner(Agent):
    """A receding-horizon agent that maximises the task's own reward over `horizon` seconds."""

    def __init__(self, env: Any, horizon: float, seed: int = 0) -> None:
        super().__init__(env, seed)
        self.ticks = max(2, round(checks.positive("horizon", horizon) / self.clock.dt))
        model = copy.copy(self.model)
        substeps = self.clock.substeps
        stiff = model.neq or model.nflex or model.nplugin or not is_disabled(model, "CONTACT")
        if not stiff and integrator_name(model).startswith("implicit"):
            substeps = min(substeps, max(1, round(self.clock.dt / _COARSE_STEP)))
            model.opt.timestep = self.clock.dt / substeps
        ends = self._hooks("to_ctrl", np.stack(self._bounds))
        if not np.isfinite(ends).all():
            raise ValueError(f"{type(self).__name__} needs a ctrlrange on every actuator.")
        self.problem = Problem(
            Dynamics(model, substeps, self._backend, self.task.keyframe),
            self._cost,
            (ends.min(axis=0), ends.max(axis=0)),
        )

    def remember(self, n: int) -> Array:
        return np.tile(self.setup.neutral, (n, self.ticks, 1))

    def _cost(self, before: Array, after: Array, ctrl: Array, goal: Array) -> Array:
        engine = self.dynamics.engine
        needs = self.task.needs

        def view(state: Array) -> View:
            derived = engine.derive(engine.start(state, ctrl), needs) if needs else {}
            return View(np, self.clock.dt, **self.setup.split(state)._asdict(), **derived)

        try:
            return -self._hooks.reward(view(before), view(after), self.to_action(ctrl), goal)[0]
        except AttributeError as error:
            raise ValueError(
                f"{type(self).__name__} plans with a reward of the states, the action and the goal "
                f"alone, and this task's reads more: {str(error).partition('.')[0]}."
            ) from error


_COARSE_STEP = 0.01  # seconds; an implicit integrator bears it where nothing is stiff


def shifted(ctrl: Array) -> Array:
    """A plan one tick later."""
    return np.concatenate([ctrl[:, 1:], ctrl[:, -1:]], axis=1)
