"""What an audit found, and its table."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from holdstep.evaluation.audit_robots import SWEEPS, Robots
from holdstep.evaluation.report import Report, bootstrap

MODEL_ERROR = "model error"  # the one effect that is tried on robots that differ from the model
KEEP = 0.9  # the share of the exact-state score that defines a delay margin


class Cell(NamedTuple):
    """One point of the grid: the delay in seconds and the noise that were added."""

    estimator: str
    delay: float
    noise: float
    report: Report


@dataclass(frozen=True)
class Audit:
    """Print it for its table. `margins` has the delay margins, and `cells` every report."""

    policy: str
    env: str
    seed: int
    exact: Report
    cells: tuple[Cell, ...]  # by estimator, then noise, then delay
    effects: tuple[tuple[str, Report], ...]  # each effect alone, after the estimator with none
    effects_at: tuple[str, float, float] = ("", 0.0, 0.0)  # estimator, delay and noise
    omitted: dict[str, str] = field(default_factory=dict)  # estimators left out, and why
    sweep: str = "sensor_delay"
    robots: Robots | None = None  # None if they are just as the estimator is told
    exact_model: Audit | None = None  # of such robots, with each row up to its first loss

    @property
    def axis(self) -> str:
        """What the delays are, in words."""
        return SWEEPS[self.sweep]

    def kept(self, report: Report) -> float:
        """The share of the exact-state score. A negative return loses relative to its size."""
        return 1 + (report.mean - self.exact.mean) / abs(self.exact.mean)

    def kept_interval(self, report: Report) -> tuple[float, float]:
        """Its 95 % interval, from the differences between paired episodes."""
        differences = (report.returns - self.exact.returns) / abs(self.exact.mean)
        return bootstrap(lambda rows: 1 + differences[rows].mean(axis=1), len(differences))

    @functools.cached_property
    def rows(self) -> dict[tuple[str, float], list[Cell]]:
        """The cells by (estimator, noise), in order of delay."""
        return {
            key: list(cells)
            for key, cells in itertools.groupby(self.cells, lambda c: (c.estimator, c.noise))
        }

    @property
    def delays(self) -> list[float]:
        """The grid's delays, in seconds."""
        return sorted({cell.delay for cell in self.cells})

    @functools.cached_property
    def margins(self) -> dict[tuple[str, float], float | None]:
        """By (estimator, noise): the largest delay up to which 90 % is kept. None if none is."""
        return {
            key: max(
                (
                    cell.delay
                    for cell in itertools.takewhile(lambda c: self.kept(c.report) >= KEEP, cells)
                ),
                default=None,
            )
            for key, cells in self.rows.items()
        }

    @functools.cached_property
    def costs(self) -> dict[str, float]:
        """The share of the score that each effect loses, beyond what estimation alone does."""
        ideal = self.exact_model or self
        shares = [
            (self if name == MODEL_ERROR else ideal).kept(report) for name, report in self.effects
        ]
        return {
            name: (shares[0] if k else 1) - shares[k] for k, (name, _) in enumerate(self.effects)
        }

    @property
    def costliest(self) -> str | None:
        """None if no effect alone loses as much as 1 %."""
        worst = max(self.costs, key=self.costs.__getitem__)
        return worst if self.costs[worst] >= 0.01 else None

    def margin_text(self, key: tuple[str, float]) -> str:
        """The delay margin of one (estimator, noise), in words."""
        margin = self.margins[key]
        if margin is None:
            return "none"
        return f"{'>= ' * (margin == self.rows[key][-1].delay)}{milliseconds(margin)}"

    @property
    def heading(self) -> str:
        """A sentence on the score with exact state."""
        low, high = self.exact.interval
        episodes = len(self.exact.returns)
        return (
            f"With exact state the mean return is {self.exact.mean:.1f} "
            f"(95 %: {low:.1f} to {high:.1f}), over {episodes} episodes."
        )

    @property
    def verdict(self) -> str:
        """A sentence on the effect that costs most."""
        estimator, delay, noise = self.effects_at
        added = f"{milliseconds(delay)} of added delay" + f" and {noise:g} of noise" * bool(noise)
        where = f"Each effect was also tried alone, with {estimator} at {added}:"
        if self.costliest is None:
            return f"{where} none costs as much as 1 %."
        cost = self.costs[self.costliest]
        return f"{where} the costliest is {self.costliest}, which alone loses {cost:.0%}."

    def to_dict(self) -> dict[str, Any]:
        """What audit.json holds."""

        def scored(report: Report) -> dict[str, Any]:
            return {
                "kept": self.kept(report),
                "kept_interval": self.kept_interval(report),
                **report.to_dict(),
            }

        return {
            "policy": self.policy,
            "env": self.env,
            "seed": self.seed,
            "sweep": self.sweep,
            "robots": self.robots and self.robots._asdict(),
            "exact": self.exact.to_dict(),
            "cells": [
                {"estimator": c.estimator, "delay": c.delay, "noise": c.noise, **scored(c.report)}
                for c in self.cells
            ],
            "margins": [
                {
                    "estimator": name,
                    "noise": noise,
                    "delay_margin": margin,
                    "exact_model_margin": (self.exact_model or self).margins[name, noise],
                }
                for (name, noise), margin in self.margins.items()
            ],
            "effects_at": dict(zip(("estimator", "delay", "noise"), self.effects_at, strict=True)),
            "effects": [
                {"effect": name, "cost": self.costs[name], **scored(report)}
                for name, report in self.effects
            ],
            "costliest_effect": self.costliest,
            "omitted": self.omitted,
        }

    def __str__(self) -> str:
        table = [["estimator", "added noise", *map(milliseconds, self.delays), "delay margin"]]
        table[0] += ["with the exact model"] * bool(self.exact_model)
        for (name, noise), cells in self.rows.items():
            table.append(
                [
                    name,
                    f"{noise:g}",
                    *(f"{self.kept(cell.report):.0%}" for cell in cells),
                    *(own.margin_text((name, noise)) for own in (self, self.exact_model) if own),
                ]
            )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in table
        ]
        return "\n".join(
            [
                f"{self.policy} on {self.env}",
                *[str(self.robots)] * bool(self.robots),
                self.heading,
                f"The share of it that is kept, by {self.axis}:",
                "",
                *lines,
                "",
                self.verdict,
                *(f"Left out {name}: {reason}." for name, reason in self.omitted.items()),
            ]
        )


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:g} ms"
