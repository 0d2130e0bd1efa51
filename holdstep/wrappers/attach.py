"""Putting an effect on an env: by rebuilding a holdstep env, or by running a stage over another."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from holdstep import checks
from holdstep.envs.base import EnvBase
from holdstep.envs.session import Seed, episode_keys
from holdstep.physics.arrays import HOST, Array
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, next_episode
from holdstep.wrappers.effects import Effect
from holdstep.wrappers.entries import Entries
from holdstep.wrappers.estimating import attribute_of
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
_OF_ENTRIES = ("groups", "noise", "timing", "measured")


def rebuilt(env: Any, effect: Effect) -> Any:
    """A copy of the stack `env`, around a new holdstep env that has `effect` too."""
    twin = object.__new__(type(env))
    vars(twin).update({key: list(v) if isinstance(v, list) else v for key, v in vars(env).items()})
    if isinstance(env, EnvBase):
        twin.session = env.session.with_config(effect.configure(env.config))
    elif isinstance(env, _TRANSPARENT):
        twin.env = rebuilt(vars(env)["env"], effect)
    else:
        raise ValueError(
            f"{type(effect).__name__} acts between a holdstep env's substeps, so "
            f"{type(env).__name__} cannot lie under it. Move {type(env).__name__} outside."
        )
    return twin


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, the outermost first."""
    yield env
    if env is not env.unwrapped:
        yield from layers(env.env)


def tick_seconds(env: Any) -> float:
    """A foreign env's `dt`, or the `tau` of Gymnasium's classic tasks."""
    core = env.unwrapped
    for name in ("dt", "tau"):
        if (value := attribute_of(env, name)) is not None:
            return float(value)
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
        space, self.action_space = spaces
        self._entries = entries = Entries(space)
        size = entries.layout.size
        inner = [layer.foreign.stage.site for layer in layers(env) if isinstance(layer, Effect)]  # type: ignore[attr-defined]
        if dt is None:
            dt = inner[0].clock.dt if inner else tick_seconds(env)
        site = Site(
            clock=Clock(checks.positive("dt", dt), 1),
            horizon=getattr(env.spec, "max_episode_steps", None),
            stream=Purpose.WRAPPER + 2 * len(inner),
            layout=entries.layout,
            whole=entries.whole,
            groups=np.zeros(size, int),
            noise=np.zeros(size),
            timing=np.zeros((size, 3)),
            measured=np.ones(size, bool),
            action_delay=inner[0].action_delay if inner else 0.0,
            env=env,
        )
        self._inherits = bool(inner) and inner[0].layout.shapes == entries.layout.shapes
        if self._inherits:
            site = site._replace(**{name: getattr(inner[0], name) for name in _OF_ENTRIES})
        self.stage = effect.stage(site, self.action_space)
        self.space = entries.space if self.stage.keeps_bounds else entries.unbounded()
        self.keys: Any = None

    def signal(self, obs: Any, info: dict[str, Any], n: int) -> Signal:
        """From an observation, or from a batch of n."""
        return Signal(self.flat(obs, n), self.ages(info, n))

    def flat(self, obs: Any, n: int) -> Array:
        return self._entries.flat(obs, n)

    def ages(self, info: dict[str, Any], n: int) -> Array:
        """Those that inner wrappers have given the entries."""
        return (
            self.flat(info["age"], n)
            if self._inherits
            else np.zeros((n, self._entries.layout.size))
        )

    def reset(self, signal: Signal, seed: Seed, mask: Array | None = None) -> None:
        keys = episode_keys(seed, len(signal.value), self.keys)
        if mask is None:
            self.keys = keys
            self.ticks = np.zeros(len(keys), np.int32)
            self.state, self.shown = self.stage.init(keys, signal)
        else:
            self.restart(signal, mask, keys)

    def restart(self, signal: Signal, mask: Array, keys: Array | None = None) -> None:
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
        flat = checks.action(action, shape).reshape(len(self.keys), -1)
        self.state, acting = self.stage.command(self.state, self.keys, self.ticks + 1, flat)
        kind = getattr(action, "dtype", self.action_space.dtype)
        return acting.reshape(shape).astype(kind)

    def update(self, signal: Signal) -> None:
        self.ticks = self.ticks + 1
        self.state, self.shown = self.stage.update(self.state, self.keys, self.ticks, signal)

    def output(self, true: Any, rows: int | slice = slice(None)) -> tuple[Any, Any]:
        """The observation that stands for `true`, and the age of each of its entries."""
        value, age = self.shown
        dt = self.stage.site.clock.dt
        # What is not interpolated is of the last whole tick.
        age = np.where(self._entries.whole, np.ceil(age / dt - 1e-6) * dt, age)
        return self._entries.observation(value[rows], true), self._entries.layout.split(age[rows])
