"""Loading MJCF, and the options that holdstep sets on a compiled model."""

import contextlib
import copy
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import mujoco
import numpy as np

from holdstep import checks

type ModelSource = mujoco.MjModel | mujoco.MjSpec | str | os.PathLike[str]

INTEGRATORS = {
    "euler": mujoco.mjtIntegrator.mjINT_EULER,
    "rk4": mujoco.mjtIntegrator.mjINT_RK4,
    "implicit": mujoco.mjtIntegrator.mjINT_IMPLICIT,
    "implicitfast": mujoco.mjtIntegrator.mjINT_IMPLICITFAST,
    "discrete": mujoco.mjtIntegrator.mjINT_DISCRETE,
}
# MuJoCo computes these fields only for a model that has a sensor which reads them.
_PROBES = {
    "cacc": mujoco.mjtSensor.mjSENS_ACCELEROMETER,
    "cfrc_int": mujoco.mjtSensor.mjSENS_ACCELEROMETER,
    "cfrc_ext": mujoco.mjtSensor.mjSENS_ACCELEROMETER,
    "subtree_linvel": mujoco.mjtSensor.mjSENS_SUBTREELINVEL,
    "subtree_angmom": mujoco.mjtSensor.mjSENS_SUBTREELINVEL,
}


def keep_log_out_of_working_folder() -> None:
    """Stop MuJoCo from writing MUJOCO_LOG.TXT wherever the program happens to run."""
    config = mujoco.MjLogConfig.get()
    if config.logto_file and config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()


def read_spec(path: str | os.PathLike[str]) -> mujoco.MjSpec:
    """Parse an MJCF or URDF file; its includes and meshes are found beside it."""
    keep_log_out_of_working_folder()
    file = Path(path).expanduser().resolve()
    if str(path).lstrip().startswith("<"):
        raise ValueError("model is MJCF text, not a path. Pass mujoco.MjSpec.from_string(text).")
    if not file.is_file():
        raise FileNotFoundError(f"There is no model file {file}. Give the path of an MJCF file.")
    try:
        return mujoco.MjSpec.from_file(str(file))
    except ValueError as error:
        raise _unreadable(file, error) from None


