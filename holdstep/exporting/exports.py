"""`export`: the policy as ONNX, with the env setup that `Runtime` needs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from holdstep.envs.session import Session
from holdstep.estimators.truth import Truth
from holdstep.evaluation.evaluating import check_sizes, setup_for
from holdstep.evaluation.policies import NetworkPolicy, load_policy
from holdstep.storage.files import write_atomically
from holdstep.storage.network import Network
from holdstep.storage.runs import write_manifest

OPSET, IR_VERSION = 17, 8


def export(
    policy: Any,
    out: str | os.PathLike[str],
    env: str | None = None,
    normalizer: str | os.PathLike[str] | None = None,
    **env_keywords: Any,
) -> Path:
    """Write policy.onnx and export.json into the new folder `out`.

    `policy` is a run folder or an SB3 model. The keywords set the robot's sensors and estimator.
    """
    policy, out = load_policy(policy, normalizer), Path(out)
    if not isinstance(policy, NetworkPolicy):
        raise ValueError(
            f"{policy.name} cannot be exported. Give a run folder, or an SB3 MlpPolicy with tanh "
            "or ReLU."
        )
    setup = setup_for(policy, env, env_keywords)
    session = Session(setup.config().replace(backend="cpu"), 1)
    check_sizes(policy, setup.env_id, session.spaces())
    if isinstance(session.blueprint.estimator, Truth):
        raise ValueError(
            "A robot has no 'truth' estimator. Give --sensors and --estimator for the export."
        )
    graph = to_onnx(policy.network).SerializeToString()
    write_manifest(
        out / "export.json",
        setup,
        "Choose another --out.",
        control_hz=1 / session.blueprint.clock.dt,
    )
    write_atomically(out / "policy.onnx", graph)
    return out


def to_onnx(network: Network) -> onnx.ModelProto:
    """From "obs" (batch, size) to "action", in float32, with normalisation and bounds inside."""
    nodes, constants, last = list[Any](), list[Any](), "obs"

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
    apply("Clip", -network.clip, network.clip)
    for k, (weights, bias) in enumerate(network.layers):
        if k:
            apply(network.activation.capitalize())
        apply("Gemm", weights, bias)
    if network.squashed:
        apply("Tanh")
        apply("Mul", (network.high - network.low) / 2)
        apply("Add", (network.high + network.low) / 2)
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
