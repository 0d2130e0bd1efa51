"""Running an ONNX policy."""

import math
from pathlib import Path

import numpy as np
import onnxruntime

from holdstep.deploy.onnx_ports import match_ports
from holdstep.physics.arrays import Array
from holdstep.tasks.layout import Layout

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(uint8)": np.uint8,
}


class OnnxPolicy:
    """Call it with flat observations. Each row runs alone, with its own memory, as on a robot.

    A memory starts at zero, and so does a `time_step` input, which counts the calls. An action of
    (1, length, nu) is a chunk.
    """

    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # its errors are raised too
        self._path = path
        self._layout = layout
        try:
            # By its path, so that weights in files of their own are found beside it.
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            inputs = self._session.get_inputs()
            outputs = self._session.get_outputs()
            parts = [name for name in layout.shapes if name] if layout else []
            self._ports = match_ports(inputs, outputs, parts)
            self._inputs = {port.name: port for port in inputs}
            if odd := [port for port in inputs if port.type not in _TYPES]:
                raise ValueError(f"Its input {odd[0].name!r} is a {odd[0].type}, and not numbers")
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise self._unusable(error) from None
        action = next(port for port in outputs if port.name == self._ports.action)
        whole = self._ports.observation.get(None)
        # Of the observation and the action, where the file states them.
        self.sizes = (_size(self._inputs[whole].shape) if whole else None, _size(action.shape[-1:]))
        self.reset()

    def _unusable(self, error: Exception) -> ValueError:
        cause = " ".join(str(error).split()).rstrip(".")
        return ValueError(f"{self._path} is not a usable ONNX policy: {cause}.")

    def reset(self) -> None:
        self._carried: dict[int, dict[str, Array]] = {}

    def __call__(self, obs: Array, rows: Array | None = None) -> np.ndarray:
        """`rows` says whose memory each observation goes with; by default, its place does."""
        owners = range(len(obs)) if rows is None else rows
        return np.array([self._act(one, row) for one, row in zip(obs, owners, strict=True)], float)

    def from_a_reset(self, obs: Array) -> np.ndarray:
        self.reset()
        actions = self(obs)
        self.reset()
        return actions

    def _act(self, obs: Array, row: int) -> Array:
        ports = self._ports
        carried = self._carried.get(row) or {
            name: np.zeros(self._shape(name)) for name in (*ports.memory, *ports.tick_count)
        }
        feed = dict(carried)
        for part, name in ports.observation.items():
            values = (
                obs if part is None or self._layout is None else obs[self._layout.columns[part]]
            )
            feed[name] = values.reshape(*self._shape(name)[:-1], -1)
        feed = {name: value.astype(_TYPES[self._inputs[name].type]) for name, value in feed.items()}
        try:
            action, *memory = self._session.run([ports.action, *ports.memory.values()], feed)
        except Exception as error:
            raise self._unusable(error) from None
        counts = {name: carried[name] + 1 for name in ports.tick_count}
        self._carried[row] = dict(zip(ports.memory, memory, strict=True)) | counts
        return action[0] if action.ndim == 3 and action.shape[1] > 1 else action.ravel()

    def _shape(self, name: str) -> list[int]:
        return [size if isinstance(size, int) else 1 for size in self._inputs[name].shape]


def _size(shape: list[int | str | None]) -> int | None:
    """The numbers in one row, where an axis without a size is the batch's."""
    if not shape or not isinstance(shape[-1], int):
        return None
    return math.prod(size for size in shape if isinstance(size, int))
