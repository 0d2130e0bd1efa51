"""Estimators on public policies and real logs. docs/estimators.md lists what --data must hold."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
import scipy.io
from scipy.spatial.transform import Rotation

import holdstep
from benchmarks.common import race, run_sections, table, with_interval
from holdstep import Sensor
from holdstep.estimators import Observer, replay
from holdstep.logs.files import read_log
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
    cases = [("finite_difference", 2), (OPEN_LOOP, 2), ("observer", 2), ("ekf", 4)]

    def row(task: str) -> Iterator[str]:
        policy = planar_policy(args.data, task)
        exact = holdstep.evaluate(policy, task, args.episodes).mean
        yield task
        for estimator, ticks in cases:
            sensors = [Sensor("qpos", noise=0.001, delay=ticks * holdstep.make(task).dt)]
            report = holdstep.evaluate(
                policy, task, args.episodes, sensors=sensors, estimator=estimator
            )
            yield f"{report.mean / exact:.0%}"

    names = [f"{'open-loop observer' if e is OPEN_LOOP else e}, {n} ticks" for e, n in cases]
    table(["task", *names], (list(row(task)) for task in args.tasks))


def cost(args: Namespace) -> None:
    """the cost of a step of 64 envs under the public policy, in plain steps"""

    def stepper(task: str, **keywords: Any) -> Any:
        envs = gym.make_vec(f"holdstep/{task}-v0", 64, compiled=True, **keywords)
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


def arm_log(file: Path, model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times, angles and torques of the first row of each 10 ms, with the log's own stamps."""
    log = read_log(file, model)
    kept = np.unique(np.floor(log.time / 0.01), return_index=True)[1]
    return log.time[kept], log.readings["qpos"][kept], log.actions[kept]


def arm(args: Namespace) -> None:
    """the real arm at 100 Hz with angles 50 ms late: RMS error of the present angle, in mrad"""
    folder = args.data / "double_pendulum"
    model = load_model(folder / "model.xml")

    def rows() -> Iterator[list[str]]:
        for file in sorted(folder.glob("trajectory*.csv")):
            now, angles, torques = arm_log(file, model)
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


def replay_speed(args: Namespace) -> None:
    """imu on a BROAD trial, in µs a row"""
    folder = args.data / "broad"
    trial = scipy.io.loadmat(min(folder.glob("*.mat")))

    def each(rows: int | None, compiled: bool) -> str:
        readings = {"gyro": trial["imu_gyr"][:rows], "accelerometer": trial["imu_acc"][:rows]}
        now = np.arange(len(readings["gyro"])) / trial["sampling_rate"].item()
        began = time.perf_counter()
        replay("imu", folder / "imu.xml", now, readings, compiled=compiled)
        return f"{1e6 * (time.perf_counter() - began) / len(now):.0f}"

    header = ["in NumPy", "compiled, the first time in a process", "and again"]
    table(header, [[each(4000, False), each(None, True), each(None, True)]])


def _up(quats: np.ndarray) -> np.ndarray:
    return Rotation.from_quat(quats, scalar_first=True).inv().apply([0, 0, 1])


if __name__ == "__main__":
    run_sections(
        __doc__,
        [ports, on_simd, planar, cost, arm, broad, replay_speed],
        data=Path("data"),
        episodes=64,
        tasks=list(PLANAR),
    )
