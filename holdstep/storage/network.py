"""A trained policy as plain arrays: what run folders hold and exports are made from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from holdstep.physics.arrays import Array
from holdstep.signals.action_scale import ActionScale

OBSERVATION_CLIP = 10.0  # standard deviations


def perceptron(xp: ModuleType, layers: Any, inputs: Array, activation: str = "tanh") -> Array:
    """`layers` is a sequence of (weights (in, out), bias (out,))."""
    for weights, bias in layers[:-1]:
        inputs = inputs @ weights + bias
        inputs = xp.tanh(inputs) if activation == "tanh" else xp.maximum(inputs, 0)
    return inputs @ layers[-1][0] + layers[-1][1]


@dataclass(frozen=True, eq=False)
class Network:
    """Normalise and clip, run the layers, and bring the result inside the action's bounds."""

    layers: tuple[tuple[np.ndarray, np.ndarray], ...]
    activation: str  # "tanh" or "relu"
    squashed: bool  # whether a tanh is stretched over the bounds; else the output is clipped
    mean: np.ndarray
    std: np.ndarray
    clip: float | np.ndarray
    low: np.ndarray
    high: np.ndarray
    output_clip: float = math.inf  # on the last layer, before any tanh

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.mean), len(self.low)

    def __call__(self, obs: Array) -> np.ndarray:
        inputs = np.clip((np.asarray(obs, float) - self.mean) / self.std, -self.clip, self.clip)
        # Row by row, so that an action does not depend on the size of its batch.
        output = perceptron(np, self.layers, inputs[..., None, :], self.activation)[..., 0, :]
        output = np.clip(output, -self.output_clip, self.output_clip)
        if self.squashed:
            output = ActionScale.of_bounds(self.low, self.high)(np.tanh(output))
        return np.clip(output, self.low, self.high)

    def stretched(self, low: np.ndarray, high: np.ndarray) -> Network:
        """This policy with its range of actions spread over other bounds."""
        if self.squashed:
            return replace(self, low=low, high=high)
        *hidden, (weights, bias) = self.layers
        old = ActionScale.of_bounds(self.low, self.high)
        new = ActionScale.of_bounds(low, high)
        last = (weights * (new.reach / old.reach), new(old.inverse(bias)))
        return replace(self, layers=(*hidden, last), low=low, high=high)

    def reordered(self, inputs: np.ndarray) -> Network:
        """This policy for an observation whose entry k is the old one's `inputs[k]`."""
        (weights, bias), *rest = self.layers
        return replace(
            self,
            layers=((weights[inputs], bias), *rest),
            mean=self.mean[inputs],
            std=self.std[inputs],
            clip=np.broadcast_to(self.clip, self.mean.shape)[inputs],
        )

    def to_arrays(self) -> dict[str, Any]:
        """Of a policy that a learner here has trained, which has no `output_clip`."""
        arrays = {
            f"policy/{name}": value
            for name, value in vars(self).items()
            if name not in ("layers", "output_clip")
        }
        for k, (weights, bias) in enumerate(self.layers):
            arrays |= {f"policy/weights{k}": weights, f"policy/bias{k}": bias}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Network:
        depth = sum(name.startswith("policy/weights") for name in arrays)
        layers = tuple(
            (arrays[f"policy/weights{k}"].astype(float), arrays[f"policy/bias{k}"].astype(float))
            for k in range(depth)
        )
        fields = {
            name: arrays[f"policy/{name}"].item() for name in ("activation", "squashed", "clip")
        }
        for name in ("mean", "std", "low", "high"):
            fields[name] = arrays[f"policy/{name}"].astype(float)
        return cls(layers, **fields)
