"""Users' own SB3 models as policies. Loading a zip unpickles it, so load only files you trust."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from holdstep.storage.network import Network

_ACTIVATIONS = {torch.nn.Tanh: "tanh", torch.nn.ReLU: "relu"}
_BY_POLICY_MODULE = {"common": sb3.PPO, "sac": sb3.SAC, "td3": sb3.TD3, "dqn": sb3.DQN}


def load_zip(path: Path, normalizer: Path | None) -> tuple[Any, Any]:
    """The model, and the `VecNormalize` that it was trained behind, if any."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        module = data["policy_class"]["__module__"]
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a model saved by Stable-Baselines3 ({error}).") from None
    package, family = [*module.split("."), ""][:2]
    if package != "stable_baselines3" or family not in _BY_POLICY_MODULE:
        raise ValueError(
            f"{path} holds a policy from {module}. Load it in Python, and pass the model itself."
        )
    # Schedules are pickled code, which differs between Pythons, and acting needs none.
    unused = {
        "learning_rate": 0.0,
        "lr_schedule": lambda _: 0.0,
        "clip_range": 0.1,
        "buffer_size": 1,
    }
    model = _BY_POLICY_MODULE[family].load(path, device="cpu", custom_objects=unused)  # type: ignore[attr-defined]
    if normalizer is None and data.get("_last_original_obs") is not None:
        normalizer = next(
            filter(
                Path.is_file,
                [path.with_name("vecnormalize.pkl"), path.with_suffix("") / "vecnormalize.pkl"],
            ),
            None,
        )
        if normalizer is None:
            raise ValueError(
                f"{path} was trained behind VecNormalize. Give its saved statistics with "
                "--normalizer FILE.pkl."
            )
    return model, None if normalizer is None else load_normalizer(normalizer)


def load_normalizer(path: Path) -> Any:
    try:
        normalizer = pickle.loads(path.read_bytes())
        normalizer.normalize_obs  # noqa: B018
    except (pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise ValueError(f"{path} is not a file saved by VecNormalize ({error}).") from None
    return normalizer


def network_of(model: Any, normalizer: Any) -> Network:
    """The deterministic actor of an `MlpPolicy`. Raises ValueError for any other policy."""
    policy, space = model.policy, model.action_space
    modules: list[Any] = []
    if type(policy) is ActorCriticPolicy:
        actor, modules = policy, [*policy.mlp_extractor.policy_net, policy.action_net]
    elif isinstance(model, sb3.SAC | sb3.TD3):
        actor = model.actor
        modules = (
            list(actor.mu)[:-1] if isinstance(model, sb3.TD3) else [*actor.latent_pi, actor.mu]
        )
    kinds = {type(module) for module in modules} - {torch.nn.Linear}
    plain = (
        modules
        and type(actor.features_extractor) is FlattenExtractor
        and len(kinds) <= 1
        and kinds <= set(_ACTIVATIONS)
    )
    if not (
        plain and isinstance(space, gym.spaces.Box) and len(model.observation_space.shape) == 1
    ):
        raise ValueError(
            "Only an MlpPolicy of PPO, A2C, SAC, TD3 or DDPG, with tanh or ReLU and Box spaces, "
            "can be exported."
        )
    layers = tuple(
        (
            module.weight.detach().cpu().double().numpy().T,
            module.bias.detach().cpu().double().numpy(),
        )
        for module in modules
        if isinstance(module, torch.nn.Linear)
    )
    size = len(layers[0][0])
    mean, std, clip = np.zeros(size), np.ones(size), np.inf
    if normalizer is not None and normalizer.norm_obs:
        mean, std, clip = (
            normalizer.obs_rms.mean.copy(),
            np.sqrt(normalizer.obs_rms.var + normalizer.epsilon),
            normalizer.clip_obs,
        )
    activation = _ACTIVATIONS[kinds.pop()] if kinds else "tanh"
    return Network(
        layers,
        activation,
        bool(policy.squash_output),
        mean,
        std,
        clip,
        space.low.astype(float),
        space.high.astype(float),
    )
