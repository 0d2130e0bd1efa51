"""Users' models of SB3, sb3-contrib and SBX. A zip is a pickle: load only what you trust."""

import dataclasses
import importlib.util
import inspect
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from holdstep.checks import resolve
from holdstep.storage.network import Network
from holdstep.tasks.layout import Layout

_ACTIVATIONS = {torch.nn.Tanh: "tanh", torch.nn.ReLU: "relu"}
_PACKAGES = {"sb3_contrib": "sb3-contrib", "sbx": "sbx-rl"}
# Schedules are pickled code, which differs between Pythons, and acting needs none.
_UNUSED = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": 0.1, "buffer_size": 1}


def load_zip(path: Path) -> tuple[Any, Mapping[str, Any]]:
    """What has `predict` in a saved model, and the model's attributes."""
    try:
        with zipfile.ZipFile(path) as archive:
            module = json.loads(archive.read("data"))["policy_class"]["__module__"]
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a model saved by Stable-Baselines3 ({error}).") from None
    package, family = [*module.split("."), ""][:2]
    if package in _PACKAGES and importlib.util.find_spec(package) is None:
        raise ValueError(f"{path} holds a policy from {module}. Install {_PACKAGES[package]}.")
    if package == "sbx":
        kind = resolve(f"sbx:{'CrossQ' if family == 'crossq' else family.upper()}")
        model = kind.load(path, custom_objects=_UNUSED)
        return model, vars(model)
    try:
        facts, weights, _ = load_from_zip_file(path, device="cpu", custom_objects=_UNUSED)
    except ImportError as error:
        raise ValueError(f"{path} needs a module that is missing: {error}.") from None
    assert facts is not None
    # The policy alone, since a learner may ask for an env, as HER's does.
    arguments = {
        name: facts.get(name)
        for name in ("observation_space", "action_space", "lr_schedule", "use_sde")
    }
    taken = inspect.signature(facts["policy_class"]).parameters
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    arguments = {k: v for k, v in arguments.items() if k in taken or (is_open and v)}
    policy = facts["policy_class"](**arguments | facts["policy_kwargs"])
    policy.load_state_dict(weights["policy"])
    return policy, facts


def network_of(policy: Any, normalizer: Any) -> Network | None:
    """The deterministic actor, if it is a plain perceptron of tanh or ReLU with Box actions."""
    modules = _actor_modules(policy)
    output_clip = np.inf
    if modules and isinstance(modules[-1], torch.nn.Hardtanh):  # gSDE's
        output_clip = modules.pop().max_val
    kinds = {type(module) for module in modules} - {torch.nn.Linear}
    if not modules or len(kinds) > 1 or not kinds <= set(_ACTIVATIONS):
        return None
    space = policy.action_space
    layout = Layout.of_space(policy.observation_space)
    layers = tuple(
        (_array(module.weight).T, _array(module.bias))
        for module in modules
        if isinstance(module, torch.nn.Linear)
    )
    size = layout.size
    if not isinstance(space, gym.spaces.Box) or len(layers[0][0]) != size:
        return None
    network = Network(
        layers=layers,
        activation=_ACTIVATIONS[kinds.pop()] if kinds else "tanh",
        squashed=bool(policy.squash_output),
        mean=np.zeros(size),
        std=np.ones(size),
        clip=np.inf,
        low=space.low.astype(float),
        high=space.high.astype(float),
        output_clip=output_clip,
    )
    return _behind(network, normalizer, layout) if _acts_alike(network, policy, layout) else None


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def _actor_modules(policy: Any) -> list[Any]:
    if not isinstance(policy, torch.nn.Module):
        return []
    if hasattr(policy, "mlp_extractor"):
        return [*getattr(policy.mlp_extractor, "policy_net", [None]), policy.action_net]
    actor: Any = getattr(policy, "actor", None)
    if hasattr(actor, "latent_pi"):  # SAC and TQC
        head = list(actor.mu) if isinstance(actor.mu, torch.nn.Sequential) else [actor.mu]
        return [*actor.latent_pi, *head]
    return list(actor.mu)[:-1] if hasattr(actor, "mu") else []  # TD3's ends with its tanh


def _acts_alike(network: Network, policy: Any, layout: Layout) -> bool:
    """A subclass, a feature extractor or a memory may do more than the layers show."""
    obs = np.random.default_rng(0).normal(size=(8, layout.size)) * np.geomspace(0.1, 3, 8)[:, None]
    training = policy.training
    expected = policy.predict(layout.split(obs), deterministic=True)[0]
    policy.set_training_mode(training)
    scale = np.minimum(network.high - network.low, 1 + abs(expected))
    return bool((abs(network(obs) - expected) <= 1e-3 * scale).all())


def _behind(network: Network, normalizer: Any, layout: Layout) -> Network:
    if normalizer is None or not normalizer.norm_obs:
        return network
    mean = network.mean.copy()
    std = network.std.copy()
    clip = np.full(layout.size, np.inf)
    parts = normalizer.obs_rms if layout.is_dict else {None: normalizer.obs_rms}
    for name, moments in parts.items():
        mean[layout.columns[name]] = moments.mean.ravel()
        std[layout.columns[name]] = np.sqrt(moments.var.ravel() + normalizer.epsilon)
        clip[layout.columns[name]] = normalizer.clip_obs
    return dataclasses.replace(
        network, mean=mean, std=std, clip=clip[0] if len(set(clip)) == 1 else clip
    )
