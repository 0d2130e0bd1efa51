"""A trained policy as plain arrays: what run folders hold and exports are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from holdstep.physics.arrays import Array

OBSERVATION_CLIP = 10.0  # standard deviations


def perceptron(xp: Any, layers: Any, inputs: Array, activation: str = "tanh") -> Array:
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
    clip: float
    low: np.ndarray
    high: np.ndarray

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.mean), len(self.low)

    def __call__(self, obs: Array) -> np.ndarray:
        inputs = np.clip((np.asarray(obs, float) - self.mean) / self.std, -self.clip, self.clip)
        # Row by row, so that an action does not depend on the size of its batch.
        output = perceptron(np, self.layers, inputs[..., None, :], self.activation)[..., 0, :]
        if self.squashed:
            return self.low + (np.tanh(output) + 1) / 2 * (self.high - self.low)
        return np.clip(output, self.low, self.high)

    def stretched(self, low: np.ndarray, high: np.ndarray) -> "Network":
        """This policy, which clips its actions to -1 and 1, with them spread over other bounds."""
        *hidden, (weights, bias) = self.layers
        reach = (high - low) / 2
        last = (weights * reach, (high + low) / 2 + bias * reach)
        return replace(self, layers=(*hidden, last), low=low, high=high)

    def to_arrays(self) -> dict[str, Any]:
        arrays = {f"policy/{name}": value for name, value in vars(self).items() if name != "layers"}
        for k, (weights, bias) in enumerate(self.layers):
            arrays |= {f"policy/weights{k}": weights, f"policy/bias{k}": bias}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Network":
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
