"""Estimators on public policies and real logs. docs/estimators.md lists what --data must hold."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.io
from scipy.spatial.transform import Rotation

import holdstep
from benchmarks.common import race, run_sections, table, with_interval
from holdstep import Sensor
from holdstep.deploy.onnx_policy import OnnxPolicy
from holdstep.estimators import Observer, replay
from holdstep.logs.csv_log import read_log
from holdstep.physics.model import load_model
from holdstep.storage.network import Network

PLANAR = {"HalfCheetah": "halfcheetah_sac", "Hopper": "hopper_tqc", "Walker2d": "walker2d_sac"}
WRONG_MASS = {"mass": (0.95, 1.05)}
OPEN_LOOP = Observer(position_gain=0, velocity_gain=0)
VQF_DEGREES = {
    "02": 0.43,
    "07": 1.02,
    "16": 0.54,
    "25": 0.38,
}  # of VQF 2.1.2, online, no magnetometer


def planar_policy(data: Path, task: str) -> Network:
    weights = np.load(data / "policies" / f"{PLANAR[task]}.npz")
    layers = tuple(
        (weights[f"w{k}"].astype(float), weights[f"b{k}"].astype(float)) for k in range(3)
    )
    inputs = len(layers[0][0])
    ones = np.ones(len(layers[2][1]))
    return Network(layers, "relu", True, np.zeros(inputs), np.ones(inputs), np.inf, -ones, ones)


def ports(args: Namespace) -> None:
    """the public policies' returns on Gymnasium, on the ports, and with implicitfast"""

    def rows() -> Iterator[list[str]]:
        for task in PLANAR:
            runs = [
                (f"{task}-v5", {}),
                (f"holdstep/{task}-v0", {}),
                (f"holdstep/{task}-v0", {"integrator": "implicitfast"}),
            ]
            reports = [
                holdstep.evaluate(planar_policy(args.data, task), env, args.episodes, **k)
                for env, k in runs
            ]
            change = f"{reports[2].mean / reports[1].mean - 1:+.1%}"
            yield [
                task,
                *(with_interval(report.mean, report.interval) for report in reports),
                change,
            ]

    table(["task", "Gymnasium", "holdstep", "implicitfast", "its change"], rows())


def on_simd(args: Namespace) -> None:
    """the public policies' returns on cpu and on simd, over 8 times the episodes"""
    policies: dict[str, Any] = {task: planar_policy(args.data, task) for task in PLANAR}
    policies["Go1Joystick"] = args.data / "policies" / "go1.onnx"

    def rows() -> Iterator[list[str]]:
        for task, policy in policies.items():
            reports = [
                holdstep.evaluate(policy, task, 8 * args.episodes, backend=backend)
                for backend in ("cpu", "simd")
            ]
            yield [
                task,
                *(with_interval(report.mean, report.interval) for report in reports),
                f"{reports[1].mean / reports[0].mean - 1:+.1%}",
            ]

    table(["task", "cpu", "simd", "change"], rows())


def planar(args: Namespace) -> None:
    """the share of the exact-state return, with only qpos measured at noise 0.001"""
    cases = [
        ("finite_difference", 2, None), (OPEN_LOOP, 2, None), ("observer", 2, None),
        ("ekf", 4, None),
        ("observer", 2, WRONG_MASS), ("ekf", 2, WRONG_MASS),
    ]  # fmt: skip

    def rows() -> Iterator[list[str]]:
        for task in args.tasks:
            env_id = f"holdstep/{task}-v0"
            policy = planar_policy(args.data, task)
            dt = gym.make(env_id).unwrapped.dt
            row = [task]
            exact = [
                holdstep.evaluate(policy, env_id, args.episodes, randomize=r).mean
                for r in (None, WRONG_MASS)
            ]
            for estimator, ticks, randomize in cases:
                sensors = [Sensor("qpos", noise=0.001, delay=ticks * dt)]
                report = holdstep.evaluate(
                    policy,
                    env_id,
                    args.episodes,
                    sensors=sensors,
                    estimator=estimator,
                    randomize=randomize,
                )
                row.append(f"{report.mean / exact[bool(randomize)]:.0%}")
            yield row

    names = [
        f"{'open-loop observer' if e is OPEN_LOOP else e}, {ticks} ticks{', wrong mass' * bool(r)}"
        for e, ticks, r in cases
    ]
    table(["task", *names], rows())


