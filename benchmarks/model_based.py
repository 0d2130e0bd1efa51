"""`Dynamics` beside plain MuJoCo, and the agents on the swing-up."""

import time
from argparse import Namespace
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

import holdstep
from benchmarks.common import race, run_sections, table
from holdstep import Dynamics, Sensor
from holdstep.control import AGENTS
from tests.force_models import chained_transition, differenced_qderiv, relative_error

STATES = 256


def visited(task: str, **keywords: str) -> tuple[Dynamics, tuple[np.ndarray, ...]]:
    """A task's dynamics, and states that random actions reach."""
    envs = gym.make_vec(f"holdstep/{task}-v0", STATES, **keywords).unwrapped
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(12):
        envs.step(action := 0.9 * envs.action_space.sample())
    qpos, qvel, act = envs.estimate
    return envs.dynamics, (qpos, qvel, envs.task.to_ctrl(action.astype(float)), act)


def linearize(args: Namespace) -> None:
    """256 states, beside a loop of centred mjd_transitionFD chained over the substeps"""

    def row(task: str) -> list[str]:
        # mjd_transitionFD refuses RK4.
        dynamics, states = visited(
            task, **({"integrator": "implicitfast"} if task in ("Hopper", "Ant") else {})
        )

        def loop(step: float = 1e-6, count: int = STATES) -> list[np.ndarray]:
            rows = list(zip(*states, strict=True))[:count]
            return [
                np.hstack(chained_transition(dynamics.model, dynamics.substeps, *state, step))
                for state in rows
            ]

        rate = race(
            {"ours": lambda: len(dynamics.linearize(*states)[0]), "loop": lambda: len(loop())}, 1, 3
        )
        # Richardson's extrapolation of wider differences is the reference.
        exact = (4 * np.array(loop(5e-5, 32)) - loop(1e-4, 32)) / 3
        results = np.concatenate(dynamics.linearize(*states), axis=2)[:32], loop(count=32)
        errors = [
            np.median([relative_error(*pair) for pair in zip(result, exact, strict=True)])
            for result in results
        ]
        return [
            task,
            *(f"{1e6 / r:.0f}" for r in rate.values()),
            f"{rate['ours'] / rate['loop']:.1f}",
            *(f"{e:.0e}" for e in errors),
        ]

    header = ["task", "µs a state", "the loop's", "ratio", "median error", "the loop's"]
    table(
        header, map(row, ["CartPole", "Quadrotor", "HalfCheetah", "Hopper", "Ant", "Go1Joystick"])
    )


def linearize_on_simd(args: Namespace) -> None:
    """256 states, beside cpu"""

    def row(task: str) -> list[str]:
        cpu, states = visited(task)
        simd = Dynamics(cpu.model, cpu.substeps, "simd")
        ours, theirs = (np.concatenate(each.linearize(*states), axis=2) for each in (simd, cpu))
        rate = race(
            {
                "simd": lambda: len(simd.linearize(*states)[0]),
                "cpu": lambda: len(cpu.linearize(*states)[0]),
            },
            1,
            3,
        )
        error = np.median([relative_error(*pair) for pair in zip(ours, theirs, strict=True)])
        return [
            task,
            f"{1e6 / rate['simd']:.0f}",
            f"{rate['simd'] / rate['cpu']:.1f}",
            f"{error:.0e}",
        ]

    table(
        ["task", "µs a state", "ratio to cpu", "median gap"],
        map(row, ["CartPole", "HalfCheetah", "Hopper", "Go1Joystick"]),
    )


def qderiv(args: Namespace) -> None:
    """256 states, beside centred differences of mj_forward"""

    def row(task: str) -> list[str]:
        dynamics, states = visited(task)

        def loop() -> int:
            return len(
                [differenced_qderiv(dynamics.model, *state) for state in zip(*states, strict=True)]
            )

        rate = race({"ours": lambda: len(dynamics.qderiv(*states)), "loop": loop}, 1, 3)
        return [
            task,
            *(f"{1e6 / r:.1f}" for r in rate.values()),
            f"{rate['ours'] / rate['loop']:.0f}",
        ]

    table(
        ["task", "µs a state", "differences", "ratio"],
        map(row, ["CartPole", "HalfCheetah", "Humanoid"]),
    )


def swing_up(args: Namespace) -> None:
    """the share of starts that end held upright after 5 s, and one env's planning time"""
    late = {"sensors": [Sensor("qpos", delay=0.04, noise=0.001)], "estimator": "ekf"}

    def rows() -> Iterator[list[str]]:
        for name, backend in (("ilqr", "cpu"), ("mppi", "cpu"), ("mppi", "simd")):
            reports = [
                holdstep.evaluate(
                    name, "CartPoleSwingUp", args.episodes, episode_seconds=5, backend=backend, **k
                )
                for k in ({}, late)
            ]
            env = gym.make("holdstep/CartPoleSwingUp-v0", backend=backend)
            env.reset(seed=0)
            agent = AGENTS[name](env)
            agent.act(env.unwrapped.estimate)  # any compilation
            began = time.perf_counter()
            for _ in range(250):
                env.step(agent.act(env.unwrapped.estimate))
            yield [
                f"{name} on {backend}",
                *(f"{report.success_rate:.0%}" for report in reports),
                f"{(time.perf_counter() - began) * 4:.1f}",
            ]

    table(["agent", "exact state", "40 ms late, with ekf", "ms for each 20 ms tick"], rows())


if __name__ == "__main__":
    run_sections(__doc__, [linearize, linearize_on_simd, qderiv, swing_up], episodes=40)
