"""A configuration resolved against its task: the model, the rates and the hardware."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator

import mujoco
import numpy as np

from holdstep import checks
from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.registry import get_estimator, implied_estimator
from holdstep.loop.config import EVERY, Config
from holdstep.loop.randomize import Randomizer
from holdstep.loop.rates import resolve_clock
from holdstep.physics.backends import choose_backend
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import DERIVED
from holdstep.physics.model import set_integrator
from holdstep.signals.channel import Channel, bind, default_sensors
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor

LONGEST_DELAY = 100_000  # substeps
_FOREVER = 2**31 - 1


class Blueprint:
    """Everything that a tick is built from. It holds no engine, and so it pickles."""

    def __init__(self, config: Config, num_envs: int = 1) -> None:
        self.config = config
        task = self.task = config.task(**config.task_keywords)
        for name in task.needs:
            checks.choose("derived field", name, DERIVED)
        model = self.model = task.load()
        if not model.nv:
            raise ValueError("The model has no joint, so there is nothing to simulate.")
        task.bind(model)
        default_hz = task.control_hz or 1 / model.opt.timestep
        self.clock = resolve_clock(config, model.opt.timestep, default_hz)
        model.opt.timestep = self.clock.timestep
        if config.integrator is not None:
            set_integrator(model, config.integrator)
        self.reward_scale = round(self.clock.dt * default_hz, 12)
        seconds = config.episode_seconds or task.episode_seconds
        self.horizon = max(1, math.ceil(min(seconds / self.clock.dt - 1e-6, _FOREVER)))
        self.backend = self._backend(num_envs)
        self.randomizer = Randomizer(task, config.randomize, self.clock)
        self.profile = self._profile()
        with self._naming_the_file():
            self.channels = self._channels()
            self.link = self.profile.commands.then(config.link)
            self._check_delay(
                "The action_delay",
                self.link.longest_delay + model.actuator_delay.max(initial=0),
            )
            if self.profile.estimator is not None:
                get_estimator(self.profile.estimator)

    def _backend(self, num_envs: int) -> str:
        backend, model = self.config.backend, self.model
        if backend == "auto":
            backend = choose_backend(model, num_envs)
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
            return self.task.realistic()
        return Profile((Sensor("qpos"), Sensor("qvel")) if sensors else default_sensors(self.model))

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

    def _channels(self) -> tuple[Channel, ...]:
        channels = tuple(
            bind(self.model, self._degraded(sensor), not self.profile.complete)
            for sensor in self.profile.sensors
        )
        for channel in channels:
            self._check_delay(f"The delay of sensor {channel.name!r}", channel.sensor.longest_delay)
        return channels

    def _check_delay(self, what: str, delay: float) -> None:
        checks.delay(what, delay, self.horizon * self.clock.dt, "the episode")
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
        return Setup(
            flow=dynamics.engine.flow,
            clock=self.clock,
            sensors=self.channels,
            nominal=Estimate(task.nominal_qpos, np.zeros(self.model.nv), task.nominal_act),
            dynamics=dynamics,
            neutral=task.neutral_ctrl,
            action_delay=self.link.mean_delay + self.model.actuator_delay,
            set_point=task.set_point,
        )

    def dynamics(self) -> Dynamics:
        return Dynamics(self.model, self.clock.substeps, self.backend)
