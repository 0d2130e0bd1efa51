"""Env steps per second on `cpu` and `simd`, beside Gymnasium, EnvPool and bare `mujoco.batch`."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil
from mujoco.batch import Batch

import holdstep
from benchmarks import robots, steppers
from benchmarks.common import geometric_mean, race, run_sections, table, thousands
from benchmarks.steppers import SENSING, Stepper, ours
from holdstep import Sensor, parts, wrappers
from holdstep.exporting.exports import export
from holdstep.loop.runner import NUMPY_STEPS
from holdstep.physics.pool import cores
from holdstep.storage.network import Network

FIVE = ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid"]
Rates = dict[str, float]


def compare(
    args: Namespace, build: Callable[[str], dict[str, Stepper]], ratios: dict[str, tuple[str, str]]
) -> None:
    """A table of rates by task, and one of ratios with their geometric means."""
    rates: dict[str, Rates] = {}
    for task in args.tasks:
        contestants = build(task)
        for step in contestants.values():
            for _ in range(30):  # past the first falls, so that resets are spread out
                step()
        rates[task] = race(contestants, args.seconds)
    table(
        ["task", *rates[args.tasks[0]]],
        ([task, *map(thousands, row.values())] for task, row in rates.items()),
    )
    print()
    columns = {name: [row[a] / row[b] for row in rates.values()] for name, (a, b) in ratios.items()}
    table(
        ["ratio", *args.tasks, "geometric mean"],
        (
            [name, *(f"{x:.2f}" for x in (*row, geometric_mean(row)))]
            for name, row in columns.items()
        ),
    )


def peers(args: Namespace) -> None:
    """256 envs; holdstep with delay, noise and finite differences on"""

    def build(task: str) -> dict[str, Stepper]:
        modes = {"sync": 16, "async": 4 * cores()}
        candidates = {
            mode: steppers.vector(gym.make_vec(f"{task}-v5", n, vectorization_mode=mode))
            for mode, n in modes.items()
        }
        trial = race(candidates, 1)
        own, bare = steppers.ours_and_bare(task, 256, **SENSING)
        return {
            "holdstep": own,
            "holdstep for SB3": steppers.sb3(task, 256, **SENSING),
            "holdstep, implicitfast": ours(task, 256, integrator="implicitfast", **SENSING),
            "bare batch": bare,
            "Gymnasium": candidates[max(trial, key=trial.__getitem__)],
            "EnvPool": steppers.envpool(task, 256),
        }

    ratios = {f"to {peer}": ("holdstep", peer) for peer in ("bare batch", "Gymnasium", "EnvPool")}
    ratios |= {
        "SB3's interface to the vector one": ("holdstep for SB3", "holdstep"),
        "implicitfast to EnvPool": ("holdstep, implicitfast", "EnvPool"),
    }
    compare(args, build, ratios)


def simd(args: Namespace) -> None:
    """256 envs on simd, with delay, noise and finite differences on"""

    def build(task: str) -> dict[str, Stepper]:
        return {
            "simd": ours(task, 256, backend="simd", **SENSING),
            "simd for SB3": steppers.sb3(task, 256, backend="simd", **SENSING),
            "cpu": ours(task, 256, **SENSING),
            "EnvPool": steppers.envpool(task, 256),
        }

    ratios = {f"to {peer}": ("simd", peer) for peer in ("cpu", "EnvPool")}
    compare(args, build, ratios | {"for SB3, to EnvPool": ("simd for SB3", "EnvPool")})


def simd_sizes(args: Namespace) -> None:
    """simd by batch size, and its ratio to cpu; Go1 has leg_odometry, and the rest has sensing"""
    cases = dict.fromkeys(("CartPole", "Swimmer", "Quadrotor", "FourBar", "Pusher"), SENSING)
    cases["Go1Joystick"] = {"sensors": "realistic", "estimator": "leg_odometry"}
    cases["Hopper, ekf"] = SENSING | {"estimator": "ekf"}

    def cell(name: str, n: int) -> str:
        task = name.partition(",")[0]
        pair = {
            backend: ours(task, n, backend=backend, **cases[name]) for backend in ("simd", "cpu")
        }
        rate = race(pair, args.seconds / 3, 3)
        return f"{thousands(rate['simd'])}: {rate['simd'] / rate['cpu']:.1f}"

    rows = ([name, *(cell(name, n) for n in (1, 16, 256, 4096))] for name in cases)
    table(["task", "1", "16", "256", "4,096"], rows)


def simd_robots(args: Namespace) -> None:
    """256 envs on simd and on cpu. T1 needs --data."""
    t1 = SENSING | {"model": args.data / "bipeds" / "t1.xml", "compiled": True}

    def build(name: str) -> dict[str, Stepper]:
        return {
            backend: steppers.vector(holdstep.make(robots.T1_ID, 256, backend=backend, **t1))
            if name == "T1"
            else ours(
                name,
                256,
                backend=backend,
                **({"sensors": "realistic"} if name == "Go1Joystick" else SENSING),
            )
            for backend in ("simd", "cpu")
        }

    tasks = ["CartPole", "Go1Joystick", *["T1"] * t1["model"].exists()]
    compare(Namespace(**vars(args) | {"tasks": tasks}), build, {"to cpu": ("simd", "cpu")})


def outside(args: Namespace) -> None:
    """256 envs on cpu with realistic sensors: the share of a tick outside MuJoCo's calls"""
    inside = [0.0]

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments)
            inside[0] += time.perf_counter() - began
            return result

        return call

    def share(task: str) -> str:
        step = ours(task, 256, sensors="realistic")
        race({task: step}, 0.5)
        inside[0] = 0
        began = time.perf_counter()
        race({task: step}, args.seconds)
        return f"{1 - inside[0] / (time.perf_counter() - began):.1%}"

    tasks = ["HalfCheetah", "Hopper", "Go1Joystick"]
    methods = {name: timed(getattr(Batch, name)) for name in ("step", "rollout", "forward")}
    with mock.patch.multiple(Batch, **methods):
        table(tasks, [list(map(share, tasks))])


