"""`gym.make_vec`: a native vector env, in all three autoreset modes."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.base import EnvBase, Member
from holdstep.envs.session import Seed, Session
from holdstep.envs.specs import OwnLength, steer
from holdstep.loop.blueprint import FOREVER
from holdstep.loop.config import RENDER_MODES, Config
from holdstep.loop.plain import for_spec
from holdstep.tasks.base import Task

# Gymnasium's arguments for its own vector envs and checker, which mean nothing to a native batch.
_IDLE = ("copy", "observation_mode", "disable_env_checker", "shared_memory", "context", "daemon")


class HoldstepVectorEnv(EnvBase, gym.vector.VectorEnv[Any, np.ndarray, np.ndarray]):
    """A batch of envs. Make it with `gym.make_vec`, or with `holdstep.make` and `num_envs`."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}
    _spec: EnvSpec | None = None

    def __init__(
        self,
        task: type[Task] | str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            autoreset_mode = AutoresetMode(
                checks.choose("autoreset_mode", autoreset_mode, [m.value for m in AutoresetMode])
            )
        config = Config.from_keywords(task, **_without_defaults(keywords))
        self.session = Session(config, num_envs, autoreset_mode)
        self.num_envs = self.session.num_envs
        self.autoreset_mode = autoreset_mode
        self.render_mode = config.render_mode
        self.single_observation_space, self.single_action_space = self.session.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {
            **self.metadata,
            "autoreset_mode": autoreset_mode,
            "render_fps": round(1 / self.dt),
        }

    @property
    def spec(self) -> EnvSpec | None:
        """What `gym.make_vec` builds this batch again from."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            steps = self.session.blueprint.horizon
            spec.max_episode_steps = None if steps == FOREVER else OwnLength(steps)
            spec.kwargs = _without_defaults(spec.kwargs)
            steer(spec, for_spec)
        self._spec = spec

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start all envs, or those in `options["reset_mask"]`. Env i is seeded `seed + i`."""
        outputs = self.session.reset(seed, options)
        if isinstance(seed, int):
            super().reset(seed=seed)
        everyone = np.ones(self.num_envs, bool)
        mask = np.array((options or {}).get("reset_mask", everyone))
        info = self.session.tick.info(outputs, ~everyone)
        return self.session.observation(outputs), _with_masks(info, mask)

    def step(
        self, actions: ArrayLike
    ) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """One tick of every env, with the resets that `autoreset_mode` asks for."""
        actions = checks.action(actions, self.action_space.shape or ())
        outputs, (reward, terminated, truncated, diverged), final = self.session.step(actions)
        tick = self.session.tick
        info = _with_masks(tick.info(outputs, diverged), np.ones(self.num_envs, bool))
        done = terminated | truncated
        if self.autoreset_mode is AutoresetMode.SAME_STEP and done.any():
            final_obs = np.full(self.num_envs, None, object)
            for i in done.nonzero()[0].tolist():
                final_obs[i] = self.session.observation(final, i)
            info |= {
                "final_obs": final_obs,
                "_final_obs": done,
                "final_info": _with_masks(tick.info(final, diverged), done),
                "_final_info": done,
            }
        if self.render_mode == "human":
            self.render()
        return (
            self.session.observation(outputs),
            reward.copy(),
            terminated.copy(),
            truncated.copy(),
            info,
        )

    def render(self) -> Any:
        """A picture of each env in "rgb_array" mode. In "human" mode a window shows the first."""
        if self.render_mode == "human":
            self._draw(1)
        return tuple(self._draw(self.num_envs)) if self.render_mode == "rgb_array" else None

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's method `name` called, or its attribute, as in Gymnasium's vector envs."""
        members = (getattr(Member(self, i), name) for i in range(self.num_envs))
        return tuple(member(*args, **kwargs) if callable(member) else member for member in members)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each env's attribute `name`."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set "curriculum" to one dict for all envs, or to a list with one for each."""
        each = values if isinstance(values, Sequence) else [values] * self.num_envs
        if len(each) != self.num_envs:
            raise ValueError(f"Give one value, or {self.num_envs} of them, not {len(each)}.")
        for i, value in enumerate(each):
            Member(self, i).assign(name, value)

    def close_extras(self, **kwargs: Any) -> None:
        self.session.close()


def _without_defaults(keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in keywords.items()
        if name not in _IDLE and not isinstance(value, OwnLength)
    }


def _with_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """A copy of `info` in Gymnasium's form, where `_key` says which envs have `key`."""
    masked = {}
    for key, value in info.items():
        masked[key] = _with_masks(value, mask) if type(value) is dict else value.copy()
        masked[f"_{key}"] = mask
    return masked
