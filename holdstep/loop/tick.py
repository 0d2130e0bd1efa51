"""The tick, written once: clip, hold for the substeps, refresh, sense, estimate, observe.

Every function here is pure and batch-first. On `cpu` the arrays are NumPy's, and on the other
backends the same code is traced into one compiled call.
"""

from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from holdstep.estimators.base import Estimate
from holdstep.estimators.direct import Direct
from holdstep.estimators.truth import Truth
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.perception import Perception, PerceptionState
from holdstep.loop.randomize import Pushes
from holdstep.loop.reset_cache import ResetCache
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.signals.channel import as_slice
from holdstep.signals.commands import CommandPath, Commands
from holdstep.signals.random import Purpose, Rng, next_episode
from holdstep.signals.sensing import Readings, Sensing, SensingState
from holdstep.tasks.base import View


class Start(NamedTuple):
    """What a reset is told, as (n, ...) arrays. The task draws the rest."""

    qpos: Array | None = None
    qvel: Array | None = None
    act: Array | None = None
    goal: Array | None = None


class Outputs(NamedTuple):
    """What a state shows to the outside."""

    obs: Array
    true_obs: Array  # what ideal sensors would give, without the history
    qpos: Array  # true, like qvel
    qvel: Array
    age: dict[str, Array]  # seconds, by sensor name
    readings: dict[str, Array]  # each sensor's latest
    success: Array | None
    qderiv: Array | None


class EnvState(NamedTuple):
    keys: Array  # (n, 2): seed + i, and the episode
    ticks: Array  # (n,) since the reset
    done: Array  # (n,): whether the last tick ended the episode
    sim: Array  # MuJoCo's integration state
    params: Fields | None  # the randomised model
    pushes: Pushes | None
    derived: Fields
    goal: Array
    commands: Commands | None
    sensed: SensingState | None
    perceived: PerceptionState | None  # None where the observation is of the true state
    outputs: Outputs


