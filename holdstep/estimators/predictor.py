"""The base of estimators that correct in the past and predict to the present.

The belief is kept at an age that every packet has had time to reach. Each tick it moves through a
window of tick-long stages, and each stage takes in the packets that were sampled during it. Only
the oldest stage is final: the later ones run again next tick, with whatever has arrived since. From
the end of the window, which is as recent as the fastest sensor, the model predicts the present
under the commands that were sent. Sensors with one fixed delay need a single stage.

The model is the nominal one with the `ModelError` that has been learnt so far.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from holdstep.estimators.base import Estimate, Estimator, Setup, batch_size
from holdstep.estimators.model_error import TWIN, Learner, Lesson, ModelError
from holdstep.estimators.screening import Screen, fresh_screen
from holdstep.physics.arrays import Array, push, tree_map
from holdstep.physics.engine import Advance, Fields
from holdstep.signals.channel import Channel
from holdstep.signals.commands import Commands
from holdstep.signals.pipeline import sample_trace
from holdstep.signals.sensing import Readings

_SLACK = 1e-3  # substeps; keeps a sample at a stage's very end inside it, in float32 too


class Samples(NamedTuple):
    value: Array  # (n, slots, size)
    at: Array  # (n, slots): the sample time, in substeps from the stage's start
    valid: Array  # (n, slots)


class Stage(NamedTuple):
    ctrl: Array  # (n, substeps, nu)
    skip: Array  # (n,): the substeps that lie before the episode's start
    samples: dict[str, Samples]


class Window(NamedTuple):
    lag: int  # substeps from the window's end to now
    stages: int


class Memory(NamedTuple):
    belief: Any  # at the end of the oldest stage; it has a `sim`, an `error` and `screens`
    recent: Any  # at the end of the window; None if that is the same
    commands: Commands | None
    acted: Array  # (n, substeps of the window and the lag, nu)
    ticks: Array  # (n,)
    waiting: tuple[dict[str, Samples], ...]  # the packets of earlier ticks, newest last
    present: Array | None  # the `sim` of now, kept only to look ahead from
    diverged: Array  # (n,): whether the model did, on its way to now


@dataclass(frozen=True)
class Predictor(Estimator):
    needs_commands = True
    predicts = True

    learns: bool = field(default=True, kw_only=True)  # whether it learns its model's error

    @abstractmethod
    def channels(self, setup: Setup) -> tuple[Channel, ...]:
        """The sensors that it uses."""

    @abstractmethod
    def believe(self, setup: Setup, packets: Readings) -> Any:
        """The belief at a reset."""

    @abstractmethod
    def correct(self, setup: Setup, belief: Any, stage: Stage) -> Any:
        """The belief at the end of `stage`, from the one at its start."""

    def plant(self, setup: Setup) -> Any:
        """The model: an `Engine`, or a stand-in with its `start` and `advance`."""
        return setup.needs_dynamics(type(self).__name__).engine

    def learner(self, setup: Setup) -> Learner:
        return setup.cached(Learner, lambda: Learner(setup))

    def unlearnt(self, setup: Setup, n: int) -> tuple[ModelError | None, dict[str, Screen]]:
        """A first belief's `error` and `screens`."""
        learns = self.learns and setup.has_commands and setup.model.nu
        screens = {c.name: fresh_screen(setup, c, n) for c in self.channels(setup)}
        return self.learner(setup).init(n) if learns else None, screens

    def rollout(self, setup: Setup, belief: Any, ctrl: Array, **options: Any) -> Advance:
        """`advance` from the belief's `sim` through `ctrl` (n, substeps, nu)."""
        plant = self.plant(setup)
        sim = belief.sim
        if belief.error is not None:
            sim = setup.flow.assign(sim, (plant.columns("QFRC_APPLIED"), belief.error.force))
        return plant.advance(
            sim, ctrl, ctrl.shape[1], self.params(setup, belief) or None, **options
        )

    def params(self, setup: Setup, belief: Any) -> Fields:
        """How the model differs from the nominal one."""
        return {} if belief.error is None else self.learner(setup).params(belief.error)

    def copies(self, setup: Setup, belief: Any, offsets: Array) -> Any:
        """Each env's belief at each of `offsets` (n, k, 2 nv + na), with those of one env in a row.

        If it learns, each env's twin follows those.
        """
        xp = setup.xp
        plant = self.plant(setup)
        n, count, size = offsets.shape
        error = belief.error
        if error is not None:
            offsets = xp.concatenate([offsets, error.lead[:, None]], axis=1)
        each = offsets.shape[1]
        belief = tree_map(lambda x: x.repeat(each, axis=0), belief)
        sim = belief.sim
        error = belief.error
        if error is not None:
            is_twin = np.tile(np.arange(each) == count, n)[:, None]
            error = error._replace(gain=error.gain + TWIN * is_twin)
        start = plant.space.plus(xp, sim[:, plant.state], offsets.reshape(-1, size))
        sim = setup.flow.assign(sim, (plant.state, start))
        return belief._replace(sim=sim, error=error)

    def learnt(self, setup: Setup, belief: Any, stage: Stage, lesson: Lesson) -> tuple[Any, Array]:
        """The belief's next `error`, and the correction of its state."""
        if belief.error is None:
            return None, lesson.change[:, 0]
        lesson = lesson._replace(seen=lesson.seen & (stage.skip == 0)[:, None])
        return self.learner(setup).update(belief.error, lesson, stage.ctrl)

    def diagnostics(self, setup: Setup, state: Memory) -> dict[str, Array]:
        """The `gain` and the `disturbance` (n, nv) that it has learnt."""
        error = newest(state).error
        return {} if error is None else {"gain": error.gain, "disturbance": error.force}

    def doubts(self, setup: Setup, state: Memory) -> dict[str, Array]:
        screens = newest(state).screens
        jumps = {
            f"{name!r} is far from what the model predicted": s.alarm > 0
            for name, s in screens.items()
        }
        return jumps | {"the model's simulation diverged": state.diverged}

    def look_ahead(self, setup: Setup, state: Memory) -> Estimate:
        assert state.commands is not None
        belief = newest(state)._replace(sim=state.present)
        run = self.rollout(setup, belief, setup.commands.in_flight(state.commands))
        return setup.split(run.sim[:, self.plant(setup).state])

    def check(self, setup: Setup) -> None:
        self.plant(setup)
        if not self.channels(setup):
            raise ValueError(
                f"{type(self).__name__} can use none of these sensors. Add a 'qpos' sensor, or "
                "use ekf."
            )

    def sensors_used(self, setup: Setup) -> tuple[Channel, ...]:
        return self.channels(setup)

    def footprint(self, setup: Setup, rollout: int) -> int:
        lag, stages = self.window(setup)
        return (lag + stages * setup.clock.substeps) * setup.model.nu + rollout

    def window(self, setup: Setup) -> Window:
        channels = self.channels(setup)
        return setup.cached((Window, channels), lambda: _window(setup, channels))

    def init(self, setup: Setup, packets: Readings) -> Memory:
        n = batch_size(packets)
        (lag, stages) = self.window(setup)
        neutral = setup.rows(setup.neutral, n)
        belief = self.believe(setup, packets)
        none = {
            k: s._replace(valid=s.valid & False) for k, s in self._samples(setup, packets).items()
        }
        return Memory(
            belief=belief,
            recent=belief if stages > 1 else None,
            commands=setup.commands.init(neutral),
            acted=neutral[:, None].repeat(lag + stages * setup.clock.substeps, axis=1),
            ticks=setup.xp.zeros(n, np.int32),
            waiting=(none,) * (stages - 1),
            present=belief.sim if setup.commands.least_lag else None,
            diverged=setup.xp.zeros(n, bool),
        )

    def first(self, setup: Setup, state: Memory, packets: Readings) -> Estimate:
        return setup.split(state.belief.sim[:, self.plant(setup).state])

    def update(
        self, setup: Setup, state: Memory, packets: Readings, ctrl: Array
    ) -> tuple[Memory, Estimate]:
        xp = setup.xp
        plant = self.plant(setup)
        (lag, stages) = self.window(setup)
        commands, acting = setup.commands.update(state.commands, ctrl)
        acted = push(xp, state.acted, setup.commands.each_substep(acting))
        waiting = (*state.waiting, self._samples(setup, packets))
        state = state._replace(
            commands=commands, acted=acted, ticks=state.ticks + 1, waiting=waiting[1:]
        )
        window = self._stages(setup, state, waiting)
        if stages == 1:
            belief = recent = self.correct(setup, state.belief, tree_map(lambda x: x[:, 0], window))
        else:

            def run(belief: Any, stage: Stage) -> tuple[Any, Any]:
                belief = self.correct(setup, belief, stage)
                return belief, belief

            recent, beliefs = setup.flow.scan(run, state.belief, window)
            belief = tree_map(lambda x: x[:, 0], beliefs)
        state = state._replace(belief=belief, recent=recent if stages > 1 else None)
        now = recent.sim
        if lag:
            ahead = self.ahead(setup, state)
            now, diverged, *_ = self.rollout(setup, recent, ahead.ctrl, skip=ahead.skip)
            state = state._replace(diverged=diverged)
        state = state._replace(present=None if state.present is None else now)
        return state, setup.split(now[:, plant.state])

    def ahead(self, setup: Setup, state: Memory) -> Stage:
        """The stretch from the window's end to now, in which nothing has been measured."""
        lag = self.window(setup).lag
        skip = setup.xp.maximum(lag - state.ticks * setup.clock.substeps, 0)
        return Stage(state.acted[:, state.acted.shape[1] - lag :], skip, {})

    def _samples(self, setup: Setup, packets: Readings) -> dict[str, Samples]:
        """This tick's packets, placed from the start of the oldest stage."""
        (lag, stages) = self.window(setup)
        clock = setup.clock
        start = lag + stages * clock.substeps
        samples = {}
        for channel in self.channels(setup):
            new = packets[channel.name]
            at = start - (new.age + channel.filter_lag) / clock.timestep
            # On a robot, a packet may be older or younger than its sensor's description allows.
            at = setup.xp.minimum(setup.xp.maximum(at, -1), stages * clock.substeps)
            samples[channel.name] = Samples(channel.in_joint_frame(new.value), at, new.arrived)
        return samples

    def _stages(
        self, setup: Setup, state: Memory, waiting: tuple[dict[str, Samples], ...]
    ) -> Stage:
        """All stages, along axis 1."""
        xp = setup.xp
        substeps = setup.clock.substeps
        (lag, stages) = self.window(setup)
        starts = substeps * np.arange(stages)
        before = lag + stages * substeps - starts - state.ticks[:, None] * substeps
        samples = {}
        for name, new in waiting[-1].items():
            parts: list[Samples] = []
            for back, old in enumerate(earlier[name] for earlier in waiting[-2::-1]):
                at = old.at - (back + 1) * substeps
                parts.insert(0, Samples(old.value, at, old.valid & (at > _SLACK)))
            value, at, valid = (
                tree_map(lambda *x: xp.concatenate(x, axis=1), *parts, new) if parts else new
            )
            at = at[:, None] - starts[:, None]
            inside = (at <= substeps + _SLACK) & ((at > _SLACK) | (starts[:, None] == 0))
            inside = inside & (at > before[..., None] - _SLACK)  # not from before the start
            at = xp.minimum(xp.maximum(at, -1), substeps)
            samples[name] = Samples(
                value[:, None].repeat(stages, axis=1), at, valid[:, None] & inside
            )
        ctrl = state.acted[:, : stages * substeps].reshape(
            len(before), stages, substeps, state.acted.shape[2]
        )
        return Stage(ctrl, xp.minimum(xp.maximum(before, 0), substeps), samples)


