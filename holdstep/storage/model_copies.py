"""A user's model files, copied into a run folder or an export."""

import os
import re
import shutil
from pathlib import Path

import mujoco
import numpy as np

from holdstep.physics.model import load_model, read_spec
from holdstep.physics.specs import portable

_ABSOLUTE = re.compile(rb"""(file\w*|dir)\s*=\s*["'](/|\\\\|[A-Za-z]:[/\\])""")


def copy_model(source: Path | mujoco.MjSpec, folder: Path) -> Path:
    """Copy a model with all its files, so that it needs no other; return the copy's main file."""
    copied = None if isinstance(source, mujoco.MjSpec) else _copy_as_it_lies(source, folder)
    if copied is None:
        xml, files = portable(source if isinstance(source, mujoco.MjSpec) else read_spec(source))
        copied = folder / "model.xml"
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (files | {copied.name: xml.encode()}).items():
            (folder / name).write_bytes(content)
    load_model(copied)  # an error now is better than one when the run is next opened
    return copied


def _copy_as_it_lies(main: Path, folder: Path) -> Path | None:
    """None if the model names a file by an absolute path."""
    spec = read_spec(main)
    assets = [Path(a.compiler.meshdir, a.file) for a in spec.meshes if a.file]  # URDF's too
    listed = [main, *mujoco.mju_getXMLDependencies(str(main)), *assets]
    files = {
        file for name in listed if (file := Path(os.path.normpath(main.parent / name))).is_file()
    }
    texts = (file.read_bytes() for file in files if file.suffix in (".xml", ".urdf"))
    if any(map(_ABSOLUTE.search, texts)):
        return None
    root = os.path.commonpath([file.parent for file in files])
    for file in files:
        target = folder / file.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder / main.relative_to(root)


def same_model(first: mujoco.MjModel, second: mujoco.MjModel) -> bool:
    """Whether two compiled models hold the same numbers, to rounding, wherever their files are."""
    return all(
        np.shape(value) == np.shape(getattr(b, name))
        and np.allclose(value, getattr(b, name), rtol=1e-9, atol=1e-9)
        for a, b in ((first, second), (first.opt, second.opt))
        for name in dir(a)
        if isinstance(value := getattr(a, name), np.ndarray | float | int)
        and not name.startswith("_")
        and not any(word in name for word in ("path", "name", "nbuffer", "signature"))
    )
