"""One trial of a task's hooks, before anything runs, for mistakes that would pass in silence."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.arrays import Array, tree_map
from holdstep.physics.fingerprints import ModelFingerprint, fingerprint
from holdstep.physics.keyframes import keyframe_data
from holdstep.physics.manifold import Manifold, joint_indices
from holdstep.signals.random import Purpose, Rng, seed_keys
from holdstep.tasks.base import Task
from holdstep.tasks.hooks import Hooks
from holdstep.tasks.layout import Layout
from holdstep.tasks.view import View

# How far each row is from its start. The far ones make a hook that ends episodes give both answers.
_SPREAD = np.array([0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0])
_ROWS = len(_SPREAD)
_CONTROLLER = ("init_memory", "update_memory", "observe")
_RESERVED = {"true_obs", "qpos", "qvel", "age", "readings", "diverged", "is_success", "qDeriv"}
_BATCH_FIRST = "Hooks are batch-first: write qpos[:, 0], not qpos[0], and sum with axis=1."
_NO_GOAL = "The goal is empty, since the task's reset gives none."


class Signature(NamedTuple):
    """What a task's hooks turned out to take and to give."""

    layout: Layout
    goal_size: int
    needs: tuple[str, ...]  # the derived fields that the controller's hooks read
    readings: tuple[str, ...]  # the sensors that they read as they are
    terms: tuple[str, ...]  # the `info` keys of the reward's terms
    trial: Trial  # input that the hooks take


class Trial(NamedTuple):
    """Made-up input for the hooks, with one row for each env."""

    keys: Array
    before: dict[str, Any]  # the fields of a view
    after: dict[str, Any]
    readings: dict[str, Array]
    action: Array
    goal: Array


class _Readings(Mapping[str, Array]):
    """Readings that note which of them are used."""

    def __init__(self, values: dict[str, Array], used: dict[str, None]) -> None:
        self._values = values
        self._used = used

    def __getitem__(self, name: str) -> Array:
        self._used[checks.choose("sensor in view.readings", name, self._values)] = None
        return self._values[name].copy()

    def __iter__(self) -> Any:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def goal_entries(task: Task) -> np.ndarray:
    """The entries of `qpos` that hold the goal."""
    return joint_indices(task.model, [task.model.joint(name).id for name in task.goal_joints])[0]


def make_trial(
    task: Task,
    curriculum: dict[str, Array],
    sensors: dict[str, int],
    seed: int = 0,
    spread: np.ndarray = _SPREAD,
) -> Trial:
    """Rows that scatter ever further from the task's own starts. `sensors` gives their sizes."""
    model = task.model
    random = np.random.default_rng(seed)
    keys = seed_keys(seed * _ROWS, _ROWS)
    curriculum = {name: value[None].repeat(_ROWS, axis=0) for name, value in curriculum.items()}
    drawn = Hooks(task, guarded=True)("reset", Rng(np, keys, Purpose.START, None, curriculum))
    qpos, qvel, goal = _checked_start(task, drawn)
    data = keyframe_data(model, task.keyframe)
    mujoco.mj_forward(model, data)

    def scatter(*shape: int) -> Array:
        return random.normal(size=(_ROWS, *shape)) * spread.reshape(-1, *[1] * len(shape))

    def fields(time: Array) -> dict[str, Any]:
        derived = {name: getattr(data, name) for name in task.needs}
        return {name: value + scatter(*value.shape) for name, value in derived.items()} | {
            "time": time,
            "qpos": Manifold.of_joints(model.jnt_type).plus(np, qpos, scatter(model.nv)),
            "qvel": qvel + 3 * scatter(model.nv),
            "act": task.nominal_act + scatter(model.na),
            "curriculum": curriculum,
        }

    low, high = task.action_bounds()
    action = np.clip(random.uniform(-1, 1, (_ROWS, len(low))), low, high)
    readings = {name: random.uniform(0.1, 1, (_ROWS, size)) for name, size in sensors.items()}
    return Trial(keys, fields(_SPREAD), fields(_SPREAD + 0.25), readings, action, goal)


def _checked_start(task: Task, drawn: Any) -> tuple[Array, Array, Array]:
    if not isinstance(drawn, tuple | list) or len(drawn) != 3:
        raise ValueError("The task's reset must return (qpos, qvel, goal), with None for no goal.")
    qpos, qvel, goal = drawn
    _expect("reset's qpos", qpos, task.model.nq)
    _expect("reset's qvel", qvel, task.model.nv)
    if goal is None:
        goal = qpos[:, goal_entries(task)]
    _expect("reset's goal", goal, None)
    for name, value in zip(("qpos", "qvel", "goal"), (qpos, qvel, goal), strict=True):
        checks.finite(f"The {name} from the task's reset", value)
    return qpos, qvel, goal