def newest(state: Memory) -> Any:
    """The belief at the end of the window."""
    return state.belief if state.recent is None else state.recent


def freedom(setup: Setup) -> np.ndarray:
    """(nv,): 1 for a joint that can have a speed of its own, and near 0 for one that damping locks.

    A velocity that is put on such a joint is gone within a substep, and until then it makes a
    force so large that the solver fails.
    """
    model = setup.model
    return model.dof_M0 / np.maximum(model.dof_M0, model.dof_damping * model.opt.timestep + 1e-30)


def expected(setup: Setup, channel: Channel, at: Array, start: Array, run: Any) -> Array:
    """What `channel` would read at the times `at` of a stage that the plant ran from `start`."""
    if not channel.reads_state:
        return sample_trace(setup.xp, channel.space, run.sensordata[..., channel.columns], at)
    parts = [start[:, None, channel.columns], run.states[..., channel.columns]]
    return sample_trace(setup.xp, channel.space, setup.xp.concatenate(parts, axis=1), at)


def _window(setup: Setup, channels: tuple[Channel, ...]) -> Window:
    clock = setup.clock
    youngest = min(c.sensor.delays[0] + c.filter_lag for c in channels)
    oldest = max(
        c.sensor.longest_delay + c.filter_lag + clock.dt * bool(c.sensor.rate_hz) for c in channels
    )
    lag = math.floor(clock.steps(youngest))
    # A sample up to one substep before the oldest stage is reached by extrapolation.
    return Window(lag, max(1, math.ceil((clock.steps(oldest) - lag - 1) / clock.substeps)))
