"""An env that is given as a function which makes it, with whatever wrappers the user has."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from holdstep import checks
from holdstep.envs.base import EnvBase
from holdstep.loop.config import COMMON_KEYWORDS, Config
from holdstep.storage.setups import NO_EFFECTS, EnvSetup

type Factory = Callable[[], gym.Env[Any, Any]]
type EnvSource = str | Factory  # an id, a factory, or a factory's "module:function"


def as_factory(env: object) -> Factory | None:
    """None for an id."""
    if isinstance(env, str):
        module, _, name = env.rpartition(":")
        found = getattr(checks.resolve(f"{module}:"), name, None) if module else None
        return found if callable(found) and not isinstance(found, type) else None
    if not callable(env):
        raise ValueError(f"env must be an id, or a function that makes one env, not {env!r}.")
    return env


def made_by(factory: Factory) -> gym.Env[Any, Any]:
    env = factory()
    if not isinstance(env, gym.Env):
        raise ValueError(f"An env factory must return one Gymnasium env, not {env!r}.")
    return env


@dataclass(frozen=True, kw_only=True)
class FactorySetup(EnvSetup):
    factory: Factory
    own: Config | None  # of the holdstep env under the wrappers, if it is one

    @classmethod
    def of(cls, factory: Factory, keywords: dict[str, Any]) -> FactorySetup:
        with contextlib.closing(made_by(factory)) as env:
            own = env.unwrapped.config if isinstance(env.unwrapped, EnvBase) else None
            name = env.spec.id if env.spec else type(env.unwrapped).__name__
        if own is not None and "sensors" in keywords:  # as for a run, they replace the whole loop
            keywords = NO_EFFECTS | keywords
        return cls(name, keywords, factory=factory, own=own)

    @property
    def is_foreign(self) -> bool:
        return self.own is None

    def config(self) -> Config:
        assert self.own is not None
        for name in self.keywords:
            checks.keyword("A factory's env", name, _LOOP_KEYWORDS)
        return self.own.replace(**self.keywords)


# What leaves the spaces alone, which the user's wrappers have seen already.
_LOOP_KEYWORDS = [name for name in COMMON_KEYWORDS if name not in ("history", "model")]
