"""Choosing a backend, and building its engine."""

import mujoco

from holdstep.physics.cpu import CpuEngine
from holdstep.physics.engine import Engine
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import is_disabled
from holdstep.physics.refusals import refusal, require

DEVICE_BATCH = 1024  # the least number of envs for which "auto" takes a GPU


def make_engine(model: mujoco.MjModel, backend: str, keyframe: Keyframe = None) -> Engine:
    """The engine for `model`, or an error that names the feature that the backend lacks."""
    require(model, backend)
    if backend == "cpu":
        return CpuEngine(model, keyframe)
    from holdstep.physics import device, warp

    return (device.MjxEngine if backend == "mjx" else warp.WarpEngine)(model, keyframe)


def choose_backend(model: mujoco.MjModel, num_envs: int, derivatives: bool = False) -> str:
    """What "auto" stands for: a device for a large batch of a supported model on a GPU."""
    if num_envs < DEVICE_BATCH:
        return "cpu"
    import jax

    # Warp takes its derivatives from MJX-JAX.
    if jax.default_backend() == "cpu" or (derivatives and refusal(model, "mjx")):
        return "cpu"
    suits_warp = jax.default_backend() == "gpu" and not is_disabled(model, "CONTACT")
    order = ("warp", "mjx") if suits_warp else ("mjx",)
    return next((name for name in order if refusal(model, name) is None), "cpu")
