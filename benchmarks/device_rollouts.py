"""Scanned rollouts on a device: holdstep's, bare physics', and MuJoCo Playground's.

Each gives a function and its arguments. Actions are gentle, so that all simulate a like motion.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import holdstep
from benchmarks.steppers import SENSING
from holdstep.physics.device import MjxEngine, mjx

type Rollout = tuple[Callable[..., Any], tuple[Any, ...]]
# Playground's nearest task. Only Go1's has our model and our number of substeps.
PLAYGROUND = {
    "CartPole": "CartpoleBalance",
    "HalfCheetah": "CheetahRun",
    "Hopper": "HopperHop",
    "Walker2d": "WalkerWalk",
    "Humanoid": "HumanoidWalk",
    "Go1Joystick": "Go1JoystickFlatTerrain",
}


def _actions(ticks: int, n: int, size: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).uniform(-0.2, 0.2, (ticks, n, size)), float)


def _started(task: str, backend: str, n: int, ticks: int, **keywords: Any) -> tuple[Any, ...]:
    fenv = holdstep.make_functional(f"holdstep/{task}-v0", n, backend, **keywords)
    return fenv, fenv.reset(0)[0], _actions(ticks, n, *fenv.single_action_space.shape)


def sensing(task: str, backend: str, n: int, ticks: int, **keywords: Any) -> Rollout:
    """Late and noisy positions, through finite differences."""
    fenv, state, actions = _started(task, backend, n, ticks, **(keywords or SENSING))

    def rollout(state: Any, actions: jax.Array) -> Any:
        return jax.lax.scan(fenv.step, state, actions)[1][:4]

    return rollout, (state, actions)


def realistic(task: str, backend: str, n: int, ticks: int) -> Rollout:
    """The task's realistic sensors, and its estimator for them."""
    return sensing(task, backend, n, ticks, sensors="realistic")


def bare(task: str, backend: str, n: int, ticks: int) -> Rollout:
    """The physics alone, and the forward pass if the task has derived fields."""
    fenv, state, actions = _started(task, backend, n, ticks)
    engine = fenv.tick.engine
    needs = fenv.tick.task.needs
    ctrl = jax.vmap(fenv.tick.task.to_ctrl)(actions)
    if backend != "cuda":
        return _plain_mjx(engine, state.outputs, ctrl, fenv.substeps, needs)

    def tick(sim: jax.Array, ctrl: jax.Array) -> Any:
        run = engine.advance(sim, ctrl, fenv.substeps, needs=needs)
        return run.sim, run.derived

    return lambda sim, ctrl: jax.lax.scan(tick, sim, ctrl), (state.sim, ctrl)


def _plain_mjx(
    engine: MjxEngine, start: Any, ctrl: jax.Array, substeps: int, needs: tuple[str, ...]
) -> Rollout:
    model, blank = engine.placed_for(len(start.qpos))

    @jax.vmap
    def tick(data: Any, ctrl: jax.Array) -> Any:
        data = data.replace(ctrl=ctrl)
        data = jax.lax.fori_loop(0, substeps, lambda _, data: mjx.step(model, data), data)
        return mjx.forward(model, data) if needs else data, None

    data = jax.vmap(lambda q, v: blank.replace(qpos=q, qvel=v))(start.qpos, start.qvel)
    return lambda data, ctrl: jax.lax.scan(tick, data, ctrl)[0].qpos, (data, ctrl)


def playground(task: str, backend: str, n: int, ticks: int) -> Rollout:
    """With its own solver settings, and its wrapper that resets to a cached state."""
    from mujoco_playground import registry, wrapper

    impl = "warp" if backend == "warp" else "jax"
    env = registry.load(PLAYGROUND[task], config_overrides={"impl": impl})
    envs = wrapper.wrap_for_brax_training(env)
    state = jax.jit(envs.reset)(jax.random.split(jax.random.PRNGKey(0), n))

    def step(state: Any, action: jax.Array) -> Any:
        state = envs.step(state, action)
        return state, (state.obs, state.reward, state.done)

    actions = _actions(ticks, n, env.action_size)
    return lambda state, actions: jax.lax.scan(step, state, actions)[1], (state, actions)