class _Run:
    """The hooks in the order of a reset and a tick. `results` holds what each one returned."""

    def __init__(self, task: Task, dt: float, trial: Trial) -> None:
        self.hooks = Hooks(task, guarded=True)
        self.results: dict[str, Any] = {}
        self.needs: set[str] = set()
        self.readings: dict[str, None] = {}
        self._dt = dt
        self._trial = trial
        self.hook = ""  # the one that ran last

    def run(self, watch: Callable[[str], None] = lambda hook: None) -> dict[str, Any]:
        keys, before, after, readings, action, goal = self._trial
        sensed = _Readings(readings, self.readings)

        def call(hook: str, *arguments: Any) -> Any:
            self.hook = hook
            self.hooks.read.clear()
            self.results[hook] = self.hooks(hook, *arguments)
            if hook in _CONTROLLER:
                self.needs |= self.hooks.read
            watch(hook)
            return self.results[hook]

        def view(fields: dict[str, Any], **more: Any) -> View:
            return View(np, self._dt, **fields, **more)

        def rng(stream: int) -> Rng:
            return Rng(np, keys, stream, None, before["curriculum"])

        call("reset", rng(Purpose.START))
        memory = call("init_memory", view(before, readings=sensed), goal)
        referee = call("init_referee", view(before), goal, rng(Purpose.REFEREE))
        call("to_ctrl", action)
        call("to_mocap", action, memory)
        past = {"memory": memory, "referee": referee}
        tick = view(before, **past), view(after), action, goal
        referee = call("update_referee", referee, *tick, rng(Purpose.REFEREE))
        call("next_goal", view(after, referee=referee), goal, rng(Purpose.GOAL))
        memory = call("update_memory", memory, view(after, readings=sensed), goal, action)
        call("observe", view(after, readings=sensed, memory=memory), goal, action)
        now = view(after, memory=memory, referee=referee)
        call("reward", view(before, **past), now, action, goal)
        call("terminated", now)
        call("success", now, goal)
        call("info", view(before, **past), now)
        return self.results


def probe(
    task: Task, dt: float, curriculum: dict[str, Array], sensors: dict[str, int], thorough: bool
) -> Signature:
    """Tell what the hooks use, and refuse wrong shapes.

    With `thorough`, also refuse hooks that mix envs or keep state. The tests do that for
    holdstep's own tasks.
    """
    with np.errstate(all="ignore"):
        for spread in (_SPREAD, 0 * _SPREAD):  # a hook may refuse states far from its starts
            trial = make_trial(task, curriculum, sensors, 0, spread)
            run = _Run(task, dt, trial)
            try:
                results = run.run()
                break
            except (ValueError, IndexError, TypeError, AssertionError) as error:
                if not spread.any():
                    lacks_goal = not trial.goal.size and f"({_ROWS},0)" in str(error)
                    raise ValueError(
                        f"The task's {run.hook} fails on a batch of n = {_ROWS}: {error} "
                        f"{_NO_GOAL if lacks_goal else _BATCH_FIRST}"
                    ) from error
        _check_shapes(task, results, trial.goal.shape[1])
        if thorough:
            _check_pure(task, dt, trial, make_trial(task, curriculum, sensors, 1, spread), results)
            _check_independent(task, dt, trial, results)
    reward = results["reward"]
    return Signature(
        layout=Layout.of_batch(results["observe"]),
        goal_size=trial.goal.shape[1],
        needs=tuple(name for name in task.needs if name in run.needs),
        readings=tuple(run.readings),
        terms=tuple(f"reward_{name}" for name in reward) if isinstance(reward, dict) else (),
        trial=trial,
    )


def _expect(what: str, value: Any, *sizes: int | None) -> None:
    """`value` must be an array of shape (n, *sizes), where None is any size."""
    shape = np.shape(value) if hasattr(value, "shape") else None
    wanted = (_ROWS, *sizes)
    if shape is None:
        raise ValueError(f"The task's {what} must be an array, not {value!r:.60}. {_BATCH_FIRST}")
    if len(shape) != len(wanted) or any(b not in (a, None) for a, b in zip(shape, wanted)):  # noqa: B905
        text = str(("n", *("size" if size is None else size for size in sizes))).replace("'", "")
        raise ValueError(
            f"The task's {what} has shape {shape} for a batch of n = {_ROWS}, and must have "
            f"{text}. {_BATCH_FIRST}"
        )


def _expect_rows(what: str, value: Any) -> None:
    _expect(what, value, *np.shape(value)[1:] if hasattr(value, "shape") else ())


