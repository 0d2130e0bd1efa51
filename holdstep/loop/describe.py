"""`holdstep describe`: what an env is, read from the code itself."""

import inspect
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from holdstep.estimators.registry import estimator_name
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.perception import Known
from holdstep.loop.runner import NUMPY_STEPS, users_code, why_not_compiled
from holdstep.loop.tick import Tick
from holdstep.physics.keyframes import describe_start
from holdstep.physics.manifold import BALL, FREE, SLIDE, joint_name
from holdstep.physics.model import actuator_of_ctrl, integrator_name
from holdstep.physics.serial_batch import has_hidden_state
from holdstep.signals.channel import Channel
from holdstep.signals.profile import changed_fields
from holdstep.signals.random import seed_keys
from holdstep.tasks.base import Entry, Task
from holdstep.tasks.view import View

ON_JOINT = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))
FITTED_GAINS = "holdstep_fitted_gains"  # the name of a custom numeric
SENSOR_UNITS = {
    "gyro": ("rad/s", "site"), "accelerometer": ("m/s²", "site"), "velocimeter": ("m/s", "site"),
    "force": ("N", "site"), "torque": ("N m", "site"), "touch": ("N", "site"),
    "magnetometer": ("T", "site"), "rangefinder": ("m", "site"), "tendonpos": ("m", "tendon"),
    "tendonvel": ("m/s", "tendon"), "actuatorfrc": ("N or N m", "actuator"),
    "framepos": ("m", "reference"), "framequat": ("unit quaternion", "reference"),
    "framelinvel": ("m/s", "reference"), "frameangvel": ("rad/s", "reference"),
    "framelinacc": ("m/s²", "world"), "frameangacc": ("rad/s²", "world"),
    "subtreecom": ("m", "world"), "subtreelinvel": ("m/s", "world"),
}  # fmt: skip


def _joint_entries(model: mujoco.MjModel, kind: str) -> Iterator[Entry]:
    """One for each entry of "qpos", "qvel", or the "tangent" of qpos."""
    per, suffix = ("/s", " rate") if kind == "qvel" else ("", "")
    for j, joint_type in enumerate(model.jnt_type):
        name = joint_name(model, j)
        if joint_type == FREE:
            yield from (Entry(f"{name} {axis}{suffix}", f"m{per}", "world") for axis in "xyz")
        if joint_type > BALL:
            yield Entry(f"{name}{suffix}", f"{'m' if joint_type == SLIDE else 'rad'}{per}", "joint")
        elif kind == "qpos":
            yield from (Entry(f"{name} quaternion {axis}", "", "body to parent") for axis in "wxyz")
        else:
            yield from (
                Entry(f"{name} angle {axis}{suffix}", f"rad{per}", "body") for axis in "xyz"
            )


def _actuator_names(model: mujoco.MjModel) -> list[str]:
    return [model.actuator(i).name or f"actuator{i}" for i in range(model.nactuator)]


def state_entries(model: mujoco.MjModel, positions: str = "qpos") -> list[Entry]:
    acts = [
        Entry(f"{name} activation", "", "actuator")
        for name in np.repeat(_actuator_names(model), model.actuator_actnum)
    ]
    return [*_joint_entries(model, positions), *_joint_entries(model, "qvel"), *acts]


def state_names(model: mujoco.MjModel) -> list[str]:
    """Of the state's tangent, in which estimation errors are given."""
    return [entry.name for entry in state_entries(model, "tangent")]


def fitted_gains(model: mujoco.MjModel) -> np.ndarray:
    """What `identify` found each motor to give of the torque that it is told."""
    i = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, FITTED_GAINS)
    fits = i >= 0 and model.numeric_size[i] == model.nactuator
    return model.numeric(i).data.copy() if fits else np.ones(model.nactuator)


def joint_of_ctrl(model: mujoco.MjModel) -> np.ndarray:
    """The (nu,) joint that each control drives, or -1 for one that drives something else."""
    on_joint = np.isin(model.actuator_trntype, list(ON_JOINT))
    return np.where(on_joint, model.actuator_trnid[:, 0], -1)[actuator_of_ctrl(model)]


