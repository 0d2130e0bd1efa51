"""The attributes that every stateful interface offers."""

from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.envs.session import Session
from holdstep.estimators.base import Estimate
from holdstep.loop.config import Config
from holdstep.physics.arrays import Array, as_numpy, tree_map
from holdstep.physics.dynamics import Dynamics
from holdstep.tasks.base import Task, defines


class _ReadOnly(dict[str, Array]):
    """A copy that refuses writes, since they would change nothing."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        super().__init__(values)
        for value in values.values():
            value.flags.writeable = False

    def __setitem__(self, *_: Any, **__: Any) -> None:
        raise TypeError("This is a copy. Change the curriculum with set_curriculum(name=value).")

    update = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class EnvBase:
    """A mixin over a `Session`. Reading any of this advances nothing.

    A batch gives arrays with a leading env axis, and one env gives them without.
    """

    session: Session
    _rows: Any = slice(None)

    @property
    def config(self) -> Config:
        """The keywords that the env was made with."""
        return self.session.blueprint.config

    @property
    def task(self) -> Task:
        """The task. What its hooks read of its attributes may be changed between steps."""
        self.session.watch()
        return self.session.blueprint.task

    @property
    def model(self) -> mujoco.MjModel:
        """The nominal model. An edit holds from the next step, for the plant and the estimator."""
        self.session.watch()
        return self.session.blueprint.model

    @property
    def dt(self) -> float:
        """Seconds in a tick."""
        return self.session.blueprint.clock.dt

    @property
    def substeps(self) -> int:
        """Physics steps in a tick."""
        return self.session.blueprint.clock.substeps

    @property
    def frame_skip(self) -> int:
        """Gymnasium's name for `substeps`."""
        return self.substeps

    @frame_skip.setter
    def frame_skip(self, _: int) -> None:
        raise AttributeError(
            "An env's rates are fixed. Give frame_skip or control_hz as you make it."
        )

    @property
    def init_qpos(self) -> np.ndarray:
        """The task's nominal qpos, about which the ports start."""
        return self.task.nominal_qpos

    @init_qpos.setter
    def init_qpos(self, qpos: ArrayLike) -> None:
        self.init_qpos[:] = checks.finite("init_qpos", qpos, self.init_qpos.shape)

    @property
    def init_qvel(self) -> np.ndarray:
        """The task's nominal qvel."""
        return self.task.nominal_qvel

    @init_qvel.setter
    def init_qvel(self, qvel: ArrayLike) -> None:
        self.init_qvel[:] = checks.finite("init_qvel", qvel, self.init_qvel.shape)

    @property
    def backend(self) -> str:
        """The backend in use, with "auto" resolved."""
        return self.session.blueprint.backend

    @property
    def dynamics(self) -> Dynamics:
        """The nominal model as pure functions."""
        self.session.follow_edits()
        return self.session.tick.dynamics

    @property
    def estimate(self) -> Estimate:
        """The (qpos, qvel, act) that the last observation was built from."""
        return self._copy(self.session.tick.estimate(self.session.current()))

    @property
    def goal(self) -> Array:
        """The goal that the last observation was built with."""
        return self._copy(self.session.current().goal)

    @property
    def memory(self) -> Any:
        """The controller's memory, if the task has one."""
        return self._copy(self.session.current().controller.memory)

    @property
    def referee(self) -> Any:
        """The referee's memory, if the task has one."""
        return self._copy(self.session.current().referee)

    @property
    def parameters(self) -> dict[str, Array]:
        """The model fields that `randomize` drew for this episode."""
        return self._copy(self.session.current().params or {})

    @property
    def covariance(self) -> Array:
        """The covariance of `estimate`, over (position tangent, qvel, act)."""
        tick = self.session.tick
        if not tick.estimator.has_covariance:
            raise AttributeError("Only the estimators kalman and ekf have a covariance.")
        belief = self.session.current().controller.belief
        return self._copy(tick.estimator.covariance(tick.setup, belief))

    @property
    def diagnostics(self) -> dict[str, Array]:
        """What else the estimator has learnt, by name, such as each joint's gain."""
        tick = self.session.tick
        belief = self.session.current().controller.belief
        return {} if belief is None else self._copy(tick.estimator.diagnostics(tick.setup, belief))

    @property
    def curriculum(self) -> Mapping[str, Array]:
        """The curriculum's values. They are read-only: change them with `set_curriculum`."""
        return _ReadOnly(self._copy(self.session.curriculum))

    @curriculum.setter
    def curriculum(self, values: Mapping[str, ArrayLike]) -> None:
        self.set_curriculum(**values)

    def set_curriculum(self, **values: ArrayLike) -> None:
        """Set values for all later steps and resets. A batch takes one, or one for each env."""
        self.session.set_curriculum(values, self._rows)

    @property
    def compute_reward(self) -> Callable[[ArrayLike, ArrayLike, Any], Array]:
        """A goal-conditioned task's reward for one pair of goals or for many, as HER asks for.

        Other tasks lack it, since SB3 takes any env that has one for goal-conditioned.
        """
        if not defines(self.session.blueprint.task, "compute_reward"):
            raise AttributeError("The task is not goal-conditioned: it has no compute_reward.")
        return self._goal_reward

    def _goal_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> Array:
        blueprint = self.session.blueprint
        goals = np.array(achieved_goal, float), np.array(desired_goal, float)
        shape = blueprint.signature.layout.shapes.get("achieved_goal", goals[0].shape[-1:])
        lead = goals[0].shape[: -len(shape)]
        reward = blueprint.hooks("compute_reward", *(g.reshape(-1, *shape) for g in goals), info)
        return (reward * blueprint.reward_scale).reshape(lead)[()]

    def _copy[Tree](self, tree: Tree) -> Tree:
        return tree_map(lambda x: as_numpy(np.array(x[self._rows])), tree)

    def _draw(self, count: int) -> list[np.ndarray]:
        """Pictures of the first `count` envs; a "human" window shows the first."""
        frames = [self.session.picture(i) for i in range(count)]
        if self.config.render_mode == "human":
            self.session.viewer.show(frames[0])
        return frames

    def __getstate__(self) -> Any:
        return cloudpickle.dumps(self.__dict__)  # the spec's keywords may hold lambdas

    def __setstate__(self, stored: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(stored))


