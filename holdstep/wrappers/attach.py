"""Putting an effect on an env: by rebuilding a holdstep env, or by running a stage over another."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from holdstep import checks
from holdstep.envs.base import EnvBase
from holdstep.envs.session import Seed, Session, checked_action, episode_keys
from holdstep.physics.arrays import HOST, Array
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, next_episode
from holdstep.wrappers.effects import Effect
from holdstep.wrappers.stages import Signal, Site

# What `gym.make` itself adds. These change neither observations nor actions.
_TRANSPARENT = (
    wrappers.PassiveEnvChecker,
    wrappers.OrderEnforcing,
    wrappers.TimeLimit,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    Effect,
)


def rebuilt(env: Any, effect: Effect) -> Any:
    """A copy of the stack `env`, around a new holdstep env that has `effect` too."""
    twin = object.__new__(type(env))
    vars(twin).update(
        {
            key: list(v) if isinstance(v, list) else v
            for key, v in vars(env).items()
            if key != "_viewer"
        }
    )
    if isinstance(env, EnvBase):
        twin.session = Session(effect.configure(env.config), env.session.num_envs, env.session.mode)
    elif isinstance(env, _TRANSPARENT):
        twin.env = rebuilt(vars(env)["env"], effect)
    else:
        raise ValueError(
            f"{type(effect).__name__} acts between a holdstep env's substeps, so "
            f"{type(env).__name__} cannot lie under it. Move {type(env).__name__} outside."
        )
    return twin


def _stack(env: Any) -> Iterator[Any]:
    yield env
    if env is not env.unwrapped:
        yield from _stack(env.env)


def tick_seconds(env: Any) -> float:
    """A foreign env's `dt`, or the `tau` of Gymnasium's classic tasks."""
    core = env.unwrapped
    for name in ("dt", "tau"):
        with contextlib.suppress(AttributeError):
            if isinstance(core, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
                # Asking a worker for an attribute that it lacks would end it.
                if core.call("has_wrapper_attr", name)[0]:
                    return float(core.get_attr(name)[0])
            else:
                return float(getattr(core, name))
    raise ValueError(
        f"Delays are in seconds, and {type(core).__name__} has no dt. Give the wrapper dt=, the "
        "seconds of one step."
    )


class Foreign:
    """A stage with its state, over a batch of foreign envs. A single env is a batch of one."""

    def __init__(
        self,
        env: Any,
        effect: Effect,
        dt: float | None,
        spaces: tuple[gym.Space[Any], gym.Space[Any]],
    ) -> None:
        self.space, self.action_space = spaces
        if not isinstance(self.space, gym.spaces.Box):
            raise ValueError(
                f"{type(effect).__name__} needs a Box observation space, not {self.space}."
            )
        size = self.space.low.size
        inner = [layer.foreign.stage.site for layer in _stack(env) if isinstance(layer, Effect)]  # type: ignore[attr-defined]
        if dt is None:
            dt = inner[0].clock.dt if inner else tick_seconds(env)
        clock, horizon = (
            Clock(checks.positive("dt", dt), 1),
            getattr(env.spec, "max_episode_steps", None),
        )
        site = Site(
            clock, horizon, Purpose.WRAPPER + 2 * len(inner), np.zeros(size, int), np.zeros(size)
        )
        self._inherits = bool(inner) and len(inner[0].groups) == size
        if self._inherits:
            site = site._replace(groups=inner[0].groups, noise=inner[0].noise)
        self.stage = effect.stage(site, self.action_space)
        if not (self.stage.keeps_bounds and self.space.dtype and self.space.dtype.kind == "f"):
            self.space = gym.spaces.Box(
                -np.inf, np.inf, self.space.shape, np.result_type(self.space.dtype, np.float32).type
            )
        self.keys: Array = None

    def signal(self, obs: Array, info: dict[str, Any], n: int) -> Signal:
        value = np.array(obs, float).reshape(n, -1)
        return Signal(
            value, np.reshape(info["age"], (n, -1)) if self._inherits else np.zeros(value.shape)
        )

    def reset(self, signal: Signal, seed: Seed, mask: Array = None) -> None:
        keys = episode_keys(seed, len(signal.value), self.keys)
        if mask is None:
            self.keys, self.ticks = keys, np.zeros(len(keys), np.int32)
            self.state, self.shown = self.stage.init(keys, signal)
        else:
            self.restart(signal, mask, keys)

    def restart(self, signal: Signal, mask: Array, keys: Array = None) -> None:
        if mask.any():
            self.keys = np.where(
                mask[:, None], next_episode(self.keys) if keys is None else keys, self.keys
            )
            self.ticks = np.where(mask, 0, self.ticks)
            self.state, self.shown = HOST.masked(
                mask,
                lambda given: self.stage.init(*given),
                (self.keys, signal),
                (self.state, self.shown),
            )

    def command(self, action: Any, lead: tuple[int, ...]) -> Any:
        if self.keys is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        if not self.stage.commands:
            return action
        shape = (*lead, *(self.action_space.shape or ()))
        flat = checked_action(action, shape).reshape(len(self.keys), -1)
        self.state, acting = self.stage.command(self.state, self.keys, self.ticks + 1, flat)
        kind = getattr(action, "dtype", self.action_space.dtype)
        return acting.reshape(shape).astype(kind)

    def update(self, signal: Signal) -> None:
        self.ticks = self.ticks + 1
        self.state, self.shown = self.stage.update(self.state, self.keys, self.ticks, signal)

    def output(self, lead: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The observation, and the age of each of its entries."""
        shape = (*lead, *(self.space.shape or ()))
        return self.shown.value.reshape(shape).astype(self.space.dtype), self.shown.age.reshape(
            shape
        ).copy()