def compile_spec(
    spec: mujoco.MjSpec, needs: Iterable[str] = (), name: object = ""
) -> mujoco.MjModel:
    """Compile `spec` so that a forward pass fills the derived fields in `needs`."""
    for kind in sorted({int(_PROBES[field]) for field in needs if field in _PROBES}):
        if kind == int(mujoco.mjtSensor.mjSENS_ACCELEROMETER):
            site = spec.worldbody.add_site(name="holdstep probe", group=5)
            spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site.name)
        else:
            spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_BODY, objname="world")
    # The compiler reports each warning twice: on the console and as a Python warning.
    try:
        with quiet_console(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*'settotalmass' is deprecated")
            return spec.compile()
    except ValueError as error:
        raise _unreadable(name or spec.modelname, error) from None


@contextlib.contextmanager
def quiet_console() -> Iterator[None]:
    config = mujoco.MjLogConfig.get()
    muted = copy.copy(config)
    muted.logto_console = False
    muted.set()
    try:
        yield
    finally:
        config.set()


def load_model(source: ModelSource, needs: Iterable[str] = ()) -> mujoco.MjModel:
    """A private copy of the model in a file, an `MjSpec` or an `MjModel`."""
    if isinstance(source, str | os.PathLike):
        return compile_spec(read_spec(source), needs, source)
    keep_log_out_of_working_folder()
    if isinstance(source, mujoco.MjSpec):
        return compile_spec(source.copy(), needs)
    if not isinstance(source, mujoco.MjModel):
        raise ValueError(
            f"model must be the path of an MJCF file, an MjSpec or an MjModel, not {source!r}."
        )
    for field in needs:
        if field in _PROBES and int(_PROBES[field]) not in source.sensor_type:
            raise ValueError(
                f"MuJoCo fills {field!r} only for models with a {_PROBES[field].name} sensor. "
                "Add one, or give the model's path so that it can be added for you."
            )
    return copy.copy(source)


def _unreadable(name: object, error: Exception) -> ValueError:
    cause = " ".join(str(error).split())
    fix = ""
    if "opening file" in cause.lower():
        fix = " Put that file there, or correct its name or the compiler's meshdir."
    elif "find decoder" in cause:
        fix = " MuJoCo goes by the extension: name the file .xml or .urdf, in lower case."
    return ValueError(f"Cannot load the model {name}: {cause}.{fix}")


def set_integrator(model: mujoco.MjModel, name: str) -> None:
    model.opt.integrator = INTEGRATORS[checks.choose("integrator", str(name).lower(), INTEGRATORS)]


def integrator_name(model: mujoco.MjModel) -> str:
    return next(name for name, kind in INTEGRATORS.items() if int(kind) == model.opt.integrator)


def without_history(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy whose sensors and actuators act at once: `signals` applies what the MJCF declares."""
    model = copy.copy(model)
    for field in ("sensor_delay", "sensor_interval", "sensor_history"):
        getattr(model, field)[:] = 0
    model.actuator_delay[:] = 0
    model.actuator_history[:] = 0
    model.sensor_historyadr[:] = -1
    model.actuator_historyadr[:] = -1
    return model


def disabled(model: mujoco.MjModel, *flags: str) -> mujoco.MjModel:
    """A copy with these `mjtDisableBit`s set, named without their prefix."""
    model = copy.copy(model)
    for flag in flags:
        model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}"))
    return model


def is_disabled(model: mujoco.MjModel, flag: str) -> bool:
    return bool(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")))


def ctrl_bounds(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The (nu,) limits that MuJoCo clamps `ctrl` to; infinite where there are none."""
    limited = model.actuator_ctrllimited.astype(bool) & (not is_disabled(model, "CLAMPCTRL"))
    low, high = model.actuator_ctrlrange.T
    return np.where(limited, low, -np.inf), np.where(limited, high, np.inf)


def split_state(model: mujoco.MjModel, state: np.ndarray) -> list[np.ndarray]:
    """The qpos, qvel and act in the last axis of `state`."""
    return np.split(state, [model.nq, model.nq + model.nv], axis=-1)


def dense(
    values: np.ndarray, rownnz: np.ndarray, rowadr: np.ndarray, colind: np.ndarray, width: int
) -> np.ndarray:
    """(n, rows, width) matrices from (n, nnz) values in MuJoCo's compressed-row layout.

    The layout is either shared, or has a leading axis of its own.
    """
    matrices = np.zeros((len(values), rownnz.shape[-1], width))
    if rownnz.ndim == 2:
        for i, matrix in enumerate(matrices):
            mujoco.mju_sparse2dense(matrix, values[i], rownnz[i], rowadr[i], colind[i])
        return matrices
    rows = np.repeat(np.arange(len(rownnz)), rownnz)
    entries = np.arange(len(rows)) + np.repeat(rowadr - (np.cumsum(rownnz) - rownnz), rownnz)
    matrices[:, rows, colind[entries]] = values[:, entries]
    return matrices


def actuator_of_ctrl(model: mujoco.MjModel) -> np.ndarray:
    """The (nu,) actuator that each control belongs to. One actuator may take several."""
    return np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)


def ctrl_delay(model: mujoco.MjModel) -> np.ndarray:
    """The (nu,) delay in seconds that the MJCF declares for each control."""
    return model.actuator_delay[actuator_of_ctrl(model)]


def closed_chain_rows(model: mujoco.MjModel) -> int:
    """The number of constraint rows of the model's `connect` and `weld` equalities."""
    if is_disabled(model, "EQUALITY") or is_disabled(model, "CONSTRAINT"):
        return 0
    kinds = model.eq_type.tolist()
    return 3 * kinds.count(int(mujoco.mjtEq.mjEQ_CONNECT)) + 6 * kinds.count(
        int(mujoco.mjtEq.mjEQ_WELD)
    )


def standalone_free_dofs(model: mujoco.MjModel) -> np.ndarray:
    """The (bodies, 6) dofs of the free bodies that carry no further joint."""
    first = model.jnt_dofadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    alone = model.tree_dofnum[model.dof_treeid[first]] == 6
    return first[alone, None] + np.arange(6)


def body_id(model: mujoco.MjModel, what: str, body: int | str) -> int:
    """The id of a body that a user has named or numbered."""
    if not isinstance(body, str):
        return checks.count(f"{what}, if it is no name,", body, 0, model.nbody - 1)
    names = [model.body(i).name for i in range(model.nbody)]
    return names.index(checks.choose(what, body, filter(None, names)))
