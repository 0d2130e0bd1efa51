"""`export`: the policy as ONNX, with the env setup that `Runtime` needs."""

import contextlib
import dataclasses
import importlib.metadata
import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import onnx

import holdstep
from holdstep.deploy.chunks import inference_ticks
from holdstep.deploy.onnx_policy import OnnxPolicy
from holdstep.envs.session import Session
from holdstep.evaluation.adapters import Adapter, Rescaled
from holdstep.evaluation.factories import FactorySetup
from holdstep.evaluation.loading import PolicySource, load_policy
from holdstep.evaluation.matching import match, setup_for
from holdstep.evaluation.policies import NetworkPolicy, OnnxFilePolicy, Policy
from holdstep.evaluation.sb3_statistics import Normalizer
from holdstep.exporting.graphs import to_onnx
from holdstep.storage.files import write_atomically
from holdstep.storage.manifests import write_manifest

ROBOT_PACKAGES = ("numpy", "mujoco", "gymnasium", "onnxruntime")


def export(
    policy: PolicySource,
    out: str | os.PathLike[str],
    env: str | None = None,
    normalizer: Normalizer = None,
    rescale_actions: bool = False,
    inference_time: float | None = None,
    **env_keywords: Any,
) -> Path:
    """Write the policy and its loop into the new folder `out`, for `Runtime`. Returns the folder.

    `policy` is a run folder, an export, an ONNX file, or an SB3 model or zip with a plain
    perceptron. The keywords set the robot's sensors and estimator. The rest is as for `evaluate`.
    """
    out = Path(out)
    loaded = load_policy(policy, normalizer, None, rescale_actions, inference_time)
    setup = setup_for(loaded.policy, env, env_keywords)
    if isinstance(setup, FactorySetup) or setup.is_foreign:
        raise ValueError("An export needs a holdstep env's id, whose task builds the observation.")
    setup = dataclasses.replace(setup, keywords=_without(setup.keywords, "backend", "render_mode"))
    with contextlib.closing(Session(setup.config().replace(backend="cpu"), 1)) as session:
        if session.blueprint.estimator.is_truth:
            raise ValueError(
                "A robot has no 'truth' estimator. Give --sensors and --estimator for the export."
            )
        if session.pictures:
            raise ValueError("Runtime takes no Camera. Track what the policy needs with a Sensor.")
        inference_ticks(loaded.inference_time, session.blueprint.clock.dt)
        spaces = session.spaces()
        graph = _graph(match(loaded, setup, spaces), spaces[1]).SerializeToString()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "policy.onnx").write_bytes(graph)
        actor = OnnxPolicy(Path(scratch, "policy.onnx"), session.tick.perception.layout)
    requires = [f"{name}=={importlib.metadata.version(name)}" for name in ROBOT_PACKAGES]
    write_manifest(
        out / "export.json",
        setup,
        "Choose another --out.",
        actor.from_a_reset,
        control_hz=1 / session.blueprint.clock.dt,
        inference_time=loaded.inference_time,
        requires=[*requires, f"holdstep>={holdstep.__version__}"],
    )
    write_atomically(out / "policy.onnx", graph)
    lines = [
        "# pip install -r requirements.txt, and then holdstep itself with --no-deps",
        *requires,
    ]
    write_atomically(out / "requirements.txt", "\n".join(lines) + "\n")
    return out


def _without(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in names}


def _graph(policy: Policy, actions: gym.spaces.Box) -> onnx.ModelProto:
    if isinstance(policy, Rescaled) and isinstance(policy.policy, NetworkPolicy):
        bounds = actions.low.astype(float), actions.high.astype(float)
        return to_onnx(policy.policy.network.stretched(*bounds))
    if isinstance(policy, NetworkPolicy):
        return to_onnx(policy.network)
    if isinstance(policy, OnnxFilePolicy):
        return onnx.load(policy.path)  # with any weights that lie in files of their own
    if isinstance(policy, Adapter):
        raise ValueError(
            f"{policy.name} cannot be exported behind a stack of frames or a rescaling. Put those "
            "into the task, as its memory and its to_ctrl."
        )
    raise ValueError(
        f"{policy.name} cannot be exported as it is. Give a run folder, or an SB3 MlpPolicy with "
        "tanh or ReLU. Save any other as ONNX, and export that file."
    )
