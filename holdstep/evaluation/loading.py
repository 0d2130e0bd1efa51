"""From whatever a user calls a policy to a `Policy`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from holdstep import checks
from holdstep.control import AGENTS, Agent
from holdstep.evaluation.policies import (
    AgentPolicy,
    CallablePolicy,
    NetworkPolicy,
    OnnxFilePolicy,
    Policy,
    Predicting,
)
from holdstep.evaluation.sb3_statistics import Normalizer, find_normalizer
from holdstep.storage.manifests import read_manifest
from holdstep.storage.network import Network
from holdstep.storage.runs import Run
from holdstep.tasks.layout import Layout


class Predicts(Protocol):
    """A model of SB3, or one like it."""

    def predict(self, *arguments: Any, **keywords: Any) -> Any: ...


type PolicySource = str | os.PathLike[str] | Run | Network | Predicts | Callable[..., Any]


class Loaded(NamedTuple):
    """A policy, and what the user says of how it was trained."""

    policy: Policy
    frame_stack: int | None = None
    rescale_actions: bool = False
    frame_normalizer: Any = None  # a VecNormalize that stood under the stack of frames
    inference_time: float = 0.0


def load_policy(
    source: PolicySource,
    normalizer: Normalizer = None,
    frame_stack: int | None = None,
    rescale_actions: bool = False,
    inference_time: float | None = None,
) -> Loaded:
    """From a folder, an SB3 model or zip, an ONNX file, an agent's name or class, or a callable."""
    if frame_stack is not None:
        checks.count("frame_stack", frame_stack, 1, 256)
    source = source.folder if isinstance(source, Run) else source
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = path.resolve().name if path else getattr(source, "__name__", type(source).__name__)
    frame_normalizer = None
    if hasattr(source, "predict") or (path and path.is_file() and path.suffix.lower() == ".zip"):
        policy, frame_normalizer = _load_sb3(name, path or source, normalizer)
    elif normalizer is not None:
        raise ValueError("Only an SB3 model takes a normalizer.")
    else:
        policy = _load(source, path)
    policy.name = name
    seconds = policy.inference_time if inference_time is None else inference_time
    seconds = checks.number("inference_time", seconds)
    return Loaded(policy, frame_stack, rescale_actions, frame_normalizer, seconds)


def _load(source: Any, path: Path | None) -> Policy:
    if isinstance(source, str) and source in AGENTS:
        return AgentPolicy(AGENTS[source])
    if isinstance(kind := getattr(source, "func", source), type) and issubclass(kind, Agent):
        return AgentPolicy(source)
    if isinstance(source, Network):
        return NetworkPolicy(source)
    if callable(source):
        return CallablePolicy(source)
    if path and (path / "export.json").is_file():
        manifest, setup = read_manifest(path / "export.json", "an export")
        policy = OnnxFilePolicy(path / "policy.onnx", setup)
        policy.inference_time = manifest.get("inference_time", 0.0)
        return policy
    if path and (path.is_dir() or path.name == "best.npz"):
        run = Run.open(path if path.is_dir() else path.parent)
        return NetworkPolicy(run.load(best=not path.is_dir())[1], run.setup)
    if path and path.is_file() and path.suffix.lower() == ".onnx":
        return OnnxFilePolicy(path)
    missing = " There is no such file." if path and not path.exists() else ""
    raise ValueError(
        f"Unknown policy {str(source)!r}.{missing} Valid: a run folder, an SB3 .zip, an .onnx "
        f"file, a callable, {', '.join(AGENTS)}."
    )


def _load_sb3(name: str, source: Any, given: Normalizer) -> tuple[Policy, Any]:
    """Also the statistics, if they are of single frames and the model takes a stack."""
    from holdstep.evaluation import sb3_policies

    path = source if isinstance(source, Path) else None
    model, facts = (
        sb3_policies.load_zip(path) if path else (source, getattr(source, "__dict__", {}))
    )
    normalizer = find_normalizer(name, facts, path, given)
    if not hasattr(model, "observation_space"):
        return CallablePolicy(Predicting(model, normalizer)), None
    layout = Layout.of_space(model.observation_space)
    of_frames = None
    if normalizer is not None and Layout.of_space(normalizer.observation_space).size != layout.size:
        of_frames = normalizer
        normalizer = None
    network = sb3_policies.network_of(getattr(model, "policy", model), normalizer)
    policy = (
        CallablePolicy(Predicting(model, normalizer)) if network is None else NetworkPolicy(network)
    )
    policy.layout = layout
    policy.action_space = model.action_space
    return policy, of_frames
