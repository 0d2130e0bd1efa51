"""From packets to an observation. This is all that runs on the robot, and it never sees truth."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep.estimators.base import Estimate, Setup
from holdstep.estimators.coverage import check_sensors
from holdstep.loop.blueprint import Blueprint
from holdstep.physics.arrays import Array
from holdstep.physics.engine import DERIVED
from holdstep.signals.commands import Commands
from holdstep.signals.packets import silence
from holdstep.signals.sensing import Readings
from holdstep.tasks.probe import goal_entries
from holdstep.tasks.view import View


class Known(NamedTuple):
    """What the controller knows without a sensor, as (n, ...) arrays."""

    time: Array
    goal: Array
    action: Array  # the last one
    curriculum: dict[str, Array]


class Percept(NamedTuple):
    """What the controller has made of an estimate."""

    estimate: Estimate
    commands: Commands | None  # kept only if the observation depends on the command that acts
    memory: Any  # the task's


class Perception:
    """The task's `observe` and memory on an estimate, and the history."""

    def __init__(self, blueprint: Blueprint, setup: Setup) -> None:
        signature = blueprint.signature
        self.hooks = blueprint.hooks
        self.setup = setup
        self.xp = setup.xp
        self.estimator = blueprint.estimator
        self._looks_ahead = blueprint.looks_ahead and setup.commands.least_lag > 0
        self.history = blueprint.config.history
        self.needs = signature.needs
        self.goal_size = signature.goal_size
        self.goal_entries = goal_entries(blueprint.task)
        found = {name: blueprint.world.channel_of(name) for name in signature.readings}
        self.channels_read = {name: channel for name, channel in found.items() if channel}
        if not self.estimator.is_truth:
            read = [channel.name for channel in self.channels_read.values()]
            check_sensors(self.estimator, setup, read, blueprint.profile.optional)
        # The spaces are float32, so their bounds are what an action in range may reach.
        low, high = (
            np.asarray(b, np.float32).astype(float) for b in blueprint.task.action_bounds()
        )
        self.action_bounds = low, high
        self.frame_layout = signature.layout
        self.layout = signature.layout.with_history(
            self.history * (signature.layout.size + len(low))
        )
        self.size = self.layout.size
        self._engine = setup.needs_dynamics("A task").engine
        has_forces = any(DERIVED[name] == int(mujoco.mjtStage.mjSTAGE_ACC) for name in self.needs)
        self._follows_commands = has_forces or self.hooks.moves_mocap

    def clip(self, action: Array) -> Array:
        low, high = self.action_bounds
        return self.xp.minimum(self.xp.maximum(action, low), high)

    def init(
        self, belief: Any, estimate: Estimate, packets: Readings, known: Known
    ) -> tuple[Percept, Array]:
        """The state at a reset, and the first observation without its history."""
        setup = self.setup
        neutral = setup.rows(setup.neutral, len(known.action))
        commands = setup.commands.init(neutral) if self._follows_commands else None
        estimate, view = self._view(belief, estimate, packets, neutral, known)
        memory, frame = self.look(view, known)
        return Percept(estimate, commands, memory), frame

    def update(
        self,
        last: Percept,
        belief: Any,
        estimate: Estimate,
        packets: Readings,
        known: Known,
        ctrl: Array,
    ) -> tuple[Percept, Array]:
        commands = last.commands
        if commands is not None:
            commands, acting = self.setup.commands.update(commands, ctrl)
            if not self._looks_ahead:
                ctrl = acting if acting.ndim == 2 else acting[:, -1]
        estimate, view = self._view(belief, estimate, packets, ctrl, known)
        memory, frame = self.look(view, known, last.memory)
        return Percept(estimate, commands, memory), frame

    def foreseen(
        self,
        belief: Any,
        last: Percept,
        packets: Readings,
        known: Known,
        obs: Array,
        actions: Array,
    ) -> Array:
        """The observation after the (n, ticks, nu) `actions`, if no packet came until then."""
        dt = self.setup.clock.dt
        for action in self.clip(actions).swapaxes(0, 1):
            ctrl = self.hooks.command(self.xp, action, last.memory)
            packets = {name: silence(got, dt) for name, got in packets.items()}
            known = known._replace(time=known.time + dt, action=action)
            belief, estimate = self.estimator.update(self.setup, belief, packets, ctrl)
            last, frame = self.update(last, belief, estimate, packets, known, ctrl)
            obs = self.with_history(frame, action, obs)
        return obs

    def _with_goal(self, estimate: Estimate, goal: Array) -> Estimate:
        if not len(self.goal_entries):
            return estimate
        qpos = self.setup.flow.assign(estimate.qpos, (self.goal_entries, goal))
        return estimate._replace(qpos=qpos)

    def _view(
        self, belief: Any, estimate: Estimate, packets: Readings, ctrl: Array, known: Known
    ) -> tuple[Estimate, View]:
        """The estimate of the present, and the view of the state that the next command meets."""
        seen = estimate = self._with_goal(estimate, known.goal)
        if self._looks_ahead:
            seen = self._with_goal(self.estimator.look_ahead(self.setup, belief), known.goal)
        qpos, qvel, act = seen
        derived = {}
        if self.needs:
            sim = self._engine.start(self.xp.concatenate([qpos, qvel, act], axis=1), ctrl)
            derived = self._engine.derive(sim, self.needs)
        view = View(
            self.xp,
            self.setup.clock.dt,
            time=known.time,
            qpos=qpos,
            qvel=qvel,
            act=act,
            curriculum=known.curriculum,
            readings={name: packets[c.name].latest for name, c in self.channels_read.items()},
            **derived,
        )
        return estimate, view

    def look(self, view: View, known: Known, memory: Any = None) -> tuple[Any, Array]:
        """The controller's next memory, or its first, and the flat observation of `view`."""
        hooks = self.hooks
        if hooks.has_memory:
            if memory is None:
                memory = hooks.init("init_memory", self.xp, view, known.goal)
            else:
                memory = hooks.update(
                    "update_memory", memory, memory, view, known.goal, known.action
                )
            view = view.replace(memory=memory)
        return memory, self.observe(view, known)

    def observe(self, view: View, known: Known) -> Array:
        obs = self.hooks("observe", view, known.goal, known.action)
        return self.xp.asarray(self.frame_layout.join(self.xp, obs), float)

    def with_history(self, frame: Array, action: Array, earlier: Array | None) -> Array:
        """(frame, last action, the frame before, ...), given the `earlier` tick's."""
        if not self.history:
            return frame
        if earlier is None:
            return self.xp.concatenate([frame, *[action, frame] * self.history], axis=1)
        return self.xp.concatenate([frame, action, earlier], axis=1)[:, : self.size]
