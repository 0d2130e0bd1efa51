"""The training loop of `ppo-jax`, on a device or driving the `cpu` backend."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdstep.envs.session import Session
from holdstep.physics.arrays import Array
from holdstep.physics.device_flow import cache_programs
from holdstep.signals.random import seed_keys
from holdstep.storage.network import Network
from holdstep.train.hosts import AXIS, SPLIT, WHOLE, Hosts
from holdstep.train.ppo import Batch, Envs, Learner, Ppo
from holdstep.train.progress import Job, Progress

# (learner, envs, (iteration, progress)) -> (learner, envs, (episodes, returns, lengths))
Iteration = Callable[[Learner, Envs, Array], tuple[Learner, Envs, Array]]


def device_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """What an accelerator changes of the defaults: it needs a large batch to be busy."""
    if jax.default_backend() == "cpu":
        return {}
    return {
        "num_envs": 2048,
        "rollout": 16,
        "minibatch": 2048,
        "epochs": 4,
        "steps": 10 * settings["steps"],
    }


def learn(job: Job) -> None:
    run, settings, env_seed, first, stored, *_ = job
    cache_programs()
    hosts = Hosts()
    own = hosts.own_envs(settings["num_envs"])
    tick = Session(run.setup.config().replace(backend=run.manifest["backend"]), len(own)).tick
    ppo, keys = Ppo(tick, settings), seed_keys(env_seed + own.start, len(own))
    if tick.xp is np:
        envs, iterate = Envs(tick.reset(keys), np.zeros(len(own))), _on_cpu(ppo, hosts, env_seed)
    else:
        start = hosts.compile(
            lambda keys: Envs(tick.reset(keys), jnp.zeros(len(keys))), SPLIT, SPLIT
        )
        envs, iterate = start(hosts.spread(keys, SPLIT)), _on_device(ppo, hosts, env_seed)
    width = (
        envs.state.outputs.obs.shape[1]
        + settings["privileged_critic"] * envs.state.outputs.true_obs.shape[1]
    )
    leaves, structure = jax.tree.flatten(ppo.init(run.manifest["seed"], width))
    if stored is not None:
        leaves = [stored[str(k)] for k in range(len(leaves))]
    learner = hosts.spread(jax.tree.unflatten(structure, leaves), WHOLE)

    def snapshot() -> tuple[Network, dict[str, Any]]:
        local = hosts.local(learner)
        return ppo.network(local), {str(k): leaf for k, leaf in enumerate(jax.tree.leaves(local))}

    progress = Progress(job) if hosts.is_first else None
    each, steps, going = settings["num_envs"] * settings["rollout"], first, True
    try:
        while going:
            clock = np.array([steps // each, steps / settings["steps"]], np.float32)
            learner, envs, totals = iterate(learner, envs, clock)
            steps += each
            count, returns, lengths = hosts.local(totals).tolist()
            episodes = [(returns / count, lengths / count)] * round(count) if count else []
            going = hosts.agree(progress is not None and progress.report(steps, episodes, snapshot))
    finally:
        if progress:
            progress.close()
    if progress:
        progress.draw()


def _key(seed: Array, clock: Array) -> Array:
    return jax.random.fold_in(
        jax.random.fold_in(jax.random.key(seed), clock[0].astype(int)), jax.lax.axis_index(AXIS)
    )


def _learn_from(
    ppo: Ppo, learner: Learner, batch: Batch, key: Array, clock: Array
) -> tuple[Learner, Array]:
    totals = jnp.stack([(batch.done * x).sum() for x in (1.0, batch.returns, batch.length)])
    return ppo.update(learner, batch, key, clock[1]), jax.lax.psum(totals, AXIS)


def _on_device(ppo: Ppo, hosts: Hosts, seed: int) -> Iteration:
    """Rollout and update are one program, and only three numbers come back from it."""

    def iterate(
        learner: Learner, envs: Envs, clock: Array, seed: Array
    ) -> tuple[Learner, Envs, Array]:
        acting, shuffling = jax.random.split(_key(seed, clock))
        noise = jax.random.normal(
            acting, (len(envs.returns), ppo.settings["rollout"], len(ppo.low))
        )
        envs, batch = ppo.tick.flow.compile(ppo.rollout)(learner, envs, noise)
        learner, totals = _learn_from(ppo, learner, batch, shuffling, clock)
        return learner, envs, totals

    program = hosts.compile(iterate, (WHOLE, SPLIT, WHOLE, WHOLE), (WHOLE, SPLIT, WHOLE))
    return lambda learner, envs, clock: program(learner, envs, clock, np.uint32(seed))


def _on_cpu(ppo: Ppo, hosts: Hosts, seed: int) -> Iteration:
    def update(learner: Learner, batch: Batch, clock: Array, seed: Array) -> tuple[Learner, Array]:
        return _learn_from(ppo, learner, batch, _key(seed, clock), clock)

    program = hosts.compile(update, (WHOLE, SPLIT, WHOLE, WHOLE), WHOLE)
    rng = np.random.default_rng([seed, jax.process_index()])

    def iterate(learner: Learner, envs: Envs, clock: Array) -> tuple[Learner, Envs, Array]:
        noise = rng.standard_normal(
            (len(envs.returns), ppo.settings["rollout"], len(ppo.low)), np.float32
        )
        envs, batch = ppo.rollout(hosts.local(learner._replace(adam=None)), envs, noise)
        learner, totals = program(learner, hosts.spread(batch, SPLIT), clock, np.uint32(seed))
        return learner, envs, totals

    return iterate