def ctrl_meaning(model: mujoco.MjModel, i: int) -> tuple[str | None, float]:
    """The unit of what actuator i is told, and how much of that one unit of ctrl stands for."""
    plain = model.actuator_gaintype[i] == int(mujoco.mjtGain.mjGAIN_FIXED)
    integrates = model.actuator_dyntype[i] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    gear = model.actuator_gear[i, np.flatnonzero(model.actuator_gear[i])]
    gain = model.actuator_gainprm[i, 0]
    if not plain or integrates or model.actuator_plugin[i] >= 0 or len(gear) != 1 or not gain:
        return None, 1.0
    turns = model.actuator_gear[i, 3:].any()
    if model.actuator_trntype[i] in ON_JOINT:
        turns = model.jnt_type[model.actuator_trnid[i, 0]] != SLIDE
    _, stiffness, damping = model.actuator_biasprm[i, :3]
    if not (stiffness or damping):
        return "N m" if turns else "N", gear[0] * gain / fitted_gains(model)[i]
    unit = ("rad" if turns else "m") + "/s" * (not stiffness)
    return unit, -gain / (stiffness or damping) / gear[0]


def _ctrl_unit(model: mujoco.MjModel, i: int) -> str:
    unit, amount = ctrl_meaning(model, i)
    if unit is None:
        return "the actuator's own"
    scale = f"{amount:g} " * (not np.isclose(amount, 1))
    return scale + unit + " (a servo's target)" * (not unit.startswith("N"))


def observation_entries(tick: Tick) -> list[Entry]:
    """Entries that copy the state or the action are found by trial. The task names the others."""
    task = tick.task
    model = tick.blueprint.model
    data = mujoco.MjData(model)

    def drawn(*shape: int) -> np.ndarray:
        return rng.uniform(0.1, 0.9, (1, *shape))

    rng = np.random.default_rng(0)
    state = drawn(tick.engine.space.size)
    action = drawn(len(task.action_bounds()[0]))
    curriculum = {name: value[None] for name, value in tick.blueprint.curriculum.items()}
    known = Known(drawn(), drawn(tick.perception.goal_size), action, curriculum)
    fields = tick.setup.split(state)._asdict()
    fields |= {name: drawn(*getattr(data, name).shape) for name in task.needs}
    readings = {name: drawn(c.space.size) for name, c in tick.perception.channels_read.items()}
    view = View(
        np, tick.clock.dt, time=known.time, curriculum=curriculum, readings=readings, **fields
    )
    frame = tick.perception.look(view, known)[1][0]
    actions = [Entry(f"last action {k}") for k in range(action.size)]
    copies = dict(zip([*state[0], *action[0]], state_entries(model) + actions, strict=True))
    labels = iter(task.labels())
    entries = []
    k = 0
    while k < len(frame):
        entries.append(copies.get(frame[k]) or next(labels, Entry("(not named by the task)")))
        k += entries[-1].size
    if past := tick.perception.size - len(frame):
        entries.append(
            Entry(
                f"{tick.perception.history} earlier (action, observation) pairs, newest first",
                size=past,
            )
        )
    return entries


def _sensor_row(model: mujoco.MjModel, channel: Channel) -> list[str]:
    units, frames = SENSOR_UNITS.get(channel.kind, ("SI", "see MuJoCo's manual"))
    if channel.reads_state:
        state = state_entries(model)
        entries = [state[column] for column in channel.columns]
        units, frames = (
            ", ".join(dict.fromkeys(filter(None, part)))
            for part in list(zip(*entries, strict=True))[1:3]
        )
    fields = changed_fields(channel.sensor)
    effects = [
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}"
        for k, v in fields.items()
        if k not in ("source", "name")
    ]
    return [channel.name, str(channel.space.size), units, frames, ", ".join(effects) or "ideal"]


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def hardware(blueprint: Blueprint) -> str:
    """The estimator, the command path and the sensors."""
    link = ", ".join(f"{name}={value}" for name, value in changed_fields(blueprint.link).items())
    rows = [_sensor_row(blueprint.model, channel) for channel in blueprint.channels]
    for camera, channel in zip(blueprint.config.cameras, blueprint.world.cameras, strict=True):
        timing = changed_fields(channel.sensor).items()
        effects = ", ".join(f"{k}={v}" for k, v in timing if k not in ("source", "name"))
        size = f"{camera.width} x {camera.height}"
        rows.append(
            [channel.name, size, "m" if camera.depth else "RGB", "camera", effects or "ideal"]
        )
    sensors = table([["sensor", "size", "unit", "frame", "effects"], *rows])
    name = estimator_name(blueprint.estimator)
    ahead = " with lookahead" * blueprint.looks_ahead
    text = f"estimator {name}{ahead}; commands: {link or 'immediate'}\n{sensors}"
    assumed = blueprint.config.assume or {}
    told = [k if k in ("model", "sensors") else f"{k}={v}" for k, v in assumed.items()]
    return text + f"\nThe estimator is told otherwise of: {', '.join(told)}." * bool(told)


