"""Each interface and each peer as a function that steps once, and says how many envs it moved.

Actions are random. A step that only resets an env does not count, for holdstep or for a peer.
holdstep's batches are compiled from the start, as they are by default after 2,000 steps.
"""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from mujoco.batch import Batch

import holdstep
from holdstep import Sensor
from holdstep.physics.model import disabled
from holdstep.physics.pool import cores

Stepper = Callable[[], float]
# The delay falls between substeps for every task, which is the slowest case.
SENSING = {"sensors": [Sensor("qpos", delay=0.017, noise=0.001)], "estimator": "finite_difference"}


def actions(space: Any, n: int | None = None) -> Iterator[np.ndarray]:
    shape = (max(8, 4096 // (n or 1)), *([n] if n else []), *space.shape)
    return itertools.cycle(np.random.default_rng(0).uniform(space.low, space.high, shape))


def single(env: gym.Env) -> Stepper:
    env.reset(seed=0)
    source = actions(env.action_space)

    def step() -> int:
        _, _, terminated, truncated, _ = env.step(next(source))
        if terminated or truncated:
            env.reset()
        return 1

    return step


def _next_step_mode(envs: Any, space: Any, n: int) -> Stepper:
    source = actions(space, n)
    resetting = 0

    def step() -> int:
        nonlocal resetting
        _, _, terminated, truncated, _ = envs.step(next(source))
        moved = n - resetting
        resetting = np.count_nonzero(terminated | truncated)
        return moved

    return step


def vector(envs: gym.vector.VectorEnv) -> Stepper:
    envs.reset(seed=0)
    return _next_step_mode(envs, envs.single_action_space, envs.num_envs)


def ours(task: str, n: int, **keywords: Any) -> Stepper:
    return vector(gym.make_vec(f"holdstep/{task}-v0", n, compiled=True, **keywords))


def sb3(task: str, n: int, **keywords: Any) -> Stepper:
    venv = holdstep.make_sb3(f"holdstep/{task}-v0", n, seed=0, compiled=True, **keywords)
    venv.reset()
    source = actions(venv.action_space, n)
    return lambda: len(venv.step(next(source))[0])


def envpool(task: str, n: int) -> Stepper:
    import envpool as peer

    envs = peer.make_gymnasium(f"{task}-v5", num_envs=n, num_threads=cores(), seed=0)
    envs.reset()
    return _next_step_mode(envs, gym.make(f"{task}-v5").action_space, n)


def ours_and_bare(task: str, n: int, **keywords: Any) -> tuple[Stepper, Stepper]:
    """The vector env, and `mujoco.batch` alone on the states that the env has just been in.

    Physics costs more with more contacts, so the two must simulate the same motion.
    """
    envs = gym.make_vec(f"holdstep/{task}-v0", n, compiled=True, **keywords)
    step_envs = vector(envs)
    source = actions(envs.single_action_space, n)
    recent: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=16)
    batch = Batch(disabled(envs.session.blueprint.model, "SENSOR"), n, min(n, cores()))
    state = batch.state
    ctrl = batch.ctrl

    def step() -> float:
        recent.append((envs.session.state.sim.copy(), next(source)))
        return step_envs()

    def bare() -> int:
        recent.rotate()
        state[:] = recent[0][0]
        ctrl[:] = envs.session.blueprint.task.to_ctrl(recent[0][1])
        batch.step(nstep=envs.substeps)
        return n

    return step, bare


def gymnasium_with_wrappers(task: str) -> gym.Env:
    """Gymnasium's own nearest thing: a delay of whole ticks, and noise."""
    env = gym.wrappers.DelayObservation(gym.make(f"{task}-v5"), 1)
    rng = np.random.default_rng(0)
    return gym.wrappers.TransformObservation(
        env, lambda obs: obs + rng.normal(0, 0.001, obs.shape), None
    )
