"""What an estimator is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import mujoco
import numpy as np

from holdstep.physics.arrays import Array, Flow
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.dynamics import State as Estimate
from holdstep.physics.keyframes import nominal_state
from holdstep.physics.model import ctrl_delay
from holdstep.signals.channel import Channel, as_joint_sensor, as_slice, unmeasured_joints
from holdstep.signals.clock import Clock
from holdstep.signals.commands import CommandPath, Link
from holdstep.signals.sensing import Readings


@dataclass(frozen=True, eq=False)
class Setup:
    """What an estimator would know on the robot before it is switched on."""

    flow: Flow
    clock: Clock
    sensors: tuple[Channel, ...]  # each holds its `Sensor`, and what that reads
    nominal: Estimate  # the task's nominal pose, at rest
    dynamics: Dynamics | None = None  # of the nominal model; None over a foreign env
    # (nu,): the command that holds before the first one arrives
    neutral: Array = field(default_factory=lambda: np.zeros(0))
    action_delay: Array | float = 0.0  # the mean, in seconds; (nu,) where actuators differ
    set_point: Array | None = None  # the `qpos` that the task regulates about, if it has one
    goal_joints: tuple[str, ...] = ()  # those that the goal sets, and that need no sensor
    has_commands: bool = True  # False for a log that lacks them
    elapsed: float | None = None  # the length of this tick, where ticks are uneven
    _memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of_model(
        cls, dynamics: Dynamics, sensors: tuple[Channel, ...], action_delay: float = 0.0
    ) -> Setup:
        """For a model with no task: its nominal pose is the set point too."""
        model = dynamics.model
        start = nominal_state(model, dynamics.keyframe)
        return cls(
            flow=dynamics.engine.flow,
            clock=Clock(model.opt.timestep, dynamics.substeps),
            sensors=tuple(channel for channel in sensors if channel.sensor.fused),
            nominal=Estimate(start.qpos, np.zeros(model.nv), start.act),
            dynamics=dynamics,
            neutral=start.ctrl,
            action_delay=action_delay + ctrl_delay(model),
            set_point=start.qpos,
        )

    def with_dt(self, dt: float) -> Setup:
        """For one tick of another length, unless the estimator `needs_even_ticks`."""
        return replace(self, elapsed=dt)

    @property
    def xp(self) -> Any:
        """`numpy` or `jax.numpy`: write an estimator against it, and it runs on every backend."""
        return self.flow.xp

    @property
    def dt(self) -> float:
        """Seconds in this tick."""
        return self.clock.dt if self.elapsed is None else self.elapsed

    @property
    def model(self) -> mujoco.MjModel:
        """The nominal model."""
        return self.needs_dynamics("This estimator").model

    def needs_dynamics(self, who: str) -> Dynamics:
        """`dynamics`, or an error that says that `who` cannot run over a foreign env."""
        if self.dynamics is None:
            raise ValueError(
                f"{who} needs the robot's model, which a foreign env does not provide. Use direct, "
                "finite_difference or low_pass, or load the MJCF as holdstep/Custom-v0."
            )
        return self.dynamics

    def cached[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, computed once for this setup. It must hold no traced array."""
        if key not in self._memo:
            self._memo[key] = build()
        return self._memo[key]

    @property
    def commands(self) -> CommandPath:
        """The command path as the robot's designer knows it: with the mean delay, and no loss."""
        return self.cached(
            "commands",
            lambda: CommandPath(self.xp, self.clock, Link(), self.action_delay),
        )

    def rows(self, values: Array, n: int) -> Array:
        """`values` for each of n envs."""
        return self.xp.asarray(values, float)[None].repeat(n, axis=0)

    def split(self, state: Array) -> Estimate:
        """(n, nq + nv + na) as its three parts."""
        nq = len(self.nominal.qpos)
        nv = len(self.nominal.qvel)
        return Estimate(state[:, :nq], state[:, nq : nq + nv], state[:, nq + nv :])

    def of_kind(self, *kinds: str) -> tuple[Channel, ...]:
        """The sensors of these kinds, with the most delayed first."""

        def find() -> tuple[Channel, ...]:
            found = [channel for channel in self.sensors if channel.kind in kinds]
            return tuple(sorted(found, key=lambda channel: -channel.sensor.delays[1]))

        return self.cached(kinds, find)

    def of_joints(self, *kinds: str) -> tuple[Channel, ...]:
        """The sensors of "qpos" or "qvel", with the most delayed first.

        The gyro and the quaternion of a floating base are among them: pass a reading through its
        channel's `in_joint_frame`.
        """

        def find() -> tuple[Channel, ...]:
            found: Iterable[Channel | None] = self.sensors
            if self.dynamics is not None:
                found = (as_joint_sensor(self.model, channel) for channel in self.sensors)
            wanted = [channel for channel in found if channel and channel.kind in kinds]
            return tuple(sorted(wanted, key=lambda c: (-c.sensor.delays[1], c.frames is None)))

        return self.cached(("joints", kinds), find)

    def unmeasured(self, kind: str) -> list[str]:
        """The joints, other than the goal's, with a "qpos" or "qvel" that no sensor reads."""
        missing = unmeasured_joints(self.model, self.sensors, kind)
        return [joint for joint in missing if joint not in self.goal_joints]

    def measured(self, packets: Readings, kinds: tuple[str, ...] = ("qpos", "qvel")) -> Array:
        """The nominal state (n, nq + nv + na) with the latest readings of `kinds` written in."""
        nominal, places = self.cached(
            ("measured", kinds),
            lambda: (
                np.concatenate(self.nominal),
                [(as_slice(c.columns), c) for c in self.of_joints(*kinds)],
            ),
        )
        state = self.rows(nominal, batch_size(packets))
        return self.flow.assign(
            state, *[(columns, c.in_joint_frame(packets[c.name].latest)) for columns, c in places]
        )


