"""Noticing what a user changes from outside: the model, the task's attributes, or `data`."""

import copy
from collections.abc import Hashable

import mujoco
import numpy as np

from holdstep.loop.blueprint import Blueprint
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields, integration_state, set_integration_state
from holdstep.physics.fingerprints import ModelFingerprint, fingerprint
from holdstep.physics.keyframes import keyframe_data
from holdstep.signals.random import Purpose, Rng, seed_keys


class Edits:
    """Whether the model or the task differs from when this was made."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._model_now = ModelFingerprint(blueprint.model)
        self._model = self._model_now()
        self._task = self._task_now()

    def of_model(self) -> bool:
        return self._model_now() != self._model

    def of_task(self) -> bool:
        """Asking accepts the change."""
        earlier = self._task
        self._task = self._task_now()
        return self._task != earlier

    def _task_now(self) -> Hashable:
        blueprint = self._blueprint
        task = blueprint.task
        if not (blueprint.is_on_device and blueprint.hooks.guarded):
            return fingerprint(vars(task))
        # A compiled program has frozen whatever the hooks read, such as a module's variable.
        curriculum = {name: value[None] for name, value in blueprint.curriculum.items()}
        drawn = blueprint.hooks("reset", Rng(np, seed_keys(0, 1), Purpose.START, None, curriculum))
        return fingerprint([vars(task), vars(type(task)), drawn], depth=5)


class ModelCopy:
    """A copy of a model that knows whether it has been written to."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = copy.copy(model)
        self._fingerprint = ModelFingerprint(self.model)
        self._first = self._fingerprint()

    def is_edited(self) -> bool:
        return self._fingerprint() != self._first


class DataMirror:
    """An `MjData` that shows one env, and that the user may write to, as in Gymnasium."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self.data = keyframe_data(blueprint.model, blueprint.task.keyframe)
        self.show(integration_state(blueprint.model, self.data), None)

    def show(self, sim: Array, params: Fields | None) -> None:
        model = self._blueprint.model
        if params:
            model = copy.copy(model)
            for name, values in params.items():
                getattr(model, name)[:] = values
            mujoco.mj_setConst(model, self.data)
        set_integration_state(model, self.data, sim)
        mujoco.mj_forward(model, self.data)
        mujoco.mj_rnePostConstraint(model, self.data)
        self._shown = integration_state(model, self.data)

    def edited(self) -> np.ndarray | None:
        """The integration state, if it was written to since `show`."""
        state = integration_state(self._blueprint.model, self.data)
        return None if state.tobytes() == self._shown.tobytes() else state
