"""Opening what earlier versions stored."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from holdstep.estimators.base import Estimator
from holdstep.estimators.registry import estimator_name, implied_estimator
from holdstep.loop.blueprint import Blueprint, make_task
from holdstep.loop.randomize import acts
from holdstep.physics.keyframes import keyframe_names
from holdstep.storage.env_tables import read_table
from holdstep.storage.setups import EnvSetup


def read_format_1(table: dict[str, Any], folder: Path) -> EnvSetup:
    """The "env" table of a run or an export, for `complete_format_1`."""
    files = {name: {"$file": file, "text": True} for name, file in table.get("files", {}).items()}
    added = {"sensors_optional": True, "estimator_from": "keyword"}
    return read_table(table | added | {"keywords": table["keywords"] | files}, folder, None)


def complete_format_1(setup: EnvSetup) -> EnvSetup:
    """Spell out what format 1 took for granted, so that the loop is the one that it recorded."""
    task = make_task(setup.config())
    if task.keyframe is None and "home" not in (names := keyframe_names(task.load())) and names:
        setup = setup.with_keywords(keyframe=False)  # no other keyframe was used
    blueprint = setup.with_keywords(randomize=None).blueprint()
    if ranges := setup.keywords.get("randomize"):
        acting = {
            kind: span
            for kind, span in ranges.items()
            if acts(blueprint.task, kind, span, blueprint.clock)
        }
        setup = setup.with_keywords(randomize=acting)
    return dataclasses.replace(setup, estimator_from=_chosen_by(blueprint, blueprint.estimator))


def _chosen_by(blueprint: Blueprint, estimator: Estimator) -> str:
    if blueprint.profile.estimator == estimator_name(estimator):
        return "profile"
    with contextlib.suppress(ValueError):
        goals = blueprint.task.goal_joints
        if implied_estimator(blueprint.model, blueprint.channels, goals) == estimator:
            return "implied"
    return "keyword"
