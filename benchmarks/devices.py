"""`mjx` and `warp` on whatever JAX finds: agreement with `cpu`, and speed beside bare MJX."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import holdstep
from benchmarks.common import race, run_sections, table, thousands
from benchmarks.steppers import SENSING
from holdstep import Dynamics
from holdstep.envs.registration import BUILTIN
from holdstep.physics.device import mjx
from holdstep.physics.refusals import DEVICES, refusal
from tests.force_models import relative_error

STATES = 16


def parity(args: Namespace) -> None:
    """errors against cpu after one tick in float32, from 16 states that random actions reach"""
    print(f"On {jax.devices()[0].device_kind}.\n")

    def errors(got: Any, expected: Any) -> str:
        worst = abs(np.hstack(got) - np.hstack(expected)).max(axis=1)
        return f"{np.median(worst):.0e}, {worst.max():.0e}"

    def make(task: str, backend: str) -> Any:
        with warnings.catch_warnings(action="ignore"):  # that Humanoid changes its solver
            return gym.make_vec(
                f"holdstep/{task}-v0", STATES, backend=backend, autoreset_mode="Disabled"
            )

    def rows() -> Iterator[list[str]]:
        for task in args.tasks:
            envs = make(task, "cpu")
            row = [task]
            envs.reset(seed=0)
            envs.action_space.seed(0)
            for _ in range(15):
                envs.step(action := 0.9 * envs.action_space.sample().astype(float))
            start = envs.estimate
            model = envs.model
            states = (start.qpos, start.qvel, envs.task.to_ctrl(action), start.act)

            def tick(envs: Any, start: Any = start, action: Any = action) -> tuple[Any, Any]:
                envs.reset(seed=0, options=start._asdict())
                obs, *_, info = envs.step(action)
                return (info["qpos"], info["qvel"]), obs

            expected, obs = tick(envs)
            if envs.task.device_solver:
                model = make(task, "mjx").model
                changed = Dynamics(model, envs.substeps).step(*states)[:2]
                yield [
                    f"{task}, by Newton on cpu",
                    errors(changed, expected),
                    *[""] * len(args.backends),
                ]
            for backend in args.backends:
                if why := refusal(model, backend):
                    row.append(f"no: {why}")
                else:
                    got, seen = tick(make(task, backend))
                    row.append(
                        f"{errors(got, expected)}, "
                        f"{np.median((abs(seen - obs) / (1 + abs(obs))).max(axis=1)):.0e}"
                    )
            if refusal(model, "mjx") is None:
                got = Dynamics(model, 1, "mjx").qderiv(*states)
                yield [*row, f"{relative_error(got, envs.dynamics.qderiv(*states)):.0e}"]
            else:
                yield [*row, ""]

    table(["task", *args.backends, "qderiv on mjx"], rows())


def _compiled(function: Callable[..., Any], *arguments: Any) -> tuple[Callable[[], Any], float]:
    began = time.perf_counter()
    program = jax.jit(function)
    jax.block_until_ready(program(*arguments))
    return lambda: jax.block_until_ready(program(*arguments)), time.perf_counter() - began


def _bare(fenv: Any, state: Any) -> tuple[Callable[..., Any], Any]:
    """Vmapped `mjx.step`, and the forward pass if the task has derived fields."""
    engine = fenv.tick.engine
    task = fenv.tick.task
    n = fenv.num_envs
    model, blank = engine.placed_for(n)
    data = jax.vmap(lambda q, v: blank.replace(qpos=q, qvel=v))(
        state.outputs.qpos, state.outputs.qvel
    )

    def tick(data: Any, ctrl: jax.Array) -> Any:
        data = jax.lax.fori_loop(
            0, fenv.substeps, lambda _, d: mjx.step(model, d), data.replace(ctrl=ctrl)
        )
        return mjx.forward(model, data) if task.needs else data

    def rollout(data: Any, actions: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda d, a: (jax.vmap(tick)(d, task.to_ctrl(a)), None), data, actions)[
            0
        ].qpos

    return rollout, data


def speed(args: Namespace) -> None:
    """env steps/s of a scanned rollout with sensing on, beside bare MJX on the same actions"""
    n = args.envs or (64 if jax.default_backend() == "cpu" else 8192)
    ticks = 20
    print(f"On {jax.devices()[0].device_kind}, with {n} envs.\n")

    def row(task: str, backend: str) -> list[str]:
        fenv = holdstep.make_functional(f"holdstep/{task}-v0", n, backend, **SENSING)
        # Gentle actions, so that few episodes end and both sides simulate the same motion.
        actions = jnp.asarray(
            np.random.default_rng(0).uniform(
                -0.2, 0.2, (ticks, n, *fenv.single_action_space.shape)
            ),
            float,
        )
        state, _ = fenv.reset(0)
        whole, seconds = _compiled(
            lambda s, a: jax.lax.scan(fenv.step, s, a)[1][:4], state, actions
        )
        runs = {"ours": whole, "bare": _compiled(*_bare(fenv, state), actions)[0]}
        rate = race({name: lambda run=run: (run(), n * ticks)[1] for name, run in runs.items()}, 3)
        return [
            task,
            backend,
            f"{seconds:.0f}",
            *map(thousands, rate.values()),
            f"{rate['bare'] / rate['ours'] - 1:+.0%}",
        ]

    cases = [
        (task, backend)
        for task in ("CartPole", "HalfCheetah", "Go1Joystick")
        if task in args.tasks
        for backend in args.backends
        if backend in DEVICES
    ]
    table(
        ["task", "backend", "compile (s)", "holdstep", "bare", "extra cost"],
        (row(*case) for case in cases),
    )


if __name__ == "__main__":
    run_sections(
        __doc__,
        [parity, speed],
        tasks=[name for name in BUILTIN if name != "Custom"],
        backends=["simd", "mjx", "warp"],
        envs=0,
    )
