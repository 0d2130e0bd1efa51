"""Estimators on robots that are not their model. docs/estimators.md says what --data holds."""

import itertools
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

import holdstep
from benchmarks.common import run_sections, table
from benchmarks.estimation import OPEN_LOOP, PLANAR, WRONG_MASS, planar_policy
from benchmarks.robots import DISTURBED, WEAK, walk
from holdstep import Sensor
from holdstep.estimators import Kalman, Observer, replay
from holdstep.physics import rotations
from holdstep.tasks.joystick import DOWN
from holdstep.train.training import train

POSITIONS = [Sensor("qpos", noise=0.001)]
PLAIN_ODOMETRY = {"walking": (23, 1.07), "swaying": (9, 0.65)}  # mm and degrees


def demo(args: Namespace) -> None:
    """the demo's share of its return at 400 ms, with masses 10 % and the motor 15 % off"""
    errors = {"mass": (0.9, 1.1), "gains": (0.85, 1.15)}
    estimators = {"kalman": "kalman", "observer": "observer", "ekf": "ekf"}
    controls = {"kalman, not learning": Kalman(learns=False), "open loop": OPEN_LOOP}
    with tempfile.TemporaryDirectory() as folder:
        run = train("CartPole", folder, steps=60_000)

        def score(**keywords: Any) -> float:
            return holdstep.evaluate(run, episodes=args.episodes, randomize=errors, **keywords).mean

        exact = score()
        late = {"sensors": POSITIONS, "sensor_delay": 0.4}
        named = estimators | controls
        table(list(named), [[f"{score(estimator=e, **late) / exact:.0%}" for e in named.values()]])


def _walks(args: Namespace, cases: list[tuple[str, str, dict[str, Any]]]) -> None:
    def rows() -> Iterator[list[str]]:
        for robot, label, keywords in cases:
            result = walk(args.data, robot, args.episodes, **keywords)
            errors = f"{result.velocity_error:.3f}", f"{result.tilt_error:.2f}"
            yield [robot, label, f"{result.upright:.0%}", *errors]

    table(["robot", "case", "upright", "velocity RMSE (m/s)", "tilt RMSE (°)"], rows())


def quadruped(args: Namespace) -> None:
    """Go1 with 5 % mass error and pushes"""
    cases: dict[str, dict[str, Any]] = {
        "exact state": {"estimator": "truth"},
        "no delay": {},
        "sensors 200 ms late": {"sensor_delay": 0.2},
        "commands 200 ms late": {"action_delay": 0.2},
        "commands 200 ms late, no lookahead": {"action_delay": 0.2, "lookahead": False},
        "open loop": {"estimator": OPEN_LOOP},
    }
    _walks(args, [("Go1", name, own | {"randomize": DISTURBED}) for name, own in cases.items()])


def bipeds(args: Namespace) -> None:
    """servos 15 % weak, 5 % mass error and pushes"""
    cases: dict[str, dict[str, Any]] = {"exact state": {"estimator": "truth"}}
    cases |= {f"{ms} ms": {"sensor_delay": ms / 1000} for ms in (0, 40, 200)}
    pairs = itertools.product(("G1", "T1"), cases.items())
    _walks(args, [(robot, name, own | {"randomize": WEAK}) for robot, (name, own) in pairs])


def grounds(args: Namespace) -> None:
    """rough ground, a 5° slope and a gantry"""
    places = [*itertools.product(("Go1", "G1"), ("rough", "slope")), ("G1", "gantry")]
    loops: dict[str, dict[str, Any]] = {
        "exact state": {"estimator": "truth"},
        "40 ms": {"sensor_delay": 0.04},
    }
    pairs = itertools.product(places, loops.items())
    _walks(
        args, [(robot, f"{at}, {name}", own | {"ground": at}) for (robot, at), (name, own) in pairs]
    )


