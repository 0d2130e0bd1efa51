"""Making Gymnasium's specs, `make` and `make_vec` work for an env that owns its length.

An episode's length is in seconds, so it follows `control_hz`, and a native batch cannot be wrapped
env by env. Gymnasium has a place for neither, and these three pieces bridge that.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from holdstep.loop.blueprint import FOREVER
from holdstep.loop.config import ENDLESS
from holdstep.loop.plain import for_spec

FIT_TIME_LIMIT = WrapperSpec("FitTimeLimit", "holdstep.envs.specs:fit_time_limit", {})


class OwnLength(int):
    """A `max_episode_steps` that no user asked for. It gives way to the env's own length."""


def fit_time_limit(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """`gym.make` calls this last. It alone sees `max_episode_steps`, as the `TimeLimit` on top."""
    core: Any = env.unwrapped
    if isinstance(env, gym.wrappers.TimeLimit):
        asked = env._max_episode_steps
        env = env.env
    else:
        # An id that is registered with a length has no TimeLimit only if it was asked to have none.
        registered = gym.registry.get(core.spec.id, core.spec).max_episode_steps
        asked = OwnLength() if registered is None else ENDLESS
    if not isinstance(asked, OwnLength):
        core.session = core.session.with_config(core.config.replace(max_episode_steps=asked))
    steer(core.spec, for_spec)
    steps = core.session.blueprint.horizon
    if steps == FOREVER:
        return env
    core.spec.max_episode_steps = type(asked)(steps)
    return gym.wrappers.TimeLimit(env, core.spec.max_episode_steps)


class Keywords(dict[str, Any]):
    """A spec's keywords, which steer `gym.make_vec`.

    That refuses `wrappers`, `vector_kwargs` and `additional_wrappers` for a native batch. But it
    first offers each of its arguments to `pop`, on its own copy of the spec.
    """

    spec: EnvSpec

    def pop(self, key: str, *default: Any) -> Any:
        value = super().pop(key, *default)
        if key == "vectorization_mode":
            self._native = getattr(value, "value", value) in (None, "vector_entry_point")
        elif key == "vector_kwargs":
            value = self._vector_kwargs = dict(value)
        elif key == "wrappers" and self._native:
            if len(value) or len(self.spec.additional_wrappers) > 1:
                self.spec.vector_entry_point = None  # so it makes single envs, as for a -v5 id
            else:
                self.spec.additional_wrappers = ()
                self.update(self._vector_kwargs)
                self._vector_kwargs.clear()
        return value


def steer(spec: EnvSpec, write: Callable[[Any], Any] = lambda value: value) -> EnvSpec:
    """Give `spec` the pieces above. `write` gives each keyword's form."""
    keywords = Keywords({name: write(value) for name, value in spec.kwargs.items()})
    keywords.spec = spec
    spec.kwargs = keywords
    spec.additional_wrappers = (FIT_TIME_LIMIT,)
    return spec
