"""A tick with its current state: what the Gymnasium and SB3 shells have in common."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.edits import DataMirror, Edits, ModelCopy
from holdstep.envs.pictures import Pictures, as_parts
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.config import Config
from holdstep.loop.footprint import check_fits
from holdstep.loop.runner import Patience, Runner
from holdstep.loop.state import EnvState, Outcome, Outputs, Start
from holdstep.loop.tick import Tick
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.random import next_episode, seed_keys

if TYPE_CHECKING:
    from holdstep.envs.rendering import Viewer

Seed = int | Sequence[int | None] | None


class Session:
    """Checks users' input, runs the tick, and returns NumPy. Bad input changes nothing.

    The next call may overwrite `state`, and what `reset` and `step` have returned.
    """

    def __init__(
        self, config: Config, num_envs: int, mode: AutoresetMode = AutoresetMode.DISABLED
    ) -> None:
        num_envs = checks.count("num_envs", num_envs)
        blueprint = Blueprint(config, num_envs)
        self._open(blueprint, num_envs, mode, None, {}, Patience(blueprint))

    def _open(
        self,
        blueprint: Blueprint,
        num_envs: int,
        mode: AutoresetMode,
        state: EnvState | None,
        curriculum: dict[str, Array],
        patience: Patience,
    ) -> None:
        self._patience = patience
        self._is_on_device = blueprint.is_on_device
        self.blueprint = blueprint
        self.num_envs = num_envs
        self.mode = mode
        self.state = state
        self._curriculum = curriculum  # what has been set since the env was made
        self._edits: Edits | None = None
        self._mirrors: dict[int, DataMirror] = {}
        self._shown: ModelCopy | None = None
        if blueprint.hooks.guarded:
            self.watch()

    def __getstate__(self) -> bytes:
        # Engines are rebuilt. A task may hold lambdas, which plain pickle refuses.
        self.follow_edits()
        state = tree_map(np.asarray, self.state)
        parts = self.blueprint, self.num_envs, self.mode, state, self._curriculum, self._patience
        return bytes(cloudpickle.dumps(parts))

    def __setstate__(self, stored: bytes) -> None:
        self._open(*cloudpickle.loads(stored))

    def with_config(self, config: Config) -> Session:
        """A new session of other keywords, with this one's model, as edited, and curriculum."""
        self.follow_edits()
        session = Session(config, self.num_envs, self.mode)
        session._curriculum = self._curriculum
        if self.blueprint.is_edited:
            session.blueprint.model = copy.copy(self.blueprint.model)
            session._rebuild()
        return session

    @functools.cached_property
    def tick(self) -> Tick:
        tick = Tick(self.blueprint)
        check_fits(tick, self.num_envs)
        return tick

    @functools.cached_property
    def runner(self) -> Runner:
        return Runner(self.tick, self.mode, self._patience)

    @functools.cached_property
    def viewer(self) -> Viewer:
        from holdstep.envs.rendering import Viewer

        return Viewer(self.blueprint)

    @functools.cached_property
    def pictures(self) -> list[Pictures]:
        """Of each camera."""
        blueprint = self.blueprint
        found = [Pictures(blueprint.model, camera) for camera in blueprint.config.cameras]
        keys = [*as_parts(self.tick.perception.layout.space()), *(each.key for each in found)]
        sensors = [channel.name for channel in blueprint.channels]
        if taken := [p.key for p in found if keys.count(p.key) > 1 or p.key in sensors]:
            raise ValueError(f"The name {taken[0]!r} is taken. Give the Camera another key=.")
        return found

    def observation(self, outputs: Outputs, rows: int | slice | Array = slice(None)) -> Any:
        """A copy of these envs' observations, in the form of the observation space."""
        own = self.tick.perception.layout.split(outputs.obs[rows].copy())
        if not outputs.scenes:
            return own
        return as_parts(own) | {p.key: p.of(outputs.scenes[p.key], rows) for p in self.pictures}

    def close(self) -> None:
        """End the threads and the window. Any later use starts them again."""
        for name in ("tick", "runner", "viewer"):
            if name in vars(self):
                getattr(self, name).close()
        vars(self).pop("viewer", None)
        for pictures in vars(self).pop("pictures", ()):
            pictures.close()

    def spaces(self) -> tuple[gym.Space[Any], gym.spaces.Box]:
        """The observation space and the action space of one env."""
        low, high = (np.asarray(bound, np.float32) for bound in self.blueprint.task.action_bounds())
        space = self.tick.perception.layout.space()
        if self.pictures:
            space = gym.spaces.Dict(
                [*as_parts(space).items(), *((p.key, p.space) for p in self.pictures)]
            )
        return space, gym.spaces.Box(low, high)

    def reset(self, seed: Seed = None, options: dict[str, Any] | None = None) -> Outputs:
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        self.follow_edits()
        start = read_start(self.tick, options, self.num_envs)
        keys = episode_keys(seed, self.num_envs, None if self.state is None else self.state.keys)
        if mask is None:
            self.state = self.runner.reset(keys, start, self.curriculum)
        else:
            mask = np.asarray(mask)
            if mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask!r}.")
            self.state = self.runner.restart(self.current(), mask, keys, start)
        self._show_in_mirrors()
        return self.tick.flow.to_host(self.current().outputs)

    def step(self, action: Array) -> tuple[Outputs, Outcome, Outputs]:
        """The outputs now, the outcome, and the outputs before any same-step reset."""
        self.follow_edits()
        before = self.current()
        after, outcome, final = self.runner.step(before, action)
        shown = after.outputs, outcome, final
        if self._is_on_device:
            shown = self._on_host(*shown)
            if shown[1].diverged.any():
                substeps = self.blueprint.clock.substeps
                self.tick.engine.explain_divergence(before.sim, substeps, before.params)
        self.state = after
        if self._mirrors:
            self._show_in_mirrors()
        return shown

    def _on_host(
        self, outputs: Outputs, outcome: Outcome, final: Outputs
    ) -> tuple[Outputs, Outcome, Outputs]:
        """In one transfer. Only a same-step reset gives `final` outputs that are ever read."""
        if self.mode is AutoresetMode.SAME_STEP:
            return self.tick.flow.to_host((outputs, outcome, final))
        outputs, outcome = self.tick.flow.to_host((outputs, outcome))
        return outputs, outcome, outputs

    def current(self) -> EnvState:
        if self.state is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self.state

    @property
    def curriculum(self) -> dict[str, Array]:
        """Each value, with one row for each env."""
        first = self.blueprint.checked_curriculum(self.blueprint.curriculum, self.num_envs)
        return first | self._curriculum

    def set_curriculum(self, values: Mapping[str, ArrayLike], rows: int | slice) -> None:
        """From the next step on, for one env or for all."""
        changed = self.blueprint.checked_curriculum(values, self.num_envs * (rows == slice(None)))
        curriculum = tree_map(np.array, self.curriculum)
        for name, value in changed.items():
            curriculum[name][rows] = value
        self._curriculum = curriculum
        if self.state is not None:
            self.state = self.state._replace(curriculum=tree_map(self.tick.xp.asarray, curriculum))

    def watch(self) -> None:
        """The model or the task is about to be handed out, so look for edits from now on."""
        self._edits = self._edits or Edits(self.blueprint)

    def model_to_read(self) -> mujoco.MjModel:
        """A copy, for which an edit raises an error at the next step."""
        self.follow_edits()
        self._shown = self._shown or ModelCopy(self.blueprint.model)
        return self._shown.model

    def data(self, i: int) -> mujoco.MjData:
        """The `MjData` that follows env i from now on."""
        if i not in self._mirrors:
            self.follow_edits()
            self._mirrors[i] = DataMirror(self.blueprint)
            self._show_in_mirrors()
        return self._mirrors[i].data

    def follow_edits(self) -> None:
        """Take in what the user has changed in the model, the task or `data`."""
        if self._shown is not None and self._shown.is_edited():
            self._shown = None
            raise ValueError(
                "The model of one env was edited, and the envs of a native batch share one. Edit "
                "envs.unwrapped.model for all of them, or use randomize for a model each."
            )
        if self._edits is not None:
            if self._edits.of_model():
                self._rebuild()
            elif self._edits.of_task() and "tick" in vars(self):
                self.tick.reset_cache.clear()
                if self.blueprint.is_on_device:
                    self._drop_tick()
                self.runner.forget()
        if self._mirrors and self.state is not None:
            edited = {i: mirror.edited() for i, mirror in self._mirrors.items()}
            self.move({i: row for i, row in edited.items() if row is not None})

    def _rebuild(self) -> None:
        self.blueprint.follow_edits()
        self._edits = Edits(self.blueprint)
        self._shown = None
        self._drop_tick()

    def _drop_tick(self) -> None:
        if "runner" in vars(self):
            self.runner.forget()
        self.close()
        for name in ("tick", "runner"):
            vars(self).pop(name, None)

    def move(self, rows: dict[int, Array]) -> None:
        """Put envs at these integration states. One that has just been reset starts there."""
        if not rows:
            return
        state = self.current()
        sim = np.array(state.sim, float)
        for i, row in rows.items():
            sim[i, : len(row)] = checks.finite("The state that was set", row)
        fresh = np.isin(np.arange(self.num_envs), list(rows)) & (np.asarray(state.ticks) == 0)
        if fresh.any():
            goal = None if self.blueprint.task.goal_joints else state.goal
            start = Start(*self.tick.setup.split(sim[:, self.tick.engine.state]), goal)
            state = self.runner.restart(state, fresh, state.keys, start)
        self.state = self.runner.moved_to(state, sim)
        self._show_in_mirrors()

    def _show_in_mirrors(self) -> None:
        if self.state is not None:
            for i, mirror in self._mirrors.items():
                mirror.show(*tree_map(lambda x: x[i], (self.state.sim, self.state.params)))  # noqa: B023

    def picture(self, i: int) -> np.ndarray:
        """Of env i, with a ghost where its estimate differs."""
        self.follow_edits()
        state = self.current()
        sim, ghost, goal = (
            np.asarray(rows[i], float)
            for rows in (state.sim, self.tick.estimate(state).qpos, state.goal)
        )
        return self.viewer.draw(sim, ghost, goal)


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


def read_start(tick: Tick, options: dict[str, Any] | None, n: int) -> Start | None:
    """Reset options as (n, ...) arrays. Each may be given once for all envs."""
    if not options:
        return None
    model = tick.blueprint.model
    xp = tick.xp
    sizes = {"qpos": model.nq, "qvel": model.nv, "act": model.na}
    if tick.perception.goal_size:
        sizes[tick.task.goal_option] = tick.perception.goal_size
    given = {}
    for name, value in options.items():
        size = sizes[checks.choose("reset option", name, sizes)]
        traced = xp is not np and hasattr(value, "aval")
        array = value if traced else checks.finite(f"The reset option {name!r}", value)
        if array.shape not in ((size,), (n, size)):
            raise ValueError(
                f"The reset option {name!r} has shape {array.shape}, and must have ({size},) or "
                f"({n}, {size})."
            )
        if name == "qpos" and not traced:
            for start in tick.engine.space.quats:
                if not array[..., start : start + 4].any(axis=-1).all():
                    raise ValueError(
                        f"The quaternion at qpos[{start}:{start + 4}] is zero. No rotation is (1, "
                        "0, 0, 0)."
                    )
        given[name if name in Start._fields else "goal"] = xp.zeros((n, size)) + array
    return Start(**given)