def _named(hook: str, result: Any) -> dict[str, Any]:
    if not isinstance(result, dict) or not all(isinstance(name, str) for name in result):
        raise ValueError(f"The task's {hook} must give a dict with text for keys.")
    return {f"{hook}[{name!r}]": value for name, value in result.items()}


def _check_shapes(task: Task, results: dict[str, Any], goal_size: int) -> None:
    model = task.model
    _expect("to_ctrl", results["to_ctrl"], model.nu)
    _expect("next_goal", results["next_goal"], goal_size)
    _expect("terminated", results["terminated"])
    if results["success"] is not None:
        _expect("success", results["success"])
    if (pose := results["to_mocap"]) is not None:
        for part, size in zip(pose if isinstance(pose, tuple) else [pose], (3, 4), strict=False):
            _expect("to_mocap", part, model.nmocap, size)
            if size == 4 and not np.any(part, axis=2).all():
                raise ValueError(
                    "The task's to_mocap gives a zero quaternion. No rotation is (1, 0, 0, 0)."
                )
    obs = results["observe"]
    if isinstance(obs, dict) and obs:
        for what, part in _named("observe", obs).items():
            _expect_rows(what, part)
    else:
        _expect("observe", obs, None)
    reward = results["reward"]
    terms = _named("reward", reward) if isinstance(reward, dict) and reward else {"reward": reward}
    for what, term in terms.items():
        _expect(what, term)
    for what, value in _named("info", results["info"]).items():
        _expect_rows(what, value)
    if taken := _RESERVED & results["info"].keys():
        raise ValueError(f"The task's info has {min(taken)!r}, which is a key of holdstep's own.")
    for kind in ("memory", "referee"):
        _check_carried(kind, results[f"init_{kind}"], results[f"update_{kind}"])


def _check_carried(kind: str, first: Any, second: Any) -> None:
    def check(was: Array, new: Any) -> None:
        _expect(f"update_{kind}", new, *was.shape[1:])
        if not np.can_cast(new.dtype, was.dtype, "same_kind"):
            raise ValueError(
                f"The task's update_{kind} turns an array of {was.dtype} into {new.dtype}. Start "
                f"it as {new.dtype} in init_{kind}."
            )

    tree_map(lambda leaf: _expect_rows(f"init_{kind}", leaf), first)
    if tree_map(lambda _: 0, first) != tree_map(lambda _: 0, second) or type(first) is not type(
        second
    ):
        raise ValueError(f"The task's update_{kind} must return the fields that init_{kind} does.")
    tree_map(check, first, second)


def _agree(first: Any, second: Any, rows: slice = slice(None)) -> bool:
    """Whether the `rows` of one hook's result are another's, to rounding."""
    same: list[bool] = []

    def compare(a: Array, b: Array) -> None:
        a = np.asarray(a)[rows]
        same.append(a.shape == np.shape(b) and np.allclose(a, b, 1e-4, 1e-6, equal_nan=True))

    tree_map(compare, *(tuple(x) if isinstance(x, list) else x for x in (first, second)))
    return all(same)


def _check_pure(task: Task, dt: float, trial: Trial, other: Trial, results: dict[str, Any]) -> None:
    """The first run has filled any cache on the task, so what changes from now on is state."""
    model = ModelFingerprint(task.model)

    def state() -> dict[str, object]:
        return {name: fingerprint(value) for name, value in vars(task).items()} | {"model": model()}

    kept = state()

    def watch(hook: str) -> None:
        if changed := [name for name, value in state().items() if value != kept.get(name)]:
            raise ValueError(
                f"The task's {hook} changes self.{changed[0]}. One task serves many envs, and a "
                "hook may run any number of times a tick. Keep state in init_memory and "
                "update_memory, or, if it needs the truth, in init_referee and update_referee. "
                "Vary the model with randomize."
            )

    _Run(task, dt, other).run(watch)
    again = _Run(task, dt, trial).run(watch)
    for hook, result in results.items():
        if not _agree(result, again[hook]):
            raise ValueError(
                f"The task's {hook} gives another result when it is called again with the same "
                "input. Draw from its rng, not from np.random, and keep state in init_memory and "
                "update_memory, or in init_referee and update_referee."
            )


def _check_independent(task: Task, dt: float, trial: Trial, results: dict[str, Any]) -> None:
    for row in range(_ROWS):
        rows = slice(row, row + 1)
        run = _Run(task, dt, tree_map(lambda x: x[rows], trial))  # noqa: B023

        def watch(hook: str) -> None:
            if not _agree(results[hook], run.results[hook], rows):  # noqa: B023
                raise IndexError("its result for one env depends on the others in the batch")

        try:
            run.run(watch)
        except IndexError as error:
            raise ValueError(f"The task's {run.hook} mixes envs: {error}. {_BATCH_FIRST}") from None
