"""The course of a fit: a rough one, a fine one, and then only what the logs bear out."""

from typing import NamedTuple

import numpy as np

from holdstep.identification.figures import JOINT_FIELDS, OFFSETS, Figures
from holdstep.identification.problem import Problem
from holdstep.identification.rollouts import Rollouts
from holdstep.identification.search import searched
from holdstep.identification.stretches import Stretches
from holdstep.identification.verdicts import Verdict, covariance_of, given, without_the_unshown

ROUGH_STRETCHES = 16
_DELAYS = np.r_[0:0.04:0.008, 0.04:0.32:0.02]
_LIMITS = np.array([0.95, 0.85, 0.7, 0.55, 0.4, 0.25])  # as shares of the peak force
_FAR = 1.5  # times the noise
_SCALE_DOUBT = 0.02  # a standard deviation, as a share
_PLAIN = 16  # a fall of the sum of squares that is no chance


class Fit(NamedTuple):
    x: np.ndarray
    centre: np.ndarray  # the best x with every figure free
    spread: np.ndarray  # its standard deviation then
    remaining: np.ndarray  # and that of `x`, with the figures that were kept held
    verdicts: np.ndarray


def fit(rollouts: Rollouts, stretches: Stretches) -> tuple[Fit, Problem]:
    figures = rollouts.figures
    free = ~np.isin(figures.joint, figures.still)
    rough = Problem(rollouts, stretches.only(stretches.liveliest(ROUGH_STRETCHES)))
    x = figures.nominal
    rough.refresh(x)
    x = _best_delay(rough, x)
    last_resort = figures.are("creep", "servo_damping")  # damping does much the same
    plain = free & ~figures.are("stamp_jitter") & ~last_resort
    x = _converged(rough, x, plain, 0.03)
    if rough.misfit(x) < _FAR:
        free &= ~last_resort
    else:
        plain |= free & last_resort
        found = searched(rough, np.where(figures.are("delay"), 0, x), plain, _peak_forces(rough, x))
        found = _converged(rough, _best_delay(rough, found), plain, 0.03)
        x = min(x, found, key=rough.misfit)
    problem = Problem(rollouts, stretches)
    problem.refresh(x)
    x = _converged(problem, x, free, 0.003)
    steps = np.where(
        figures.are("force_limit") & (abs(figures.nominal - x) > figures.step),
        figures.nominal - x,
        problem.steps(x),
    )
    covariance = covariance_of(problem.linearised_well(x, free, steps), figures, free)
    covariance += np.outer(*[_doubt_of_scale(figures, x)] * 2)
    timing = figures.are("delay", "sensor_delay")
    covariance += np.diag(timing * (problem.unexplained_seconds(x) / 2) ** 2 / figures.scale**2)
    spread = np.sqrt(covariance.diagonal())
    final = x
    kept = np.zeros(len(x), bool)
    # Offsets act linearly, and can go by themselves, whatever becomes of the other figures.
    for among in (figures.are(*OFFSETS, "stamp_jitter"), free):
        guess, unshown = without_the_unshown(figures, final, covariance, among & free & ~kept)
        final, unshown = _refitted(problem, final, guess, free & ~kept, unshown)
        covariance = given(covariance, unshown)
        kept |= unshown
    verdicts = np.where(spread > figures.prior / 2, Verdict.UNTOLD, Verdict.AS_NOMINAL)
    verdicts = np.where(free & ~kept, Verdict.FITTED, verdicts)
    verdicts = np.where(np.isin(figures.joint, figures.still), Verdict.STILL, verdicts)
    remaining = np.sqrt(np.maximum(covariance.diagonal(), 0))
    return Fit(
        final, x, spread, np.where(kept | (remaining < 1e-6 * spread), spread, remaining), verdicts
    ), problem


def _doubt_of_scale(figures: Figures, x: np.ndarray) -> np.ndarray:
    """With a payload, only the other bodies' masses tell the scale of all forces, and poorly."""
    payload = figures.are("payload")
    if not payload.any():
        return np.zeros(len(x))
    carrier = figures.model.body_mass[figures.all[payload.argmax()].index]
    values = figures.values(x)
    scaled = figures.are("gain", *JOINT_FIELDS) * values + payload * (values + carrier)
    return _SCALE_DOUBT * scaled / np.hypot(values, figures.scale)