class OneEnv(EnvBase):
    """One env, alone or of a batch, with the further members of Gymnasium's `MujocoEnv`."""

    _rows: int

    @property
    def data(self) -> mujoco.MjData:
        """The true state, kept up to date. A write to its state holds from the next step."""
        return self.session.data(self._rows)

    def state_vector(self) -> np.ndarray:
        """The true qpos and qvel, as one vector."""
        self.session.follow_edits()
        outputs = self.session.current().outputs
        return np.concatenate(self._copy((outputs.qpos, outputs.qvel)))

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        """Just after a reset, start from this state. Later, jump to it under the sensors' eyes."""
        session = self.session
        model = session.blueprint.model
        qpos = checks.finite("qpos", qpos, (model.nq,))
        qvel = checks.finite("qvel", qvel, (model.nv,))
        if session.state is None:
            session.reset()
        session.follow_edits()
        sim = np.array(session.current().sim[self._rows], float)
        sim[session.tick.engine.qpos] = qpos
        sim[session.tick.engine.qvel] = qvel
        session.move({self._rows: sim})

    def _get_obs(self) -> Any:
        """The present observation, which scripts for Gymnasium ask for after `set_state`."""
        self.session.follow_edits()
        return self.session.observation(
            self.session.tick.flow.to_host(self.session.current().outputs), self._rows
        )

    def render(self) -> Any:
        """A (height, width, 3) picture in "rgb_array" mode. In "human" mode it goes to a window."""
        if self.config.render_mode == "rgb_array":
            return self.session.picture(self._rows)
        if self.config.render_mode == "human" and not self._rows:
            self._draw(1)
        return None


class Member(OneEnv):
    """Env i of a batch, as `get_attr`, `call` and `env_method` reach it."""

    def __init__(self, batch: EnvBase, i: int) -> None:
        self.session = batch.session
        self._batch = batch
        self._rows = i

    @property
    def model(self) -> mujoco.MjModel:
        """To read. The batch has one model, so an edit that is meant for this env is refused."""
        return self.session.model_to_read() if self.session.num_envs > 1 else super().model

    def __getattr__(self, name: str) -> Any:
        if name in ("observation_space", "action_space"):
            return self.session.spaces()[name == "action_space"]
        if name in ("reset", "step", "close"):
            raise AttributeError(f"Cannot {name} single envs: this is one native batch.")
        if hasattr(OneEnv, name):  # it is here because the property has raised
            return getattr(OneEnv, name).fget(self)
        return getattr(self._batch, name)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name)

    def assign(self, name: str, value: Any) -> None:
        if name != "curriculum":
            raise AttributeError(
                f"Cannot set {name!r} on the envs of a native batch. Pass it as a keyword when you "
                "make them, or put it in the task's curriculum."
            )
        self.curriculum = value
