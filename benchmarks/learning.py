"""Training: time to a good policy, the tasks' solutions, and training with the loop in place."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import holdstep
from benchmarks.common import rounded, run_sections, table, with_interval
from holdstep.envs.registration import holdstep_ids
from holdstep.evaluation.report import Report, bootstrap
from holdstep.storage.runs import Run
from holdstep.train.settings import ALGORITHMS, settings_for
from holdstep.train.training import train

TARGETS = {"Hopper": 2000, "HalfCheetah": 3000, "Go1Joystick": 1200}
SEEDS = (0, 1, 2)
BASELINE_BUDGET = 300  # seconds for each run of the baseline
STEP_BUDGET = {"ppo": 1_000_000, "sac": 250_000, "td3": 250_000}  # for SB3's slower learners
LOOPS = {
    "HalfCheetah": 1_000_000,
    "InvertedDoublePendulum": 400_000,
    "ServoArm": 300_000,
    "Reacher": 300_000,
}


def seconds_to_target(task: str, backend: str, seed: int) -> tuple[float, float]:
    """With start-up and no compile cache, and from the first row of the log on."""
    with tempfile.TemporaryDirectory() as folder:
        options = f"--algo ppo-jax --seed {seed} --until {TARGETS[task]} --backend {backend}"
        command = [sys.executable, "-m", "holdstep", "train", task, "--out", f"{folder}/run"]
        caches = dict.fromkeys(["XDG_CACHE_HOME", "CUDA_CACHE_PATH"], folder)
        began = time.perf_counter()
        subprocess.run(
            command + options.split(), check=True, capture_output=True, env=os.environ | caches
        )
        elapsed = time.perf_counter() - began
        log = Run.open(Path(folder, "run")).progress()
    if log[-1]["return"] < TARGETS[task]:
        return np.inf, np.inf
    return round(elapsed, 1), round(log[-1]["seconds"] - log[0]["seconds"], 1)


def ours(args: Namespace) -> None:
    """seconds of ppo-jax to the target, with start-up and with no compile cache"""

    def rows() -> Iterator[list[str]]:
        for task, backend in itertools.product(args.tasks or TARGETS, args.backends):
            times = [seconds_to_target(task, backend, seed)[0] for seed in SEEDS]
            yield [task, backend, *(f"{t:.0f}" for t in (*times, np.median(times)))]

    table(["task", "backend", *(f"seed {seed}" for seed in SEEDS), "median"], rows())


def baseline(args: Namespace) -> None:
    """seconds of SB3's PPO on Gymnasium to the target, with RL Zoo's settings"""
    _peer(args, "zoo_baseline")


def envpool_baseline(args: Namespace) -> None:
    """seconds of SB3's PPO on EnvPool to the target, with our settings"""
    _peer(args, "envpool_baseline")


def _peer(args: Namespace, module: str) -> None:
    def seconds(task: str, seed: int) -> str:
        command = [
            sys.executable,
            "-m",
            f"benchmarks.{module}",
            task,
            *map(str, (TARGETS[task], seed, BASELINE_BUDGET)),
        ]
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return (
            f"{result['seconds']:.0f}"
            if result["best"] >= TARGETS[task]
            else f"over {BASELINE_BUDGET} (at {result['best']:.0f})"
        )

    table(
        ["task", *(f"seed {seed}" for seed in SEEDS)],
        (
            [task, *(seconds(task, seed) for seed in SEEDS)]
            for task in args.tasks or ("Hopper", "HalfCheetah")
        ),
    )


def at_random(task: str) -> Report:
    rng = np.random.default_rng(0)
    space = holdstep.make_sb3(task).action_space
    return holdstep.evaluate(
        lambda obs: rng.uniform(space.low, space.high, (len(obs), *space.shape)), task, 32
    )


def defaults(args: Namespace) -> None:
    """mean return of 32 episodes after training with the defaults; * is cut short by the budget"""

    def score(task: str, algo: str) -> str:
        full = settings_for(algo, task, {}).steps
        steps = min(full, STEP_BUDGET.get(algo, full))
        with tempfile.TemporaryDirectory() as folder:
            report = holdstep.evaluate(train(task, folder, algo, steps), episodes=32)
        return rounded(report.mean) + "*" * (steps < full)

    every = [name.removeprefix("holdstep/").removesuffix("-v0") for name in holdstep_ids()]
    table(
        ["task", "random", *args.algos],
        (
            [task, rounded(at_random(task).mean), *(score(task, algo) for algo in args.algos)]
            for task in args.tasks or [name for name in every if name != "Custom"]
        ),
    )


def solved(args: Namespace) -> None:
    """each task's solver and random actions over 32 episodes: mean return, and success"""

    def shown(report: Report) -> str:
        return f"{report.mean:.0f}, {report.success_rate:.0%}"

    def row(task: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            policy = {"Quadrotor": "lqr", "Go1Joystick": args.data / "policies" / "go1.onnx"}.get(
                task
            ) or train(task, folder, "ppo-jax")
            reports = [
                holdstep.evaluate(policy, task, 32, sensors=sensors)
                for sensors in ("ideal", "realistic")
            ]
        return [task, *map(shown, [at_random(task), *reports])]

    tasks = ["Go1Joystick", "Quadrotor", "ServoArm", "TendonFinger", "FourBar", "FlexCarry"]
    table(["task", "random", "solver", "solver, realistic sensors"], map(row, args.tasks or tasks))


def loop(args: Namespace) -> None:
    """returns after training on exact state and on the realistic profile, over 64 episodes"""

    def difference(first: Report, second: Report) -> str:
        paired = second.returns - first.returns
        return with_interval(
            paired.mean(), bootstrap(lambda rows: paired[rows].mean(axis=1), len(paired))
        )

    def row(task: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                train(task, Path(folder, sensors), "ppo-jax", LOOPS[task], sensors=sensors)
                for sensors in ("ideal", "realistic")
            ]
            exact = holdstep.evaluate(runs[0])
            lost = holdstep.evaluate(runs[0], sensors="realistic")
            won = holdstep.evaluate(runs[1])
        return [
            task,
            *(with_interval(r.mean, r.interval) for r in (exact, lost, won)),
            difference(exact, lost),
            difference(lost, won),
        ]

    header = [
        "task",
        "exact, on exact",
        "exact, on realistic",
        "realistic, on realistic",
        "lost",
        "won back",
    ]
    table(header, map(row, args.tasks or LOOPS))


if __name__ == "__main__":
    run_sections(
        __doc__,
        [ours, baseline, envpool_baseline, defaults, solved, loop],
        data=Path("data"),
        tasks=[],
        backends=["cpu", "simd"],
        algos=list(ALGORITHMS),
    )