def planar(args: Namespace) -> None:
    """the share of the exact-state return, 4 ticks late with 5 % mass error"""
    cases: dict[str, dict[str, Any]] = {
        "observer": {"sensors": POSITIONS, "estimator": "observer"},
        "the same on the exact late state": {"estimator": Observer(1, 1), "episodes": 32},
        "open loop": {"sensors": POSITIONS, "estimator": OPEN_LOOP, "episodes": 32},
    }

    def row(task: str) -> Iterator[str]:
        policy = planar_policy(args.data, task)
        delay = 4 * holdstep.make(task).dt
        common: dict[str, Any] = {"episodes": args.episodes, "randomize": WRONG_MASS}
        exact = holdstep.evaluate(policy, task, **common).mean
        yield task
        for keywords in cases.values():
            report = holdstep.evaluate(policy, task, sensor_delay=delay, **common | keywords)
            yield f"{report.mean / exact:.0%}"

    table(["task", *cases], (list(row(task)) for task in PLANAR))


def grid(args: Namespace) -> None:
    """the share of the return with observer, and with finite differences: 32 episodes of 5 s"""
    errors = {"no error": 0.0, "10 %": 0.1, "20 %": 0.2}

    def rows(folder: str) -> Iterator[list[str]]:
        policies: dict[str, Any] = {task: planar_policy(args.data, task) for task in PLANAR}
        for task in ("CartPole", "Reacher", "ServoArm"):
            policies[task] = train(task, Path(folder, task), "ppo-jax", backend="cpu")
        for (task, policy), (name, error) in itertools.product(policies.items(), errors.items()):
            span = 1 - error, 1 + error
            common: dict[str, Any] = {"episodes": 32, "randomize": {"mass": span, "gains": span}}
            common["episode_seconds"] = min(5.0, holdstep.make(task).task.episode_seconds)
            exact = holdstep.evaluate(policy, task, **common).mean
            row = [task, name]
            for ticks in (0, 1, 3):
                late = {"sensors": POSITIONS, "sensor_delay": ticks * holdstep.make(task).dt}
                scores = (
                    holdstep.evaluate(policy, task, estimator=estimator, **late, **common).mean
                    for estimator in ("observer", "finite_difference")
                )
                row.append(
                    " / ".join(f"{1 + (score - exact) / abs(exact):.0%}" for score in scores)
                )
            yield row

    with tempfile.TemporaryDirectory() as folder:
        table(["task", "masses and gains", "no delay", "1 tick", "3 ticks"], rows(folder))


def icub(args: Namespace) -> None:
    """leg_odometry on a real iCub from the true start: RMSE of position (mm) and tilt (°)"""
    spec = mujoco.MjSpec.from_file(str(args.data / "icub" / "model.xml"))
    forces = ["force_left", "force_right"]
    for name, foot in zip(forces, ("l_foot", "r_foot"), strict=True):
        spec.geom(foot).parent.add_site(name=name)
        on_site = {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": name}
        spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_TOUCH, **on_site)

    def row(name: str) -> Iterator[str]:
        log = np.genfromtxt(args.data / "icub" / f"{name}.csv", delimiter=",", names=True)
        headings = log.dtype.names or ()
        angles, gyro, force, true = (
            np.column_stack([log[h] for h in headings if h.startswith(prefix)])
            for prefix in ("q_", "gyro", "accelerometer", "true_")
        )
        model = spec.compile()
        model.key_qpos[0, :7] = true[0]
        sensors = [Sensor("qpos", [h[2:] for h in headings if h.startswith("q_")])]
        yield name
        for loads in (forces, []):
            readings = {"qpos": angles, "gyro": gyro, "accelerometer": force} | {
                n: log[n] for n in loads
            }
            qpos = replay("leg_odometry", model, log["time"], readings, sensors=sensors).qpos
            downs = rotations.unrotate(np.array([qpos[:, 3:7], true[:, 3:]]), DOWN)
            gaps = 1000 * (qpos[:, :3] - true[:, :3]), np.degrees(downs[0] - downs[1])
            yield "{:.1f}, {:.2f}".format(*(np.sqrt((gap**2).sum(axis=1).mean()) for gap in gaps))
        yield "{}, {}".format(*PLAIN_ODOMETRY[name])

    table(
        ["log", "with foot forces", "without", "plain odometry, with them"],
        (list(row(n)) for n in PLAIN_ODOMETRY),
    )


if __name__ == "__main__":
    run_sections(
        __doc__,
        [demo, quadruped, bipeds, grounds, planar, grid, icub],
        data=Path("data"),
        episodes=128,
    )
