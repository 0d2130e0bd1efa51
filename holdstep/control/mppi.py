"""Model-predictive path integral control (Williams and others, 2017)."""

from typing import Any

import numpy as np

from holdstep import checks
from holdstep.control.agent import Planner, shifted
from holdstep.control.problem import Plan, Problem
from holdstep.physics.arrays import Array
from holdstep.signals.random import Purpose, Stream, seed_keys

KNOTS = 8  # the noise is linear between this many points in time
SCALES = (0.005, 1.0)  # of half the range of `ctrl`: the finest refines, the widest explores


def improve(
    problem: Problem,
    start: Array,
    ctrl: Array,
    goal: Array,
    keys: Array,
    sample: Array,
    samples: int,
    temperature: float,
) -> Array:
    """One update of `ctrl` (n, ticks, nu): the mean of noisy copies, weighted by exp(-cost / T).

    T is `temperature` times the distance from the best cost to the lower quartile, so that it
    suits any task's scale.
    """
    n, ticks, nu = ctrl.shape
    low, high = problem.limits
    draws = Stream(np, Purpose.PLANNER, samples * KNOTS * nu)(keys, sample).normal.reshape(
        n, samples, KNOTS, nu
    )
    hats = np.maximum(1 - abs(np.linspace(0, KNOTS - 1, ticks)[:, None] - np.arange(KNOTS)), 0)
    scales = np.append(0, np.geomspace(*SCALES, samples - 1))[:, None, None] * (high - low) / 2
    tried = np.clip(ctrl[:, None] + scales * (hats @ draws), low, high)
    cost = problem.rollout(
        start.repeat(samples, axis=0), tried.reshape(-1, ticks, nu), goal.repeat(samples, axis=0)
    ).cost.reshape(n, samples)
    excess = cost - cost.min(axis=1, keepdims=True)
    weights = np.exp(
        -excess / (temperature * np.quantile(excess, 0.25, axis=1, keepdims=True) + 1e-12)
    )
    return (weights[..., None, None] * tried).sum(axis=1) / weights.sum(axis=1)[:, None, None]


def mppi(
    problem: Problem,
    start: Array,
    ctrl: Array,
    goal: Array | None = None,
    iterations: int = 50,
    samples: int = 128,
    temperature: float = 0.1,
    seed: int = 0,
) -> Plan:
    """Optimise the trajectories that start at `start`, from the first guess `ctrl`."""
    start, ctrl, goal = problem.batch(start, ctrl, goal)
    if not np.isfinite(problem.limits).all():
        raise ValueError("mppi scales its noise to the bounds of ctrl, so those must be finite.")
    keys = seed_keys(seed, len(start))
    iterations = checks.count("iterations", iterations)
    samples = checks.count("samples", samples, 2)
    temperature = checks.positive("temperature", temperature)
    for k in range(iterations):
        sample = np.full(len(start), k)
        ctrl = improve(problem, start, ctrl, goal, keys, sample, samples, temperature)
    return problem.rollout(start, ctrl, goal)


class MPPI(Planner):
    """One update of `mppi` at every tick."""

    def __init__(
        self,
        env: Any,
        horizon: float = 0.8,
        samples: int = 64,
        temperature: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__(env, horizon, seed)
        self.samples = checks.count("samples", samples, 2)
        self.temperature = checks.positive("temperature", temperature)

    def decide(
        self, memory: Any, state: Array, goal: Array, keys: Array, tick: Array
    ) -> tuple[Any, Array]:
        ctrl = improve(
            self.problem, state, memory, goal, keys, tick, self.samples, self.temperature
        )
        return shifted(ctrl), ctrl[:, 0]
