"""The figures that `identify` fits to a servo arm, fitted with `mujoco.sysid` instead."""

import contextlib
import functools
import sys
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import sysid

from holdstep.logs.log import Log

ITERATIONS = 30
STEP = 0.01  # of differences; with its default, friction stalls it at three times the error


def _set(spec: mujoco.MjSpec, parameter: Any, kind: str, first: np.ndarray) -> None:
    """A parameter has an entry for each joint: an offset, or the logarithm of a factor."""
    values = parameter.value if kind == "offset" else first * np.exp(parameter.value)
    for actuator, value in zip(spec.actuators, values, strict=True):
        joint = spec.joint(actuator.target)
        if kind == "gain":
            actuator.gainprm[0] = value
            actuator.biasprm[1] = -value
        elif kind == "servo_damping":
            actuator.biasprm[2] = -value
        elif kind == "offset":
            actuator.biasprm[0] = actuator.gainprm[0] * value
        elif kind == "force_limit":
            actuator.forcerange = -value, value
        elif kind == "damping":
            joint.damping[0] = value
        else:
            setattr(joint, kind, value)


def _parameters(model: mujoco.MjModel) -> Any:
    nominal = {
        "gain": model.actuator_gainprm[:, 0],
        "servo_damping": -model.actuator_biasprm[:, 2],
        "force_limit": model.actuator_forcerange[:, 1],
        "damping": model.dof_damping,
        "frictionloss": model.dof_frictionloss,
        "armature": model.dof_armature,
        "offset": np.zeros(model.nu),
    }
    parameters = sysid.ParameterDict()
    for kind, first in nominal.items():
        reach = np.full(model.nu, 0.1 if kind == "offset" else 6)
        modifier = functools.partial(_set, kind=kind, first=first)
        parameters.add(sysid.Parameter(kind, 0 * reach, -reach, reach, modifier=modifier))
    parameters.add(sysid.Parameter("delay", 0.05, 0, 1))
    return parameters


def _delay(parameters: Any) -> float:
    return 0.1 * parameters["delay"].value.item()


def _residual(parameters: Any, _: Any, measured: Any, model: Any, __: bool, state: Any) -> Any:
    """The toolbox has no command delay. A sensor's is the same to the loop."""
    simulated = sysid.TimeSeries(state[:, 0], state[:, 1 : 1 + model.nq], measured.signal_mapping)
    delay = _delay(parameters)
    predicted = sysid.apply_resample_and_delay(simulated, measured.times, delay)
    return predicted.data - measured.data, predicted, measured


def fit_with_sysid(xml: Path, logs: list[Log], optimizer: str) -> tuple[mujoco.MjModel, float]:
    """The fitted model, and the delay. Each log is one rollout, as the toolbox has it."""
    spec = mujoco.MjSpec.from_file(str(xml))
    model = spec.compile()
    names = [(f"{joint.name}_qpos", sysid.SignalType.MjStateQPos) for joint in spec.joints]
    rows = min(len(log.time) for log in logs)
    steps = np.arange(0, min(log.time[rows - 1] - log.time[0] for log in logs), model.opt.timestep)
    starts = []
    controls = []
    readings = []
    for log in logs:
        time = log.time[:rows] - log.time[0]
        qpos = log.readings["qpos"][:rows]
        held = log.actions[np.searchsorted(time, steps, side="right") - 1]
        starts.append(sysid.create_initial_state(model, qpos[0], np.zeros(model.nv)))
        controls.append(sysid.TimeSeries.from_control_names(steps, held, model))
        readings.append(sysid.TimeSeries.from_names(time, qpos, model, names))
    labels = [log.name for log in logs]
    sequences = sysid.ModelSequences("arm", spec, labels, starts, controls, readings, True)
    residual = sysid.build_residual_fn(models_sequences=[sequences], modify_residual=_residual)
    options = {"eps" if optimizer == "mujoco" else "diff_step": STEP, "max_iters": ITERATIONS}
    with contextlib.redirect_stdout(sys.stderr):
        fitted, _ = sysid.optimize(_parameters(model), residual, optimizer, False, **options)
    return sysid.apply_param_modifiers(fitted, spec), _delay(fitted)
