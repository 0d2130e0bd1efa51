"""A perceptron as an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from holdstep.signals.action_scale import ActionScale
from holdstep.storage.network import Network

OPSET = 17
IR_VERSION = 8


def to_onnx(network: Network) -> onnx.ModelProto:
    """From "obs" (batch, size) to "action", in float32, with normalisation and bounds inside."""
    nodes = list[Any]()
    constants = list[Any]()
    last = "obs"

    def apply(operation: str, *values: Any) -> None:
        nonlocal last
        names = [f"constant{len(constants) + k}" for k in range(len(values))]
        constants.extend(
            numpy_helper.from_array(np.asarray(v, np.float32), name)
            for v, name in zip(values, names, strict=True)
        )
        nodes.append(helper.make_node(operation, [last, *names], [last := f"value{len(nodes)}"]))

    apply("Sub", network.mean)
    apply("Div", network.std)
    apply("Max", -network.clip)
    apply("Min", network.clip)
    for k, (weights, bias) in enumerate(network.layers):
        if k:
            apply(network.activation.capitalize())
        apply("Gemm", weights, bias)
    if np.isfinite(network.output_clip):
        apply("Clip", -network.output_clip, network.output_clip)
    if network.squashed:
        scale = ActionScale.of_bounds(network.low, network.high)
        apply("Tanh")
        apply("Mul", scale.reach)
        apply("Add", scale.centre)
    apply("Max", network.low)
    apply("Min", network.high)
    nodes[-1].output[0] = "action"
    ports = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])]
        for name, size in zip(("obs", "action"), network.sizes, strict=True)
    )
    graph = helper.make_graph(nodes, "policy", *ports, initializer=constants)
    return helper.make_model(
        graph,
        producer_name="holdstep",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