class Outcome(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    diverged: Array


class Tick:
    def __init__(self, blueprint: Blueprint) -> None:
        blueprint.check_complete()
        self.blueprint, self.task, self.clock = blueprint, blueprint.task, blueprint.clock
        self.dynamics = blueprint.dynamics()
        self.setup = blueprint.setup(self.dynamics)
        # Its own engine, so that the estimator's never holds a randomised parameter.
        self.engine = self.dynamics.engine.variant(blueprint.model)
        self.flow, self.xp = self.engine.flow, self.engine.xp
        self.perception = Perception(blueprint, self.setup)
        self.commands = CommandPath(
            self.xp, self.clock, blueprint.link, blueprint.model.actuator_delay
        )
        channels = blueprint.channels
        ideal = all(c.sensor.is_ideal and c.reads_state for c in channels)
        self.sensing = None if ideal else Sensing(self.flow, channels, self.clock)
        self._exact = type(blueprint.estimator) is Truth or (ideal and self._direct_is_exact())
        if not self._exact:
            self.sensing = self.sensing or Sensing(self.flow, channels, self.clock)
        self._columns = {c.name: as_slice(c.columns) for c in channels}
        reads = self.sensing is not None and self.sensing.reads_sensordata
        self._needs = tuple(dict.fromkeys([*self.task.needs, *["sensordata"] * reads]))
        self._dt, self._reset_cache = self.clock.dt, ResetCache(self.reset)

    def _direct_is_exact(self) -> bool:
        """Whether `direct` on ideal sensors gives the true view, so that it need not run."""
        blueprint, model = self.blueprint, self.blueprint.model
        measured = {int(column) for channel in blueprint.channels for column in channel.columns}
        if type(blueprint.estimator) is not Direct or len(measured) < model.nq + model.nv:
            return False
        modelled = model.na or self.perception.needs
        return not modelled or not (blueprint.randomizer.ranges or self.commands.is_random)

    def reset(self, keys: Array, start: Start | None = None) -> EnvState:
        xp, task, engine, n = self.xp, self.task, self.engine, len(keys)
        rng, randomizer = Rng(xp, keys, Purpose.START), self.blueprint.randomizer
        qpos, qvel, goal = task.reset(rng)
        drawn = Start(qpos, qvel, rng.constant(task.nominal_act), goal)
        qpos, qvel, act, goal = (
            drawn
            if start is None
            else (d if s is None else s for d, s in zip(drawn, start, strict=True))
        )
        if len(entries := self.perception.goal_entries):
            if goal is not None:
                qpos = self.flow.assign(qpos, (entries, goal))
            goal = qpos[:, entries]
        goal = xp.zeros((n, 0)) if goal is None else goal
        fields = randomizer.fields(xp, keys)
        params = engine.parameters(fields) if fields else None
        neutral, action = (
            rng.constant(task.neutral_ctrl),
            xp.zeros((n, len(self.perception.action_bounds[0]))),
        )
        sim = engine.start(xp.concatenate([qpos, qvel, act], axis=1), neutral)
        derived = engine.derive(sim, self._needs, params)
        sensed, packets, perceived, frame = None, None, None, None
        if self.sensing is not None:
            sensed, packets = self.sensing.init(
                keys, sim[:, engine.state], derived.get("sensordata")
            )
            if not self._exact:
                perceived, frame = self.perception.init(packets, goal, action)
        outputs = self._see(
            sim, params, self._view(sim, derived), goal, action, packets, frame, None
        )
        ticks, done = xp.zeros(n, np.int32), xp.zeros(n, bool)
        commands = self.commands.init(neutral, keys)
        return EnvState(
            keys,
            ticks,
            done,
            sim,
            params,
            randomizer.pushes(xp, keys),
            derived,
            goal,
            commands,
            sensed,
            perceived,
            outputs,
        )

    def advance(
        self, state: EnvState, action: Array, idle: Array | None = None
    ) -> tuple[EnvState, Outcome]:
        """One tick with no reset. Envs in `idle` are not simulated, and their results are void."""
        xp, task, engine, sensing = self.xp, self.task, self.engine, self.sensing
        keys, ticks, sim, goal = state.keys, state.ticks + 1, state.sim, state.goal
        action = self.perception.clip(action)
        ctrl = task.to_ctrl(action)
        commands, acting = self.commands.update(state.commands, ctrl, keys, ticks)
        if state.pushes is not None:
            randomizer = self.blueprint.randomizer
            first = engine.xfrc.start + 6 * randomizer.main_body
            sim = self.flow.assign(
                sim, (slice(first, first + 2), randomizer.push_force(xp, state.pushes, state.ticks))
            )
        run = engine.advance(
            sim,
            acting,
            self.clock.substeps,
            state.params,
            skip=None if idle is None else idle * self.clock.substeps,
            needs=self._needs,
            states=sensing is not None and sensing.traces_state,
            sensordata=sensing is not None and sensing.traces_sensordata,
        )

        sensed, packets, perceived, frame = None, None, None, None
        if sensing is not None and state.sensed is not None:
            states = run.sim[:, None, engine.state] if run.states is None else run.states
            sensordata = None
            if sensing.reads_sensordata:
                sensordata = (
                    run.derived["sensordata"][:, None]
                    if run.sensordata is None
                    else run.sensordata[:, 1:]
                )
            sensed, packets = sensing.update(state.sensed, keys, ticks, states, sensordata)
            if state.perceived is not None:
                perceived, frame = self.perception.update(
                    state.perceived, packets, goal, action, ctrl
                )

        after = self._view(run.sim, run.derived)
        outputs = self._see(
            run.sim, state.params, after, goal, action, packets, frame, state.outputs.obs
        )
        reward = task.reward(self._view(sim, state.derived), after, action, goal)
        if self.blueprint.reward_scale != 1 or reward.dtype.kind != "f":
            reward = reward * self.blueprint.reward_scale
        terminated, truncated = (
            xp.asarray(task.terminated(after), bool),
            ticks >= self.blueprint.horizon,
        )
        diverged = run.diverged | ~xp.isfinite(outputs.obs.sum(axis=1) + reward)
        moved = EnvState(
            keys,
            ticks,
            terminated | truncated,
            run.sim,
            state.params,
            state.pushes,
            run.derived,
            goal,
            commands,
            sensed,
            perceived,
            outputs,
        )
        if self.flow.any(diverged):
            # Such an env ends where it last was sound, so that all its outputs are finite.
            failed = state.outputs._replace(
                success=None if outputs.success is None else outputs.success & False
            )
            moved = self.flow.merge(diverged, state._replace(done=diverged, outputs=failed), moved)
            moved = moved._replace(params=state.params)
            reward, terminated = xp.where(diverged, 0, reward), terminated | diverged
        return moved, Outcome(reward, terminated, truncated, diverged)

    def restart(
        self, state: EnvState, mask: Array, keys: Array | None = None, start: Start | None = None
    ) -> EnvState:
        """Reset the envs in `mask`, by default to their next episodes."""
        if not self.flow.any(mask):
            return state
        keys = next_episode(state.keys) if keys is None else keys
        if self.xp is np and start is None:
            return self.flow.merge(mask, self._reset_cache.covering(keys, mask), state)
        return self.flow.masked(mask, lambda given: self.reset(*given), (keys, start), state)

    def step(
        self, state: EnvState, action: Array, mode: AutoresetMode
    ) -> tuple[EnvState, Outcome, Outputs]:
        """One tick with autoreset. Also returns what was seen before any reset of this tick."""
        if mode is AutoresetMode.NEXT_STEP and self.flow.any(state.done):
            moved, outcome = self.advance(state, action, idle=state.done)
            live = ~state.done
            outcome = Outcome(
                self.xp.where(live, outcome.reward, 0), *(flag & live for flag in outcome[1:])
            )
            return self.restart(moved, state.done), outcome, moved.outputs
        moved, outcome = self.advance(state, action)
        if mode is AutoresetMode.SAME_STEP:
            return self.restart(moved, moved.done), outcome, moved.outputs
        return moved, outcome, moved.outputs

    def estimate(self, state: EnvState) -> Estimate:
        """The state that the observation was built from."""
        if state.perceived is None:
            return self.setup.split(state.sim[:, self.engine.state])
        return state.perceived.estimate

    def _view(self, sim: Array, derived: Fields) -> View:
        engine = self.engine
        return View(
            self.xp, self._dt, sim[:, engine.qpos], sim[:, engine.qvel], sim[:, engine.act], derived
        )

    def _see(
        self,
        sim: Array,
        params: Fields | None,
        view: View,
        goal: Array,
        action: Array,
        packets: Readings | None,
        frame: Array | None,
        earlier: Array | None,
    ) -> Outputs:
        true_obs = self.task.observe(view, goal, action)
        if packets is None:
            truth = sim[:, self.engine.state]
            age = dict.fromkeys(self._columns, self.xp.zeros(len(sim)))
            readings = {name: truth[:, columns] for name, columns in self._columns.items()}
        else:
            age = {name: got.latest_age for name, got in packets.items()}
            readings = {name: got.latest for name, got in packets.items()}
        obs = self.perception.with_history(true_obs if frame is None else frame, action, earlier)
        qderiv = self.engine.qderiv(sim, params) if self.blueprint.config.qderiv else None
        return Outputs(
            obs,
            true_obs,
            view.qpos,
            view.qvel,
            age,
            readings,
            self.task.success(view, goal),
            qderiv,
        )


def info_of(outputs: Outputs, diverged: Array) -> dict[str, Array]:
    """The `info` of every interface, with a leading env axis."""
    info = {
        "true_obs": outputs.true_obs,
        "qpos": outputs.qpos,
        "qvel": outputs.qvel,
        "age": outputs.age,
        "readings": outputs.readings,
        "diverged": diverged,
    }
    if outputs.success is not None:
        info["is_success"] = outputs.success
    if outputs.qderiv is not None:
        info["qDeriv"] = outputs.qderiv
    return info