def _form(tick: Tick) -> str:
    """Whether the tick is compiled, and if not, why."""
    blueprint = tick.blueprint
    if blueprint.is_on_device:
        return "JAX compiles the tick."
    if blueprint.config.compiled is False:
        return "The tick runs in NumPy, as asked."
    # Only these can fail, and finding out takes a second or two.
    in_doubt = (
        users_code(tick) or tick.estimator.has_covariance or has_hidden_state(blueprint.model)
    )
    if in_doubt and (reason := why_not_compiled(tick, tick.reset(seed_keys(0, 1)))):
        return f"The tick stays in NumPy, which is slower: {reason}."
    when = "from the start" if blueprint.config.compiled else f"after {NUMPY_STEPS:,} steps"
    return f"The tick is compiled {when}."


def describe(tick: Tick) -> str:
    blueprint = tick.blueprint
    model = tick.blueprint.model
    clock = tick.clock
    ends = np.stack(tick.task.action_bounds())
    actions = [["ctrl", "actuator", "action range", "ctrl range", "unit of ctrl"]]
    names = _actuator_names(model)
    owners = actuator_of_ctrl(model)
    for k, (i, ctrl) in enumerate(zip(owners, tick.hooks("to_ctrl", ends).T, strict=True)):
        own = (
            "{:g} to {:g}".format(*ends[:, k])
            if ends.shape[1] == model.nu
            else "mapped by the task"
        )
        actions.append(
            [
                str(k),
                names[i],
                own,
                "{:g} to {:g}".format(*ctrl),
                _ctrl_unit(model, i),
            ]
        )
    observations = [["obs", "meaning", "unit", "frame"]]
    start = 0
    for name, unit, frame, size in observation_entries(tick):
        observations.append(
            [f"{start}" if size == 1 else f"{start}:{start + size}", name, unit, frame]
        )
        start += size
    summary = [
        f"control {1 / clock.dt:g} Hz, physics {1 / clock.timestep:g} Hz "
        f"({integrator_name(model)}), {clock.substeps} substeps, episodes of "
        f"{blueprint.horizon * clock.dt:g} s",
        f"nq {model.nq}, nv {model.nv}, nu {model.nu}, na {model.na}",
    ]
    summary.append(_form(tick))
    if model.nkey:
        summary.append(describe_start(model, tick.task.keyframe))
    if tick.perception.layout.is_dict:
        parts = ", ".join(f"{k} {shape}" for k, shape in tick.perception.layout.shapes.items())
        summary.append(f"The observation is a Dict, listed below in this flat order: {parts}.")
    if terms := blueprint.signature.terms:
        summary.append(f"The reward is the sum of: {', '.join(terms)}.")
    if blueprint.curriculum:
        values = ", ".join(f"{name}={value}" for name, value in blueprint.curriculum.items())
        summary.append(f"The curriculum starts at: {values}.")
    if tick.perception.needs:
        summary.append(
            f"The observation's {', '.join(tick.perception.needs)}: the nominal model's "
            "prediction at the estimate, not a measurement."
        )
    return "\n\n".join(
        [
            inspect.cleandoc(_own_doc(type(tick.task))),
            "\n".join(summary),
            table(actions),
            hardware(blueprint),
            table(observations),
        ]
    )


def _own_doc(task: type[Task]) -> str:
    """The nearest docstring, but for `Task`'s own, which is for authors."""
    kinds = task.__mro__[: task.__mro__.index(Task)]
    return next((kind.__doc__ for kind in kinds if kind.__doc__), "")