def _converged(problem: Problem, x: np.ndarray, free: np.ndarray, share: float) -> np.ndarray:
    """Until a round gains less than `share` of the sum of squares, or no more than chance."""
    for _ in range(10):
        problem.refresh(x)
        limited = _better_limits(problem, x, free)
        is_new = (limited != x).any()
        x, before, after = problem.solve(limited, free & _able(problem, limited), 4, share)
        if before - after < max(share * after, np.sqrt(free.sum()) / 2) and not is_new:
            break
    return x


def _best_delay(problem: Problem, x: np.ndarray) -> np.ndarray:
    figures = problem.figures
    values = np.where(figures.are("delay"), _DELAYS[:, None], figures.values(x))
    tried = figures.coordinates(values)
    return tried[problem.costs_by_joint(tried).sum(axis=1).argmin()]


def _able(problem: Problem, x: np.ndarray) -> np.ndarray:
    """All figures but the force limits that are never reached."""
    figures = problem.figures
    return ~figures.are("force_limit") | (figures.values(x) <= _peak_forces(problem, x))


def _peak_forces(problem: Problem, x: np.ndarray) -> np.ndarray:
    """For each force limit, about the most that its actuator asks for. Zero for other figures."""
    figures = problem.figures
    rollouts = problem.rollouts
    model = figures.model
    peaks = np.zeros(len(x))
    if not figures.are("force_limit").any():
        return peaks
    states = rollouts.run(problem.stretches, x[None], problem.starts(problem.shift[None])).states
    assert states is not None
    ctrl = rollouts.commands(problem.stretches, x[None])[0]
    fields = figures.fields(x[None])
    gains, biases = (
        fields.get(n, getattr(model, n)[None])[0] for n in ("actuator_gainprm", "actuator_biasprm")
    )
    for k in np.flatnonzero(figures.are("force_limit")):
        i, joint = figures.all[k].index, figures.all[k].joint
        gear = model.actuator_gear[i, 0]
        told = ctrl[:, 1:, model.actuator_ctrladr[i]]
        if model.actuator_actnum[i]:
            told = states[:, :-1, model.nq + model.nv + model.actuator_actadr[i]]
        motion = states[:, :-1, [model.jnt_qposadr[joint], model.nq + model.jnt_dofadr[joint]]]
        force = gains[i, 0] * told + biases[i, 0] + gear * motion @ biases[i, 1:3]
        force *= gear if figures.limit_of(i)[0] == "jnt_actfrcrange" else 1
        peaks[k] = np.quantile(abs(force), 0.998)
    return peaks


def _better_limits(problem: Problem, x: np.ndarray, free: np.ndarray) -> np.ndarray:
    """A limit that is never reached has no slope to follow, so lower ones are tried."""
    figures = problem.figures
    peaks = _peak_forces(problem, x)
    idle = free & (peaks > 0) & (figures.values(x) > peaks)
    if not idle.any():
        return x
    tried = np.vstack([x, np.where(idle, figures.coordinates(_LIMITS[:, None] * peaks), x)])
    costs = problem.costs_by_joint(tried)
    costs[1:] += _PLAIN
    best = tried[costs.argmin(axis=0)[figures.joint], np.arange(len(x))]
    return best if problem.costs_by_joint(best).sum() < costs[0].sum() else x


def _refitted(
    problem: Problem, x: np.ndarray, guess: np.ndarray, free: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With the `kept` figures nominal, but for joints that are then plainly worse than at `x`."""
    figures: Figures = problem.figures
    if not kept.any():
        return x, kept
    rest = free & ~kept
    tried = np.array([np.where(kept, figures.nominal, start) for start in (guess, x)])
    held = tried[problem.costs_by_joint(tried).sum(axis=1).argmin()]
    held = problem.solve(held, rest & _able(problem, held), 4, 0.003)[0]
    before, after = problem.costs_by_joint(np.array([x, held]))
    # A false force limit would cripple the model in livelier motion, so it needs more to stay.
    limited = figures.joint[kept & figures.are("force_limit") & _able(problem, x)]
    share = np.where(np.isin(np.arange(len(before)), limited), 0.5, 0.03)
    harmed = np.flatnonzero(after - before > 2 * _PLAIN + share * before)
    if not len(harmed):
        return held, kept
    again = np.isin(figures.joint, harmed) | (figures.joint < 0)
    kept = kept & ~again
    return np.where(again, x, held), kept
