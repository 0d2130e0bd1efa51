"""What a task is: a model, and batch-first functions that know nothing of sensors or backends."""

import inspect
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep.checks import is_file, resolve
from holdstep.physics.arrays import Array
from holdstep.physics.keyframes import Keyframe, nominal_state
from holdstep.physics.manifold import BALL, HINGE, SLIDE, joint_name
from holdstep.physics.model import ModelSource, ctrl_bounds, load_model
from holdstep.signals import parts
from holdstep.signals.action_scale import ActionScale
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.tasks.view import View

BUS_DELAY = 0.002  # seconds from a joint's driver to the controller: one cycle of a 500 Hz bus
COMMAND_LINK = Link(delay=0.004, jitter=0.001)  # computing an action, and a bus cycle back


class Entry(NamedTuple):
    """The meaning of `size` numbers in an observation, an action or a reading."""

    name: str
    unit: str = ""
    frame: str = ""
    size: int = 1


class Task:
    """Subclass it, set `mjcf`, and override what differs. Its constructor takes its keywords.

    The hooks are pure and batch-first: row i of every array is env i, and what must last from one
    tick to the next goes into a memory, never onto `self`.
    """

    mjcf: ModelSource  # a relative path is looked for beside the class's file
    keyframe: Keyframe = None  # of the nominal state; by default "home", or else the only one
    control_hz: float | None = None  # if None, one physics step a tick
    episode_seconds: float = 10.0
    needs: tuple[str, ...] = ()  # derived fields, such as "site_xpos"
    set_point: ArrayLike | None = None  # the `qpos` that `kalman` and `lqr` linearise about
    randomize: dict[str, Any] = {}  # ranges that are part of the task
    curriculum: dict[str, ArrayLike] = {}  # the first values of what the user may set between steps
    main_body: int | str | None = None  # what pushes act on; if None, the base of what is driven
    payload_body: int | str | None = None  # the main body if None
    goal_joints: tuple[str, ...] = ()  # joints whose positions are the goal, and need no sensor
    goal_option: ClassVar[str] = "goal"  # the reset option that fixes the goal
    device_solver: ClassVar[str | None] = None  # replaces PGS, which MJX lacks
    unused: tuple[str, ...] = ()  # hooks of its class that its keywords have switched off
    camera: dict[str, Any] = {}  # attributes of the MjvCamera; it follows a trackbodyid above 0

    model: mujoco.MjModel  # set by `bind`, like the rest
    nominal_qpos: np.ndarray  # the keyframe's, or else `qpos0`
    nominal_qvel: np.ndarray
    nominal_act: np.ndarray
    nominal_mocap: tuple[np.ndarray, np.ndarray]  # (nmocap, 3) and (nmocap, 4)
    neutral_ctrl: np.ndarray  # what holds until the first command arrives

    def load(self) -> mujoco.MjModel:
        """The compiled model. Called once, before anything else."""
        if not hasattr(self, "mjcf"):
            raise ValueError(f"{type(self).__name__} must set mjcf to the path of its model.")
        return load_model(self.locate(self.mjcf), self.needs)

    def locate(self, source: Any) -> Any:
        """A relative path beside the file that defines this class or a base, if it is there."""
        for kind in type(self).__mro__ if isinstance(source, str | Path) else ():
            file = getattr(inspect.getmodule(kind), "__file__", None)
            if file and is_file(found := Path(file).parent / source):
                return found
        return source

    def bind(self, model: mujoco.MjModel) -> None:
        """Called with the compiled model, and again if it is edited. Override it to look up ids."""
        self.model = model
        nominal = nominal_state(model, self.keyframe)
        self.nominal_qpos = nominal.qpos
        self.nominal_qvel = nominal.qvel
        self.nominal_act = nominal.act
        self.nominal_mocap = nominal.mocap_pos, nominal.mocap_quat
        self.neutral_ctrl = nominal.ctrl

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest action. By default they are the limits of `ctrl`."""
        return ctrl_bounds(self.model)

    def to_ctrl(self, action: Array) -> Array:
        """`ctrl` (n, nu) for a clipped action. The agents in `control` need it to be affine."""
        return action[..., : self.model.nu] if defines(self, "to_mocap") else action

    def to_mocap(self, action: Array, memory: Any) -> Array | tuple[Array, Array] | None:
        """Where an action sends the mocap bodies, given the controller's memory.

        Return their positions (n, nmocap, 3), or those and their quaternions (n, nmocap, 4). They
        take the command path with `ctrl`, which is then by default the action's first nu entries.
        """
        return None

    def reset(self, rng: Rng) -> tuple[Array, Array, Array | None]:
        """An episode's start: qpos (n, nq), qvel (n, nv), and the goal, (n, size) or None."""
        return rng.constant(self.nominal_qpos), rng.constant(self.nominal_qvel), None

    def init_memory(self, view: View, goal: Array) -> Any:
        """The controller's memory at a reset: a named tuple of (n, ...) arrays.

        It sees the estimate only, and runs on the robot too. `observe` reads it as `view.memory`.
        """
        return None

    def update_memory(self, memory: Any, view: View, goal: Array, last_action: Array) -> Any:
        """The controller's next memory. Called once a tick, just before `observe`."""
        return memory

    def observe(self, view: View, goal: Array, last_action: Array) -> Array | dict[str, Array]:
        """The observation: (n, size), or a dict of (n, ...) arrays for a Dict space."""
        return view.xp.concatenate([view.qpos, view.qvel, view.act], axis=1)

    def init_referee(self, view: View, goal: Array, rng: Rng) -> Any:
        """The referee's memory at a reset: a named tuple of (n, ...) arrays.

        It sees the truth, and exists in simulation only. A view of the truth has it as `referee`.
        """
        return None

    def update_referee(
        self, referee: Any, before: View, after: View, action: Array, goal: Array, rng: Rng
    ) -> Any:
        """The referee's next memory. Called once a tick, just after the physics."""
        return referee

    def next_goal(self, after: View, goal: Array, rng: Rng) -> Array:
        """The goal (n, size) from now on. The tick that has just ended is scored on the old one."""
        return goal

    def reward(
        self, before: View, after: View, action: Array, goal: Array
    ) -> Array | dict[str, Array]:
        """(n,) for one tick at the task's default rates, or a dict of such terms to be summed."""
        if not defines(self, "compute_reward"):
            return after.xp.zeros(len(action))
        obs = self.observe(after, goal, action)
        if not (isinstance(obs, dict) and obs.keys() >= {"achieved_goal", "desired_goal"}):
            raise ValueError(
                "compute_reward is for a task whose observe returns a dict with 'achieved_goal' "
                "and 'desired_goal'. In any other task, call that hook reward."
            )
        return self.compute_reward(obs["achieved_goal"], obs["desired_goal"], None)

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """(n,): a goal-conditioned task's reward, which hindsight replay asks for other goals.

        Unless `reward` is overridden too, it is the reward, at the true state's achieved goal.
        """
        raise NotImplementedError(
            f"{type(self).__name__} is not goal-conditioned. Give it a compute_reward."
        )

    def terminated(self, after: View) -> Array:
        """(n,): whether the episode ends here."""
        return after.xp.zeros(len(after.qpos), bool)

    def success(self, after: View, goal: Array) -> Array | None:
        """(n,): whether an episode that ended here would count as solved. None if undefined."""
        return None

    def info(self, before: View, after: View) -> dict[str, Array]:
        """Further (n, ...) entries for `info`. At a reset, `before` is `after`."""
        return {}

    def computed_sensors(self, view: View) -> Array:
        """(n, size): the true values of the sensors that `declare_computed` has put in the model.

        The view has `qpos` alone.
        """
        raise NotImplementedError(f"{type(self).__name__} computes no sensor.")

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
        model = self.model
        sensors = []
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


def defines(task: Task, hook: str) -> bool:
    """Whether `task` has its own `hook`, in place of the default."""
    is_own = getattr(getattr(task, hook), "__func__", None) is not getattr(Task, hook)
    return is_own and hook not in task.unused


class NormalisedTask(Task):
    """A task whose actions run from -1 to 1, over the whole range of each actuator."""

    def bind(self, model: mujoco.MjModel) -> None:
        super().bind(model)
        self.ctrl_scale = ActionScale.of_bounds(*ctrl_bounds(model))

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return -np.ones(self.model.nu), np.ones(self.model.nu)

    def to_ctrl(self, action: Array) -> Array:
        return self.ctrl_scale(action)


def load_task(task: type[Task] | str) -> type[Task]:
    """A task's class, from itself or from "module:Class"."""
    if isinstance(task, str):
        task = resolve(task)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise ValueError(f"A task must be a subclass of holdstep.Task, not {task!r}.")
    return task
