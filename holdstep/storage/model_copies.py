"""A user's model files, copied into a run folder or an export."""

import os
import shutil
from pathlib import Path

import mujoco
import numpy as np

from holdstep.physics.model import load_model, read_spec


def copy_model(main: Path, folder: Path) -> Path:
    """Copy a model with its includes and assets, as they lie; return the copy's main file."""
    spec = read_spec(main)
    assets = [Path(a.compiler.meshdir, a.file) for a in spec.meshes if a.file]  # URDF's too
    listed = [main, *mujoco.mju_getXMLDependencies(str(main)), *assets]
    files = {
        file for name in listed if (file := Path(os.path.normpath(main.parent / name))).is_file()
    }
    root = os.path.commonpath([file.parent for file in files])
    for file in files:
        target = folder / file.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    copied = folder / main.relative_to(root)
    load_model(copied)  # an error now is better than one when the run is next opened
    return copied


def same_model(first: mujoco.MjModel, second: mujoco.MjModel) -> bool:
    """Whether two compiled models hold the same numbers, wherever their files are."""
    return all(
        np.array_equal(value, getattr(b, name))
        for a, b in ((first, second), (first.opt, second.opt))
        for name in dir(a)
        if isinstance(value := getattr(a, name), np.ndarray | float | int)
        and not name.startswith("_")
        and not any(word in name for word in ("path", "nbuffer", "signature"))
    )
