"""From packets to an observation. This is all that runs on the robot, and it never sees truth."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep.estimators.base import Estimate, Setup
from holdstep.estimators.truth import Truth
from holdstep.loop.blueprint import Blueprint
from holdstep.physics.arrays import Array
from holdstep.physics.engine import DERIVED, Fields
from holdstep.physics.manifold import joint_indices
from holdstep.signals.commands import Commands
from holdstep.signals.random import Purpose, Rng, seed_keys
from holdstep.signals.sensing import Readings
from holdstep.tasks.base import Task, View


class PerceptionState(NamedTuple):
    belief: Any  # the estimator's state
    commands: Commands | None  # kept only if the observation has a force in it
    estimate: Estimate


class Perception:
    """The estimator, the task's `observe` on its estimate, and the history."""

    def __init__(self, blueprint: Blueprint, setup: Setup) -> None:
        self.task, self.setup, self.xp = blueprint.task, setup, setup.xp
        self.estimator, self.history = blueprint.estimator, blueprint.config.history
        if not isinstance(self.estimator, Truth):
            self.estimator.check(setup)
        self.engine = setup.needs_dynamics("A task").engine
        model = blueprint.model
        self.goal_entries = joint_indices(
            model, [model.joint(j).id for j in self.task.goal_joints]
        )[0]
        # The spaces are float32, so their bounds are what an action in range may reach.
        self.action_bounds = tuple(
            np.asarray(b, np.float32).astype(float) for b in self.task.action_bounds()
        )
        self.goal_size, frame_size, self.needs = probe(
            self.task, blueprint.clock.dt, len(self.action_bounds[0]), len(self.goal_entries)
        )
        self.size = frame_size + self.history * (frame_size + len(self.action_bounds[0]))
        self._has_forces = any(
            DERIVED[name] == int(mujoco.mjtStage.mjSTAGE_ACC) for name in self.needs
        )

    def clip(self, action: Array) -> Array:
        return self.xp.minimum(
            self.xp.maximum(action, self.action_bounds[0]), self.action_bounds[1]
        )

    def init(self, packets: Readings, goal: Array, action: Array) -> tuple[PerceptionState, Array]:
        """The state at a reset, and the first observation without its history."""
        setup = self.setup
        belief = self.estimator.init(setup, packets)
        estimate = self.estimator.first(setup, belief, packets)
        neutral = setup.rows(setup.neutral, len(action))
        commands = setup.commands.init(neutral) if self._has_forces else None
        return self._observe(PerceptionState(belief, commands, estimate), neutral, goal, action)

    def update(
        self, state: PerceptionState, packets: Readings, goal: Array, action: Array, ctrl: Array
    ) -> tuple[PerceptionState, Array]:
        belief, estimate = self.estimator.update(self.setup, state.belief, packets, ctrl)
        commands = state.commands
        if commands is not None:
            commands, acting = self.setup.commands.update(commands, ctrl)
            ctrl = acting if acting.ndim == 2 else acting[:, -1]
        return self._observe(PerceptionState(belief, commands, estimate), ctrl, goal, action)

    def _observe(
        self, state: PerceptionState, ctrl: Array, goal: Array, action: Array
    ) -> tuple[PerceptionState, Array]:
        estimate, derived = state.estimate, {}
        if len(self.goal_entries):
            qpos = self.setup.flow.assign(estimate[0], (self.goal_entries, goal))
            estimate = Estimate(qpos, *estimate[1:])
            state = state._replace(estimate=estimate)
        if self.needs:
            sim = self.engine.start(self.xp.concatenate(estimate, axis=1), ctrl)
            derived = self.engine.derive(sim, self.needs)
        view = View(self.xp, self.setup.clock.dt, *estimate, derived)
        return state, self.task.observe(view, goal, action)

    def with_history(self, frame: Array, action: Array, earlier: Array | None) -> Array:
        """(frame, last action, the frame before, ...), given the `earlier` tick's."""
        if not self.history:
            return frame
        if earlier is None:
            return self.xp.concatenate([frame, *[action, frame] * self.history], axis=1)
        return self.xp.concatenate([frame, action, earlier], axis=1)[:, : self.size]


class _Recording(View):
    """A view that notes which derived fields are read."""

    def __init__(self, view: View, derived: Fields) -> None:
        super().__init__(np, view.dt, view.qpos, view.qvel, view.act, {})
        self._derived, self.read = derived, dict[str, None]()

    def __getattr__(self, name: str) -> Array:
        if name not in self._derived:
            return super().__getattr__(name)
        self.read[name] = None
        return self._derived[name]


def probe(
    task: Task, dt: float, actions: int, goal_entries: int
) -> tuple[int, int, tuple[str, ...]]:
    """Try a task's functions on a small batch, and check the shapes that they return.

    Gives the goal's size, the observation's size, and the derived fields that `observe` reads.
    """
    model, n = task.model, 3
    drawn = task.reset(Rng(np, seed_keys(0, n), Purpose.START))
    if not isinstance(drawn, tuple | list) or len(drawn) != 3:
        raise ValueError("The task's reset must return (qpos, qvel, goal), with None for no goal.")
    qpos, qvel, goal = drawn
    _expect("reset's qpos", qpos, (n, model.nq))
    _expect("reset's qvel", qvel, (n, model.nv))
    goal = np.zeros((n, goal_entries)) if goal is None else goal
    _expect("reset's goal", goal, (n, *np.shape(goal)[1:2]), "(n, size), or None")
    data = mujoco.MjData(model)
    data.qpos = task.nominal_qpos
    mujoco.mj_forward(model, data)
    derived = {name: np.repeat(getattr(data, name)[None], n, axis=0) for name in task.needs}
    action, view = (
        np.zeros((n, actions)),
        View(np, dt, qpos, qvel, np.zeros((n, model.na)), derived),
    )
    recording = _Recording(view, derived)
    obs = task.observe(recording, goal, action)
    _expect("observe", obs, (n, *np.shape(obs)[-1:]), "(n, size)")
    _expect("to_ctrl", task.to_ctrl(action), (n, model.nu))
    _expect("reward", task.reward(view, view, action, goal), (n,))
    _expect("terminated", task.terminated(view), (n,))
    return goal.shape[1], obs.shape[1], tuple(recording.read)


def _expect(what: str, value: Array, shape: tuple[int, ...], wanted: str = "") -> None:
    if np.shape(value) != shape or (wanted and len(shape) != 2):
        wanted = wanted or str(("n", *shape[1:])).replace("'", "")
        raise ValueError(
            f"The task's {what} has shape {np.shape(value)} for a batch of n = {shape[0]}, and "
            f"must have {wanted}. Task functions are batch-first: write qpos[:, 0], not qpos[0]."
        )
