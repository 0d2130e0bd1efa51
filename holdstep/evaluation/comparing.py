"""`compare`: runs that differ only in their seed as groups, with intervals over those seeds."""

import functools
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from holdstep.evaluation.evaluating import evaluate
from holdstep.evaluation.report import bootstrap, interquartile_mean
from holdstep.loop.describe import table
from holdstep.storage.files import to_csv, write_atomically, write_figure
from holdstep.storage.runs import Run

FEWEST_SEEDS = 3  # for an interval
_PARAMETERS = "estimator parameters"


@dataclass(frozen=True)
class Group:
    name: str  # what sets it apart from the others
    runs: list[Run]
    scores: np.ndarray  # each run's mean return

    @property
    def iqm(self) -> float:
        """The interquartile mean of the scores."""
        return float(interquartile_mean(self.scores))

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        """Its 95 % bootstrap interval over the seeds."""
        if len(self.scores) < FEWEST_SEEDS:
            return None
        return bootstrap(lambda rows: interquartile_mean(self.scores[rows]), len(self.scores))


@dataclass(frozen=True)
class Comparison:
    """Print it for its table. `groups` has the best first."""

    groups: list[Group]
    episodes: int

    def __str__(self) -> str:
        rows = [["runs", "seeds", "interquartile mean", "95 % over seeds"]]
        for group in self.groups:
            ends = group.interval
            interval = "{:.1f} to {:.1f}".format(*ends) if ends else f"needs {FEWEST_SEEDS} seeds"
            rows.append([group.name, str(len(group.runs)), f"{group.iqm:.1f}", interval])
        return f"Each run's score is its mean return over {self.episodes} episodes.\n{table(rows)}"


def compare(
    runs: Sequence[str | os.PathLike[str]],
    episodes: int = 64,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    **env_keywords: Any,
) -> Comparison:
    """Evaluate run folders on the same episodes, each in its own env with these changes.

    With `out`, it writes compare.csv and compare.png there.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    opened = [Run.open(folder) for folder in dict.fromkeys(Path(f).resolve() for f in folders)]
    if not opened:
        raise ValueError("Give one or more run folders.")
    traits = [_traits(run) for run in opened]
    keys = dict.fromkeys(key for own in traits for key in own)
    differing = [key for key in keys if len({own.get(key) for own in traits}) > 1]
    # An algorithm brings its own settings, and an estimator its parameters.
    owners = {key: "algo" for run in opened for key in run.manifest["settings"]}
    owners[_PARAMETERS] = "estimator"
    differing = [k for k in differing if k not in owners or _differs_within(owners[k], k, traits)]
    members: dict[str, list[Run]] = defaultdict(list)
    for run, own in zip(opened, traits, strict=True):
        name = ", ".join(f"{key}={own.get(key, 'default')}" for key in differing or ["id"])
        if twin := [r for r in members[name] if r.manifest["seed"] == run.manifest["seed"]]:
            raise ValueError(f"{twin[0].folder} and {run.folder} have one setup and one seed.")
        members[name].append(run)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
    groups = [
        Group(
            name,
            own,
            np.array([evaluate(r, None, episodes, seed, **env_keywords).mean for r in own]),
        )
        for name, own in tqdm(members.items(), "compare", leave=False, disable=None)
    ]
    result = Comparison(sorted(groups, key=lambda group: -group.iqm), episodes)
    if out is not None:
        _write(result, Path(out))
    return result


def _traits(run: Run) -> dict[str, str]:
    """All that makes a run what it is, but for its seed and its backend."""
    manifest = run.manifest
    given = {"id": run.setup.env_id, "algo": manifest["algo"], **manifest["settings"]}
    traits = {}
    for key, value in (given | manifest["env"]["keywords"]).items():
        if key == "estimator" and isinstance(value, dict):
            traits[key] = value["name"]
            key, value = _PARAMETERS, value.get("parameters")
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        traits[key] = text if len(text) < 40 else _digest(text.encode())
    if files := sorted(path for path in (run.folder / "model").rglob("*") if path.is_file()):
        traits["model"] = _digest(b"".join(file.read_bytes() for file in files))
    return traits


def _digest(content: bytes) -> str:
    return f"#{hashlib.sha256(content).hexdigest()[:6]}"


def _differs_within(owner: str, key: str, traits: list[dict[str, str]]) -> bool:
    """Whether runs that agree in `owner` differ in `key`."""
    pairs = {(own.get(owner), own.get(key)) for own in traits}
    return len(pairs) > len({own.get(owner) for own in traits})


def _write(result: Comparison, folder: Path) -> None:
    from matplotlib.figure import Figure

    rows = [
        [
            group.name,
            str(run.folder),
            run.manifest["seed"],
            score,
            group.iqm,
            *(group.interval or ("", "")),
        ]
        for group in result.groups
        for run, score in zip(group.runs, group.scores.tolist(), strict=True)
    ]
    header = ["group", "run", "seed", "score", "iqm", "low", "high"]
    write_atomically(folder / "compare.csv", to_csv([header, *rows]))
    figure = Figure(figsize=(10, 3.5 + 0.2 * len(result.groups)), layout="constrained")
    curves, scores = figure.subplots(1, 2, width_ratios=(3, 2))
    for k, group in enumerate(result.groups):
        colour = f"C{k % 10}"
        for run in group.runs:
            log = [(row["steps"], row["return"]) for row in run.progress()]
            curves.plot(*np.reshape(log, (-1, 2)).T, color=colour, alpha=0.6, linewidth=1)
        scores.plot(group.scores, [-k] * len(group.scores), "|", color=colour)
        scores.plot(
            group.interval or [group.iqm] * 2, [-k] * 2, color=colour, linewidth=6, alpha=0.3
        )
        scores.plot(group.iqm, -k, "o", color=colour, label=group.name.replace("$", r"\$"))
    curves.set(xlabel="env steps", ylabel="return of training episodes")
    scores.set(xlabel="return: each seed, and the interquartile mean", yticks=[])
    figure.legend(loc="outside lower center", frameon=False)
    write_figure(folder / "compare.png", figure)
