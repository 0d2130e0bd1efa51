"""The tick, written once: clip, hold for the substeps, refresh, sense, estimate, observe.

Every function here is pure and batch-first. It runs on NumPy's arrays, and the same code is traced
for a device, and for `compiled_tick`.
"""

from typing import Any

import numpy as np

from holdstep.estimators.base import Estimate
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.perception import Known, Perception
from holdstep.loop.reset_cache import ResetCache
from holdstep.loop.scenes import Scenes
from holdstep.loop.state import Blame, Controller, EnvState, Outcome, Outputs, Start
from holdstep.loop.stepping import Stepping
from holdstep.physics.arrays import Array
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.signals.channel import as_slice
from holdstep.signals.commands import CommandPath
from holdstep.signals.packets import first_packets
from holdstep.signals.random import Purpose, Rng, next_episode
from holdstep.signals.sensing import Readings, Sensing, SensingState
from holdstep.tasks.view import View


class Tick(Stepping):
    def __init__(
        self, blueprint: Blueprint, dynamics: Dynamics | None = None, engine: Engine | None = None
    ) -> None:
        """`dynamics` is the estimator's and `engine` the plant's. By default it builds both."""
        blueprint.check_complete()
        self.blueprint = blueprint
        self.task = blueprint.task
        self.hooks = blueprint.hooks
        self.clock = blueprint.clock
        self.dynamics = dynamics or blueprint.dynamics()
        self.setup = blueprint.setup(self.dynamics)
        # Its own engine, so that the estimator's never holds a randomised parameter.
        self.engine = engine or self.dynamics.engine.variant(blueprint.randomizer.plant_model())
        self.flow = self.engine.flow
        self.xp = self.engine.xp
        self.estimator = blueprint.estimator
        self.perception = Perception(blueprint, self.setup)
        own_delay = blueprint.own_delay(blueprint.model)
        self.commands = CommandPath(self.xp, self.clock, blueprint.link, own_delay)
        channels = blueprint.channels
        ideal = all(c.sensor.is_ideal and c.reads_state for c in channels)
        ideal = ideal and "encoder_offset" not in blueprint.randomizer.ranges
        self._exact = self.estimator.is_truth or (ideal and self._readings_are_exact())
        self.sensing = None if ideal and self._exact else Sensing(self.flow, channels, self.clock)
        self._told = {c.name: c.sensor for c in blueprint.belief.channels}
        self._columns = {c.name: as_slice(c.columns) for c in channels}
        reads = self.sensing is not None and self.sensing.reads_sensordata
        self._needs = tuple(dict.fromkeys([*self.task.needs, *["sensordata"] * reads]))
        self._computes = any(channel.kind == "computed" for channel in channels)
        traces = self.sensing is not None and self.sensing.traces_sensordata and self._computes
        cameras = blueprint.world.cameras
        self._scenes = Scenes(self.engine, cameras, self.clock) if cameras else None
        self._traces_state = traces or any(
            s.traces_state for s in (self.sensing, self._scenes) if s
        )
        self._dt = self.clock.dt
        self._horizon = blueprint.horizon
        self.reset_cache = ResetCache(self.reset, self._draw if self.hooks.guarded else None)

    def _readings_are_exact(self) -> bool:
        """Whether the estimator on ideal sensors gives the true view, so that it need not run."""
        blueprint = self.blueprint
        model = blueprint.model
        measured = {int(column) for channel in self.setup.sensors for column in channel.columns}
        if not self.estimator.passes_readings_on() or len(measured) < model.nq + model.nv:
            return False
        modelled = model.na or self.perception.needs
        differs = blueprint.randomizer.ranges or blueprint.config.assume or self.commands.is_random
        return not (modelled and differs)

    def close(self) -> None:
        self.engine.close()
        self.dynamics.close()

    def _draw(self, keys: Array, curriculum: Fields) -> Start:
        rng = Rng(self.xp, keys, Purpose.START, None, curriculum)
        qpos, qvel, goal = self.hooks("reset", rng)
        return Start(qpos, qvel, rng.constant(self.task.nominal_act), goal)

    def reset(
        self, keys: Array, start: Start | None = None, curriculum: Fields | None = None
    ) -> EnvState:
        """The first state of the episodes `keys`, by default with the first curriculum."""
        xp = self.xp
        n = len(keys)
        if curriculum is None:
            curriculum = {k: self.setup.rows(v, n) for k, v in self.blueprint.curriculum.items()}
        drawn = self._draw(keys, curriculum)
        qpos, qvel, act, goal = (
            own if given is None else given
            for own, given in zip(drawn, start or Start(), strict=True)
        )
        if len(entries := self.perception.goal_entries):
            assert qpos is not None
            if goal is not None:
                qpos = self.flow.assign(qpos, (entries, goal))
            goal = qpos[:, entries]
        goal = xp.zeros((n, 0)) if goal is None else xp.asarray(goal, float)
        fields = self.blueprint.randomizer.fields(xp, keys)
        params = self.engine.parameters(fields) if fields else None
        neutral = self.setup.rows(self.setup.neutral, n)
        sim = self.engine.start(xp.concatenate([qpos, qvel, act], axis=1), neutral)
        derived = self.engine.derive(sim, self._needs, params)
        ticks = xp.zeros(n, np.int32)
        view = self._view(sim, derived, ticks, curriculum)
        action = xp.zeros((n, len(self.perception.action_bounds[0])))
        known = Known(view.time, goal, action, curriculum)
        offsets = self.blueprint.randomizer.encoder_offsets(xp, keys)
        controller, packets, frames = self._start_controller(
            keys, sim, derived, offsets, view, known
        )
        referee = None
        if self.hooks.has_referee:
            rng = Rng(xp, keys, Purpose.REFEREE, ticks, curriculum)
            referee = self.hooks.init("init_referee", xp, view, goal, rng)
        view = view.replace(memory=controller.memory, referee=referee)
        terms = dict.fromkeys(self.blueprint.signature.terms, xp.zeros(n))
        obs = self.perception.with_history(frames[0], action, None)
        state = EnvState(
            keys=keys,
            ticks=ticks,
            done=xp.zeros(n, bool),
            sim=sim,
            params=params,
            pushes=self.blueprint.randomizer.pushes(xp, keys),
            offsets=offsets,
            derived=derived,
            goal=goal,
            action=action,
            curriculum=curriculum,
            referee=referee,
            commands=self.commands.init(neutral, keys),
            controller=controller,
            cameras=None,
            outputs=self._outputs(sim, params, view, view, goal, packets, obs, frames[1], terms),
        )
        return self._scenes.start(state) if self._scenes else state

    def advance(
        self, state: EnvState, action: Array, idle: Array | None = None
    ) -> tuple[EnvState, Outcome]:
        """One tick with no reset. Envs in `idle` are not simulated, and their states are void."""
        moved, outcome, blame = self.advance_and_blame(state, action, idle)
        if self.xp is np and blame is not None:
            blame.warn()
        return moved, outcome

    def advance_and_blame(
        self, state: EnvState, action: Array, idle: Array | None
    ) -> tuple[EnvState, Outcome, Blame | None]:
        xp = self.xp
        hooks = self.hooks
        ticks = state.ticks + 1
        action = self.perception.clip(action)
        ctrl = hooks.command(xp, action, state.controller.memory)
        commands, acting = self.commands.update(state.commands, ctrl, state.keys, ticks)
        run = self._simulate(state, acting, idle)
        before = self._view(
            state.sim,
            state.derived,
            state.ticks,
            state.curriculum,
            memory=state.controller.memory,
            referee=state.referee,
        )
        after = self._view(run.sim, run.derived, ticks, state.curriculum)
        referee, goal = self._judge(state, before, after, action, ticks)
        known = Known(after.time, goal, action, state.curriculum)
        controller, packets, frames = self._update_controller(state, run, after, known, ctrl, ticks)

        after = after.replace(memory=controller.memory, referee=referee)
        reward, terms = hooks.reward(before, after, action, state.goal, self.blueprint.reward_scale)
        terminated = xp.asarray(hooks("terminated", after), bool)
        truncated = ticks >= self._horizon
        obs = self.perception.with_history(frames[0], action, state.outputs.obs)
        moved = state._replace(
            ticks=ticks,
            done=terminated | truncated,
            sim=run.sim,
            derived=run.derived,
            goal=goal,
            action=xp.asarray(action, state.action.dtype),
            referee=referee,
            commands=commands,
            controller=controller,
            outputs=self._outputs(
                run.sim, state.params, before, after, state.goal, packets, obs, frames[1], terms
            ),
        )
        if self._scenes:
            moved = self._scenes.update(moved, run, acting)
        diverged = run.diverged | ~xp.isfinite(obs.sum(axis=1) + reward)
        blame = None
        if self.flow.any(diverged):
            sound = diverged & ~run.diverged & (True if idle is None else ~idle)
            blame = Blame(sound, sound & ~xp.isfinite(reward))
            moved = self._end_where_sound(state, moved, diverged)
            reward = xp.where(diverged, 0, reward)
            terminated = terminated | diverged
        flags = terminated, truncated, diverged
        if idle is None:
            return moved, Outcome(reward, *flags), blame
        return moved, Outcome(xp.where(idle, 0, reward), *(flag & ~idle for flag in flags)), blame

    def _simulate(self, state: EnvState, acting: Array, idle: Array | None) -> Advance:
        sim = state.sim
        if state.pushes is not None:
            randomizer = self.blueprint.randomizer
            first = self.engine.xfrc.start + 6 * randomizer.main_body
            force = randomizer.push_force(self.xp, state.pushes, state.ticks)
            sim = self.flow.assign(sim, (slice(first, first + 2), force))
        return self.engine.advance(
            sim,
            acting,
            self.clock.substeps,
            state.params,
            skip=None if idle is None else idle * self.clock.substeps,
            needs=self._needs,
            states=self._traces_state,
            sensordata=self.sensing is not None and self.sensing.traces_sensordata,
        )

    def _judge(
        self, state: EnvState, before: View, after: View, action: Array, ticks: Array
    ) -> tuple[Any, Array]:
        """The referee's next memory, and the next goal."""
        referee = state.referee
        goal = state.goal
        if self.hooks.has_referee:
            rng = Rng(self.xp, state.keys, Purpose.REFEREE, ticks, state.curriculum)
            tick = before, after, action, goal
            referee = self.hooks.update("update_referee", referee, referee, *tick, rng)
        if self.hooks.changes_goal:
            rng = Rng(self.xp, state.keys, Purpose.GOAL, ticks, state.curriculum)
            goal = self.hooks.update("next_goal", goal, after.replace(referee=referee), goal, rng)
        return referee, goal

    def _start_controller(
        self,
        keys: Array,
        sim: Array,
        derived: Fields,
        offsets: Array | None,
        truth: View,
        known: Known,
    ) -> tuple[Controller, Readings | None, tuple[Array, Array]]:
        """Also the packets, and the observation's frame as it is and as it truly would be."""
        true_memory, true_frame = self.perception.look(self._as_read(truth, sim, derived), known)
        if self.sensing is None:
            return Controller(None, None, None, true_memory), None, (true_frame, true_frame)
        state = sim[:, self.engine.state] + (0 if offsets is None else offsets)
        sensing, packets = self.sensing.init(keys, state, self._sensordata(sim, derived))
        if self._exact:
            return Controller(sensing, None, None, true_memory), packets, (true_frame, true_frame)
        belief = self.estimator.init(self.setup, packets)
        estimate = self.estimator.first(self.setup, belief, packets)
        percept, frame = self.perception.init(belief, estimate, packets, known)
        return Controller(sensing, belief, percept, true_memory), packets, (frame, true_frame)

    def _update_controller(
        self, state: EnvState, run: Advance, truth: View, known: Known, ctrl: Array, ticks: Array
    ) -> tuple[Controller, Readings | None, tuple[Array, Array]]:
        last = state.controller
        truth = self._as_read(truth, run.sim, run.derived)
        true_memory, true_frame = self.perception.look(truth, known, last.true_memory)
        if self.sensing is None or last.sensing is None:
            return Controller(None, None, None, true_memory), None, (true_frame, true_frame)
        sensing, packets = self._sense(self.sensing, last.sensing, state, ticks, run)
        if last.percept is None:
            return Controller(sensing, None, None, true_memory), packets, (true_frame, true_frame)
        told = self.sensing.as_told(sensing, packets, self._told, ticks * self._dt)
        belief, estimate = self.estimator.update(self.setup, last.belief, told, ctrl)
        percept, frame = self.perception.update(last.percept, belief, estimate, told, known, ctrl)
        return Controller(sensing, belief, percept, true_memory), packets, (frame, true_frame)

    def _sense(
        self, sensing: Sensing, last: SensingState, state: EnvState, ticks: Array, run: Advance
    ) -> tuple[SensingState, Readings]:
        states = run.sim[:, None, self.engine.state] if run.states is None else run.states
        sensordata = None
        if run.sensordata is not None:
            sensordata = self._with_computed(run.sensordata[:, 1:], states)
        elif sensing.reads_sensordata:
            sensordata = self._with_computed(run.derived["sensordata"][:, None], states[:, -1:])
        if state.offsets is not None:
            states = states + state.offsets[:, None]
        return sensing.update(last, state.keys, ticks, states, sensordata)

    def _sensordata(self, sim: Array, derived: Fields) -> Any:
        own = derived.get("sensordata")
        return None if own is None else self._with_computed(own, sim[:, self.engine.state])

    def _with_computed(self, sensordata: Array, states: Array) -> Array:
        """MuJoCo's sensors and then the task's own, for any leading axes."""
        if not self._computes:
            return sensordata
        qpos = states.reshape(-1, states.shape[-1])[:, : self.engine.model.nq]
        own = self.hooks("computed_sensors", View(self.xp, self._dt, qpos=qpos))
        return self.xp.concatenate([sensordata, own.reshape(*states.shape[:-1], -1)], axis=-1)

    def _end_where_sound(self, state: EnvState, moved: EnvState, diverged: Array) -> EnvState:
        """An env that diverged ends where it last was sound, so that all its outputs are finite."""
        last = state.outputs
        failed = last._replace(
            terms={name: 0 * term for name, term in last.terms.items()},
            success=None if last.success is None else self.xp.zeros_like(last.success),
        )
        ended = self.flow.merge(diverged, state._replace(done=diverged, outputs=failed), moved)
        return ended._replace(params=state.params)

    def restart(
        self, state: EnvState, mask: Array, keys: Array | None = None, start: Start | None = None
    ) -> EnvState:
        """Reset the envs in `mask`, by default to their next episodes."""
        if not self.flow.any(mask):
            return state
        keys = next_episode(state.keys) if keys is None else keys
        if self.xp is np and start is None:
            fresh = self.reset_cache.covering(keys, state.curriculum, mask)
            return self.flow.merge(mask, fresh, state)
        given = keys, start, state.curriculum
        masked = self.flow.sparsely if self._needs else self.flow.masked  # by a forward pass's cost
        return masked(mask, lambda rows: self.reset(*rows), given, state)

    def moved_to(self, state: EnvState, sim: Array) -> EnvState:
        """`state` with its physics put at `sim`. The sensors will see that as a jump."""
        derived = self.engine.derive(sim, self._needs, state.params)
        view = self._view(sim, derived, state.ticks, state.curriculum)
        entries = self.perception.goal_entries
        goal = view.qpos[:, entries] if len(entries) else state.goal
        known = Known(view.time, goal, state.action, state.curriculum)
        view = self._as_read(view, sim, derived).replace(memory=state.controller.true_memory)
        frame = self.perception.observe(view, known)
        outputs = state.outputs._replace(qpos=view.qpos, qvel=view.qvel, true_obs=frame)
        if self._exact:
            obs = self.flow.assign(outputs.obs, (slice(frame.shape[1]), frame))
            outputs = outputs._replace(obs=obs)
        return state._replace(sim=sim, derived=derived, goal=goal, outputs=outputs)

    def foreseen(self, state: EnvState, actions: Array) -> Array:
        """The flat observation that the estimator expects after the (n, ticks, nu) `actions`."""
        outputs = state.outputs
        last = state.controller
        assert last.percept is not None
        packets = {
            name: first_packets(self.xp, latest)._replace(latest_age=outputs.age[name])
            for name, latest in outputs.readings.items()
        }
        known = Known(state.ticks * self._dt, state.goal, state.action, state.curriculum)
        actions = self.xp.asarray(actions, float)
        return self.perception.foreseen(
            last.belief, last.percept, packets, known, outputs.obs, actions
        )

    def estimate(self, state: EnvState) -> Estimate:
        """The state that the observation was built from."""
        if state.controller.percept is None:
            return self.setup.split(state.sim[:, self.engine.state])
        return state.controller.percept.estimate

    def _view(
        self, sim: Array, derived: Fields, ticks: Array, curriculum: Fields, **more: Any
    ) -> View:
        engine = self.engine
        return View(
            self.xp,
            self._dt,
            time=ticks * self._dt,
            qpos=sim[:, engine.qpos],
            qvel=sim[:, engine.qvel],
            act=sim[:, engine.act],
            curriculum=curriculum,
            **derived,
            **more,
        )

    def _as_read(self, truth: View, sim: Array, derived: Fields) -> View:
        """`truth` with the readings that flawless sensors would give."""
        if not self.perception.channels_read:
            return truth
        state = sim[:, self.engine.state]
        sensordata = self._sensordata(sim, derived)
        readings = {
            name: (state if channel.reads_state else sensordata)[:, channel.columns]
            for name, channel in self.perception.channels_read.items()
        }
        return truth.replace(readings=readings)

    def _outputs(
        self,
        sim: Array,
        params: Fields | None,
        before: View,
        after: View,
        goal: Array,
        packets: Readings | None,
        obs: Array,
        true_obs: Array,
        terms: Fields,
    ) -> Outputs:
        if packets is None:
            truth = sim[:, self.engine.state]
            age = dict.fromkeys(self._columns, self.xp.zeros(len(sim)))
            readings = {name: truth[:, columns] for name, columns in self._columns.items()}
        else:
            age = {name: got.latest_age for name, got in packets.items()}
            readings = {name: got.latest for name, got in packets.items()}
        return Outputs(
            obs=obs,
            true_obs=true_obs,
            qpos=after.qpos,
            qvel=after.qvel,
            age=age,
            readings=readings,
            terms=terms,
            extras=self.hooks("info", before, after),
            success=self.hooks("success", after, goal),
            qderiv=self.engine.qderiv(sim, params) if self.blueprint.config.qderiv else None,
            ctrl=sim[:, self.engine.ctrl],
            scenes={},
        )

    def info(self, outputs: Outputs, diverged: Array) -> dict[str, Any]:
        """The `info` of every interface, with a leading env axis."""
        info = {
            "true_obs": self.perception.frame_layout.split(outputs.true_obs),
            "qpos": outputs.qpos,
            "qvel": outputs.qvel,
            "ctrl": outputs.ctrl,
            "age": outputs.age,
            "readings": outputs.readings,
            "diverged": diverged,
            **outputs.extras,
            **outputs.terms,
        }
        if outputs.success is not None:
            info["is_success"] = outputs.success
        if outputs.qderiv is not None:
            info["qDeriv"] = outputs.qderiv
        if self.blueprint.config.flat_info:
            for key in [key for key, value in info.items() if type(value) is dict]:
                info |= {f"{key}/{name}": value for name, value in info.pop(key).items()}
        return info