def single(args: Namespace) -> None:
    """one env through gym.make"""

    def build(task: str) -> dict[str, Stepper]:
        envs = {
            "holdstep, ideal": gym.make(f"holdstep/{task}-v0"),
            "Gymnasium": gym.make(f"{task}-v5"),
            "holdstep, sensing": gym.make(f"holdstep/{task}-v0", **SENSING),
            "Gymnasium, wrapped": steppers.gymnasium_with_wrappers(task),
        }
        contestants = {name: steppers.single(env) for name, env in envs.items()}
        for _ in range(NUMPY_STEPS):
            for step in contestants.values():
                step()
        return contestants

    compare(
        args,
        build,
        {
            "ideal to Gymnasium": ("holdstep, ideal", "Gymnasium"),
            "sensing to wrapped": ("holdstep, sensing", "Gymnasium, wrapped"),
        },
    )


def sizes(args: Namespace) -> None:
    """the vector and SB3 interfaces by batch size, with sensing on, as shares of bare batch"""

    def rows() -> Iterator[list[str]]:
        for task in ("CartPole", "Swimmer", "Quadrotor", "Go1Joystick", "Pusher"):
            row = [task]
            for n in (1, 16, 256, 4096):
                own, bare = steppers.ours_and_bare(task, n, **SENSING)
                contestants = {"vector": own, "sb3": steppers.sb3(task, n, **SENSING), "bare": bare}
                rate = race(contestants, args.seconds / 3, 3)
                row.append(
                    f"{thousands(rate['vector'])}: {rate['vector'] / rate['bare']:.2f}, "
                    f"{rate['sb3'] / rate['bare']:.2f}"
                )
            yield row

    table(["task", "1", "16", "256", "4,096"], rows())


