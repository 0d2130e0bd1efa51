"""`audit`: one policy under every estimator, delay and noise, on the same episodes."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from holdstep import checks
from holdstep.estimators.base import Estimator
from holdstep.estimators.coverage import UnusedSensorWarning
from holdstep.evaluation.audit_grid import (
    exact_setup,
    named_estimators,
    single_effects,
    suitable_estimators,
    with_added,
    with_and_without_lookahead,
    with_hardware,
)
from holdstep.evaluation.audit_result import KEEP, Audit, Cell
from holdstep.evaluation.audit_robots import (
    FOREIGN_SWEEPS,
    SWEEPS,
    Robots,
    robots_of,
    with_exact_model,
)
from holdstep.evaluation.evaluating import run_episodes
from holdstep.evaluation.factories import EnvSource
from holdstep.evaluation.gym_episodes import open_episodes
from holdstep.evaluation.loading import Loaded, PolicySource, load_policy
from holdstep.evaluation.matching import setup_for
from holdstep.evaluation.report import Report
from holdstep.evaluation.sb3_statistics import Normalizer
from holdstep.loop.plain import as_estimator
from holdstep.storage.setups import EnvSetup

MOST_CELLS = 2000
TICKS = (0, 1, 2, 4, 8, 16)  # the default delays
NOISE = 0.001  # the default, on positions, where the env describes no hardware


def audit(
    policy: PolicySource,
    env: EnvSource | None = None,
    estimators: Sequence[str | Estimator] | None = None,
    delays: Sequence[float] | None = None,
    noises: Sequence[float] | None = None,
    episodes: int = 32,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    normalizer: Normalizer = None,
    frame_stack: int | None = None,
    rescale_actions: bool = False,
    sweep: str = "sensor_delay",
    exact_model: bool = False,
    inference_time: float | None = None,
    **env_keywords: Any,
) -> Audit:
    """Score the grid against exact state, and write the reports into `out` if it is given.

    Delays and noises add to those of the env's sensors, and `sweep` chooses another delay. An env
    with ideal sensors is audited with positions alone, since that is what most robots measure.
    The robots differ from what the estimator is told, unless `exact_model`. The other arguments
    are `evaluate`'s.
    """
    loaded = load_policy(policy, normalizer, frame_stack, rescale_actions, inference_time)
    if estimators is None and env_keywords.get("estimator") is not None:
        estimators = [as_estimator(env_keywords["estimator"])]
    asked = setup_for(loaded.policy, env, env_keywords)
    checks.choose("sweep", sweep, FOREIGN_SWEEPS if asked.is_foreign else SWEEPS)
    if exact_model and (env_keywords.get("randomize") or {}).keys() - {"pushes"}:
        raise ValueError("exact_model leaves no room for randomize, but for its pushes. Give one.")
    robots = None
    if not asked.is_foreign:
        asked = asked.with_keywords(lookahead=False if asked.config().lookahead is False else None)
        robots = None if exact_model else robots_of(asked)
        asked = asked.with_keywords(randomize=robots.ranges) if robots else with_exact_model(asked)
    setup, described = with_hardware(asked, positions_only="sensors" not in env_keywords)
    if out is not None:  # before the work, so that none is lost to a bad path
        Path(out).mkdir(parents=True, exist_ok=True)
    with contextlib.closing(open_episodes(setup.with_keywords(estimator="truth"), 1)) as trial:
        delays = _axis(
            "delay", [round(k * trial.dt, 9) for k in TICKS] if delays is None else delays
        )
    noises = _axis("noise", [0.0 if described else NOISE] if noises is None else noises)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnusedSensorWarning)  # a grid has all kinds side by side
        named, omitted = (
            suitable_estimators(setup) if estimators is None else (named_estimators(estimators), {})
        )
        # `direct` means every reading as it is, so it keeps ideal sensors' velocities.
        setups = {
            name: (with_hardware(asked, False)[0] if name == "direct" else setup).with_keywords(
                estimator=estimator
            )
            for name, estimator in named.items()
        }
        if sweep == "inference_time":
            setups = with_and_without_lookahead(setups)
        grid = _Grid(loaded, sweep, delays, noises, episodes, seed)
        result = grid.run(setup, setups, robots)
    result = dataclasses.replace(result, omitted=omitted)
    if out is not None:
        from holdstep.evaluation.audit_files import write_audit

        write_audit(result, out)
    return result


class _Grid(NamedTuple):
    loaded: Loaded
    sweep: str
    delays: list[float]
    noises: list[float]
    episodes: int
    seed: int

    def score(self, setup: EnvSetup, inference_time: float = 0.0) -> Report:
        loaded = self.loaded._replace(inference_time=inference_time)
        return run_episodes(loaded, setup, self.episodes, self.seed)

    def inference_time(self, delay: float) -> float:
        return self.loaded.inference_time + delay * (self.sweep == "inference_time")

    def cell(self, name: str, setup: EnvSetup, delay: float, noise: float, vary: bool) -> Cell:
        added = with_added(setup, self.sweep, delay, noise, vary)
        return Cell(name, delay, noise, self.score(added, self.inference_time(delay)))

    def run(self, setup: EnvSetup, setups: dict[str, EnvSetup], robots: Robots | None) -> Audit:
        _, sweep, delays, noises, _, seed = self
        rows = list(itertools.product(setups, noises))
        checks.count("The number of cells in the grid", len(rows) * len(delays), 1, MOST_CELLS)
        vary = robots is not None
        for own in setups.values():  # so that a bad entry fails before anything has run
            last = with_added(own, sweep, delays[-1], noises[-1], vary)
            with contextlib.closing(open_episodes(last, 1)) as trial:
                trial.start(seed, 1, None)
        result = self._baseline(setup)
        cells = [
            self.cell(name, setups[name], delay, noise, vary)
            for (name, noise), delay in tqdm(
                [*itertools.product(rows, delays)], "audit", leave=False, disable=None
            )
        ]
        result = dataclasses.replace(result, cells=tuple(cells), robots=robots)
        if vary:
            ideal = self._margins(with_exact_model(setup), setups)
            result = dataclasses.replace(result, exact_model=ideal)

        # The effects are tried on the first estimator that breaks, at the least delay that does it.
        margins = {name: result.margins[name, noises[-1]] for name in setups}
        first = next((name for name in setups if margins[name] != delays[-1]), next(iter(setups)))
        margin = margins[first]
        delay = next((d for d in delays if margin is None or d > margin), delays[-1])
        effects = [*single_effects(with_added(setups[first], sweep, delay, noises[-1], False))]
        scores = [(name, self.score(alone)) for name, alone in effects]
        if seconds := self.inference_time(delay):
            scores.append(("inference time", self.score(effects[0][1], seconds)))
        return dataclasses.replace(
            result, effects=tuple(scores), effects_at=(first, delay, noises[-1])
        )

    def _baseline(self, setup: EnvSetup) -> Audit:
        exact = self.score(exact_setup(setup))
        if exact.mean == 0:
            raise ValueError(
                "The return with exact state is 0, so there is nothing to lose. Give the task a "
                "reward."
            )
        return Audit(
            self.loaded.policy.name, setup.env_id, self.seed, exact, (), (), sweep=self.sweep
        )

    def _margins(self, setup: EnvSetup, setups: dict[str, EnvSetup]) -> Audit:
        """On the exact model, with each row only as far as its first loss."""
        result = self._baseline(setup)
        cells = []
        rows = [*itertools.product(setups, self.noises)]
        for name, noise in tqdm(rows, "exact model", leave=False, disable=None):
            for delay in self.delays:
                cells.append(self.cell(name, with_exact_model(setups[name]), delay, noise, False))
                if result.kept(cells[-1].report) < KEEP:
                    break
        return dataclasses.replace(result, cells=tuple(cells))


def _axis(what: str, values: Sequence[float]) -> list[float]:
    if (not isinstance(values, Sequence) and not hasattr(values, "__len__")) or not len(values):
        raise ValueError(f"{what}s must be a list of one or more numbers, not {values!r}.")
    return sorted({checks.number(f"A {what}", value) for value in values})
