"""`make_functional`: the tick as pure JAX functions, for `jit`, `scan` and sharding."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.edits import Edits
from holdstep.envs.registration import registered_keywords
from holdstep.envs.session import Session, read_start
from holdstep.loop.config import Config
from holdstep.loop.state import EnvState, Outcome, Outputs, Start
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.refusals import DEVICES
from holdstep.signals.random import seed_keys


class Step(NamedTuple):
    """Where an episode has ended, `obs` is the next one's first, and `info` is of the last tick."""

    obs: Any  # (n, size), or a dict of arrays for a Dict space
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]  # as in the other interfaces, with "final_obs" for every env


def make_functional(
    env_id: str, num_envs: int = 1, backend: str = "mjx", **keywords: Any
) -> FunctionalEnv:
    """`num_envs` envs as pure JAX functions. It takes the keywords of `gym.make`."""
    checks.choose("backend for make_functional", backend, DEVICES)
    keywords = registered_keywords(env_id) | keywords | {"backend": backend}
    return FunctionalEnv(Config.from_keywords(**keywords), num_envs)


class FunctionalEnv:
    """`reset` and `step` are each one compiled call. An episode restarts as it ends."""

    def __init__(self, config: Config, num_envs: int) -> None:
        session = Session(config, num_envs)
        self.num_envs = session.num_envs
        self.tick = session.tick
        self.single_observation_space, self.single_action_space = session.spaces()
        self.model = session.blueprint.model
        self.dynamics = self.tick.dynamics
        self.dt = self.dynamics.dt
        self.substeps = self.dynamics.substeps
        self.backend = config.backend
        self._edits = Edits(session.blueprint)
        self._reset = self.tick.flow.compile(self._first)
        self._step = self.tick.flow.compile(self._next)

    def reset(
        self,
        key: jax.Array | int,
        options: dict[str, Any] | None = None,
        curriculum: Mapping[str, ArrayLike] | None = None,
    ) -> tuple[EnvState, Step]:
        """Start from a JAX key or a seed. `jax.random.key(s)` gives the episodes of seed s."""
        if self._edits.of_model():
            raise ValueError(
                "A functional env is compiled for the model that it was made with, so an edit "
                "cannot reach it. Pass the edited model to make_functional as model=."
            )
        if isinstance(key, int | np.integer):
            words: Any = seed_keys(int(key), 1)[0]
        else:
            high, low = jax.random.key_data(key)[-2:]
            words = jnp.stack([low, high])
        values = self._curriculum({**self.tick.blueprint.curriculum, **(curriculum or {})})
        return self._reset(words, read_start(self.tick, options, self.num_envs), values)

    def step(self, state: EnvState, action: ArrayLike) -> tuple[EnvState, Step]:
        """Inside a compiled program nothing can raise, so a NaN action there ends as `diverged`."""
        shape = (len(state.keys), *self.single_action_space.shape)
        if not isinstance(action, jax.Array) or action.shape != shape:
            given = np.zeros(action.shape) if isinstance(action, jax.Array) else action
            action = jax.device_put(checks.action(given, shape))
        return self._step(state, jnp.asarray(action, float))

    def set_curriculum(self, state: EnvState, **values: ArrayLike) -> EnvState:
        """`state` with these values: one for all envs, or one for each. They may be traced."""
        changed = self._curriculum(values, len(state.keys))
        return state._replace(curriculum=state.curriculum | changed)

    def _curriculum(self, values: Mapping[str, ArrayLike], n: int | None = None) -> dict[str, Any]:
        stand_ins = {
            name: np.zeros(value.shape) if isinstance(value, jax.Array) else value
            for name, value in values.items()
        }
        checked = self.tick.blueprint.checked_curriculum(stand_ins, n or self.num_envs)
        return {
            name: jnp.zeros(rows.shape) + jnp.asarray(values[name], float)
            for name, rows in checked.items()
        }

    def _first(
        self, words: Array, start: Start | None, curriculum: Fields
    ) -> tuple[EnvState, Step]:
        envs = jnp.arange(self.num_envs, dtype=np.uint32)
        keys: Any = words + jnp.stack([envs, 0 * envs], axis=1)
        state = self.tick.reset(keys, start, curriculum)
        nothing = Outcome(self.tick.xp.zeros(self.num_envs), *[state.done] * 3)
        return state, self._result(state, nothing, state.outputs)

    def _next(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        state, outcome, final = self.tick.step(state, action, AutoresetMode.SAME_STEP)
        return state, self._result(state, outcome, final)

    def _result(self, state: EnvState, outcome: Outcome, final: Outputs) -> Step:
        split = self.tick.perception.layout.split
        info = self.tick.info(final, outcome.diverged) | {"final_obs": split(final.obs)}
        return Step._make([split(state.outputs.obs), *outcome[:3], info])
