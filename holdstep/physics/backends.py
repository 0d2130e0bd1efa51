"""Choosing a backend, and building its engine."""

import importlib.util
import os

import mujoco
import numpy as np

from holdstep.physics.cpu import CpuEngine
from holdstep.physics.engine import Engine
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import is_disabled
from holdstep.physics.refusals import refusal, require

DEVICE_BATCH = 1024  # the least number of envs for which "auto" takes a GPU
SIMD_BATCH = 16  # and for which it takes simd
_ROUND = {int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("PLANE", "SPHERE", "CAPSULE")}

if importlib.util.find_spec("warp"):  # JAX would take three quarters of a GPU, and leave Warp short
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def make_engine(model: mujoco.MjModel, backend: str, keyframe: Keyframe = None) -> Engine:
    """The engine for `model`, or an error that names the feature that the backend lacks."""
    require(model, backend)
    if backend == "cpu":
        return CpuEngine(model, keyframe)
    if backend == "simd":
        from holdstep.physics.simd import SimdEngine

        return SimdEngine(model, keyframe)
    from holdstep.physics import cuda, device, warp

    engines = {"cuda": cuda.CudaEngine, "mjx": device.MjxEngine, "warp": warp.WarpEngine}
    return engines[backend](model, keyframe)


def host_backend(model: mujoco.MjModel, num_envs: int) -> str:
    """What "auto" stands for where `device_backend` finds nothing."""
    if num_envs >= SIMD_BATCH and suits_simd(model):
        from holdstep.physics.kernels import compiler_refusal

        return "cpu" if compiler_refusal(model, "simd", sensors=True) else "simd"
    return "cpu"


def suits_simd(model: mujoco.MjModel) -> bool:
    """As far as can be told with no compiling."""
    return _has_round_contacts(model) and refusal(model, "simd") is None


def _has_round_contacts(model: mujoco.MjModel) -> bool:
    """MJX finds other contact points than MuJoCo for other shapes, and at a greater cost."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return is_disabled(model, "CONTACT") or set(model.geom_type[collides]) <= _ROUND


def device_backend(model: mujoco.MjModel, num_envs: int, derivatives: bool) -> str | None:
    """What "auto" stands for, if an accelerator suits this batch."""
    if num_envs < DEVICE_BATCH:
        return None
    import jax

    # Warp takes its derivatives from MJX-JAX.
    if jax.default_backend() == "cpu" or (derivatives and refusal(model, "mjx")):
        return None
    suits_warp = jax.default_backend() == "gpu" and not is_disabled(model, "CONTACT")
    order = ("warp", "mjx") if suits_warp else ("mjx",)
    return next((name for name in order if refusal(model, name) is None), None)
