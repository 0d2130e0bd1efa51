"""The reasons why a backend cannot run a model."""

import importlib.util

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.cpu_qderiv import across_branches
from holdstep.physics.model import closed_chain_rows, integrator_name

BACKENDS = ("cpu", "simd", "cuda", "mjx", "warp")
DEVICES = ("cuda", "mjx", "warp")  # those whose arrays are JAX's


def require(model: mujoco.MjModel, backend: str) -> None:
    """Raise an error that names any feature of `model` which `backend` lacks."""
    if reason := refusal(model, backend):
        raise ValueError(
            f"The {backend} backend cannot run this model: {reason}. Use backend='cpu'."
        )


def refusal(model: mujoco.MjModel, backend: str) -> str | None:
    """Why `backend` cannot simulate `model` as written, or None if it can."""
    if checks.choose("backend", backend, BACKENDS) == "cpu":
        return None
    if backend == "warp" and importlib.util.find_spec("warp") is None:
        return "warp-lang is not installed (install holdstep with its 'warp' extra)"
    features = _never_on_device(model) | (_not_in_warp if backend == "warp" else _wrong_in_jax)(
        model
    )
    if used := [name for name, present in features.items() if present]:
        return f"it uses {', '.join(used)}"
    if backend == "cuda" and not has_nvidia_gpu():
        return "JAX finds no NVIDIA GPU (install JAX's CUDA build)"
    if backend in ("simd", "cuda"):
        from holdstep.physics import kernels

        return kernels.compiler_refusal(model, backend)
    from holdstep.physics import device

    return device.library_refusal(model, backend)


def has_nvidia_gpu() -> bool:
    import jax

    return "cuda" in jax.local_devices()[0].client.platform_version


def _never_on_device(model: mujoco.MjModel) -> dict[str, object]:
    return {
        "flex bodies": model.nflex,
        "engine plugins": model.nplugin,
        "an actuator with several controls, or none": (model.actuator_ctrlnum != 1).any(),
        "the PGS solver": model.opt.solver == int(mujoco.mjtSolver.mjSOL_PGS),
        "the noslip solver": model.opt.noslip_iterations,
        "sleeping bodies": model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP),
    }


def _not_in_warp(model: mujoco.MjModel) -> dict[str, object]:
    """MJX hands Warp the sensor types as a 32-bit mask, which the later types overflow."""
    kinds = (mujoco.mjtSensor(kind).name for kind in model.sensor_type if kind >= 31)
    return {f"a {kind.removeprefix('mjSENS_').lower()} sensor": True for kind in kinds}


def _wrong_in_jax(model: mujoco.MjModel) -> dict[str, object]:
    """Features that MJX-JAX accepts, and then simulates differently from MuJoCo."""
    implicit = model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST)
    return {
        "polynomial damping": model.dof_dampingpoly.any() or model.tendon_dampingpoly.any(),
        "polynomial stiffness": model.jnt_stiffnesspoly.any() or model.tendon_stiffnesspoly.any(),
        "actuator damping": model.actuator_damping.any() or model.actuator_dampingpoly.any(),
        "actuator armature": model.actuator_armature.any(),
        "disabled actuator groups": model.opt.disableactuator,
        "actearly": model.actuator_actearly.any(),
        "the ellipsoid fluid model": model.geom_fluid[:, 0].any(),
        "geom adhesion": model.geom_adhesion.any(),
        "pair adhesion": model.pair_adhesion.any(),
        "geom surface velocity": model.geom_surfacevel.any(),
        "RK4 with connect or weld": integrator_name(model) == "rk4" and closed_chain_rows(model),
        # Its implicit step has another force derivative for these.
        "implicitfast with damping across branches": implicit and _damps_across_branches(model),
        "implicitfast with muscles": implicit
        and _has(model.actuator_gaintype, mujoco.mjtGain.mjGAIN_MUSCLE),
    }


def _has(kinds: np.ndarray, kind: int) -> bool:
    return bool((kinds == int(kind)).any())


def _damps(model: mujoco.MjModel) -> np.ndarray:
    """Which actuators have an affine force that depends on their velocity."""
    gain = (model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_AFFINE)) * model.actuator_gainprm[
        :, 2
    ]
    bias = (model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)) * model.actuator_biasprm[
        :, 2
    ]
    return (gain != 0) | (bias != 0)


def _damps_across_branches(model: mujoco.MjModel) -> bool:
    tendons, actuators = across_branches(model)
    return bool(model.tendon_damping[tendons].any() or _damps(model)[actuators].any())
