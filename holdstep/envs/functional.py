"""`make_functional`: the tick as pure JAX functions, for `jit`, `scan` and sharding."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode

from holdstep import checks
from holdstep.envs.registration import registered_keywords
from holdstep.envs.session import Session, checked_action, read_start
from holdstep.loop.config import Config
from holdstep.loop.tick import EnvState, Outcome, Outputs, Start, info_of
from holdstep.physics.arrays import Array
from holdstep.signals.random import seed_keys


class Step(NamedTuple):
    """Where an episode has ended, `obs` is the next one's first, and `info` is of the last tick."""

    obs: Array
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]  # as in the other interfaces, with "final_obs" for every env


def make_functional(
    env_id: str, num_envs: int = 1, backend: str = "mjx", **keywords: Any
) -> "FunctionalEnv":
    checks.choose("backend for make_functional", backend, ["mjx", "warp"])
    return FunctionalEnv(
        Config.from_keywords(**(registered_keywords(env_id) | keywords), backend=backend), num_envs
    )


class FunctionalEnv:
    """`reset` and `step` are each one compiled call. An episode restarts as it ends."""

    def __init__(self, config: Config, num_envs: int) -> None:
        session = Session(config, num_envs)
        self.num_envs, self.tick = session.num_envs, session.tick
        self.single_observation_space, self.single_action_space = session.spaces()
        self.model, self.dynamics = session.blueprint.model, self.tick.dynamics
        self.dt, self.substeps, self.backend = (
            self.dynamics.dt,
            self.dynamics.substeps,
            config.backend,
        )
        self._reset, self._step = map(self.tick.flow.compile, (self._first, self._next))

    def reset(self, key: Array, options: dict[str, Any] | None = None) -> tuple[EnvState, Step]:
        """Start from a JAX key or a seed. `jax.random.key(s)` gives the episodes of seed s."""
        if isinstance(key, int | np.integer):
            words = seed_keys(int(key), 1)[0]
        else:
            high, low = jax.random.key_data(key)[-2:]
            words = jnp.stack([low, high])
        return self._reset(words, read_start(self.tick, options, self.num_envs))

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        """Inside a compiled program nothing can raise, so a NaN action there ends as `diverged`."""
        shape = (len(state.keys), *self.single_action_space.shape)
        if not isinstance(action, jax.Array) or action.shape != shape:
            given = np.zeros(action.shape) if isinstance(action, jax.Array) else action
            action = jax.device_put(checked_action(given, shape))
        return self._step(state, action.astype(jnp.result_type(float)))

    def _first(self, words: Array, start: Start | None) -> tuple[EnvState, Step]:
        envs = jnp.arange(self.num_envs, dtype=np.uint32)
        state = self.tick.reset(words + jnp.stack([envs, 0 * envs], axis=1), start)
        return state, _step(
            state, Outcome(jnp.zeros(self.num_envs), *[state.done] * 3), state.outputs
        )

    def _next(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        state, outcome, final = self.tick.step(state, action, AutoresetMode.SAME_STEP)
        return state, _step(state, outcome, final)


def _step(state: EnvState, outcome: Outcome, final: Outputs) -> Step:
    info = info_of(final, outcome.diverged) | {"final_obs": final.obs}
    return Step(state.outputs.obs, outcome.reward, outcome.terminated, outcome.truncated, info)
