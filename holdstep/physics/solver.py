"""MJX-JAX's constraint solver, made to stop as soon as it has converged."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
from mujoco.mjx._src import solver

from holdstep.physics.arrays import Array

LEAST_TOLERANCE = 1e-6  # float32 cannot see a smaller improvement, so the solver would idle
_ROUNDING = 1.7  # of a sum, in units of its last place
PATCHING = threading.RLock()  # held while a part of MJX is replaced


@contextlib.contextmanager
def stopping_solver() -> Iterator[None]:
    """What MJX traces within this has the solver and the line search below."""
    with PATCHING, mock.patch.multiple(solver, _while_loop_scan=_line_search, solve=_solve):
        yield


def _line_search(cond: Callable[..., Any], body: Callable[..., Any], first: Any, _: int) -> Any:
    """MJX's loop is a scan that always runs to its limit, so that it has a derivative.

    This one stops, and it does not look for a gain that is lost in the rounding of the cost.
    """
    start = jax.tree.map(lambda lo, hi: jnp.where(first.lo.alpha == 0, lo, hi), first.lo, first.hi)
    gain = start.deriv_0**2 / (2 * start.deriv_1)
    matters = gain > _ROUNDING * jnp.finfo(gain.dtype).eps * abs(start.cost)
    return jax.lax.while_loop(lambda bracket: cond(bracket) & matters, body, first)


def _solve(model: Any, data: Any, original: Callable[..., Any] = solver.solve) -> Any:
    """MJX's Newton solver, with its steps in another order.

    MJX ends each iteration with the next search direction, so the last Hessian is never used. Here
    an iteration starts with it. An env whose cost is NaN stops at once, and holds up no other.
    """
    if data.qacc.dtype == jnp.float32:
        tolerance = jnp.maximum(model.opt.tolerance, LEAST_TOLERANCE)
        model = model.tree_replace({"opt.tolerance": tolerance})
    options = model.opt
    if (
        options.solver != mujoco.mjtSolver.mjSOL_NEWTON
        or options.iterations == 1
        or model._impl.ncap
    ):
        return original(model, data)

    def starting_at(qacc: Array) -> Any:
        return solver.Context.create(model, data.replace(qacc=qacc), grad=False)

    def goes_on(context: Any) -> Array:
        gradient = jnp.linalg.norm(context.Ma - data.qfrc_smooth - context.qfrc_constraint)
        least = options.tolerance * solver._trace_m(model, data)
        improves = (context.prev_cost - context.cost >= least) & (gradient >= least)
        return improves & (context.solver_niter < options.iterations)

    def iterate(context: Any) -> Any:
        context = solver._update_gradient(model, data, context)
        context = solver._linesearch(model, data, context.replace(search=-context.Mgrad))
        context = solver._update_constraint(model, data, context)
        return context.replace(solver_niter=context.solver_niter + 1)

    first = starting_at(data.qacc_smooth)
    if not options.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART:
        warm = starting_at(data.qacc_warmstart)
        is_better = warm.cost < first.cost
        first = jax.tree.map(lambda a, b: jnp.where(is_better, a, b), warm, first)
    last = jax.lax.while_loop(goes_on, iterate, first)
    return data.tree_replace(
        {
            "qacc": last.qacc,
            "qfrc_constraint": last.qfrc_constraint,
            "_impl.efc_force": last.efc_force,
        }
    )
