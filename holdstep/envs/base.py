"""The attributes that every stateful interface offers."""

import functools
from typing import TYPE_CHECKING, Any

import cloudpickle
import mujoco
import numpy as np

from holdstep.envs.session import Session
from holdstep.estimators.base import Estimate
from holdstep.estimators.ekf import Ekf
from holdstep.loop.config import Config
from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.dynamics import Dynamics
from holdstep.tasks.base import Task

if TYPE_CHECKING:
    from holdstep.envs.rendering import Viewer


class EnvBase:
    """A mixin over a `Session`. Reading any of this advances nothing."""

    session: Session
    _rows: Any = slice(None)  # a single env drops the batch axis

    @property
    def config(self) -> Config:
        return self.session.blueprint.config

    @property
    def task(self) -> Task:
        return self.session.blueprint.task

    @property
    def model(self) -> mujoco.MjModel:
        """The nominal model. Editing it has no effect on the simulation."""
        return self.session.blueprint.model

    @property
    def dt(self) -> float:
        return self.session.blueprint.clock.dt

    @property
    def substeps(self) -> int:
        return self.session.blueprint.clock.substeps

    @property
    def backend(self) -> str:
        return self.session.blueprint.backend

    @property
    def dynamics(self) -> Dynamics:
        return self.session.tick.dynamics

    @property
    def estimate(self) -> Estimate:
        """The (qpos, qvel, act) that the last observation was built from."""
        return self._copy(self.session.tick.estimate(self.session.current()))

    @property
    def goal(self) -> Array:
        return self._copy(self.session.current().goal)

    @property
    def parameters(self) -> dict[str, Array]:
        """The model fields that `randomize` drew for this episode."""
        return self._copy(self.session.current().params or {})

    @property
    def covariance(self) -> Array:
        """The covariance of `estimate`, over (position tangent, qvel, act)."""
        tick, perceived = self.session.tick, self.session.current().perceived
        estimator = tick.blueprint.estimator
        if not isinstance(estimator, Ekf) or perceived is None:
            raise AttributeError("Only the estimators kalman and ekf have a covariance.")
        return self._copy(estimator.covariance(tick.setup, perceived.belief))

    def _copy(self, tree: Any) -> Any:
        return tree_map(lambda x: np.array(x[self._rows], float), tree)

    @functools.cached_property
    def _viewer(self) -> "Viewer":
        from holdstep.envs.rendering import Viewer

        return Viewer(self.session.blueprint)

    def _frames(self, count: int) -> list[np.ndarray]:
        """Pictures of the first `count` envs; a "human" window shows the first."""
        state = self.session.current()
        truth, ghost = (
            np.asarray(state.outputs.qpos),
            np.asarray(self.session.tick.estimate(state).qpos),
        )
        goals = np.asarray(state.goal)
        frames = [self._viewer.draw(truth[i], ghost[i], goals[i]) for i in range(count)]
        if self.config.render_mode == "human":
            self._viewer.show(frames[0])
        return frames

    def _close_viewer(self) -> None:
        if viewer := self.__dict__.pop("_viewer", None):
            viewer.close()

    def __getstate__(self) -> Any:
        # The spec's keywords may hold lambdas.
        return cloudpickle.dumps({k: v for k, v in self.__dict__.items() if k != "_viewer"})

    def __setstate__(self, stored: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(stored))
