"""`Runtime`: an exported policy and its estimator on the robot, with neither JAX nor torch."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.deploy.chunks import Answer, Scheduler, inference_ticks
from holdstep.deploy.onnx_policy import OnnxPolicy
from holdstep.deploy.pace import LONGEST_GAP, Pace
from holdstep.deploy.recorder import Recorder
from holdstep.deploy.stuck import StuckWatch
from holdstep.estimators.base import Estimate
from holdstep.estimators.intake import Intake, Past
from holdstep.estimators.online import OnlineEstimator, Sample
from holdstep.loop.perception import Known, Percept, Perception
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.sensor import Sensor
from holdstep.storage.manifests import read_manifest
from holdstep.storage.records import check_record

type Reading = ArrayLike | list[tuple[float, ArrayLike]]
_UNIT_SECONDS = 0.25  # of samples, before their unit is judged


class Runtime:
    """Call `step` once every `dt` seconds. It runs the very code that built the observations.

    Loading checks that the task's code and the policy still give the export's recorded step.
    `log` is a folder in which it records each episode, for `identify` and `replay`. With an
    `inference_time`, by default the export's, the policy runs on a thread while `step` goes on.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        log: str | os.PathLike[str] | None = None,
        inference_time: float | None = None,
    ) -> None:
        manifest, stored = read_manifest(Path(folder) / "export.json", "an export")
        self._blueprint = blueprint = stored.blueprint()
        self._setup = blueprint.setup(blueprint.dynamics())
        self._perception = Perception(blueprint, self._setup)
        self._policy = OnnxPolicy(Path(folder) / "policy.onnx", self._perception.layout)
        check_record(blueprint, stored.record, str(folder), self._policy.from_a_reset)
        self._channels = {channel.name: channel for channel in blueprint.belief.channels}
        self._intakes = {
            name: Intake(blueprint.belief.model, channel, blueprint.task.nominal_qpos)
            for name, channel in self._channels.items()
        }
        self._curriculum = blueprint.checked_curriculum(blueprint.curriculum, 1)
        self.task = blueprint.task
        self.dt: float = blueprint.clock.dt  # seconds between steps
        # The numbers in each sensor's reading, by name.
        self.sensors = {name: channel.space.size for name, channel in self._channels.items()}
        seconds = manifest.get("inference_time", 0.0) if inference_time is None else inference_time
        self._inference_ticks = inference_ticks(seconds, self.dt)
        self._worker = ThreadPoolExecutor(1)
        self._recorder = None
        if log is not None:
            self._recorder = Recorder(Path(log), blueprint.model, blueprint.belief.channels)
        self.reset()

    def reset(self) -> None:
        """Start anew: the next `step` needs a reading from every sensor."""
        self._running: tuple[OnlineEstimator, Percept, Array] | None = None
        self._pasts: dict[str, Past] = {}
        belief = self._blueprint.belief
        self._watches = {
            name: StuckWatch(belief.model, channel, belief.link.mean_delay)
            for name, channel in self._channels.items()
        }
        self._pace = Pace(self.dt, self.dt)
        self._action = np.zeros((1, len(self._perception.action_bounds[0])))
        self._goal = None if self._perception.goal_size else np.zeros((1, 0))
        self._began = self._time = 0.0
        self._scheduler = Scheduler(self._inference_ticks, self._blueprint.looks_ahead)
        self._infer(self._policy.reset)()  # after any inference that is still running
        if self._recorder:
            self._recorder.end_episode()

    @property
    def estimate(self) -> Estimate | None:
        """The (qpos, qvel, act) that the last action was computed from."""
        return self._running and tree_map(lambda x: x[0].copy(), self._running[1].estimate)

    @property
    def memory(self) -> Any:
        """The controller's memory, if the task has one."""
        return self._running and tree_map(lambda x: x[0].copy(), self._running[1].memory)

    @property
    def age(self) -> dict[str, float]:
        """Seconds from each sensor's newest sample to the last step. Watch it for a dead sensor."""
        return {name: self._time - past.time for name, past in self._pasts.items()}

    @property
    def doubts(self) -> list[str]:
        """Why the last step's estimate cannot be trusted. It is empty while all is well."""
        if self._running is None:
            return ["there has been no step since the reset"]
        found = []
        for name, age in self.age.items():
            if age > _longest_silence(self._channels[name].sensor, self.dt):
                found.append(f"{name!r} has been silent for {age:.3g} s")
            if (past := self._pasts[name]).in_a_row > 1:
                found.append(f"{name!r} gives impossible samples: {past.fault}")
            found += self._watches[name].doubts(past.time)
        online = self._running[0]
        flags = self._perception.estimator.doubts(online.setup, online.state)
        return found + [reason for reason, holds in flags.items() if holds[0]]

    @property
    def trusted(self) -> bool:
        """Whether there are no `doubts`. If there are, slow the robot down or stop it."""
        return not self.doubts

    @property
    def ctrl(self) -> np.ndarray:
        """The last action as MuJoCo's `ctrl`, before any `gear`."""
        return np.array(self._blueprint.hooks("to_ctrl", self._action)[0])

    @property
    def mocap(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the last action sends the mocap bodies: (nmocap, 3) and (nmocap, 4)."""
        model = self._blueprint.model
        if not (self._blueprint.hooks.moves_mocap and self._running):
            return tree_map(np.array, self.task.nominal_mocap)
        command = self._command(self._action, self._running[1])[0, model.nu :]
        pos, quat = np.split(command, [3 * model.nmocap])
        return pos.reshape(-1, 3), quat.reshape(-1, 4)

    def set_curriculum(self, **values: ArrayLike) -> None:
        """Change what `observe` and the memory read as `view.curriculum`."""
        self._curriculum |= self._blueprint.checked_curriculum(values, 1)

    def step(
        self,
        readings: Mapping[str, Reading],
        time: float,
        goal: ArrayLike | None = None,
        applied: ArrayLike | None = None,
    ) -> np.ndarray:
        """The action for `time`, in seconds on any steady clock.

        `readings` holds, by sensor name, what has arrived since the last step: a value, which is
        taken to be the sensor's mean delay old, or a list of (sample time, value) tuples. `goal`
        holds until it is given again. `applied` is the last action, if it was overridden.
        """
        time = checks.number("time", time, -math.inf)
        if not isinstance(readings, Mapping):
            raise ValueError(f"readings must be a dict by sensor name: {', '.join(self.sensors)}.")
        size = self._perception.goal_size
        wanted = self._goal if goal is None else checks.finite("goal", goal, (size,))[None]
        if wanted is None:
            raise ValueError(f"This task needs a goal of {size} numbers at the first step.")
        action = self._action
        if applied is not None:
            action = self._perception.clip(checks.action(applied, action.shape[1:])[None])
        pace, ticks = self._pace.after(self._time, time) if self._running else (self._pace, 0)
        pasts = dict(self._pasts)
        samples = {name: self._admit(name, given, time, pasts) for name, given in readings.items()}
        if self._running is None and (missing := [n for n in self._channels if not samples.get(n)]):
            raise ValueError(
                "The first step needs a reading from every sensor, and lacks: "
                f"{', '.join(missing)}."
            )
        if self._recorder:
            self._record(self._recorder, readings, samples, time, action)
        # Nothing has changed up to here, so bad input leaves the runtime as it was.
        if self._running is None:
            self._running = self._begin(samples, time, wanted)
        else:
            self._running = self._advance(*self._running, samples, time, ticks, wanted, action)
        ctrl = self._blueprint.hooks("to_ctrl", action)[0]
        for name in filter(samples.get, samples):
            self._watches[name].update(time, pasts[name].raw, ctrl)
        self._pace = pace
        self._pasts = pasts
        self._time = time
        self._goal = wanted
        self._scheduler.skip(max(ticks - 1, 0))
        known = Known(np.array([time - self._began]), wanted, action, self._curriculum)
        action = self._scheduler.act(functools.partial(self._ask, *self._running, known))
        self._action = self._perception.clip(action)
        return self._action[0].copy()

    def _ask(
        self,
        online: OnlineEstimator,
        percept: Percept,
        obs: Array,
        known: Known,
        playing: Array | None,
    ) -> Answer:
        if playing is not None:
            obs = self._perception.foreseen(
                online.state, percept, online.packets, known, obs, playing
            )

        def actions() -> Array:
            action = self._policy(obs)
            if not np.isfinite(action).all():
                raise ValueError(
                    f"The policy gives {action[0]} for the observation {obs[0]}. Stop the robot, "
                    "and call reset()."
                )
            return action

        return self._infer(actions)

    def _infer[T](self, work: Callable[[], T]) -> Callable[[], T]:
        """What waits for the result of `work`, which a policy that takes time starts at once."""
        return self._worker.submit(work).result if self._inference_ticks else work

    def _record(
        self,
        recorder: Recorder,
        readings: Mapping[str, Reading],
        samples: dict[str, list[Sample]],
        time: float,
        action: Array,
    ) -> None:
        """The last command is known only now. A plain value gets no stamp that is a mere guess."""
        if self._running:
            recorder.command(
                self._time, self._command(action, self._running[1])[0, : self._blueprint.model.nu]
            )
        stamped = {
            name: got if _is_stamped(readings[name]) else [(time, value) for _, value in got]
            for name, got in samples.items()
        }
        recorder.readings(time, stamped)

    def _command(self, action: Array, percept: Percept) -> Array:
        return self._blueprint.hooks.command(np, action, percept.memory)

    def _begin(
        self, samples: dict[str, list[Sample]], time: float, goal: Array
    ) -> tuple[OnlineEstimator, Percept, Array]:
        perception = self._perception
        newest = {name: got[-1] for name, got in samples.items()}
        channels = self._blueprint.belief.channels
        online = OnlineEstimator(perception.estimator, self._setup, channels, newest, time)
        self._began = time
        known = Known(np.zeros(1), goal, self._action, self._curriculum)
        percept, frame = perception.init(online.state, online.estimate, online.packets, known)
        return online, percept, perception.with_history(frame, self._action, None)

    def _advance(
        self,
        online: OnlineEstimator,
        percept: Percept,
        obs: Array,
        samples: dict[str, list[Sample]],
        time: float,
        ticks: int,
        goal: Array,
        action: Array,
    ) -> tuple[OnlineEstimator, Percept, Array]:
        perception = self._perception
        for name, got in samples.items():
            for sample in got:
                online.add(name, sample)
        ctrl = self._command(action, percept)
        for back in reversed(range(ticks)):  # the command was held through any missed tick
            now = time - back * (time - self._time) / ticks
            until = now if back else math.inf
            if perception.estimator.needs_even_ticks:
                until = now + self.dt / 4  # it has no place for a packet that is much too early
            online.tick(now, until, ctrl)
            known = Known(np.array([now - self._began]), goal, action, self._curriculum)
            percept, frame = perception.update(
                percept, online.state, online.estimate, online.packets, known, ctrl
            )
            obs = perception.with_history(frame, action, obs)
        return online, percept, obs

    def _admit(self, name: str, given: Any, time: float, pasts: dict[str, Past]) -> list[Sample]:
        """The samples in `given` that are new and possible, oldest first. It updates `pasts`."""
        intake = self._intakes[checks.choose("sensor", name, self._channels)]
        admitted = []
        for at, raw in self._stamped(name, given, time):
            pasts[name], value = intake.admit(pasts.get(name), at, raw)
            if value is not None:
                admitted.append((at, value))
            elif pasts[name].skipped == 1:
                message = f"Skipped an impossible sample of {name!r}: {pasts[name].fault}."
                warnings.warn(message, stacklevel=4)
        if admitted and pasts[name].time - pasts[name].start >= _UNIT_SECONDS:
            intake.check_unit(pasts[name])
        return admitted

    def _stamped(self, name: str, given: Any, time: float) -> list[Sample]:
        channel = self._channels[name]
        sensor = channel.sensor
        if not _is_stamped(given):
            given = [(time - sensor.mean_delay, given)]
        oldest = sensor.longest_delay + 1 / (sensor.rate_hz or math.inf) + 2 * LONGEST_GAP * self.dt
        newest = self._pasts[name].time if name in self._pasts else math.inf
        what = f"A reading of {name!r}, alone or in a list of (sample time, value) tuples,"
        if any(len(item) != 2 for item in given):
            raise ValueError(f"{what} must hold all its numbers in one value, not {given!r:.80}.")
        samples = []
        for at, value in given:
            at = checks.number(f"The sample time of {name!r}", at, -math.inf)
            if abs(at - newest) <= 1e-6:  # the last one again
                continue
            if not -self.dt <= time - at <= oldest:
                raise ValueError(
                    f"A sample of {name!r} is stamped {at}, at time {time}. Put both on one clock, "
                    "in seconds."
                )
            samples.append((at, checks.finite(what, value, (channel.space.size,))))
        return sorted(samples, key=lambda sample: sample[0])


def _is_stamped(given: Any) -> bool:
    return isinstance(given, list) and all(isinstance(item, tuple) for item in given)


def _longest_silence(sensor: Sensor, dt: float) -> float:
    """The age beyond which a sensor's stated delay, rate and dropout no longer explain a gap."""
    lost = math.log(1e-4) / math.log(min(sensor.dropout, 0.99)) if sensor.dropout else 0
    return sensor.longest_delay + max(dt, 1 / (sensor.rate_hz or math.inf)) * (3 + lost)
