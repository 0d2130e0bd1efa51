"""Iterative LQR with control limits (Tassa, Mansard and Todorov, 2014)."""

from typing import Any

import numpy as np

from holdstep import checks
from holdstep.control.agent import Planner, shifted
from holdstep.control.problem import Plan, Problem, cheapest
from holdstep.physics.arrays import Array, times
from holdstep.physics.model import split_state

STEP_SIZES = np.array([0, 0.01, 0.05, 0.2, 0.5, 1])  # all tried at once; 0 keeps the last plan
_PROBE = 1e-3  # for differences of the cost
_DAMPING = 1e-6


def ilqr(
    problem: Problem, start: Array, ctrl: Array, goal: Array | None = None, iterations: int = 50
) -> Plan:
    """Optimise the trajectories that start at `start`, from the first guess `ctrl`."""
    start, ctrl, goal = problem.batch(start, ctrl, goal)
    plan = problem.rollout(start, ctrl, goal)
    for _ in range(checks.count("iterations", iterations)):
        plan = _line_search(problem, plan, goal, *_backward(problem, plan, goal))
    return plan


def _expand(problem: Problem, plan: Plan, goal: Array) -> tuple[Array, Array, Array]:
    """[A B], and the cost's gradient and convex Hessian in (dx, du), for each env and tick."""
    model = problem.dynamics.model
    space = problem.dynamics.engine.space
    before = plan.states[:, :-1]
    after = plan.states[:, 1:]
    (n, ticks, nu) = plan.ctrl.shape
    qpos, qvel, act = split_state(model, before)
    slopes = np.nan_to_num(
        np.concatenate(problem.dynamics.linearize(qpos, qvel, plan.ctrl, act), axis=3)
    )

    size = space.dim + nu
    first, second = np.triu_indices(size, 1)
    axes = _PROBE * np.eye(size)
    probes = np.concatenate([np.zeros((1, size)), axes, -axes, axes[first] + axes[second]])
    rows = (
        space.plus(np, before[:, :, None], probes[:, : space.dim]),
        space.plus(np, after[:, :, None], probes @ slopes.swapaxes(2, 3)),
        plan.ctrl[:, :, None] + probes[:, space.dim :],
    )
    start, end, ctrl = (x.reshape(-1, x.shape[-1]) for x in rows)
    costs = problem.cost(start, end, ctrl, goal.repeat(ticks * len(probes), axis=0))
    centre, up, down, mixed = np.split(
        costs.reshape(n, ticks, -1), [1, 1 + size, 1 + 2 * size], axis=2
    )
    hessian = (up + down - 2 * centre)[..., None] * np.eye(size)
    hessian[..., first, second] = hessian[..., second, first] = (
        mixed - up[..., first] - up[..., second] + centre
    )
    curvatures, directions = np.linalg.eigh(hessian / _PROBE**2)
    hessian = (directions * abs(curvatures)[..., None, :]) @ directions.swapaxes(2, 3)
    return slopes, (up - down) / (2 * _PROBE), hessian


def _backward(problem: Problem, plan: Plan, goal: Array) -> tuple[Array, Array]:
    """The feedforward steps (n, ticks, nu) and the feedback gains (n, ticks, nu, nx)."""
    slopes, gradients, hessians = _expand(problem, plan, goal)
    (n, ticks, nx, size) = slopes.shape
    (low, high) = problem.limits
    value = np.zeros((n, nx))
    curvature = np.zeros((n, nx, nx))
    steps = np.zeros(plan.ctrl.shape)
    gains = np.zeros((*plan.ctrl.shape, nx))
    for t in reversed(range(ticks)):
        backwards = slopes[:, t].swapaxes(1, 2)
        q = gradients[:, t] + times(np, backwards, value)
        qq = hessians[:, t] + backwards @ curvature @ slopes[:, t] + _DAMPING * np.eye(size)
        ctrl = plan.ctrl[:, t]
        steps[:, t], gains[:, t] = _boxed(
            qq[:, nx:, nx:], q[:, nx:], qq[:, nx:, :nx], low - ctrl, high - ctrl
        )
        closed = np.concatenate([np.broadcast_to(np.eye(nx), (n, nx, nx)), gains[:, t]], axis=1)
        value = times(np, closed.swapaxes(1, 2), q + times(np, qq[:, :, nx:], steps[:, t]))
        curvature = closed.swapaxes(1, 2) @ qq @ closed
    return steps, gains


def _boxed(
    hessian: Array, gradient: Array, coupling: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """Minimise a quadratic inside a box by active sets. Clamped controls get no feedback."""
    step = np.zeros(gradient.shape)
    eye = np.eye(gradient.shape[1])
    for _ in range(min(1 + len(eye), 4)):
        slope = gradient + times(np, hessian, step)
        free = ~(((step <= low) & (slope > 0)) | ((step >= high) & (slope < 0)))
        inverse = (
            np.linalg.inv(np.where(free[:, :, None] & free[:, None], hessian, eye)) * free[:, None]
        )
        step = np.minimum(np.maximum(step - times(np, inverse, slope), low), high)
    return step, -inverse @ coupling


def _line_search(problem: Problem, plan: Plan, goal: Array, steps: Array, gains: Array) -> Plan:
    engine = problem.dynamics.engine
    n = len(goal)
    (low, high) = problem.limits
    states, ctrl, steps, gains, goal = (
        x.repeat(len(STEP_SIZES), axis=0) for x in (plan.states, plan.ctrl, steps, gains, goal)
    )
    ctrl += np.tile(STEP_SIZES, n)[:, None, None] * steps
    sim = engine.start(states[:, 0], ctrl[:, 0])
    diverged = np.zeros(len(ctrl), bool)
    for t in range(ctrl.shape[1]):
        state = sim[:, engine.state]
        feedback = times(np, gains[:, t], engine.space.minus(np, state, states[:, t]))
        states[:, t] = state
        ctrl[:, t] = np.minimum(np.maximum(ctrl[:, t] + feedback, low), high)
        run = engine.advance(sim, ctrl[:, t], problem.dynamics.substeps)
        sim = run.sim
        diverged = diverged | run.diverged
    states[:, -1] = sim[:, engine.state]
    return cheapest(problem.priced(states, ctrl, goal, diverged), n)


class ILQR(Planner):
    """`iterations` of `ilqr` at every tick, each from the last tick's plan."""

    def __init__(self, env: Any, horizon: float = 0.8, iterations: int = 1) -> None:
        super().__init__(env, horizon)
        self.iterations = checks.count("iterations", iterations)

    def decide(
        self, memory: Any, state: Array, goal: Array, keys: Array, tick: Array
    ) -> tuple[Any, Array]:
        ctrl = ilqr(self.problem, state, memory, goal, self.iterations).ctrl
        return shifted(ctrl), ctrl[:, 0]