def features(args: Namespace) -> None:
    """HalfCheetah at 256 envs, as a share of its speed with ideal sensors"""

    def late(delay: float, estimator: str = "finite_difference") -> dict[str, object]:
        return {"sensors": [Sensor("qpos", delay=delay, noise=0.001)], "estimator": estimator}

    cases = {
        "ideal": {},
        "realistic": {"sensors": "realistic"},
        "motion capture of every joint": {"sensors": [parts.motion_capture()]},
        "20 ms of delay": late(0.02),
        "300 ms of delay": late(0.3),
        "320 ms of delay": late(0.32),
        "action delay with jitter": {"action_delay": 0.013, "action_jitter": 0.005},
        "randomised, with pushes": {
            "randomize": {"mass": (0.9, 1.1), "friction": (0.5, 1), "pushes": (0, 20)}
        },
        "qderiv": {"qderiv": True},
        "low_pass": late(0.02, "low_pass"),
    }
    contestants = {name: ours("HalfCheetah", 256, **keywords) for name, keywords in cases.items()}
    plain = gym.make_vec("holdstep/HalfCheetah-v0", 256, compiled=True)
    stack = wrappers.vector.SensorDelay(
        wrappers.vector.SensorModel(plain, [Sensor("qpos", noise=0.001)]), 0.02
    )
    contestants["20 ms, by wrappers"] = steppers.vector(stack)
    rates = race(contestants, 2 * args.seconds, 15)
    table(
        ["feature", "steps/s", "share"],
        ([name, thousands(rate), f"{rate / rates['ideal']:.2f}"] for name, rate in rates.items()),
    )


def foreign(args: Namespace) -> None:
    """delay and noise wrappers over Gymnasium's own Hopper, as a share of its speed without"""

    def rows() -> Iterator[list[str]]:
        for n, family, stepper in (
            (1, wrappers, steppers.single),
            (16, wrappers.vector, steppers.vector),
        ):
            bare, inner = (
                gym.make("Hopper-v5") if n == 1 else gym.make_vec("Hopper-v5", n) for _ in range(2)
            )
            rate = race(
                {
                    "bare": stepper(bare),
                    "wrapped": stepper(family.SensorNoise(family.SensorDelay(inner, 0.017), 0.001)),
                },
                args.seconds,
            )
            yield [str(n), thousands(rate["wrapped"]), f"{rate['wrapped'] / rate['bare']:.2f}"]

    table(["envs", "steps/s", "share"], rows())


def cores_at_work(args: Namespace) -> None:
    """env steps/s with sensing on, on all of this machine's cores"""

    def row(task: str, n: int) -> list[object]:
        rivals = {name: steppers.ours(task, n, backend=name, **SENSING) for name in ("cpu", "simd")}
        return [task, n, *map(thousands, race(rivals, 1.0, 3).values())]

    cases = itertools.product(("HalfCheetah", "Go1Joystick"), (256, 4096))
    table(["task", "envs", "cpu", "simd"], itertools.starmap(row, cases))


