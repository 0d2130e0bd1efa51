"""A tick with its current state: what the Gymnasium and SB3 shells have in common."""

import functools
from collections.abc import Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from holdstep import checks
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.config import Config
from holdstep.loop.footprint import check_fits
from holdstep.loop.tick import EnvState, Outcome, Outputs, Start, Tick
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.random import next_episode, seed_keys

Seed = int | Sequence[int | None] | None


class Session:
    """Checks users' input, runs the tick, and returns NumPy. Bad input changes nothing."""

    def __init__(
        self, config: Config, num_envs: int, mode: AutoresetMode = AutoresetMode.DISABLED
    ) -> None:
        self.num_envs, self.mode = checks.count("num_envs", num_envs), mode
        self.blueprint = Blueprint(config, self.num_envs)
        self.state: EnvState | None = None

    @functools.cached_property
    def tick(self) -> Tick:
        tick = Tick(self.blueprint)
        check_fits(tick, self.num_envs)
        return tick

    @functools.cached_property
    def _calls(self) -> tuple[Any, ...]:
        tick = self.tick
        step = functools.partial(tick.step, mode=self.mode)
        return tuple(tick.flow.compile(call) for call in (tick.reset, tick.restart, step))

    def spaces(self, observation_size: int | None = None) -> tuple[gym.spaces.Box, gym.spaces.Box]:
        """The observation space and the action space of one env."""
        low, high = (np.asarray(bound, np.float32) for bound in self.blueprint.task.action_bounds())
        size = observation_size or self.tick.perception.size
        return gym.spaces.Box(-np.inf, np.inf, (size,), np.float64), gym.spaces.Box(low, high)

    def reset(self, seed: Seed = None, options: dict[str, Any] | None = None) -> Outputs:
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        reset, restart, _ = self._calls
        start = read_start(self.tick, options, self.num_envs)
        keys = episode_keys(seed, self.num_envs, None if self.state is None else self.state.keys)
        if mask is None:
            self.state = reset(keys, start)
        else:
            mask = np.asarray(mask)
            if mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask!r}.")
            self.state = restart(self.current(), mask, keys, start)
        return self.tick.flow.to_host(self.current().outputs)

    def step(self, action: Array) -> tuple[Outputs, Outcome, Outputs]:
        """What is seen now, the outcome, and what was seen before any same-step reset."""
        self.state, outcome, final = self._calls[2](self.current(), action)
        return self.tick.flow.to_host(
            (
                self.current().outputs,
                outcome,
                final if self.mode is AutoresetMode.SAME_STEP else None,
            )
        )  # type: ignore[return-value]

    def current(self) -> EnvState:
        if self.state is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self.state

    def __getstate__(self) -> bytes:
        # Engines are rebuilt. A task may hold lambdas, which plain pickle refuses.
        state = tree_map(np.asarray, self.state)
        return bytes(cloudpickle.dumps((self.num_envs, self.mode, self.blueprint, state)))

    def __setstate__(self, stored: bytes) -> None:
        self.num_envs, self.mode, self.blueprint, self.state = cloudpickle.loads(stored)


def episode_keys(seed: Seed, n: int, last: Array | None) -> np.ndarray:
    """The keys for a reset. An env with no seed goes on from `last` to its next episode."""
    if last is None:
        return seed_keys(seed, n)
    following = next_episode(np.asarray(last))
    if seed is None:
        return following
    seeds = seed if isinstance(seed, Sequence | np.ndarray) else [seed]
    keys = seed_keys(seed, n)
    return np.where(np.array([one is None for one in seeds])[:, None], following, keys)


def checked_action(action: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(action, float)
    except (TypeError, ValueError):
        raise ValueError(f"The action must be numbers of shape {shape}, not {action!r}.") from None
    if array.shape != shape:
        raise ValueError(f"The action has shape {array.shape}, and must have shape {shape}.")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"The action is {array[where]} at index {where}. Every entry must be finite, with no "
            "NaN."
        )
    return array


def read_start(tick: Tick, options: dict[str, Any] | None, n: int) -> Start | None:
    """Reset options as (n, ...) arrays. Each may be given once for all envs."""
    if not options:
        return None
    model, xp = tick.blueprint.model, tick.xp
    sizes = {"qpos": model.nq, "qvel": model.nv, "act": model.na}
    if tick.perception.goal_size:
        sizes[tick.task.goal_option] = tick.perception.goal_size
    given = {}
    for name, value in options.items():
        size = sizes[checks.choose("reset option", name, sizes)]
        traced = xp is not np and hasattr(value, "aval")
        array = value if traced else np.asarray(value, float)
        if array.shape not in ((size,), (n, size)):
            raise ValueError(
                f"The reset option {name!r} has shape {array.shape}, and must have ({size},) or "
                f"({n}, {size})."
            )
        if not (traced or np.isfinite(array).all()):
            raise ValueError(f"The reset option {name!r} must be finite, not {array}.")
        if name == "qpos" and not traced:
            for start in tick.engine.space.quats:
                if not array[..., start : start + 4].any(axis=-1).all():
                    raise ValueError(
                        f"The quaternion at qpos[{start}:{start + 4}] is zero. No rotation is (1, "
                        "0, 0, 0)."
                    )
        given[name if name in Start._fields else "goal"] = xp.zeros((n, size)) + array
    return Start(**given)
