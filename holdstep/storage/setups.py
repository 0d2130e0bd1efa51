"""An env's id and keywords, and their form in a folder's JSON."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from holdstep.checks import resolve
from holdstep.envs.registration import full_id, holdstep_ids, registered_keywords
from holdstep.estimators.base import Estimator
from holdstep.estimators.registry import ESTIMATORS, estimator_name
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.config import MODEL_KEYWORDS, Config
from holdstep.signals.profile import Profile
from holdstep.storage.model_copies import copy_model
from holdstep.tasks.custom import Custom


@dataclass(frozen=True)
class EnvSetup:
    env_id: str
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def is_foreign(self) -> bool:
        return full_id(self.env_id) not in holdstep_ids()

    def config(self) -> Config:
        return Config.from_keywords(**(registered_keywords(self.env_id) | self.keywords))

    def with_keywords(self, **keywords: Any) -> "EnvSetup":
        return EnvSetup(self.env_id, self.keywords | keywords)

    def to_dict(self) -> dict[str, Any]:
        """With the sensors and the estimator spelt out, so that a later default changes nothing."""
        blueprint, env_id = Blueprint(self.config().replace(backend="cpu")), full_id(self.env_id)
        keywords = {
            name: _name_of(value) if callable(value) else value
            for name, value in self.keywords.items()
        }
        keywords |= {
            "sensors": blueprint.profile.to_dict(),
            "estimator": _estimator_table(blueprint.estimator),
        }
        if isinstance(blueprint.task, Custom):  # so that another control_hz scales its reward
            keywords["reward_hz"] = (
                blueprint.task.control_hz or 1 / blueprint.task.load().opt.timestep
            )
        module = self.env_id.rpartition(":")[0] or type(blueprint.task).__module__
        builtin = module.partition(".")[0] in ("holdstep", "__main__")
        return {"id": env_id if builtin else f"{module}:{env_id}", "keywords": keywords}

    @classmethod
    def from_dict(cls, table: dict[str, Any], folder: Path) -> "EnvSetup":
        keywords = decode_keywords(table["keywords"])
        for name, copied in table.get("files", {}).items():
            keywords[name] = str(folder.resolve() / copied)
        return cls(table["id"], keywords)

    def copy_models(self, folder: Path) -> dict[str, str]:
        """Copy a user's model into `folder`; return its keyword's new, relative path."""
        keywords = self.config().task_keywords
        return {
            name: copy_model(Path(path), folder / "model").relative_to(folder).as_posix()
            for name in MODEL_KEYWORDS
            if isinstance(path := keywords.get(name), str) and Path(path).is_absolute()
        }


def decode_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """Keywords from JSON: a profile's tables, a list of sensors' tables, an estimator's table."""
    keywords = dict(keywords)
    sensors, estimator = keywords.get("sensors"), keywords.get("estimator")
    if isinstance(sensors, dict | list):
        keywords["sensors"] = Profile.from_dict(
            sensors if isinstance(sensors, dict) else {"sensors": sensors}
        )
    if isinstance(estimator, dict):
        keywords["estimator"] = decode_estimator(estimator)
    elif isinstance(estimator, str):
        keywords["estimator"] = (
            decode_estimator({"name": estimator}) if ":" in estimator else estimator
        )
    return keywords


def decode_estimator(table: dict[str, Any]) -> Estimator:
    """From {"name": ..., parameters}. The name of a user's own class is "module:Class"."""
    parameters = dict(table)
    name = str(parameters.pop("name", ""))
    kind = resolve(name) if ":" in name else ESTIMATORS.get(name)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise ValueError(
            f"Unknown estimator {name!r}. Valid: {', '.join(ESTIMATORS)}, or module:Class."
        )
    try:
        return kind(**parameters)
    except TypeError as error:
        raise ValueError(f"Estimator {name!r} does not take {parameters}: {error}.") from None


def _estimator_table(estimator: Estimator) -> dict[str, Any]:
    name = estimator_name(estimator)
    parameters = (
        dataclasses.asdict(estimator) if dataclasses.is_dataclass(estimator) else vars(estimator)
    )
    return {
        "name": name if ESTIMATORS.get(name) is type(estimator) else _name_of(type(estimator)),
        **parameters,
    }


def _name_of(thing: Any) -> str:
    name = f"{thing.__module__}:{getattr(thing, '__qualname__', '<unnamed>')}"
    if "<" in name or thing.__module__ == "__main__":
        raise ValueError(
            f"{name} cannot be stored, because no other program could import it. Define it at the "
            "top of a module."
        )
    return name