def cost(args: Namespace) -> None:
    """the cost of a step of 64 envs under the public policy, in plain steps"""

    def stepper(task: str, **keywords: Any) -> Any:
        envs = gym.make_vec(f"holdstep/{task}-v0", 64, **keywords)
        policy = planar_policy(args.data, task)
        obs = [envs.reset(seed=0)[0]]
        spent = [0.0, 0]

        def step() -> int:
            action = policy(obs[0])
            began = time.perf_counter()
            obs[0] = envs.step(action)[0]
            spent[:] = spent[0] + time.perf_counter() - began, spent[1] + 1
            return 1

        for _ in range(100):  # until it is running
            step()
        spent[:] = 0.0, 0
        return step, spent

    def rows() -> Iterator[list[str]]:
        for task in PLANAR:
            dt = gym.make(f"holdstep/{task}-v0").unwrapped.dt
            runs = {"plain": stepper(task)}
            for name, ticks in (("observer", 2), ("ekf", 4)):
                runs[name] = stepper(
                    task, sensors=[Sensor("qpos", noise=0.001, delay=ticks * dt)], estimator=name
                )
            race({name: step for name, (step, _) in runs.items()}, 2)
            plain, *others = (seconds / steps for _, (seconds, steps) in runs.values())
            yield [task, *(f"{other / plain:.1f}" for other in others)]

    table(["task", "observer, 2 ticks", "ekf, 4 ticks"], rows())


def go1(args: Namespace) -> None:
    """the public Go1 policy, 16 envs for 10 s"""
    policy = OnnxPolicy(args.data / "policies" / "go1.onnx")

    def walk(label: str, speed: float, hard: bool = False, **keywords: Any) -> list[str]:
        if "estimator" in keywords:
            fused = keywords["estimator"] is not OPEN_LOOP  # an observer takes no accelerometer
            inertial = [
                Sensor("gyro", rate_hz=250, noise=0.005, bias=0.02 * hard),
                Sensor("accelerometer", rate_hz=250, noise=0.05, bias=0.1 * hard, fused=fused),
            ]
            keywords["sensors"] = [Sensor("qpos", range(1, 13), noise=0.001), *inertial]
        envs = gym.make_vec(
            "holdstep/Go1Joystick-v0",
            16,
            randomize=WRONG_MASS | {"pushes": (20, 40)} if hard else None,
            **keywords,
        )
        obs, _ = envs.reset(seed=0, options={"command": (speed, 0, 0)})
        up = np.ones(16, bool)
        seen = []
        true = []
        for _ in range(500):
            obs, _, terminated, _, info = envs.step(policy(obs))
            up &= ~terminated
            seen.append(obs[:, :3])
            true.append(info["true_obs"][:, :3])
        if not up.any():
            return [label, "0", "0", "", ""]
        speeds = np.mean(true[50:], axis=0)[up, 0]
        error = np.sqrt(np.mean(((np.array(seen) - true)[:, up] ** 2).sum(axis=2)))
        return [
            label,
            str(up.sum()),
            str(np.sum(abs(speeds - speed) < 0.1)),
            f"{speeds.mean():.3f}",
            f"{error:.3f}",
        ]

    def rows() -> Iterator[list[str]]:
        yield walk("exact state, 0.5 m/s", 0.5)
        yield walk("exact state, 1.0 m/s", 1.0)
        yield walk("whole state, 40 ms late", 0.8, sensor_delay=0.04)
        yield walk("leg_odometry, no delay", 0.8, estimator="leg_odometry")
        yield walk("leg_odometry, no delay, disturbed", 0.8, True, estimator="leg_odometry")
        yield walk(
            "leg_odometry, 200 ms, disturbed", 0.8, True, estimator="leg_odometry", sensor_delay=0.2
        )
        yield walk(
            "open-loop observer, 200 ms, disturbed",
            0.8,
            True,
            estimator=OPEN_LOOP,
            sensor_delay=0.2,
        )

    table(
        ["case", "upright", "and within 0.1 m/s", "mean speed (m/s)", "velocity RMSE (m/s)"], rows()
    )


