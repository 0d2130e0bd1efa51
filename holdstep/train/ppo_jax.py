"""The training loop of `ppo-jax`, on a device or driving the `cpu` backend."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from holdstep.envs.session import Session
from holdstep.physics.arrays import Array
from holdstep.physics.device_flow import cache_programs
from holdstep.signals.random import seed_keys
from holdstep.storage.network import Network
from holdstep.train.hosts import AXIS, SPLIT, WHOLE, Hosts
from holdstep.train.ppo import Batch, Envs, Learner, Ppo
from holdstep.train.progress import Ended, Job, Progress
from holdstep.train.settings import PpoJaxSettings, Settings

# (learner, envs, (iteration, progress)) -> (learner, envs, the totals that `_ended` reads)
Iteration = Callable[[Learner, Envs, Array], tuple[Learner, Envs, Array]]


def device_settings(settings: Settings) -> dict[str, Any]:
    """What an accelerator changes of the defaults: it needs a large batch to be busy."""
    if jax.default_backend() == "cpu":
        return {}
    return {
        "num_envs": 2048,
        "rollout": 16,
        "minibatch": 2048,
        "epochs": 4,
        "steps": 10 * settings.steps,
    }


def learn(job: Job) -> None:
    run, settings, env_seed, first, stored, *_ = job
    assert isinstance(settings, PpoJaxSettings)
    cache_programs()
    if job.callback and jax.process_count() > 1:
        raise ValueError("A callback runs in one process, so a run over several hosts takes none.")
    hosts = Hosts()
    own = hosts.own_envs(settings.num_envs)
    config = run.setup.config().replace(backend=run.manifest["backend"])
    tick = Session(config, len(own) // jax.local_device_count()).tick  # checked for each device
    ppo = Ppo(tick, settings)
    keys = seed_keys(env_seed + own.start, len(own))
    if tick.xp is np:
        envs = ppo.start(keys)
        iterate = _on_cpu(ppo, hosts, env_seed)
    else:
        start = hosts.compile(tick.flow.compile(ppo.start), SPLIT, SPLIT)
        envs = start(hosts.spread(keys, SPLIT))
        iterate = _on_device(ppo, hosts, env_seed)
    width = (
        envs.state.outputs.obs.shape[1]
        + settings.privileged_critic * envs.state.outputs.true_obs.shape[1]
    )
    leaves, structure = jax.tree.flatten(ppo.init(run.manifest["seed"], width))
    if stored is not None:
        leaves = [stored[str(k)] for k in range(len(leaves))]
    learner = hosts.spread(jax.tree.unflatten(structure, leaves), WHOLE)

    def snapshot() -> tuple[Network, dict[str, Any]]:
        local = hosts.local(learner)
        return ppo.network(local), {str(k): leaf for k, leaf in enumerate(jax.tree.leaves(local))}

    each = settings.num_envs * settings.rollout
    steps = first
    going = True
    with contextlib.ExitStack() as stack:
        stack.callback(tick.close)
        stack.callback(ppo.runner.close)
        progress = stack.enter_context(Progress(job, snapshot)) if hosts.is_first else None
        while going:
            clock = np.array([steps // each, steps / settings.steps], np.float32)
            learner, envs, totals = iterate(learner, envs, clock)
            jax.block_until_ready(learner)  # its exchanges end before that of `agree` starts
            steps += each
            ended = _ended(ppo, hosts.local(totals).tolist())
            going = hosts.agree(progress is not None and progress.report(steps, ended))
            if progress and progress.curriculum:
                values = tick.blueprint.checked_curriculum(progress.curriculum, len(own))
                values = values if tick.xp is np else hosts.spread(values, SPLIT)
                state = envs.state._replace(curriculum=envs.state.curriculum | values)
                envs = envs._replace(state=state)


def _ended(ppo: Ppo, totals: list[float]) -> Ended:
    count, diverged, *sums = totals
    length, score, *terms = (total / max(count, 1) for total in sums)
    return Ended(
        [(score, length)] * round(count), round(diverged), dict(zip(ppo.terms, terms, strict=True))
    )


def _key(seed: Array, clock: Array) -> Array:
    return jax.random.fold_in(
        jax.random.fold_in(jax.random.key(seed), clock[0].astype(int)), jax.lax.axis_index(AXIS)
    )


def _on_device(ppo: Ppo, hosts: Hosts, seed: int) -> Iteration:
    """Rollout and update are one program, and only a few numbers come back from it."""

    def iterate(
        learner: Learner, envs: Envs, clock: Array, seed: Array
    ) -> tuple[Learner, Envs, Array]:
        acting, shuffling = jax.random.split(_key(seed, clock))
        noise = jax.random.normal(acting, (len(envs.returns), ppo.settings.rollout, len(ppo.low)))
        envs, batch = ppo.tick.flow.compile(ppo.rollout)(learner, envs, noise)
        learner, totals = ppo.update(learner, batch, shuffling, clock[1])
        return learner, envs, totals

    program = hosts.compile(iterate, (WHOLE, SPLIT, WHOLE, WHOLE), (WHOLE, SPLIT, WHOLE))
    return lambda learner, envs, clock: program(learner, envs, clock, np.uint32(seed))


def _on_cpu(ppo: Ppo, hosts: Hosts, seed: int) -> Iteration:
    def update(learner: Learner, batch: Batch, clock: Array, seed: Array) -> tuple[Learner, Array]:
        return ppo.update(learner, batch, _key(seed, clock), clock[1])

    program = hosts.compile(update, (WHOLE, SPLIT, WHOLE, WHOLE), WHOLE)
    rng = np.random.default_rng([seed, jax.process_index()])

    def iterate(learner: Learner, envs: Envs, clock: Array) -> tuple[Learner, Envs, Array]:
        noise = rng.standard_normal(
            (len(envs.returns), ppo.settings.rollout, len(ppo.low)), np.float32
        )
        envs, batch = ppo.rollout(hosts.local(learner._replace(adam=None)), envs, noise)
        learner, totals = program(learner, hosts.spread(batch, SPLIT), clock, np.uint32(seed))
        return learner, envs, totals

    return iterate
