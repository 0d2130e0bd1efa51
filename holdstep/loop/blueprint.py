"""A configuration resolved against its task: the model, the rates and the hardware."""

import copy
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.registry import estimator_name, get_estimator, implied_estimator
from holdstep.loop.config import ENDLESS, Config
from holdstep.loop.hardware import Hardware, check_same_sizes
from holdstep.loop.randomize import Randomizer
from holdstep.loop.rates import resolve_clock
from holdstep.physics.arrays import Array
from holdstep.physics.backends import device_backend, host_backend
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.keyframes import describe_start, find_keyframe
from holdstep.physics.model import ctrl_delay, load_model, set_integrator
from holdstep.physics.refusals import DEVICES, refusal
from holdstep.signals.channel import Channel
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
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
        self.randomizer = Randomizer(task, config.ranges, self.clock)
        self.world = Hardware(config, task, model, self._check_delay)
        self.signature = probe(
            task, self.clock.dt, self.curriculum, self.world.sensor_sizes(), self.hooks.guarded
        )
        self.world.add_sensors_for(self.signature.readings)
        self.backend = self._backend(num_envs)
        self.belief = self._belief(config.assume) if config.assume else self.world

    def _belief(self, assume: dict[str, Any]) -> Hardware:
        model = self.model
        try:
            if "model" in assume:
                model = load_model(self.task.locate(assume["model"]), self.task.needs)
                check_same_sizes(model, self.model)
                for option in ("timestep", "integrator", "solver"):
                    setattr(model.opt, option, getattr(self.model.opt, option))
            config = self.config.replace(**assume, assume=None)
            belief = Hardware(config, self.task, model, self._check_delay)
            belief.add_sensors_for(self.signature.readings)
        except ValueError as error:
            raise ValueError(f"In assume: {error}") from None
        belief.check_describes(self.world)
        return belief

    @property
    def profile(self) -> Profile:
        return self.world.profile

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.world.channels

    @property
    def link(self) -> Link:
        return self.world.link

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

    def follow_edits(self) -> None:
        """Derive again what follows from `model`, which the user has edited."""
        model = self.model
        if model.opt.timestep != self.clock.timestep:
            model.opt.timestep = self.clock.timestep
            raise ValueError("An env's timestep cannot be edited. Make it with physics_hz.")
        self.is_edited = True
        if self.belief.model is self.world.model:
            self.belief.model = model
        self.world.model = model
        extent = model.stat.extent
        centre = model.stat.center.copy()
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.stat.extent = extent  # an MJCF may set these two, which place the camera
        model.stat.center = centre
        self.task.bind(model)
        self.randomizer = Randomizer(self.task, self.config.ranges, self.clock)

    @property
    def is_on_device(self) -> bool:
        """Whether JAX compiles the whole tick. If not, it runs in NumPy around the physics."""
        return self.backend in DEVICES

    def _backend(self, num_envs: int) -> str:
        backend = self.config.backend
        model = self.model
        on_device = model
        solver = self.task.device_solver
        if solver and model.opt.solver == int(mujoco.mjtSolver.mjSOL_PGS):
            on_device = copy.copy(model)
            on_device.opt.solver = getattr(mujoco.mjtSolver, f"mjSOL_{solver.upper()}")
        if self.config.cameras and backend in DEVICES:
            raise ValueError(f"The {backend} backend has no Camera. Use 'cpu' or 'simd'.")
        if backend == "auto":
            may_use = not self.config.cameras
            device = may_use and device_backend(on_device, num_envs, self.config.qderiv)
            backend = device or host_backend(on_device, num_envs)
        if backend == "warp" and self.config.qderiv and (reason := refusal(on_device, "mjx")):
            raise ValueError(
                f"On warp, qderiv is MJX-JAX's, which cannot run this model: {reason}."
            )
        if backend != "cpu" and on_device is not model:
            model.opt.solver = on_device.opt.solver
            warnings.warn(
                f"{type(self.task).__name__} asks for the PGS solver, which {backend} lacks, and "
                f"runs with {solver} there. Contact forces differ a little from cpu's: see "
                "docs/backends.md.",
                stacklevel=2,
            )
        return backend

    def _check_delay(self, what: str, delay: float) -> None:
        checks.delay(what, delay, max(self._seconds, self.horizon * self.clock.dt), "the episode")
        checks.delay(what, delay, LONGEST_DELAY * self.clock.timestep, "the limit")

    def check_complete(self) -> None:
        """The checks that a later wrapper could still satisfy."""
        self.world.check_noise_keys()
        if self.config.lookahead and not self.estimator.predicts:
            raise ValueError(
                f"lookahead needs an estimator that predicts, and {estimator_name(self.estimator)} "
                "does not. Use observer, kalman, ekf or leg_odometry."
            )

    @property
    def looks_ahead(self) -> bool:
        return self.estimator.predicts and self.config.lookahead is not False

    @functools.cached_property
    def estimator(self) -> Estimator:
        if (
            named := self.config.estimator
            or self.belief.profile.estimator
            or self.profile.estimator
        ):
            return get_estimator(named)
        return implied_estimator(self.model, self.channels, self.task.goal_joints)

    def setup(self, dynamics: Dynamics) -> Setup:
        """What the estimator is told."""
        task = self.task
        neutral = self.hooks.neutral
        return Setup(
            flow=dynamics.engine.flow,
            clock=self.clock,
            sensors=tuple(channel for channel in self.belief.channels if channel.sensor.fused),
            nominal=Estimate(task.nominal_qpos, np.zeros(self.model.nv), task.nominal_act),
            dynamics=dynamics,
            neutral=neutral,
            action_delay=self.belief.link.mean_delay + self.own_delay(self.belief.model),
            set_point=None if task.set_point is None else np.asarray(task.set_point),
            goal_joints=task.goal_joints,
        )

    def own_delay(self, model: mujoco.MjModel) -> np.ndarray:
        """The delay that the MJCF declares for each entry of a command."""
        return np.pad(ctrl_delay(model), (0, len(self.hooks.neutral) - model.nu))

    def dynamics(self) -> Dynamics:
        """Of the model that the estimator and the agents are told."""
        return Dynamics(self.belief.model, self.clock.substeps, self.backend, self.task.keyframe)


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
