"""The stand-in for a model where there are no commands: every joint keeps its speed."""

from typing import Any

import numpy as np

from holdstep.estimators.base import Setup
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Advance, Fields
from holdstep.physics.manifold import Manifold


class Coasting:
    """It has the `start`, `advance` and `derive` of an `Engine`. Its `sim` is the state."""

    state = slice(None)

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._engine = setup.needs_dynamics("Kinematics").engine
        self._positions = Manifold.of_joints(setup.model.jnt_type)
        self.space = self._engine.space

    def start(self, state: Array, ctrl: Array) -> Array:
        return state

    def advance(
        self, sim: Array, ctrl: Array, substeps: int, _: None, *, skip: Any = None, **__: Any
    ) -> Advance:
        setup = self._setup
        xp = setup.xp
        nq = setup.model.nq
        steps = np.arange(1, substeps + 1)[None]
        steps = steps if skip is None else xp.maximum(steps - skip[:, None], 0)
        rows = sim[:, None].repeat(substeps, axis=1)
        moved = setup.split(sim).qvel[:, None] * (steps * setup.clock.timestep)[..., None]
        states = xp.concatenate(
            [self._positions.plus(xp, rows[..., :nq], moved), rows[..., nq:]], axis=2
        )
        return Advance(states[:, -1], xp.zeros(len(sim), bool), {}, states, None)

    def derive(self, sim: Array, needs: tuple[str, ...], _: None) -> Fields:
        neutral = self._setup.rows(self._setup.neutral, len(sim))
        return self._engine.derive(self._engine.start(sim, neutral), needs)
