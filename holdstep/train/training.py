"""`train`: start or resume a run."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.envs.registration import full_id
from holdstep.envs.session import Session
from holdstep.loop.blueprint import Blueprint
from holdstep.storage.files import to_json
from holdstep.storage.model_copies import same_model
from holdstep.storage.runs import Run
from holdstep.storage.setups import EnvSetup
from holdstep.train.progress import Job
from holdstep.train.settings import settings_for


def train(
    env: str,
    out: str | os.PathLike[str],
    algo: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    settings: dict[str, Any] | None = None,
    until: float | None = None,
    checkpoint_seconds: float = 30.0,
    **env_keywords: Any,
) -> Run:
    """Train into the run folder `out`, up to `steps` in all, or until that mean return.

    A resumed run keeps its own algorithm, seed, settings and env.
    """
    setup, given = EnvSetup(env, env_keywords), dict(settings or {})
    checks.number("checkpoint_seconds", checkpoint_seconds)
    if steps is not None:
        given["steps"] = steps
    if resume:
        run = Run.open(out)
        _check_unchanged(run, setup, algo, seed, given)
    else:
        run = _start(
            out, setup, algo or "ppo", checks.count("seed", seed or 0, 0, 2**32 - 1), given
        )
    manifest = run.manifest
    if manifest["algo"] == "ppo-jax":
        from holdstep.train.ppo_jax import learn
    else:
        from holdstep.train.sb3_learner import learn
    own = settings_for(manifest["algo"], "", manifest["settings"] | given)
    first, _, stored = run.load() if run.checkpoint.exists() else (0, None, None)
    if first < own["steps"]:
        if own["steps"] != manifest["settings"]["steps"]:
            _once(manifest["algo"], lambda: run.extend(own["steps"]))
        # A resumed run goes on with other episodes than those that it began with.
        env_seed = (manifest["seed"] * 1_000_003 + first + 1_000_000) % 2**31
        learn(Job(run, own, env_seed, first, stored, until, checkpoint_seconds))
    else:
        print(
            f"{run.folder} has {first:,} steps already. Give more --steps to go on.",
            file=sys.stderr,
        )
    return run


def _start(
    out: str | os.PathLike[str], setup: EnvSetup, algo: str, seed: int, given: dict[str, Any]
) -> Run:
    config = EnvSetup(setup.env_id, {"backend": "auto"} | setup.keywords).config()
    settings = settings_for(algo, config.task.__name__, given)
    if algo == "ppo-jax" and config.backend != "cpu":
        from holdstep.train.ppo_jax import device_settings

        settings |= {
            name: value for name, value in device_settings(settings).items() if name not in given
        }
    session = Session(config, settings["num_envs"])
    action_space = session.spaces()[1]
    if not action_space.shape[0] or not np.isfinite([action_space.low, action_space.high]).all():
        raise ValueError("Training needs actuators, and a ctrlrange on each of them in the MJCF.")
    backend = session.blueprint.backend
    print(
        f"Training {algo} on {settings['num_envs']} envs, with backend {backend}.", file=sys.stderr
    )
    entries = {"algo": algo, "seed": seed, "backend": backend, "settings": settings}
    setup = EnvSetup(
        setup.env_id, {name: value for name, value in setup.keywords.items() if name != "backend"}
    )
    _once(algo, lambda: Run.create(out, setup, **entries))
    return Run.open(out)


def _once(algo: str, write: Callable[[], object]) -> None:
    """Of the hosts that may share a `ppo-jax` run, only the first writes."""
    if algo == "ppo-jax":
        from holdstep.train.hosts import on_first_host

        on_first_host(write)
    else:
        write()


def _check_unchanged(
    run: Run, setup: EnvSetup, algo: str | None, seed: int | None, given: dict[str, Any]
) -> None:
    own = run.manifest
    stored = {
        "env": full_id(run.setup.env_id),
        "algo": own["algo"],
        "seed": own["seed"],
        **own["settings"],
    }
    asked = {"env": full_id(setup.env_id), "algo": algo, "seed": seed, **given, "steps": None}
    changed = [
        name for name, value in asked.items() if value is not None and value != stored.get(name)
    ]
    if not changed and setup.keywords:
        ours, theirs = run.setup, run.setup.with_keywords(**setup.keywords)
        changed = ["backend"] * (
            theirs.keywords.pop("backend", "auto") not in ("auto", own["backend"])
        )
        # The run has its own copy of a model, so that is compared by content.
        tables = [
            s.to_dict()["keywords"] | dict.fromkeys(own["env"]["files"]) for s in (ours, theirs)
        ]
        before, now = (json.loads(to_json(table)) for table in tables)
        changed += [name for name in now if now[name] != before.get(name)]
        if not (changed or same_model(*(Blueprint(s.config()).model for s in (ours, theirs)))):
            changed = ["model"]
    if changed:
        raise ValueError(
            f"A resumed run keeps its setup, and {run.folder} has another {' or '.join(changed)}. "
            "Leave that out, or start a new run."
        )
