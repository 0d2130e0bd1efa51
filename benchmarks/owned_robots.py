"""The humanoid, rough ground and the arm: trained with the defaults, and tried with real sensors.

Runs go into the folder --runs, and one that is there already is used as it is.
"""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

import holdstep
from benchmarks import steppers
from benchmarks.common import race, run_sections, table
from examples.plain_robot import walk
from holdstep import Camera
from holdstep.deploy.onnx_policy import OnnxPolicy
from holdstep.envs.canvas import Canvas
from holdstep.storage.runs import Run
from holdstep.tasks.g1_joystick import G1Joystick
from holdstep.train.training import train

EPISODES = 16
FOLLOWS = 0.25  # m/s and rad/s, between the command and the mean over an episode
CHUNK = 8
ROUGH = {"terrain": "rough", "sensors": "realistic", "reward_terms": True}


def trained(folder: Path, task: str, **keywords: Any) -> Run:
    run = Run.open(folder) if folder.exists() else train(task, folder, "ppo-jax", **keywords)
    last = run.progress()[-1]
    print(f"{last['steps']:,} steps in {last['seconds'] / 60:.0f} minutes.\n")
    return run


def following(policy: Any, task: str, **keywords: Any) -> list[str]:
    """How many stay up for 10 s under a drawn command, and how many of those follow it."""
    envs = holdstep.make(
        task, EPISODES, command_seconds=np.inf, autoreset_mode="Disabled", **keywords
    )
    obs, _ = envs.reset(seed=0)
    up = np.ones(EPISODES, bool)
    motion = []
    for _ in range(500):
        obs, _, terminated, _, info = envs.step(policy(obs))
        up &= ~terminated
        motion.append(info["true_obs"][:, [0, 1, 5]])
    error = np.mean(motion[50:], axis=0) - envs.goal
    speed = np.linalg.norm(error[:, :2], axis=1)
    follows = up & (speed < FOLLOWS) & (abs(error[:, 2]) < FOLLOWS)
    return [
        f"{up.sum()} of {EPISODES}",
        f"{follows.sum()} of {EPISODES}",
        f"{speed[up].mean():.2f}",
    ]


def _legs(policy: Any, task: str, cases: dict[str, dict[str, Any]]) -> None:
    rows = ([name, *following(policy, task, **keywords)] for name, keywords in cases.items())
    table(["sensors", "stay up", "follow", "error (m/s)"], rows)


def public_g1(args: Namespace) -> None:
    """MuJoCo Playground's G1 policy on our G1"""
    late = {"sensors": "realistic", "sensor_delay": 0.2}
    cases = {"ideal": {}, "realistic": {"sensors": "realistic"}, "200 ms later": late}
    _legs(OnnxPolicy(args.data / "policies" / "g1.onnx"), "G1Joystick", cases)


def go1_rough(args: Namespace) -> None:
    """Go1, trained on rough ground with realistic sensors"""
    policy = trained(args.runs / "go1_rough", "Go1Joystick", **ROUGH).load()[1]
    _legs(policy, "Go1Joystick", {"realistic": ROUGH, "another seed": ROUGH | {"terrain_seed": 1}})


def g1(args: Namespace) -> None:
    """G1, trained on flat ground, and its export on plain MuJoCo at 0.5 m/s"""
    run = trained(args.runs / "g1", "G1Joystick")
    _legs(run.load()[1], "G1Joystick", {"ideal": {}, "realistic": {"sensors": "realistic"}})
    with tempfile.TemporaryDirectory() as folder:
        export = holdstep.export(run, Path(folder, "export"), sensors="realistic")
        path = walk(str(export), str(G1Joystick().locate(G1Joystick.mjcf)), (0.5, 0, 0), 10)
    way = np.linalg.norm(np.diff(path[::50, :2], axis=0), axis=1).mean()
    print(f"\nThrough Runtime it walks at {way:.2f} m/s, and stays above {path[:, 2].min():.2f} m.")


class Chunks:
    """The policy's next actions on the nominal model, from the state that an observation shows."""

    def __init__(self, run: Run) -> None:
        self._network = run.load()[1]
        self._envs = holdstep.make("SO101Push", 64, autoreset_mode="Disabled")

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        yaw = np.arctan2(obs[:, 18], obs[:, 17]) / 4
        qpos = np.tile(self._envs.init_qpos, (len(obs), 1))
        qpos[:, :8] = obs[:, :8]
        qpos[:, [9, 12]] = np.c_[np.cos(yaw / 2), np.sin(yaw / 2)]
        start = {"qpos": qpos, "qvel": np.c_[obs[:, 8:14], np.zeros((len(obs), 6))]}
        self._envs.reset(seed=0, options=start | {"goal": obs[:, 6:8] + obs[:, -2:]})
        actions = [self._network(obs)]
        while len(actions) < CHUNK:
            actions.append(self._network(self._envs.step(actions[-1])[0]))
        return np.stack(actions, axis=1)


def push(args: Namespace) -> None:
    """SO101Push from the tracker, and as chunks of 8 with 4 ticks of inference"""
    run = trained(args.runs / "push", "SO101Push")
    slow = {"sensors": "realistic", "inference_time": 4 / 25}
    reports = {
        "prompt": holdstep.evaluate(run, episodes=128, sensors="realistic"),
        "chunks, with lookahead": holdstep.evaluate(Chunks(run), "SO101Push", 128, **slow),
        "chunks, without": holdstep.evaluate(
            Chunks(run), "SO101Push", 128, lookahead=False, **slow
        ),
    }
    rows = (
        [
            name,
            f"{np.mean(r.successes):.0%}",
            f"{r.mean:.0f}",
            f"{r.mean / reports['prompt'].mean:.0%}",
        ]
        for name, r in reports.items()
    )
    table(["policy", "success", "return", "kept"], rows)


def push_from_tracker(args: Namespace) -> None:
    """SO101Push, with the tracker in training too"""
    run = trained(args.runs / "push_from_tracker", "SO101Push", sensors="realistic")
    print(holdstep.evaluate(run, episodes=128))


def camera(args: Namespace) -> None:
    """frames/s of 64 SO101Push envs with a camera 100 ms late, beside the rendering alone"""

    def row(backend: str, size: int) -> list[object]:
        envs = holdstep.make(
            "SO101Push",
            64,
            sensors=[Camera("front", size, size, delay=0.1)],
            backend=backend,
            compiled=True,
        )
        canvas = Canvas(envs.session.blueprint.model, size, size)
        view = mujoco.MjvCamera()
        view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        view.fixedcamid = canvas.model.camera("front").id
        options = mujoco.MjvOption()
        step = steppers.vector(envs)
        for _ in range(5):
            step()

        def bare() -> int:
            for canvas.data.qpos in envs.session.state.outputs.qpos:
                mujoco.mj_kinematics(canvas.model, canvas.data)
                mujoco.mj_camlight(canvas.model, canvas.data)
                mujoco.mjv_updateScene(
                    canvas.model, canvas.data, options, None, view, 7, canvas.scene
                )
                canvas.colour()
            return 64

        rate = race({"ours": step, "bare": bare}, 3)
        return [
            backend,
            size,
            *(f"{r:.0f}" for r in rate.values()),
            f"{rate['bare'] / rate['ours']:.2f}",
        ]

    rows = (row(backend, size) for backend in ("cpu", "simd") for size in (64, 224))
    table(["backend", "pixels a side", "holdstep", "rendering alone", "cost"], rows)


if __name__ == "__main__":
    sections = [public_g1, go1_rough, g1, push, push_from_tracker, camera]
    run_sections(__doc__, sections, data=Path("data"), runs=Path("runs"))
