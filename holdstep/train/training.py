"""`train`: start or resume a run."""

import contextlib
import dataclasses
import hashlib
import json
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from holdstep import checks
from holdstep.checks import is_file
from holdstep.envs.registration import full_id
from holdstep.envs.session import Session
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.plain import encode
from holdstep.storage.env_tables import spelt_out
from holdstep.storage.files import to_json
from holdstep.storage.model_copies import same_model
from holdstep.storage.records import check_record
from holdstep.storage.runs import Run
from holdstep.storage.setups import EnvSetup
from holdstep.train.progress import Job, Status
from holdstep.train.settings import ALGORITHMS, Settings, settings_for


def train(
    env: str,
    out: str | os.PathLike[str],
    algo: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    settings: Settings | dict[str, Any] | None = None,
    until: float | None = None,
    checkpoint_seconds: float = 30.0,
    callback: Callable[[Status], object] | None = None,
    **env_keywords: Any,
) -> Run:
    """Train into the run folder `out`, up to `steps` in all, or until that mean return.

    `settings` is a dict of changes to the task's defaults, or a whole dataclass of `settings.py`.
    A resumed run keeps its own algorithm, seed, settings and env. `callback` is given a `Status`
    after each update, through which it may set the curriculum or stop the run.
    """
    setup = EnvSetup(env, env_keywords)
    if isinstance(settings, Settings):
        algo = algo or next(name for name, kind in ALGORITHMS.items() if kind is type(settings))
        settings = dataclasses.asdict(settings)
    given = dict(settings or {})
    checks.number("checkpoint_seconds", checkpoint_seconds)
    if steps is not None:
        given["steps"] = steps
    if resume:
        run = Run.open(out)
        _check_unchanged(run, setup, algo, seed, given)
        check_record(run.setup.blueprint(), run.setup.record, str(run.folder))
    else:
        run = _start(
            out, setup, algo or "ppo", checks.count("seed", seed or 0, 0, 2**32 - 1), given
        )
    with run.exclusively() if _is_first_host(run.manifest["algo"]) else contextlib.nullcontext():
        run = Run.open(out)  # as it is now that no other process can change it
        _go_on(run, given, until, checkpoint_seconds, callback)
    return run


def _go_on(
    run: Run,
    given: dict[str, Any],
    until: float | None,
    checkpoint_seconds: float,
    callback: Callable[[Status], object] | None,
) -> None:
    manifest = run.manifest
    if manifest["algo"] == "ppo-jax":
        from holdstep.train.ppo_jax import learn
    else:
        from holdstep.train.sb3_learner import learn
    own = settings_for(manifest["algo"], "", manifest["settings"] | given)
    first, _, stored = run.load() if run.checkpoint.exists() else (0, None, None)
    if first >= own.steps:
        message = f"{run.folder} has {first:,} steps already. Give more --steps to go on."
        print(message, file=sys.stderr)
        return
    if own.steps != manifest["settings"]["steps"]:
        _once(manifest["algo"], lambda: run.extend(own.steps))
    # A resumed run goes on with other episodes than those that it began with.
    env_seed = (manifest["seed"] * 1_000_003 + first + 1_000_000) % 2**31
    learn(Job(run, own, env_seed, first, stored, until, checkpoint_seconds, callback))


def _is_first_host(algo: str) -> bool:
    if algo != "ppo-jax":
        return True
    import jax

    return jax.process_index() == 0


def _start(
    out: str | os.PathLike[str], setup: EnvSetup, algo: str, seed: int, given: dict[str, Any]
) -> Run:
    config = EnvSetup(setup.env_id, {"backend": "auto"} | setup.keywords).config()
    if config.cameras:
        raise ValueError(
            "train's policies take no Camera. Give holdstep.make_sb3 to SB3's MultiInputPolicy."
        )
    settings = settings_for(algo, config.task.__name__, given)
    if algo == "ppo-jax" and config.backend not in ("cpu", "simd"):
        from holdstep.train.ppo_jax import device_settings

        larger = settings_for(algo, config.task.__name__, device_settings(settings) | given)
        with warnings.catch_warnings(action="ignore"):  # the session gives them
            if larger != settings and Blueprint(config, larger.num_envs).is_on_device:
                settings = larger
    session = Session(config, settings.num_envs)
    action_space = session.spaces()[1]
    if not action_space.shape[0] or not np.isfinite([action_space.low, action_space.high]).all():
        raise ValueError("Training needs actuators, and a ctrlrange on each of them in the MJCF.")
    backend = session.blueprint.backend
    print(f"Training {algo} on {settings.num_envs} envs, with backend {backend}.", file=sys.stderr)
    entries = {
        "algo": algo,
        "seed": seed,
        "backend": backend,
        "settings": dataclasses.asdict(settings),
    }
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
        name
        for name, value in asked.items()
        if value is not None and _plain(encode(value)) != stored.get(name)
    ]
    if not changed and setup.keywords:
        changed = _changed_keywords(run, setup.keywords)
    if changed:
        raise ValueError(
            f"A resumed run keeps its setup, and {run.folder} has another {' or '.join(changed)}. "
            "Leave that out, or start a new run."
        )


def _changed_keywords(run: Run, keywords: dict[str, Any]) -> list[str]:
    if keywords.get("backend", "auto") not in ("auto", run.manifest["backend"]):
        return ["backend"]
    ours = run.setup
    kept = dict(ours.keywords)
    if "xml_file" in keywords:
        kept.pop("model", None)
    theirs = EnvSetup(ours.env_id, kept | keywords)
    theirs.keywords.pop("backend", None)
    blueprints = [setup.blueprint() for setup in (ours, theirs)]

    def content(path: Any) -> str | None:
        """The run has its own copy of each file."""
        return hashlib.sha256(Path(path).read_bytes()).hexdigest() if is_file(path) else None

    before, now = (
        json.loads(to_json(encode(spelt_out(setup, blueprint), content)))
        for setup, blueprint in zip((ours, theirs), blueprints, strict=True)
    )
    changed = [name for name in now if _plain(now[name]) != _plain(before.get(name))]
    return changed or ["model"] * (not same_model(*(b.model for b in blueprints)))


def _plain(value: Any) -> Any:
    """An encoded keyword with its tuples, arrays and functions as a command line gives them."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    for key in ("$tuple", "$array", "$name"):
        if key in value:
            return _plain(value[key])
    return {key: _plain(item) for key, item in value.items()}
