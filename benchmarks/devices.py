"""The backends on whatever JAX finds: agreement with `cpu`, speed, and time to a good policy.

Programs are compiled side by side, in a process each, and timed one at a time.
"""

import importlib.util
import itertools
import multiprocessing
import os
import time
import warnings
from argparse import Namespace
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from benchmarks import device_rollouts
from benchmarks.common import in_processes, race, run_sections, table, thousands
from benchmarks.learning import TARGETS, seconds_to_target
from holdstep import Dynamics
from holdstep.envs.registration import BUILTIN
from holdstep.physics.pool import cores
from holdstep.physics.refusals import DEVICES, has_nvidia_gpu, refusal
from tests.force_models import relative_error

STATES = 16


def _errors(got: Any, expected: Any) -> str:
    worst = abs(np.hstack(got) - np.hstack(expected)).max(axis=1)
    return f"{np.median(worst):.0e}, {worst.max():.0e}"


def _agreement(task: str, backend: str) -> str:
    def make(backend: str) -> Any:
        env_id = f"holdstep/{task}-v0"
        return gym.make_vec(env_id, STATES, backend=backend, autoreset_mode="Disabled")

    def tick(envs: Any) -> tuple[Any, Any]:
        envs.reset(seed=0, options=start._asdict())
        obs, *_, info = envs.step(action)
        return (info["qpos"], info["qvel"]), obs

    warnings.simplefilter("ignore")  # that Humanoid changes its solver
    envs = make("cpu")
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(15):
        envs.step(action := 0.9 * envs.action_space.sample().astype(float))
    start = envs.estimate
    expected, obs = tick(envs)
    model = make("mjx").model if envs.task.device_solver else envs.model
    if why := refusal(model, "mjx" if backend == "qderiv" else backend):
        return f"no: {why}"
    if backend == "qderiv":
        states = start.qpos, start.qvel, envs.task.to_ctrl(action), start.act
        got = Dynamics(model, 1, "mjx").qderiv(*states)
        return f"{relative_error(got, envs.dynamics.qderiv(*states)):.0e}"
    got, seen = tick(make(backend))
    relative = np.median((abs(seen - obs) / (1 + abs(obs))).max(axis=1))
    return f"{_errors(got, expected)}, {relative:.0e}"


def parity(args: Namespace) -> None:
    """errors against cpu after one tick in float32, from 16 states that random actions reach"""
    tasks = args.tasks or [name for name in BUILTIN if name != "Custom"]
    columns = [*args.backends, *["qderiv"] * ("mjx" in args.backends)]
    cells = in_processes(_agreement, list(itertools.product(tasks, columns)))
    table(["task", *columns], ([task, *itertools.islice(cells, len(columns))] for task in tasks))


def _timed(case: tuple[str, str, str, int], ticks: int, compiled: Any, alone: Any) -> list[Any]:
    task, kind, backend, n = case
    warnings.simplefilter("ignore")
    began = time.perf_counter()
    try:
        rollout, arguments = getattr(device_rollouts, kind)(task, backend, n, ticks)
        program = jax.jit(rollout).lower(*arguments).compile()
        jax.block_until_ready(program(*arguments))
        seconds = time.perf_counter() - began
    finally:
        compiled.wait()

    def run() -> int:
        jax.block_until_ready(program(*arguments))
        return n * ticks

    with alone:
        rate = race({"it": run}, 0.5, rounds=3)["it"]
    return [*case, f"{seconds:.0f}", thousands(rate)]


def speed(args: Namespace) -> None:
    """env steps/s of a scanned rollout, with the seconds to compile it and run it once"""
    on_cpu = jax.default_backend() == "cpu"
    backends = [backend for backend in args.backends if backend in DEVICES]
    cases = []
    for task in args.tasks or ("CartPole", "HalfCheetah", "Go1Joystick"):
        kinds = ["sensing", "bare", *["realistic"] * (task == "Go1Joystick")]
        rivals = list(itertools.product(kinds, backends))
        if importlib.util.find_spec("mujoco_playground") and task in device_rollouts.PLAYGROUND:
            rivals += [("playground", backend) for backend in backends if backend != "cuda"]
        sizes = args.envs or [64 if on_cpu else 8192]
        cases += [(task, *rival, int(n)) for n in sizes for rival in rivals]

    def rows() -> Any:
        with multiprocessing.Manager() as manager:
            for group in itertools.batched(cases, cores(), strict=False):
                shared = 10 if on_cpu else 50, manager.Barrier(len(group)), manager.Lock()
                yield from in_processes(_timed, [(case, *shared) for case in group])

    table(["task", "rollout", "backend", "envs", "compile (s)", "steps/s"], rows())


def learning(args: Namespace) -> None:
    """seconds of ppo-jax to a good policy on the backend that it picks, with no compile cache"""
    tasks = [task for task in args.tasks or TARGETS if task in TARGETS]
    rows = ([task, TARGETS[task], *seconds_to_target(task, "auto", 0)] for task in tasks)
    table(["task", "return", "in all", "after the first update"], rows)


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(f"On {jax.devices()[0].device_kind}.")
    usable = ["cuda" if has_nvidia_gpu() else "simd", "mjx"]
    usable += ["warp"] * bool(importlib.util.find_spec("warp"))
    run_sections(__doc__, [speed, learning, parity], tasks=[], backends=usable, envs=[])