def batch_size(packets: Readings) -> int:
    return len(next(iter(packets.values())).latest)


class Estimator(ABC):
    """A pure pair of batch-first functions. All state is in the tree of arrays that they pass.

    `init` and `update` are all that a subclass needs. The other members state what it can do.
    """

    needs_even_ticks: ClassVar[bool] = True  # False if `setup.dt` may change from tick to tick
    needs_commands: ClassVar[bool] = False  # True if it cannot run on a log that has none
    predicts: ClassVar[bool] = False  # True if it defines `look_ahead`
    has_covariance: ClassVar[bool] = False  # True if it defines `covariance`
    is_truth: ClassVar[bool] = False  # True if it stands for the simulator's own state

    def check(self, setup: Setup) -> None:  # noqa: B027
        """Raise a ValueError if these sensors or this model are not enough."""

    @abstractmethod
    def init(self, setup: Setup, packets: Readings) -> Any:
        """The state at a reset, from one sample of each sensor."""

    @abstractmethod
    def update(
        self, setup: Setup, state: Any, packets: Readings, ctrl: Array
    ) -> tuple[Any, Estimate]:
        """One tick later: take in `packets` and the `ctrl` sent at its start, and estimate now."""

    def first(self, setup: Setup, state: Any, packets: Readings) -> Estimate:
        """The estimate at a reset: by default, the readings over the nominal pose."""
        return setup.split(setup.measured(packets))

    def look_ahead(self, setup: Setup, state: Any) -> Estimate:
        """The state `setup.commands.least_lag` substeps from now, when the next command acts."""
        raise NotImplementedError

    def doubts(self, setup: Setup, state: Any) -> dict[str, Array]:
        """Reasons to distrust the estimate, each a phrase with (n,) flags for where it holds."""
        return {}

    def sensors_used(self, setup: Setup) -> tuple[Channel, ...]:
        """Those of `setup.sensors` that reach the estimate."""
        return setup.sensors

    def passes_readings_on(self) -> bool:
        """Whether the estimate is the readings as they are, so that ideal ones make it exact."""
        return False

    def drawback(self, setup: Setup) -> str | None:
        """Why it does not suit this setup, though it would run. The audit then leaves it out."""
        return None

    def diagnostics(self, setup: Setup, state: Any) -> dict[str, Array]:
        """What it has learnt besides the estimate, as (n, ...) arrays by name."""
        return {}

    def covariance(self, setup: Setup, state: Any) -> Array:
        """The (n, nx, nx) covariance of the estimate, over (position tangent, qvel, act)."""
        raise NotImplementedError

    def footprint(self, setup: Setup, rollout: int) -> int:
        """About how many numbers it holds for each env, where simulating one takes `rollout`."""
        return 0
