"""A search far and wide, for a model whose figures are too far off for a slope to lead the way.

It is differential evolution. A joint's motion mostly follows from its own figures, so each joint
keeps its own winners, and all joints share each rollout.
"""

import numpy as np

from holdstep.identification.figures import JOINT_FIELDS, OFFSETS, Figures
from holdstep.identification.problem import Problem
from holdstep.loop.describe import ctrl_meaning

POPULATION = 32
GENERATIONS = 25


def searched(problem: Problem, best: np.ndarray, free: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Each joint's best figures, at the timing of `best`. `peaks` are its largest forces."""
    figures = problem.figures
    rng = np.random.default_rng(0)
    varied = free & (figures.joint >= 0)
    x = figures.nominal + figures.prior * rng.normal(size=(POPULATION, len(best))) * ~figures.are(
        "force_limit", *OFFSETS
    )
    x[POPULATION // 4 :] = _as_servos(problem, x[POPULATION // 4 :], peaks, rng)
    limits = figures.coordinates(peaks * rng.uniform(0.5, 1.5, x.shape))
    x = np.where(figures.unlimited, limits, x)
    x = np.where(varied, np.clip(x, figures.low, figures.high), best)
    costs = problem.costs_by_joint(x)
    columns = np.arange(len(best))
    precision = np.linalg.inv(figures.covariance)
    by_joint = figures.joint[:, None] == np.arange(costs.shape[1])

    def oddness(x: np.ndarray, best: np.ndarray) -> np.ndarray:
        """What each joint adds to the prior's cost, beside the others' best figures."""
        pull = 2 * precision @ np.where(varied, best - figures.nominal, 0)
        return (x - best) * (precision.diagonal() * (x - best) + pull) @ by_joint

    # The prior comes in late, once the joints that the logs tell best have found their place.
    for weight in np.clip(np.linspace(-0.7, 1.5, GENERATIONS), 0, 1):
        ranks = np.argsort(costs + weight * oddness(x, best), axis=0)[:, figures.joint]
        best = np.where(varied, x[ranks[0], columns], best)
        good = x[ranks[rng.integers(POPULATION // 5, size=POPULATION)], columns]
        others = x[rng.permutation(POPULATION)] - x[rng.permutation(POPULATION)]
        trial = x + rng.uniform(0.4, 0.9, (POPULATION, 1)) * (good - x + others)
        trial += figures.step * rng.normal(size=x.shape)
        trial[-POPULATION // 4 :] = _rescaled(figures, good[-POPULATION // 4 :], rng)
        trial = np.where(varied, np.clip(trial, figures.low, figures.high), best)
        tried = problem.costs_by_joint(trial)
        wins = tried + weight * oddness(trial, best) < costs + weight * oddness(x, best)
        x = np.where(wins[:, figures.joint], trial, x)
        costs = np.where(wins, tried, costs)
    winners = (costs + oddness(x, best)).argmin(axis=0)[figures.joint]
    return np.where(varied, x[winners, columns], best)


def _as_servos(
    problem: Problem, x: np.ndarray, peaks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """With servos that would lag about as far behind their targets as the logged ones do."""
    figures = problem.figures
    model = figures.model
    state = problem.stretches.guess
    ctrl = problem.rollouts.commands(problem.stretches, figures.nominal[None])[0, :, 0]
    values = figures.values(x)
    for servo in (figure for figure in figures.all if figure.kind == "servo_offset"):
        i = servo.index
        own = figures.joint == servo.joint
        target = ctrl[:, model.actuator_ctrladr[i]] * ctrl_meaning(model, i)[1]
        lag = np.std(target - state[:, model.jnt_qposadr[servo.joint]]) + 1e-4
        speed = np.std(state[:, model.nq + model.jnt_dofadr[servo.joint]]) + 1e-2
        stiffness = -model.actuator_biasprm[i, 1] * model.actuator_gear[i, 0] ** 2
        peak = peaks[own].max() * (
            abs(model.actuator_gear[i, 0]) if figures.limit_of(i)[0] == "actuator_forcerange" else 1
        )
        force = peak * np.exp(rng.uniform(-3.5, -0.5, len(x)))
        drawn = {
            "gain": force / lag / stiffness * abs(model.actuator_gainprm[i, 0]),
            "friction": force * rng.uniform(0, 1.2, len(x)),
            "damping": force / speed * rng.uniform(0, 0.5, len(x)),
            "servo_damping": force
            / speed
            * rng.uniform(0, 0.5, len(x))
            / model.actuator_gear[i, 0] ** 2,
        }
        for kind, value in drawn.items():
            values[:, own & figures.are(kind)] = value[:, None]
    return figures.coordinates(values)


def _rescaled(figures: Figures, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a joint's forces and its armature scaled alike, which changes its motion least."""
    scaled = figures.are("gain", "servo_damping", *JOINT_FIELDS)
    factors = np.exp(rng.normal(size=(len(x), 1)) * scaled)
    return figures.coordinates(figures.values(x) * factors)
