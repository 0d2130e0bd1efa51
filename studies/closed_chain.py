"""How far FourBar's pin opens, against the timestep and the constraint's stiffness."""

import gymnasium as gym
import mujoco
import numpy as np

from holdstep import Dynamics
from holdstep.tasks.four_bar import closed_pose
from studies.common import Study, plain_mujoco

STUDY = Study(__file__)
CONFIG = STUDY.config
POSES = closed_pose(np, np.array([0, -1e-6, 1e-6]))
START = POSES[0], CONFIG.speed * (POSES[2] - POSES[1]) / 2e-6


def linkage(timestep: float, time_constant: float) -> mujoco.MjModel:
    model = gym.make("holdstep:holdstep/FourBar-v0").unwrapped.model
    model.opt.timestep = timestep
    model.eq_solref[0, 0] = time_constant
    return model


def run(
    model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray, torque: float, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pin's gap in metres, at the start and every 8 ms, and the last `qpos`."""
    dynamics = Dynamics(model, round(0.008 / model.opt.timestep))
    data = mujoco.MjData(model)
    gaps = []
    for _ in range(round(seconds / 0.008) + 1):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        gaps.append(np.linalg.norm(np.subtract(*data.site_xpos)))
        qpos, qvel, _ = dynamics.step(qpos, qvel, [torque])
    return np.array(gaps), data.qpos


def main() -> None:
    model = linkage(CONFIG.timesteps[-1], 0.02)
    model.opt.gravity[:] = 0
    gaps = run(model, POSES[0] + [0, 0, 1e-3], np.zeros(3), 0, 0.08)[0]
    ratios = 0.008 * np.arange(len(gaps)) / 0.02
    rows = list(zip(ratios, (1 + ratios) * np.exp(-ratios), gaps / gaps[0], strict=True))[2::4]
    STUDY.table(
        "Limiting case: the share of an opening that is left",
        ["t / solref", "closed form", "measured"],
        rows,
    )

    axes = STUDY.figure.add_subplot(xlabel="timestep (ms)", ylabel="largest gap (mm)")
    steps = 1e3 * np.array(CONFIG.timesteps)
    widest = {}
    for constant in CONFIG.time_constants:
        widest[constant] = [
            1e3 * run(linkage(step, constant), *START, CONFIG.torque, CONFIG.seconds)[0].max()
            for step in CONFIG.timesteps
        ]
        axes.loglog(steps, widest[constant], "o-", label=f"solref {constant}")
    STUDY.table(
        "The largest gap (mm)",
        ["timestep (ms)", *(f"solref {c}" for c in widest)],
        zip(steps, *widest.values(), strict=True),
    )

    default = linkage(0.002, 0.005)
    at_default = widest[0.005][CONFIG.timesteps.index(0.002)]
    ends = (
        run(default, *START, CONFIG.torque, 0.4)[1],
        plain_mujoco(default, *START, [CONFIG.torque], 200),
    )
    rows = [
        ["model: at most the gap at the finest timestep (mm)", widest[0.005][-1]],
        ["discretisation: what 2 ms adds to it (mm)", at_default - widest[0.005][-1]],
        ["implementation: qpos against a plain mj_step loop (rad)", abs(ends[0] - ends[1]).max()],
    ]
    STUDY.table("The error at the task's own settings", ["kind", "size"], rows)
    STUDY.write()


if __name__ == "__main__":
    main()
