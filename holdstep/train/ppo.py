"""A compact PPO (Schulman and others, 2017): the rollout and the update, as pure functions.

The rollout is written against the tick's array namespace, so the same code is compiled with the
update on a device and runs on the host for `cpu` and `simd`. Actions are learnt in [-1, 1].
"""

import itertools
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.vector import AutoresetMode

from holdstep.loop.runner import Patience, Runner
from holdstep.loop.state import EnvState, Outputs
from holdstep.loop.tick import Tick
from holdstep.physics.arrays import Array, tree_map
from holdstep.signals.action_scale import ActionScale
from holdstep.storage.network import OBSERVATION_CLIP, Network, perceptron
from holdstep.train.hosts import device_mean
from holdstep.train.settings import PpoJaxSettings

_SETTLING = 10  # updates, until the normalisation means something
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps=1e-5))


class Moments(NamedTuple):
    count: Array  # type: ignore[assignment]  # a checkpoint's name for it
    mean: Array
    variance: Array

    @property
    def std(self) -> Array:
        return (self.variance + 1e-8) ** 0.5

    def merged(self, new: Moments) -> Moments:
        """With one more batch taken in."""
        share = 1 / (self.count + 1)
        shift = new.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * new.variance
        return Moments(self.count + 1, self.mean + share * shift, variance)


def _moments(*tables: Array) -> list[Moments]:
    """Of each (rows, ...) table, over the rows of every device."""
    means = device_mean([table.mean(axis=0) for table in tables])
    variances = device_mean(
        [((table - mean) ** 2).mean(axis=0) for table, mean in zip(tables, means, strict=True)]
    )
    return [Moments(jnp.ones(()), *pair) for pair in zip(means, variances, strict=True)]


class Weights(NamedTuple):
    actor: Any
    log_std: Array
    critic: Any


class Learner(NamedTuple):
    weights: Weights
    adam: Any
    inputs: Moments  # of the critic's input, which starts with the actor's
    values: Moments


class Envs(NamedTuple):
    state: EnvState
    returns: Array  # (n, 1 + terms): of the episodes so far, and then of each term of the reward


class Batch(NamedTuple):
    """Arrays of (n, ticks, ...)."""

    inputs: Array
    next_inputs: Array  # before any reset
    action: Array
    reward: Array
    terminated: Array
    done: Array
    diverged: Array
    returns: Array  # as in `Envs`
    length: Array


