"""The keyframe that gives a model its nominal state."""

from typing import NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.model import ctrl_bounds

# A keyframe's name or number, False for none, or None for the default of `find_keyframe`.
type Keyframe = str | int | None


class Nominal(NamedTuple):
    """What `mj_resetDataKeyframe` sets."""

    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    ctrl: np.ndarray  # within its limits
    mocap_pos: np.ndarray  # (nmocap, 3)
    mocap_quat: np.ndarray  # (nmocap, 4)


def keyframe_names(model: mujoco.MjModel) -> list[str]:
    return [model.key(k).name or str(k) for k in range(model.nkey)]


def find_keyframe(model: mujoco.MjModel, keyframe: Keyframe = None) -> int:
    """The keyframe's number, or -1 for none.

    The default is "home". Failing that it is the one "home" behind the prefix of an attached
    model, or else the model's only keyframe.
    """
    names = keyframe_names(model)
    if keyframe is False:
        return -1
    if isinstance(keyframe, str):
        return names.index(checks.choose("keyframe", keyframe, names))
    if keyframe is not None:
        return checks.count("keyframe, if it is no name,", keyframe, 0, model.nkey - 1)
    if "home" in names:
        return names.index("home")
    attached = [k for k, name in enumerate(names) if name.endswith("/home")]
    if len(attached) == 1:
        return attached[0]
    return 0 if model.nkey == 1 else -1


def keyframe_data(model: mujoco.MjModel, keyframe: Keyframe = None) -> mujoco.MjData:
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, find_keyframe(model, keyframe))
    return data


def nominal_state(model: mujoco.MjModel, keyframe: Keyframe = None) -> Nominal:
    data = keyframe_data(model, keyframe)
    data.ctrl = np.clip(data.ctrl, *ctrl_bounds(model))
    return Nominal(*(getattr(data, name).copy() for name in Nominal._fields))


def describe_start(model: mujoco.MjModel, keyframe: Keyframe = None) -> str:
    """Which keyframe is in use, and which are not."""
    names = keyframe_names(model)
    used = find_keyframe(model, keyframe)
    text = f"The nominal state is the keyframe {names.pop(used)!r}." if used >= 0 else ""
    text = text or "The nominal state is qpos0."
    if names:
        text += f" Unused keyframes: {', '.join(names)}. Choose one with keyframe=NAME."
    return text
