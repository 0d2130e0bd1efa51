"""A configuration resolved against its task: the model, the rates and the hardware."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.registry import get_estimator, implied_estimator
from holdstep.loop.config import ENDLESS, EVERY, Config
from holdstep.loop.randomize import Randomizer
from holdstep.loop.rates import resolve_clock
from holdstep.physics.arrays import Array
from holdstep.physics.backends import choose_backend
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.keyframes import describe_start, find_keyframe
from holdstep.physics.model import ctrl_delay, set_integrator
from holdstep.physics.refusals import DEVICES, refusal
from holdstep.signals.channel import Channel, bind, default_sensors, named_sensors
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor
from holdstep.tasks.base import Task, defines
from holdstep.tasks.hooks import Hooks
from holdstep.tasks.members import check_spelling, check_values, checked_needs
from holdstep.tasks.probe import probe

LONGEST_DELAY = 100_000  # substeps
FOREVER = 2**31 - 1


class Blueprint:
    """Everything that a tick is built from. It holds no engine, and so it pickles."""

    def __init__(self, config: Config, num_envs: int = 1) -> None:
        self.config = config
        self.task = task = make_task(config)
        self.model = model = task.load()
        if not model.nv:
            raise ValueError("The model has no joint, so there is nothing to simulate.")
        if task.keyframe is None and find_keyframe(model) < 0 and model.nkey:
            warnings.warn(describe_start(model), stacklevel=2)
        task.bind(model)
        check_values(task, model)
        _check_camera(config, model)
        self.hooks = Hooks(task)
        self.is_edited = False
        default_hz = task.control_hz or 1 / model.opt.timestep
        self.clock = resolve_clock(config, model.opt.timestep, default_hz)
        model.opt.timestep = self.clock.timestep
        if config.integrator is not None:
            set_integrator(model, config.integrator)
        self.reward_scale = round(self.clock.dt * default_hz, 12)
        self.curriculum = {
            name: checks.finite(f"curriculum[{name!r}]", value)
            for name, value in task.curriculum.items()
        }
        self.curriculum |= self.checked_curriculum(config.curriculum or {})
        self.randomizer = Randomizer(task, config.randomize, self.clock)
        self.profile = self._profile()
        with self._naming_the_file():
            self.channels = tuple(map(self._channel, self.profile.sensors))
            self.link = self.profile.commands.then(config.link)
            longest = self.link.longest_delay + model.actuator_delay.max(initial=0)
            self._check_delay("The action_delay", longest)
            if self.profile.estimator is not None:
                get_estimator(self.profile.estimator)
        self.signature = probe(
            task, self.clock.dt, self.curriculum, self.sensor_sizes(), self.hooks.guarded
        )
        self._add_sensors_that_the_task_reads()
        self.backend = self._backend(num_envs)

    @property
    def horizon(self) -> int:
        """The ticks in an episode; `FOREVER` if it has no end."""
        steps = self.config.max_episode_steps
        if steps is not None:
            return FOREVER if steps == ENDLESS else min(int(steps), FOREVER)
        return max(1, math.ceil(min(self._seconds / self.clock.dt - 1e-6, FOREVER)))

    @property
    def _seconds(self) -> float:
        return self.config.episode_seconds or self.task.episode_seconds

    def checked_curriculum(self, values: Mapping[str, ArrayLike], n: int = 0) -> dict[str, Array]:
        """New values, each of its default's shape. With `n`, as one row for each env."""
        checked = {}
        for name, value in values.items():
            shape = self.curriculum[checks.choose("curriculum key", name, self.curriculum)].shape
            array = checks.finite(f"curriculum[{name!r}]", value)
            wanted = (n, *shape) if n else shape
            if array.shape not in (shape, wanted):
                each = f", or {wanted} for each env its own" * bool(n)
                raise ValueError(
                    f"curriculum[{name!r}] has shape {array.shape}, and must have {shape}{each}."
                )
            checked[name] = np.broadcast_to(array, wanted).copy()
        return checked

    def sensor_sizes(self) -> dict[str, int]:
        """Of all that `view.readings` could hold."""
        model = self.model
        declared = {name: int(model.sensor(name).dim[0]) for name in named_sensors(model)}
        return declared | {channel.name: channel.space.size for channel in self.channels}

    def channel_of(self, reading: str) -> Channel | None:
        """The channel that `view.readings[reading]` comes from: by its name, or else its source."""
        named = [channel for channel in self.channels if channel.name == reading]
        return next(iter(named + [c for c in self.channels if c.sensor.source == reading]), None)

    def _add_sensors_that_the_task_reads(self) -> None:
        missing = [name for name in self.signature.readings if self.channel_of(name) is None]
        if missing and isinstance(self.config.sensors, Profile):
            raise ValueError(
                f"The task observes the readings of {missing[0]!r}, which is not among the "
                f"sensors. Add Sensor({missing[0]!r})."
            )
        added = tuple(Sensor(name, fused=False) for name in missing)
        self.profile = dataclasses.replace(self.profile, sensors=self.profile.sensors + added)
        self.channels += tuple(map(self._channel, added))

    def follow_edits(self) -> None:
        """Derive again what follows from `model`, which the user has edited."""
        model = self.model
        if model.opt.timestep != self.clock.timestep:
            model.opt.timestep = self.clock.timestep
            raise ValueError("An env's timestep cannot be edited. Make it with physics_hz.")
        self.is_edited = True
        extent = model.stat.extent
        centre = model.stat.center.copy()
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.stat.extent = extent  # an MJCF may set these two, which place the camera
        model.stat.center = centre
        self.task.bind(model)
        self.randomizer = Randomizer(self.task, self.config.randomize, self.clock)

    @property
    def is_on_device(self) -> bool:
        """Whether JAX compiles the whole tick. If not, it runs in NumPy around the physics."""
        return self.backend in DEVICES

    def _backend(self, num_envs: int) -> str:
        backend = self.config.backend
        model = self.model
        if backend == "auto":
            backend = choose_backend(model, num_envs, self.config.qderiv)
        if backend == "warp" and self.config.qderiv and (reason := refusal(model, "mjx")):
            raise ValueError(
                f"On warp, qderiv is MJX-JAX's, which cannot run this model: {reason}."
            )
        solver = self.task.device_solver
        if backend != "cpu" and solver and model.opt.solver == int(mujoco.mjtSolver.mjSOL_PGS):
            model.opt.solver = getattr(mujoco.mjtSolver, f"mjSOL_{solver.upper()}")
            warnings.warn(
                f"{type(self.task).__name__} asks for the PGS solver, which {backend} lacks, and "
                f"runs with {solver} there. Contact forces differ a little from cpu's: see "
                "docs/backends.md.",
                stacklevel=2,
            )
        return backend

    def _profile(self) -> Profile:
        sensors = self.config.sensors
        if isinstance(sensors, Profile):
            return sensors
        if sensors == "realistic":
            return dataclasses.replace(self.task.realistic(), optional=True)
        plain = (Sensor("qpos"), Sensor("qvel")) if sensors else default_sensors(self.model)
        return Profile(plain, optional=True)

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if self.profile.path is None:
                raise
            raise ValueError(f"{self.profile.path}: {error}") from None

    def _degraded(self, sensor: Sensor) -> Sensor:
        keys = dict.fromkeys([EVERY, sensor.source, str(sensor.name)])
        noise = math.hypot(*(self.config.sensor_noise.get(key, 0) for key in keys))
        return sensor.degraded(self.config.sensor_delay, noise)

    def _channel(self, sensor: Sensor) -> Channel:
        declared = not self.profile.complete and self.config.sensors != "ideal"
        channel = bind(self.model, self._degraded(sensor), declared)
        self._check_delay(f"The delay of sensor {channel.name!r}", channel.sensor.longest_delay)
        low, high = checks.span("sensor_delay", self.config.sensor_delay)
        return dataclasses.replace(channel, shared_delay=high - low)

    def _check_delay(self, what: str, delay: float) -> None:
        checks.delay(what, delay, max(self._seconds, self.horizon * self.clock.dt), "the episode")
        checks.delay(what, delay, LONGEST_DELAY * self.clock.timestep, "the limit")

    def check_complete(self) -> None:
        """The checks that a later wrapper could still satisfy."""
        names = sorted({str(key) for s in self.profile.sensors for key in (s.source, s.name)})
        for key in self.config.sensor_noise.keys() - {EVERY}:
            checks.choose("sensor_noise source", key, names)

    @functools.cached_property
    def estimator(self) -> Estimator:
        if named := self.config.estimator or self.profile.estimator:
            return get_estimator(named)
        return implied_estimator(self.model, self.channels, self.task.goal_joints)

    def setup(self, dynamics: Dynamics) -> Setup:
        """What the estimator is told."""
        task = self.task
        neutral = self.hooks.neutral
        return Setup(
            flow=dynamics.engine.flow,
            clock=self.clock,
            sensors=tuple(channel for channel in self.channels if channel.sensor.fused),
            nominal=Estimate(task.nominal_qpos, np.zeros(self.model.nv), task.nominal_act),
            dynamics=dynamics,
            neutral=neutral,
            action_delay=self.link.mean_delay + self.own_delay,
            set_point=None if task.set_point is None else np.asarray(task.set_point),
            goal_joints=task.goal_joints,
        )

    @property
    def own_delay(self) -> np.ndarray:
        """The delay that the MJCF declares for each entry of a command."""
        return np.pad(ctrl_delay(self.model), (0, len(self.hooks.neutral) - self.model.nu))

    def dynamics(self) -> Dynamics:
        return Dynamics(self.model, self.clock.substeps, self.backend, self.task.keyframe)


def make_task(config: Config) -> Task:
    task = config.task(**config.task_keywords)
    check_spelling(task)
    task.needs = checked_needs(task.needs)
    if config.keyframe is not None:
        task.keyframe = config.keyframe
    if config.model is not None and "model" not in config.task_keywords:
        if not hasattr(task, "mjcf") and defines(task, "load"):
            raise ValueError(
                f"{type(task).__name__} loads its own model, and has no mjcf to replace."
            )
        task.mjcf = config.model
    return task


def _check_camera(config: Config, model: mujoco.MjModel) -> None:
    if config.camera_name is not None:
        names = [model.camera(i).name for i in range(model.ncam)]
        checks.choose("camera_name", config.camera_name, filter(None, names))
    if config.camera_id is not None:
        checks.count("camera_id", config.camera_id, -1, model.ncam - 1)