def scale(args: Namespace) -> None:
    """time and peak array memory for each HalfCheetah env, and memory over a million steps"""

    def row(n: int, delay: float) -> list[str]:
        tracemalloc.start()
        envs = gym.make_vec("holdstep/HalfCheetah-v0", n, sensor_delay=delay, **SENSING)
        envs.reset(seed=0)
        envs.step(np.zeros((n, 6)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        step = steppers.vector(envs)
        began = time.perf_counter()
        moved = sum(step() for _ in range(10))
        return [
            f"{n:,}",
            f"{delay + 0.017:g}",
            f"{(time.perf_counter() - began) / moved * 1e6:.1f}",
            f"{peak / n / 1024:.1f}",
        ]

    table(
        ["envs", "delay (s)", "µs a step", "KiB"],
        (row(*case) for case in ((256, 0), (4096, 0), (40_960, 0), (4096, 1), (4096, 2))),
    )
    step = ours("CartPole", 16, sensors="realistic")
    process = psutil.Process()
    memory = []
    for count in (10_000, 1_000_000):
        while count > 0:
            count -= step()
        memory.append(process.memory_info().rss / 2**20)
    print(
        f"\nResident memory: {memory[0]:.1f} MiB before a million steps of 16 CartPoles, and "
        f"{memory[1]:.1f} MiB after."
    )


def runtime(args: Namespace) -> None:
    """one step of an exported Go1 policy of 512, 256 and 128 units, with leg_odometry"""
    rng = np.random.default_rng(0)
    widths = (48, 512, 256, 128, 12)
    layers = tuple(
        (rng.normal(0, 0.03, shape), np.zeros(shape[1])) for shape in itertools.pairwise(widths)
    )
    network = Network(
        layers, "tanh", True, np.zeros(48), np.ones(48), 10, -np.ones(12), np.ones(12)
    )

    def row(delay: float) -> list[str]:
        keywords = {"sensors": "realistic", "sensor_delay": delay}
        with tempfile.TemporaryDirectory() as folder:
            robot = holdstep.Runtime(export(network, folder, "Go1Joystick", **keywords))
        env = gym.make("holdstep/Go1Joystick-v0", **keywords)
        seconds = []
        _, info = env.reset(seed=0)
        for tick in range(500):
            now = tick * robot.dt
            # Five packets of each inertial sensor, as at 250 Hz.
            readings = {
                name: [
                    (now - info["age"][name] - 0.004 * k, value)
                    for k in range(1 if name == "encoders" else 5)
                ]
                for name, value in info["readings"].items()
            }
            began = time.perf_counter()
            action = robot.step(readings, now, (0.5, 0, 0))
            seconds.append(time.perf_counter() - began)
            info = env.step(action)[4]
        return [
            f"{1000 * delay:g}",
            *(f"{1000 * s:.1f}" for s in np.quantile(seconds, [0.5, 0.99])),
        ]

    table(["added delay (ms)", "median (ms)", "99th percentile (ms)"], map(row, (0, 0.2)))


def simd_startup(args: Namespace) -> None:
    """seconds of a new process up to its first step on simd, with an empty cache and then again"""

    def row(task: str) -> Iterator[str]:
        script = (
            f"import holdstep; envs = holdstep.make('{task}', 256, backend='simd'); "
            "envs.reset(); envs.step(envs.action_space.sample())"
        )
        yield task
        with tempfile.TemporaryDirectory() as cache:
            for _ in range(2):
                began = time.perf_counter()
                command = [sys.executable, "-c", script]
                subprocess.run(
                    command,
                    check=True,
                    capture_output=True,
                    env=os.environ | {"XDG_CACHE_HOME": cache},
                )
                yield f"{time.perf_counter() - began:.1f}"

    table(
        ["task", "cold", "from the cache"],
        (list(row(task)) for task in [*args.tasks, "Go1Joystick"]),
    )


def startup(args: Namespace) -> None:
    """seconds of a whole new process, the best of 3"""
    first_step = (
        "import gymnasium as gym; env = gym.make('holdstep:holdstep/Hopper-v0'); "
        "env.reset(); env.step(env.action_space.sample())"
    )
    commands = {
        "import and a first step": ["-c", first_step],
        "holdstep describe Hopper": ["-m", "holdstep", "describe", "Hopper"],
        "holdstep evaluate lqr, 64 CartPole episodes": [
            "-m",
            "holdstep",
            "evaluate",
            "lqr",
            "--env",
            "CartPole",
        ],
    }

    def seconds(arguments: list[str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    table(
        ["command", "seconds"],
        (
            [name, f"{min(seconds(words) for _ in range(3)):.2f}"]
            for name, words in commands.items()
        ),
    )


if __name__ == "__main__":
    run_sections(
        __doc__,
        [
            peers,
            simd,
            simd_sizes,
            simd_robots,
            simd_startup,
            outside,
            single,
            sizes,
            features,
            foreign,
            scale,
            cores_at_work,
            runtime,
            startup,
        ],
        tasks=FIVE,
        seconds=3.0,
        data=Path("data"),
    )
