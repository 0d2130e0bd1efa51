"""Running an ONNX policy."""

from pathlib import Path

import numpy as np
import onnxruntime

from holdstep.physics.arrays import Array
from holdstep.storage.runs import read_manifest
from holdstep.storage.setups import EnvSetup

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class OnnxPolicy:
    """The first input is the observation and the first output the action.

    Any further inputs are a memory: zero after `reset`, and then the further outputs in order.
    Each row runs alone, as it would on a robot.
    """

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # its own errors have no narrower base
            raise ValueError(
                f"{path} is not a usable ONNX model: {' '.join(str(error).split())}"
            ) from None
        self._inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(outputs) < len(self._inputs) or any(
            given.type not in _TYPES for given in self._inputs
        ):
            raise ValueError(
                f"{path} must take floats: the observation, then one input for each output of its "
                "memory."
            )
        self._shapes = [
            [size if isinstance(size, int) else 1 for size in given.shape] for given in self._inputs
        ]
        last = [port.shape[-1] if port.shape else None for port in (self._inputs[0], outputs[0])]
        self.sizes = (
            last[0] if isinstance(last[0], int) else None,
            last[1] if isinstance(last[1], int) else None,
        )
        self.reset()

    def reset(self) -> None:
        self._memories: dict[int, list[np.ndarray]] = {}

    def __call__(self, obs: Array) -> np.ndarray:
        actions = []
        for row, one in enumerate(obs):
            memory = self._memories.get(row) or [np.zeros(shape) for shape in self._shapes[1:]]
            values = [one.reshape(*self._shapes[0][:-1], -1), *memory]
            feed = {
                given.name: value.astype(_TYPES[given.type])
                for given, value in zip(self._inputs, values, strict=False)
            }
            action, *self._memories[row] = self._session.run(None, feed)
            actions.append(action.ravel())
        return np.array(actions, float)


def read_export(folder: Path) -> tuple[EnvSetup, OnnxPolicy]:
    return read_manifest(folder / "export.json", "an export")[1], OnnxPolicy(folder / "policy.onnx")
