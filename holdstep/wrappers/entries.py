"""A foreign env's observations as rows of floats, and back."""

from typing import Any

import gymnasium as gym
import numpy as np

from holdstep.physics.arrays import Array
from holdstep.tasks.layout import Layout


class Entries:
    """A Box, or the Boxes of a Dict. Other parts, and a "desired_goal", bypass the sensors.

    Parts of uint8, as images are, stay so. `whole` marks their entries.
    """

    def __init__(self, space: gym.Space[Any]) -> None:
        shapes = Layout.of_space(space).shapes
        self.layout = Layout({k: shape for k, shape in shapes.items() if k != "desired_goal"})
        given: Any = space
        self._given = given
        self._boxes: dict[str | None, Any] = {
            name: given if name is None else given[name] for name in self.layout.shapes
        }
        self.whole = np.concatenate(
            [np.full(box.low.size, box.dtype == np.uint8) for box in self._boxes.values()]
        )
        self._types = {
            name: box.dtype if box.dtype == np.uint8 else np.result_type(box.dtype, np.float32)
            for name, box in self._boxes.items()
        }
        self.space = self._space_with(bounds=True)

    def unbounded(self) -> gym.Space[Any]:
        """The space for values that noise or an estimator may have taken out of their bounds."""
        return self._space_with(bounds=False)

    def _space_with(self, bounds: bool) -> gym.Space[Any]:
        def part(box: Any, kind: Any) -> gym.Space[Any]:
            if bounds and box.dtype == kind:
                return box
            low, high = (0, 255) if kind == np.uint8 else (-np.inf, np.inf)
            return gym.spaces.Box(low, high, box.shape, kind.type)

        parts = {name: part(box, self._types[name]) for name, box in self._boxes.items()}
        if not self.layout.is_dict:
            return parts[None]
        return gym.spaces.Dict([(name, parts.get(name, own)) for name, own in self._given.items()])

    def flat(self, obs: Any, n: int) -> Array:
        parts = [obs if name is None else obs[name] for name in self._boxes]
        return np.concatenate([np.reshape(part, (n, -1)) for part in parts], axis=1, dtype=float)

    def observation(self, flat: Array, true: Any) -> Any:
        """`flat` in the form of `true`, from which it takes the parts that bypass the sensors."""

        def typed(name: str | None, values: Array) -> Array:
            if self._types[name] == np.uint8:
                values = np.rint(values).clip(0, 255)
            return values.astype(self._types[name])

        parts = self.layout.split(flat)
        if not self.layout.is_dict:
            return typed(None, parts)
        return dict(true) | {name: typed(name, values) for name, values in parts.items()}
