"""An optimal control problem, as the planners see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.model import ctrl_bounds

# cost(before, after, ctrl, goal) -> (m,), over m rows of states (qpos, qvel, act) a tick apart.
Cost = Callable[[Array, Array, Array, Array], Array]
FAILED = 1e12  # the cost of a rollout that diverged


class Plan(NamedTuple):
    """Controls, the states that they lead to, and their cost."""

    states: Array  # (n, ticks + 1, nq + nv + na)
    ctrl: Array  # (n, ticks, nu)
    cost: Array  # (n,)


@dataclass(frozen=True)
class Problem:
    """Minimise the sum of `cost` over the ticks of `dynamics`, with `ctrl` inside `bounds`."""

    dynamics: Dynamics
    cost: Cost
    bounds: tuple[Array, Array] | None = None  # the model's own if None

    def __post_init__(self) -> None:
        if self.dynamics.engine.xp is not np:
            raise ValueError(f"The planners run on 'cpu' or 'simd', not {self.dynamics.backend!r}.")

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lowest and the highest `ctrl`."""
        return self.bounds or ctrl_bounds(self.dynamics.model)

    def batch(self, start: Array, ctrl: Array, goal: Array | None) -> tuple[Array, Array, Array]:
        """A planner's arguments, checked, with a batch axis on each."""
        model = self.dynamics.model
        size = self.dynamics.engine.space.size
        start = np.atleast_2d(np.asarray(start, float))
        ctrl = np.asarray(ctrl, float)
        if start.shape[1] != size or ctrl.ndim < 2 or ctrl.shape[-1] != model.nu:
            raise ValueError(
                f"start must be (n, {size}) and ctrl (n, ticks, {model.nu}), not {start.shape} "
                f"and {ctrl.shape}."
            )
        ctrl = np.clip(np.broadcast_to(ctrl, (len(start), *ctrl.shape[-2:])), *self.limits)
        return start, ctrl, np.zeros((len(start), 0)) if goal is None else np.atleast_2d(goal)

    def rollout(self, start: Array, ctrl: Array, goal: Array) -> Plan:
        """The plan of `ctrl` (n, ticks, nu) from the states `start`."""
        engine = self.dynamics.engine
        substeps = self.dynamics.substeps
        run = engine.advance(
            engine.start(start, ctrl[:, 0]),
            ctrl.repeat(substeps, axis=1),
            substeps * ctrl.shape[1],
            states=True,
        )
        trace = cast(Array, run.states)
        return self.priced(
            np.concatenate([start[:, None], trace[:, substeps - 1 :: substeps]], axis=1),
            ctrl,
            goal,
            run.diverged,
        )

    def priced(self, states: Array, ctrl: Array, goal: Array, diverged: Array) -> Plan:
        """The plan of these states and controls, with its cost."""
        n, ticks = ctrl.shape[:2]
        before, after, held = (
            x.reshape(n * ticks, -1) for x in (states[:, :-1], states[:, 1:], ctrl)
        )
        cost = (
            self.cost(before, after, held, goal.repeat(ticks, axis=0)).reshape(n, ticks).sum(axis=1)
        )
        return Plan(states, ctrl, np.where(diverged, FAILED, cost))


def cheapest(plans: Plan, n: int) -> Plan:
    """The best of each env's plans, which are adjacent rows."""
    costs = plans.cost.reshape(n, -1)
    rows = costs.shape[1] * np.arange(n) + costs.argmin(axis=1)
    return Plan(*(x[rows] for x in plans))
