"""`audit`: one policy under every estimator, delay and noise, on the same episodes."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from holdstep import checks
from holdstep.estimators.base import Estimator
from holdstep.estimators.registry import ESTIMATORS, estimator_name
from holdstep.evaluation.audit_result import Audit, Cell
from holdstep.evaluation.episodes import open_episodes
from holdstep.evaluation.evaluating import run_episodes, setup_for
from holdstep.evaluation.policies import load_policy
from holdstep.evaluation.report import Report
from holdstep.loop.blueprint import Blueprint
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor
from holdstep.storage.setups import EnvSetup

MOST_CELLS = 2000
TICKS = (0, 1, 2, 4, 8, 16)  # the default delays
NOISE = 0.001  # the default, on positions, where the env describes no hardware
_LARGEST_FOR_EKF = 8  # degrees of freedom; beyond this it is slow, and runs only on request
_CLEAN = {
    "sensor_delay": 0.0,
    "sensor_noise": 0.0,
    "action_delay": 0.0,
    "action_jitter": 0.0,
    "action_dropout": 0.0,
}
_SENSOR_EFFECTS = (
    "rate_hz",
    "delay",
    "jitter",
    "dropout",
    "bandwidth_hz",
    "scale_error",
    "bias",
    "drift",
    "noise",
    "limit",
    "resolution",
)


def audit(
    policy: Any,
    env: str | None = None,
    estimators: Sequence[str | Estimator] | None = None,
    delays: Sequence[float] | None = None,
    noises: Sequence[float] | None = None,
    episodes: int = 32,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    normalizer: str | os.PathLike[str] | None = None,
    **env_keywords: Any,
) -> Audit:
    """Score the grid against exact state, and write the reports into `out` if it is given.

    Delays and noises add to those of the env's sensors. An env with ideal sensors is audited with
    positions alone, since that is what most robots measure.
    """
    policy = load_policy(policy, normalizer)
    if estimators is None and "estimator" in env_keywords:
        estimators = [env_keywords["estimator"]]
    asked = setup_for(policy, env, env_keywords)
    setup, described = _with_hardware(asked, positions_only="sensors" not in env_keywords)
    if out is not None:  # before the work, so that none is lost to a bad path
        Path(out).mkdir(parents=True, exist_ok=True)
    with contextlib.closing(open_episodes(setup.with_keywords(estimator="truth"), 1)) as trial:
        delays = _axis(
            "delay", [round(k * trial.dt, 9) for k in TICKS] if delays is None else delays
        )
    noises = _axis("noise", [0.0 if described else NOISE] if noises is None else noises)
    named = _named(_suitable(setup) if estimators is None else estimators)
    own = asked.keywords.get("estimator")
    if estimators is None and own is not None and estimator_name(own) not in ("truth", "direct"):
        named[estimator_name(own)] = own  # the policy's own, with its parameters
    # `direct` means every reading as it is, so it keeps ideal sensors' velocities.
    setups = dict.fromkeys(named, setup) | {"direct": _with_hardware(asked, False)[0]}
    grid = list(itertools.product(named, noises, delays))
    checks.count("The number of cells in the grid", len(grid), 1, MOST_CELLS)
    for name, estimator in named.items():  # so that a bad entry fails before anything has run
        open_episodes(_cell(setups[name], estimator, delays[-1], noises[-1]), 1).close()

    def score(setup: EnvSetup) -> Report:
        return run_episodes(policy, setup, episodes, seed)

    exact = score(setup.with_keywords(**_CLEAN, sensors="ideal", estimator="truth"))
    if exact.mean == 0:
        raise ValueError(
            "The return with exact state is 0, so there is nothing to lose. Give the task a reward."
        )
    cells = [
        Cell(name, delay, noise, score(_cell(setups[name], named[name], delay, noise)))
        for name, noise, delay in tqdm(grid, "audit", leave=False, disable=None)
    ]
    result = Audit(policy.name, setup.env_id, seed, exact, tuple(cells), ())

    # The effects are tried on the first estimator that breaks, at the least delay that does it.
    margins = {name: result.margins[name, noises[-1]] for name in named}
    first = next((name for name in named if margins[name] != delays[-1]), next(iter(named)))
    margin = margins[first]
    delay = next((d for d in delays if margin is None or d > margin), delays[-1])
    effects = _single_effects(_cell(setups[first], named[first], delay, noises[-1]))
    result = dataclasses.replace(
        result,
        effects=tuple((name, score(alone)) for name, alone in effects),
        effects_at=(first, delay, noises[-1]),
    )
    if out is not None:
        from holdstep.evaluation.audit_files import write_audit

        write_audit(result, out)
    return result


def _axis(what: str, values: Sequence[float]) -> list[float]:
    if (not isinstance(values, Sequence) and not hasattr(values, "__len__")) or not len(values):
        raise ValueError(f"{what}s must be a list of one or more numbers, not {values!r}.")
    return sorted({checks.number(f"A {what}", value) for value in values})


def _with_hardware(setup: EnvSetup, positions_only: bool) -> tuple[EnvSetup, bool]:
    """The setup with all its effects in one profile, and whether it describes any hardware."""
    if setup.is_foreign:
        return setup, any(setup.keywords.get(name) for name in ("sensors", "sensor_noise"))
    blueprint = Blueprint(setup.config())
    blueprint.check_complete()
    sensors = tuple(channel.sensor for channel in blueprint.channels)
    if positions_only and sensors == (Sensor("qpos"), Sensor("qvel")):
        sensors = sensors[:1]
    return _with_profile(setup, sensors, blueprint.link), not all(s.is_ideal for s in sensors)


def _with_profile(setup: EnvSetup, sensors: tuple[Sensor, ...], link: Link) -> EnvSetup:
    return setup.with_keywords(**_CLEAN, sensors=Profile(sensors, link, complete=True))


def _cell(setup: EnvSetup, estimator: str | Estimator, delay: float, noise: float) -> EnvSetup:
    if setup.is_foreign:
        own = {name: setup.keywords.get(name) or 0 for name in ("sensor_delay", "sensor_noise")}
        delay, noise = delay + own["sensor_delay"], (noise**2 + own["sensor_noise"] ** 2) ** 0.5
    return setup.with_keywords(estimator=estimator, sensor_delay=delay, sensor_noise=noise)


def _suitable(setup: EnvSetup) -> list[str]:
    """The estimators that can work from these sensors, the plainest first."""
    if setup.is_foreign:
        return (
            ["finite_difference", "low_pass", "direct"]
            if setup.keywords.get("positions") is not None
            else ["direct"]
        )
    blueprint = Blueprint(setup.config().replace(backend="cpu"))
    told, names, nv = blueprint.setup(blueprint.dynamics()), [], blueprint.model.nv
    goals = len(blueprint.task.goal_joints)
    positions, velocities = (
        len({int(d) for c in told.of_kind(kind) for d in c.dofs}) + goals >= nv
        for kind in ("qpos", "qvel")
    )
    wanted = {
        "direct": positions and velocities,
        "finite_difference": positions,
        "low_pass": positions,
        "kalman": True,
        "observer": True,
        "leg_odometry": not positions,
    }
    for name in (name for name, fits in wanted.items() if fits):
        with contextlib.suppress(ValueError):
            ESTIMATORS[name]().check(told)
            names.append(name)
    return names + ["ekf"] * (
        not names or (nv <= _LARGEST_FOR_EKF and not ("kalman" in names and positions))
    )


def _named(estimators: Sequence[str | Estimator]) -> dict[str, str | Estimator]:
    if isinstance(estimators, str | Estimator):
        estimators = [estimators]
    names = [estimator_name(estimator) for estimator in estimators]
    return {
        name if names.count(name) == 1 or isinstance(e, str) else repr(e): e
        for name, e in zip(names, estimators, strict=True)
    }


def _single_effects(setup: EnvSetup) -> Iterator[tuple[str, EnvSetup]]:
    """The estimator on flawless readings, and then with each effect of `setup` alone."""
    if setup.is_foreign:
        clean = setup.with_keywords(**_CLEAN, sensors=None)
        yield "estimation alone", clean
        for name in ("sensors", *_CLEAN):
            if value := setup.keywords.get(name):
                yield name.replace("_", " "), clean.with_keywords(**{name: value})
        return
    blueprint = Blueprint(setup.config())
    sensors = tuple(channel.sensor for channel in blueprint.channels)
    flawless = tuple(Sensor(s.source, s.joints, s.name) for s in sensors)
    yield "estimation alone", _with_profile(setup, flawless, Link())
    for field in _SENSOR_EFFECTS:
        alone = tuple(
            dataclasses.replace(bare, **{field: getattr(s, field)})
            for bare, s in zip(flawless, sensors, strict=True)
        )
        if alone != flawless:
            yield (
                f"sensor {field.removesuffix('_hz').replace('_', ' ')}",
                _with_profile(setup, alone, Link()),
            )
    for field, value in vars(blueprint.link).items():
        if value:
            yield (
                f"action {field}",
                _with_profile(setup, flawless, Link(**{field: value})),
            )
