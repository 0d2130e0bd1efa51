"""An env's setup as the "env" table of a folder's JSON, with the files that it needs beside it."""

import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import mujoco

import holdstep
from holdstep.checks import is_file
from holdstep.envs.registration import REGISTERED_BY, full_id
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.config import MODEL_KEYWORDS
from holdstep.loop.plain import as_estimator, decode, encode
from holdstep.signals.profile import Profile
from holdstep.storage.model_copies import copy_model
from holdstep.storage.setups import EnvSetup
from holdstep.tasks.custom import Custom
from holdstep.tasks.port import ASSETS

_INSTALLED = (Path(holdstep.__file__).parent.resolve(), ASSETS.resolve())


def spelt_out(setup: EnvSetup, blueprint: Blueprint) -> dict[str, Any]:
    """Its keywords but the model, with the loop spelt out, so that no later default changes it."""
    task = blueprint.task
    keywords = {k: v for k, v in setup.keywords.items() if k not in MODEL_KEYWORDS}
    keywords["sensors"] = "ideal" if blueprint.config.sensors == "ideal" else blueprint.profile
    keywords["estimator"] = blueprint.estimator
    keywords["lookahead"] = blueprint.config.lookahead
    if blueprint.config.assume:
        keywords["assume"] = blueprint.config.assume
    if isinstance(task, Custom):  # so that another control_hz scales its reward
        keywords["reward_hz"] = task.control_hz or 1 / task.load().opt.timestep
    return keywords


def write_table(setup: EnvSetup, blueprint: Blueprint, folder: Path) -> dict[str, Any]:
    """Copy the user's model and files into `folder`, and return the table."""
    source = _users_model(blueprint)
    copies: dict[Path, Path] = {}
    if source is not None:
        model = copy_model(source, folder / "model")
        if isinstance(source, Path):
            copies[source] = model

    def file(path: str | os.PathLike[str]) -> dict[str, Any] | None:
        if not (is_file(path) and (Path(path).suffix or len(Path(path).parts) > 1)):
            return None
        found = Path(path).expanduser().resolve()
        if found not in copies:
            copies[found] = folder / "files" / str(len(copies)) / found.name
            copies[found].parent.mkdir(parents=True)
            shutil.copyfile(found, copies[found])
        return {"$file": copies[found].relative_to(folder).as_posix(), "text": type(path) is str}

    keywords = spelt_out(setup, blueprint)
    if "model" in (assume := keywords.get("assume") or {}):
        keywords["assume"] = assume | {"model": None}
    keywords = encode(keywords, file)
    if "model" in assume:
        assumed = copy_model(_storable(blueprint.task.locate(assume["model"])), folder / "assumed")
        keywords["assume"]["model"] = {
            "$file": assumed.relative_to(folder).as_posix(),
            "text": True,
        }
    if source is not None:
        keywords["model"] = {"$file": model.relative_to(folder).as_posix(), "text": True}
    elif "xml_file" in setup.keywords:  # one of Gymnasium's own
        keywords["xml_file"] = Path(setup.keywords["xml_file"]).name
    chosen_by = "profile" if blueprint.profile.estimator else "implied"
    return {
        "id": _importable_id(setup, blueprint),
        "keywords": keywords,
        "sensors_optional": blueprint.profile.optional,
        "estimator_from": setup.estimator_from if blueprint.config.estimator else chosen_by,
    }


def _storable(source: Any) -> Path | mujoco.MjSpec:
    if isinstance(source, mujoco.MjModel):
        raise ValueError("An MjModel cannot be stored. Give the model as a file or as an MjSpec.")
    return source if isinstance(source, mujoco.MjSpec) else Path(source).expanduser().resolve()


def _users_model(blueprint: Blueprint) -> Path | mujoco.MjSpec | None:
    """None for a model that is installed with holdstep, or that the task's own code builds."""
    task = blueprint.task
    source = task.locate(getattr(task, "mjcf", None))
    if isinstance(source, mujoco.MjModel):
        return None if blueprint.config.model is None else _storable(source)
    if not isinstance(source, str | os.PathLike):
        return source
    path = Path(source).expanduser().resolve()
    installed = any(map(path.is_relative_to, _INSTALLED)) and blueprint.config.model is None
    return None if installed or not path.is_file() else path


def _importable_id(setup: EnvSetup, blueprint: Blueprint) -> str:
    """The id behind the module whose import registers it."""
    env_id = full_id(setup.env_id)
    modules = (
        setup.env_id.rpartition(":")[0],
        REGISTERED_BY.get(env_id),
        type(blueprint.task).__module__,
    )
    own = (m for m in modules if m and m.partition(".")[0] not in ("holdstep", "__main__"))
    module = next(own, None)
    return env_id if module is None else f"{module}:{env_id}"


def read_table(table: dict[str, Any], folder: Path, record: dict[str, Any] | None) -> EnvSetup:
    keywords = decode(_with_files(table["keywords"], folder.resolve()))
    if isinstance(keywords["sensors"], dict):
        profile = Profile.from_dict(keywords["sensors"])
        keywords["sensors"] = dataclasses.replace(profile, optional=table["sensors_optional"])
    keywords["estimator"] = as_estimator(keywords["estimator"])
    keywords.setdefault("lookahead", False)  # its policy was trained without
    return EnvSetup(table["id"], keywords, table["estimator_from"], record)


def _with_files(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_with_files(item, folder) for item in value]
    if not isinstance(value, dict) or "$array" in value:
        return value
    if "$file" in value:
        path = folder / value["$file"]
        return str(path) if value["text"] else path
    return {key: _with_files(item, folder) for key, item in value.items()}


def modules_named(value: Any) -> set[str]:
    """The user's modules that a table refers to."""
    if isinstance(value, dict | list):
        return set().union(
            *map(modules_named, value.values() if isinstance(value, dict) else value)
        )
    match = isinstance(value, str) and re.fullmatch(r"([A-Za-z_][\w.]*):[\w./-]+", value)
    if not match or match[1] not in sys.modules or match[1].partition(".")[0] == "holdstep":
        return set()
    return {match[1]}
