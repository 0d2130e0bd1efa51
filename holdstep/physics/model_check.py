"""`holdstep check`: a first look at a user's model."""

from collections.abc import Iterator

import mujoco
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.physics.backends import make_engine
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import Engine
from holdstep.physics.keyframes import Keyframe, describe_start, nominal_state
from holdstep.physics.model import ModelSource, ctrl_bounds, integrator_name
from holdstep.physics.refusals import BACKENDS, refusal

_STEPS = 100  # from the nominal state, for the residual
_ROLLOUTS = 16
_CALLS = 2  # more than one, so that any state which a backend drops between calls shows
_SUBSTEPS = 5
_ROUNDING = 1e-3  # of a gap: float32 stays below it


def check_model(source: ModelSource, keyframe: Keyframe = None) -> Iterator[str]:
    """Lines on how well MuJoCo solves a model, and on how close each other backend comes."""
    dynamics = Dynamics(source, keyframe=keyframe)
    model = dynamics.model
    yield (
        f"nq {model.nq}, nv {model.nv}, nu {model.nu}, na {model.na}, {integrator_name(model)} at "
        f"{1 / model.opt.timestep:g} Hz"
    )
    yield describe_start(model, keyframe)
    yield (
        f"force residual: at most {_worst_residual(dynamics):.1e} over {_STEPS} steps from the "
        "nominal state (below 1e-6 means that the solver converges)"
    )
    yield "cpu: yes"
    for backend in BACKENDS[1:]:
        if reason := refusal(model, backend):
            yield f"{backend}: no, {reason}"
            continue
        gaps = backend_gaps(model, backend, keyframe)
        verdict = (
            "yes" if gaps.max() < _ROUNDING else "it runs, but differs from cpu in some states"
        )
        yield (
            f"{backend}: {verdict}. Its gap to cpu after {_CALLS * _SUBSTEPS} steps is "
            f"{np.median(gaps):.0e} in the median state, and {gaps.max():.0e} in the worst."
        )


def _worst_residual(dynamics: Dynamics) -> float:
    qpos, qvel, act, ctrl, *_ = nominal_state(dynamics.model, dynamics.keyframe)
    worst = 0.0
    for k in range(_STEPS):
        worst = max(worst, abs(dynamics.force_residual(qpos, qvel, ctrl, act)).max(initial=0))
        qpos, qvel, act = dynamics.step(qpos, qvel, ctrl, act)
        if not np.isfinite(qvel).all():
            raise ValueError(
                f"The model diverges after {k + 1} steps. Try a smaller timestep, or "
                "integrator='implicitfast'."
            )
    return worst


def backend_gaps(model: mujoco.MjModel, backend: str, keyframe: Keyframe = None) -> np.ndarray:
    """From each of some states that random commands reach, the largest error against `cpu`.

    It is over (qpos, qvel, act), and relative for entries above 1.
    """
    reference = make_engine(model, "cpu", keyframe)
    engine = make_engine(model, backend, keyframe)
    rng = np.random.default_rng(0)
    qpos, qvel, act, neutral, *_ = nominal_state(model, keyframe)
    low, high = ctrl_bounds(model)
    reach = np.minimum(high - low, 4) / 4
    ctrl = np.clip(neutral + reach * rng.normal(size=(_ROLLOUTS, model.nu)), low, high)
    state = np.tile(np.concatenate([qpos, qvel, act]), (_ROLLOUTS, 1))
    state[:, model.nq : model.nq + model.nv] += rng.normal(size=(_ROLLOUTS, model.nv))
    longest = min(round(0.5 / model.opt.timestep), 1000)
    skip = np.linspace(0, longest, _ROLLOUTS).astype(int)
    sim = reference.advance(reference.start(state, ctrl), ctrl, longest, skip=skip).sim
    expected = _stepped(reference, sim, ctrl)
    gaps = abs(_stepped(engine, sim, ctrl) - expected) / np.maximum(abs(expected), 1)
    return gaps.max(axis=1)


def _stepped(engine: Engine, sim: Array, ctrl: Array) -> np.ndarray:
    advance = engine.flow.compile(lambda sim: engine.advance(sim, ctrl, _SUBSTEPS).sim)
    for _ in range(_CALLS):
        sim = np.asarray(advance(sim), float)
    return sim[:, engine.state]
