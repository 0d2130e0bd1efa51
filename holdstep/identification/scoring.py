"""A fit on the stretches that it has not seen. Where it is no better there, it is undone."""

from typing import NamedTuple

import numpy as np

from holdstep.identification.fitting import Fit
from holdstep.identification.problem import Problem
from holdstep.identification.rollouts import Rollouts
from holdstep.identification.stretches import Stretches
from holdstep.identification.verdicts import Verdict


class Score(NamedTuple):
    problem: Problem
    gaps: np.ndarray  # (stretches, rows)
    errors: np.ndarray  # their RMS for each of the rig's joints


def score(rollouts: Rollouts, stretches: Stretches, x: np.ndarray) -> Score:
    problem = Problem(rollouts, stretches)
    return Score(problem, *problem.errors(x))


def borne_out(rollouts: Rollouts, held_out: Stretches, fit: Fit) -> tuple[Fit, Score, Score]:
    """The fit that remains, the nominal model's score, and its own."""
    figures = rollouts.figures
    before = score(rollouts, held_out, figures.nominal)
    after = score(rollouts, held_out, fit.x)
    joints = np.setdiff1d(rollouts.rig.measured, figures.still)
    undone = figures.joint == joints[:, None]
    costs = after.problem.costs_by_joint(
        np.vstack([fit.x, np.where(undone, figures.nominal, fit.x)])
    )
    totals = costs.sum(axis=1)
    undone = undone[totals[1:] <= totals[0]].any(axis=0)
    if undone.any():
        after = score(rollouts, held_out, np.where(undone, figures.nominal, fit.x))
    if np.log(after.errors[joints] / before.errors[joints]).mean() >= 0:
        undone = np.ones_like(undone)
        after = before
    verdicts = np.where(undone & (fit.verdicts == Verdict.FITTED), Verdict.NO_BETTER, fit.verdicts)
    return (
        fit._replace(x=np.where(undone, figures.nominal, fit.x), verdicts=verdicts),
        before,
        after,
    )
