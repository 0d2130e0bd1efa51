"""The JSON file that opens a run folder or an export."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

import holdstep
from holdstep.storage.env_tables import read_table, write_table
from holdstep.storage.files import new_folder, to_json, write_atomically
from holdstep.storage.migrations import complete_format_1, read_format_1
from holdstep.storage.records import Act, check_record, make_record
from holdstep.storage.setups import EnvSetup

FORMAT = 2
_LIBRARIES = (
    "gymnasium",
    "mujoco",
    "mujoco-mjx",
    "numpy",
    "jax",
    "optax",
    "stable-baselines3",
    "torch",
)


def write_manifest(
    file: Path, setup: EnvSetup, advice: str, act: Act | None = None, **entries: Any
) -> None:
    """Start a new folder, with the env's setup in `file` and copies of the user's files.

    `act` is the policy, if its actions are to be recorded. A failure leaves no folder behind.
    """
    blueprint = setup.blueprint()
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    with new_folder(file.parent, advice):
        manifest = {
            "format": FORMAT,
            "env": write_table(setup, blueprint, file.parent),
            **entries,
            "versions": {"holdstep": holdstep.__version__, **versions},
            "record": make_record(blueprint, act),
        }
        stored = read_table(json.loads(to_json(manifest["env"])), file.parent, None)
        try:
            check_record(stored.blueprint(), manifest["record"], "it")
        except ValueError as error:
            raise ValueError(
                "This setup cannot be stored, since it is not the same when it is read back. Let "
                f"the constructor's arguments hold all of an estimator. ({error})"
            ) from None
        write_atomically(file, to_json(manifest))


def read_manifest(file: Path, what: str) -> tuple[dict[str, Any], EnvSetup]:
    if not file.is_file():
        raise FileNotFoundError(f"{file.parent} is not {what}: it has no {file.name}.")
    try:
        manifest = json.loads(file.read_text(encoding="utf-8-sig"))
        version = int(manifest["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(file, error) from None
    if version > FORMAT:
        raise ValueError(
            f"{file} has format {version}, and this holdstep reads up to {FORMAT}. Upgrade "
            "holdstep."
        )
    try:
        if version == FORMAT:
            return manifest, read_table(manifest["env"], file.parent, manifest.get("record"))
        setup = read_format_1(manifest["env"], file.parent)
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(file, error) from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    return manifest, complete_format_1(setup)


def _damaged(file: Path, error: Exception) -> ValueError:
    return ValueError(f"{file} is damaged ({type(error).__name__}: {error}).")
