"""How long `mjx` and `warp` stay with `cpu` on a double pendulum."""

import jax
import mujoco
import numpy as np

from holdstep import Dynamics
from studies.common import Study

STUDY = Study(__file__)
CONFIG = STUDY.config
TINY = 1e-3  # rad, in the limiting case


def pendulum(timestep: float = 0.002, mass: float = 1.0) -> mujoco.MjModel:
    """Two point masses on rods of 0.5 m; `mass` is the lower one's."""
    bob = '<joint axis="0 1 0"/><inertial pos="0 0 -0.5" mass="{}" diaginertia="1e-9 1e-9 1e-9"/>'
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco><option timestep="{timestep}" integrator="RK4"/><worldbody>
        <body>{bob.format(1)}<body pos="0 0 -0.5">{bob.format(mass)}</body></body>
        </worldbody></mujoco>"""
    )


def starts() -> np.ndarray:
    """Gentle ones, wild ones, and last the slow normal mode."""
    scatter = np.random.default_rng(0).uniform(-0.1, 0.1, (CONFIG.starts, 2))
    return np.vstack(
        [
            scatter + [CONFIG.gentle_angle, 0],
            scatter + [CONFIG.wild_angle, 0],
            TINY * np.array([1, 2**0.5 - 1]),
        ]
    )


def angles(model: mujoco.MjModel, backend: str = "cpu", nudge: float = 0.0) -> np.ndarray:
    """(ticks of 20 ms, starts, 2)."""
    dynamics = Dynamics(model, round(0.02 / model.opt.timestep), backend)
    path = []
    qpos = starts() + nudge
    qvel = 0 * starts()
    for _ in range(round(CONFIG.seconds / 0.02)):
        qpos, qvel, _ = dynamics.step(qpos, qvel, [])
        path.append(np.asarray(qpos, float))
    return np.array(path)


def main() -> None:
    reference = angles(pendulum())
    with jax.enable_x64(True):
        runs = {"mjx, float64": angles(pendulum(), "mjx")}
    runs |= {f"{backend}, float32": angles(pendulum(), backend) for backend in ("mjx", "warp")}
    time = 0.02 * np.arange(1, len(reference) + 1)
    mode = TINY * np.cos(np.sqrt(9.81 / 0.5 * (2 - 2**0.5)) * time)
    rows = [
        [name, abs(path[:, -1, 0] - mode).max() / TINY]
        for name, path in {"cpu": reference, **runs}.items()
    ]
    STUDY.table(
        "Limiting case: the slow normal mode", ["backend", "largest error over the amplitude"], rows
    )

    runs |= {
        "cpu, started 1e-15 rad away": angles(pendulum(), nudge=1e-15),
        "discretisation: cpu at half the timestep": angles(pendulum(0.001)),
        f"model: cpu with a mass {CONFIG.mass_error:.1%} off": angles(
            pendulum(mass=1 + CONFIG.mass_error)
        ),
    }
    ticks = [round(seconds / 0.02) - 1 for seconds in CONFIG.horizons]
    for k, (kind, axes) in enumerate(
        zip(("Gentle", "Wild"), STUDY.figure.subplots(1, 2, sharey=True), strict=True)
    ):
        own = slice(k * CONFIG.starts, (k + 1) * CONFIG.starts)
        errors = {
            name: np.median(abs(path - reference)[:, own].max(axis=2), axis=1)
            for name, path in runs.items()
        }
        header = ["run", *(f"{seconds:g} s" for seconds in CONFIG.horizons)]
        STUDY.table(
            f"{kind} swings: median distance from cpu (rad)",
            header,
            ([name, *(f"{e:.0e}" for e in error[ticks])] for name, error in errors.items()),
        )
        for name, error in errors.items():
            axes.semilogy(time, np.maximum(error, 1e-17), label=name if k == 0 else None)
        axes.set(
            title=f"{kind.lower()} swings", xlabel="horizon (s)", ylabel="distance from cpu (rad)"
        )
    STUDY.write()


if __name__ == "__main__":
    main()