def arm(args: Namespace) -> None:
    """the real arm at 100 Hz with angles 50 ms late: RMS error of the present angle, in mrad"""
    folder = args.data / "double_pendulum"
    model = load_model(folder / "model.xml")

    def rows() -> Iterator[list[str]]:
        for file in sorted(folder.glob("trajectory*.csv")):
            log = read_log(file, model)
            # The first row of each 10 ms, with the log's own uneven stamps.
            kept = np.unique(np.floor(log.time / 0.01), return_index=True)[1]
            now = log.time[kept]
            angles = log.readings["qpos"][kept]
            torques = log.actions[kept]
            late = np.maximum(np.searchsorted(now, now - 0.05, side="right") - 1, 1)
            slope = (angles[late] - angles[late - 1]) / (now[late] - now[late - 1])[:, None]
            guesses = [angles[late], angles[late] + slope * (now - now[late])[:, None]]
            guesses += [
                replay(e, model, now, {"qpos": angles}, torques, sensor_delay=0.05).qpos
                for e in ("observer", "ekf")
            ]
            errors = [1000 * np.sqrt(np.mean((guess - angles)[10:] ** 2)) for guess in guesses]
            yield [file.stem, *(f"{error:.1f}" for error in errors), f"{errors[3] / errors[1]:.2f}"]

    table(
        ["log", "last reading", "linear extrapolation", "observer", "ekf", "ekf / linear"], rows()
    )


def broad(args: Namespace) -> None:
    """inclination RMSE of imu on BROAD, in degrees"""
    folder = args.data / "broad"
    rows = []
    for file in sorted(folder.glob("*.mat")):
        trial = scipy.io.loadmat(file)
        scored = (trial["movement"][:, 0] > 0) & np.isfinite(trial["opt_quat"][:, 0])
        now = np.arange(len(scored)) / trial["sampling_rate"].item()
        readings = {"gyro": trial["imu_gyr"], "accelerometer": trial["imu_acc"]}
        truth = _up(trial["opt_quat"][scored])
        errors = []
        # A lag of half a sample is what VQF's integration rule amounts to.
        for sensors in ([], [Sensor(name, bandwidth_hz=1 / (np.pi * now[1])) for name in readings]):
            out = replay("imu", folder / "imu.xml", now, readings, sensors=sensors)
            cosines = np.minimum((_up(out.qpos[scored, 3:]) * truth).sum(axis=1), 1)
            errors.append(np.degrees(np.sqrt(np.mean(np.arccos(cosines) ** 2))))
        rows.append([file.stem, *errors, VQF_DEGREES.get(file.name[:2], np.nan)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    header = ["trial", "imu", "imu, told of half a sample's lag", "VQF"]
    table(header, ([name, *(f"{error:.2f}" for error in errors)] for name, *errors in rows))


def _up(quats: np.ndarray) -> np.ndarray:
    return Rotation.from_quat(quats, scalar_first=True).inv().apply([0, 0, 1])


if __name__ == "__main__":
    run_sections(
        __doc__,
        [ports, on_simd, planar, cost, go1, arm, broad],
        data=Path("data"),
        episodes=64,
        tasks=list(PLANAR),
    )
