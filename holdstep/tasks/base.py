"""What a task is: a model, and batch-first functions that know nothing of sensors or backends."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np

from holdstep.checks import resolve
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.manifold import BALL, HINGE, SLIDE, joint_name
from holdstep.physics.model import ModelSource, ctrl_bounds, load_model, nominal_pose
from holdstep.signals import parts
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng

BUS_DELAY = 0.002  # seconds from a joint's driver to the controller: one cycle of a 500 Hz bus
COMMAND_LINK = Link(delay=0.004, jitter=0.001)  # computing an action, and a bus cycle back


class View:
    """A batch of states, with the derived fields that the task `needs` under MjData's names.

    `xp` is `numpy` or `jax.numpy`, and `dt` is the length of a tick.
    """

    def __init__(
        self, xp: Any, dt: float, qpos: Array, qvel: Array, act: Array, derived: Fields
    ) -> None:
        self.xp, self.dt, self.qpos, self.qvel, self.act = xp, dt, qpos, qvel, act
        self._results: dict[Any, Array] = {}
        self.__dict__.update(derived)

    def once(self, function: Callable[["View"], Array]) -> Array:
        """`function(self)`, computed once, for what both `reward` and `terminated` use."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(
            f"A view has no {name!r}. If it is a derived field of MjData, list it in needs."
        )


class Entry(NamedTuple):
    """The meaning of `size` numbers in an observation, an action or a reading."""

    name: str
    unit: str = ""
    frame: str = ""
    size: int = 1


class Task:
    """Subclass it, set `mjcf`, and override what differs. Its constructor takes its keywords."""

    mjcf: ModelSource  # a relative path is looked for beside the class's file
    control_hz: float | None = None  # if None, one physics step a tick
    episode_seconds: float = 10.0
    needs: tuple[str, ...] = ()  # derived fields, such as "site_xpos"
    set_point: Array = None  # the `qpos` that `kalman` and `lqr` linearise about
    randomize: dict[str, Any] = {}  # ranges that are part of the task
    main_body: int | str | None = None  # what pushes act on; if None, the first that has a joint
    payload_body: int | str | None = None  # the main body if None
    goal_joints: tuple[str, ...] = ()  # joints whose positions are the goal, and need no sensor
    goal_option: ClassVar[str] = "goal"  # the reset option that fixes the goal
    device_solver: ClassVar[str | None] = None  # replaces PGS, which MJX lacks
    camera: dict[str, Any] = {}  # attributes of the MjvCamera; it follows a trackbodyid above 0

    model: mujoco.MjModel  # set by `bind`, like the next three
    nominal_qpos: np.ndarray  # the keyframe "home", or else `qpos0`
    nominal_act: np.ndarray
    neutral_ctrl: np.ndarray  # what holds until the first command arrives

    def load(self) -> mujoco.MjModel:
        if not hasattr(self, "mjcf"):
            raise ValueError(f"{type(self).__name__} must set mjcf to the path of its model.")
        return load_model(self.locate(self.mjcf), self.needs)

    def locate(self, source: Any) -> Any:
        """A relative path beside the file that defines this class, if it is there."""
        file = getattr(inspect.getmodule(type(self)), "__file__", None)
        if file and isinstance(source, str | Path) and (Path(file).parent / source).is_file():
            return Path(file).parent / source
        return source

    def bind(self, model: mujoco.MjModel) -> None:
        """Called once with the compiled model. Override it to look up ids."""
        self.model = model
        self.nominal_qpos, self.nominal_act, self.neutral_ctrl = nominal_pose(model)

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return ctrl_bounds(self.model)

    def to_ctrl(self, action: Array) -> Array:
        """`ctrl` (n, nu) for a clipped action. The agents in `control` need it to be affine."""
        return action

    def reset(self, rng: Rng) -> tuple[Array, Array, Array]:
        """qpos (n, nq), qvel (n, nv), and the goal: (n, size) or None."""
        return rng.constant(self.nominal_qpos), rng.constant(np.zeros(self.model.nv)), None

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate([view.qpos, view.qvel, view.act], axis=1)

    def reward(self, before: View, after: View, action: Array, goal: Array) -> Array:
        """(n,) for one tick at the task's default rates."""
        return after.xp.zeros(len(action))

    def terminated(self, after: View) -> Array:
        return after.xp.zeros(len(after.qpos), bool)

    def success(self, after: View, goal: Array) -> Array | None:
        """(n,): whether an episode that ended here would count as solved. None if undefined."""
        return None

    def marker(self, goal: np.ndarray) -> np.ndarray | None:
        """Where in the world to draw one env's goal, if it is a place."""
        return None

    def labels(self) -> list[Entry]:
        """In order, the observation's entries that are not copies of the state or the action."""
        return []

    def realistic(self) -> Profile:
        """Encoders on the hinges and slides, and motion capture of whatever floats.

        A planar walker runs on a boom, so its root joints have encoders too.
        """
        model, sensors = self.model, []
        joints = {joint_name(model, j): model.jnt_type[j] for j in range(model.njnt)}
        joints = {name: kind for name, kind in joints.items() if name not in self.goal_joints}
        floating = self.floating_joints()
        for kind, name, travel in ((HINGE, "encoders", 2 * np.pi), (SLIDE, "slide_encoders", 0.08)):
            if found := [j for j, k in joints.items() if k == kind and j not in floating]:
                sensors.append(
                    parts.encoder(joints=found, travel_per_turn=travel, name=name, delay=BUS_DELAY)
                )
        if floating:
            sensors.append(parts.motion_capture(floating))
        return Profile(tuple(sensors), COMMAND_LINK)

    def floating_joints(self) -> list[str]:
        """The joints that no encoder could be mounted on."""
        return [
            joint_name(self.model, j) for j in np.flatnonzero(self.model.jnt_type <= BALL).tolist()
        ]


class NormalisedTask(Task):
    """A task whose actions run from -1 to 1, over the whole range of each actuator."""

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        low, high = ctrl_bounds(model)
        self.ctrl_centre, self.ctrl_reach = (high + low) / 2, (high - low) / 2

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return -np.ones(self.model.nu), np.ones(self.model.nu)

    def to_ctrl(self, action: Array) -> Array:
        return self.ctrl_centre + self.ctrl_reach * action


def squares(values: Array) -> Array:
    """The sum of squares of each env's entries, as (n,)."""
    return flat(values * values).sum(axis=1)


def flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def planar_tip(xp: Any, lengths: np.ndarray, angles: Array) -> Array:
    """The (n, 2) end of a planar chain that lies along its first axis at zero angles."""
    headings = xp.cumsum(angles, axis=1)
    return xp.stack(
        [(lengths * xp.cos(headings)).sum(axis=1), (lengths * xp.sin(headings)).sum(axis=1)], axis=1
    )


def load_task(task: type[Task] | str) -> type[Task]:
    """A task's class, from itself or from "module:Class"."""
    if isinstance(task, str):
        task = resolve(task)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise ValueError(f"A task must be a subclass of holdstep.Task, not {task!r}.")
    return task