class Ppo:
    def __init__(self, tick: Tick, settings: PpoJaxSettings) -> None:
        self.tick = tick
        self.runner = Runner(tick, AutoresetMode.SAME_STEP, Patience(tick.blueprint, is_eager=True))
        self.settings = settings
        self.size = tick.perception.size
        self.low, self.high = tick.perception.action_bounds
        self.scale = ActionScale.of_bounds(self.low, self.high)
        self.terms = tick.blueprint.signature.terms

    def start(self, keys: Array) -> Envs:
        return Envs(self.tick.reset(keys), self.tick.xp.zeros((len(keys), 1 + len(self.terms))))

    def inputs(self, seen: Outputs) -> Array:
        parts = [seen.obs, seen.true_obs] if self.settings.privileged_critic else [seen.obs]
        return self.tick.xp.concatenate(parts, axis=1).astype(np.float32)

    def init(self, seed: int, inputs: int) -> Learner:
        rng = np.random.default_rng(seed)

        def layers(first: int, last: int, last_gain: float) -> list[tuple[Array, Array]]:
            shapes = list(itertools.pairwise([first, *self.settings.hidden, last]))
            gains = [2**0.5] * (len(shapes) - 1) + [last_gain]
            return [
                (gain * _orthogonal(rng, *shape), np.zeros(shape[1]))
                for gain, shape in zip(gains, shapes, strict=True)
            ]

        weights = Weights(
            layers(self.size, len(self.low), 0.01),
            np.full(len(self.low), self.settings.log_std),
            layers(inputs, 1, 1.0),
        )
        weights = jax.tree.map(np.float32, weights)
        moments = (
            Moments(np.zeros((), np.float32), np.zeros(size, np.float32), np.ones(size, np.float32))
            for size in (inputs, 1)
        )
        return Learner(weights, _ADAM.init(weights), *moments)

    def normalised(self, xp: ModuleType, learner: Learner, inputs: Array) -> Array:
        scaled = (inputs - learner.inputs.mean) / learner.inputs.std
        return xp.minimum(xp.maximum(scaled, -OBSERVATION_CLIP), OBSERVATION_CLIP)

    def rollout(self, learner: Learner, envs: Envs, noise: Array) -> tuple[Envs, Batch]:
        """Act for `noise.shape[1]` ticks."""
        tick = self.tick
        xp = self.tick.xp

        def step(envs: Envs, noise: Array) -> tuple[Envs, Batch]:
            inputs = self.inputs(envs.state.outputs)
            action = (
                perceptron(
                    xp, learner.weights.actor, self.normalised(xp, learner, inputs)[:, : self.size]
                )
                + noise
            )
            length = envs.state.ticks + 1
            state, outcome, final = self.runner.step(envs.state, self.scale(action))
            outcome = tree_map(xp.array, outcome)  # the next step may overwrite it
            done = outcome.terminated | outcome.truncated
            earned = [outcome.reward, *(final.terms[name] for name in self.terms)]
            returns = envs.returns + xp.stack(earned, axis=1)
            row = Batch(
                inputs,
                self.inputs(final),
                action,
                outcome.reward,
                outcome.terminated,
                done,
                outcome.diverged,
                returns,
                length,
            )
            return Envs(state, xp.where(done[:, None], 0, returns)), row

        return tick.flow.scan(step, envs, xp.exp(learner.weights.log_std) * noise)

    def update(
        self, learner: Learner, batch: Batch, key: Array, progress: Array
    ) -> tuple[Learner, Array]:
        """Epochs of clipped updates on one device's envs, with gradients averaged over devices.

        Also the sums, over the episodes that ended, of 1, `diverged`, `length` and `returns`.
        """
        settings = self.settings
        weights = learner.weights
        inputs = self.normalised(jnp, learner, batch.inputs)
        value, next_value = (
            perceptron(jnp, weights.critic, x)[..., 0] * learner.values.std + learner.values.mean
            for x in (inputs, self.normalised(jnp, learner, batch.next_inputs))
        )
        surprise = batch.reward + settings.gamma * next_value * ~batch.terminated - value
        decay = settings.gamma * settings.gae_lambda * ~batch.done
        advantage = jax.lax.scan(
            lambda later, now: (now[0] + now[1] * later,) * 2,
            0 * value[:, 0],
            (surprise.T, decay.T),
            reverse=True,
        )[1].T
        target = (advantage + value).reshape(-1, 1)
        counted = (1.0, batch.diverged, batch.length, *jnp.moveaxis(batch.returns, -1, 0))
        ended = jnp.stack([jnp.where(batch.done, x, 0.0).sum() for x in counted])
        of_targets, spread, of_inputs, totals = _moments(
            target,
            advantage.reshape(-1),
            batch.inputs.reshape(len(target), -1),
            ended[None] * jax.device_count(),
        )
        values = learner.values.merged(of_targets)
        inputs, action = (x.reshape(len(target), -1) for x in (inputs, batch.action))
        rows = (
            inputs,
            action,
            self._log_density(weights, inputs, action),
            (advantage.reshape(-1) - spread.mean) / spread.std,
            (target - values.mean) / values.std,
        )
        rate = settings.annealed_rate(progress)

        def descend(carry: Any, chosen: Array) -> tuple[Any, None]:
            weights, adam = carry
            gradient = device_mean(jax.grad(self._loss)(weights, *(x[chosen] for x in rows)))
            direction, adam = _ADAM.update(gradient, adam)
            return (jax.tree.map(lambda w, d: w - rate * d, weights, direction), adam), None

        size = max(1, min(settings.minibatch // jax.device_count(), len(target)))
        orders = jnp.argsort(jax.random.bits(key, (settings.epochs, len(target))), axis=1)
        orders = orders[:, : len(target) // size * size].reshape(-1, size)
        (weights, adam), _ = jax.lax.scan(descend, (weights, learner.adam), orders)
        scales = learner.inputs, learner.inputs.merged(of_inputs)
        weights = weights._replace(actor=_rescaled(weights.actor, *scales))
        return Learner(weights, adam, scales[1], values), totals.mean

    def _log_density(self, weights: Weights, inputs: Array, action: Array) -> Array:
        deviation = (action - perceptron(jnp, weights.actor, inputs[:, : self.size])) * jnp.exp(
            -weights.log_std
        )
        return -(deviation**2 / 2 + weights.log_std).sum(axis=1)

    def _loss(
        self,
        weights: Weights,
        inputs: Array,
        action: Array,
        before: Array,
        advantage: Array,
        target: Array,
    ) -> Array:
        ratio = jnp.exp(self._log_density(weights, inputs, action) - before)
        clip = self.settings.clip_range
        gain = jnp.minimum(
            ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage
        ).mean()
        error = ((perceptron(jnp, weights.critic, inputs) - target) ** 2).mean()
        return error / 2 - gain - self.settings.entropy_bonus * weights.log_std.sum()

    def network(self, learner: Learner) -> Network:
        """The deterministic actor, in the env's own action units."""
        mean = learner.inputs.mean[: self.size]
        std = learner.inputs.std[: self.size]
        one = np.ones(len(self.low))
        unit = Network(learner.weights.actor, "tanh", False, mean, std, OBSERVATION_CLIP, -one, one)
        return unit.stretched(self.low, self.high)


def _rescaled(layers: Any, old: Moments, new: Moments) -> Any:
    """With no higher gains on the raw inputs under their new normalisation.

    As a policy grows precise its inputs spread less. That would raise its gains unseen, until a
    hover shakes itself apart.
    """
    (weight, bias), *rest = layers
    share = jnp.minimum(new.std / old.std, 1)[: len(weight), None]
    return [(weight * jnp.where(old.count < _SETTLING, 1, share), bias), *rest]


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    left, _, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
    return left @ right
