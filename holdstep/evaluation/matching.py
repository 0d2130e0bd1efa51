"""The one place that puts a policy and an env together, and checks that they belong together."""

from typing import Any

import gymnasium as gym
import numpy as np

from holdstep.envs.registration import full_id
from holdstep.evaluation.adapters import Rescaled, Scheduled, Stacked
from holdstep.evaluation.factories import EnvSource, FactorySetup, as_factory
from holdstep.evaluation.loading import Loaded
from holdstep.evaluation.policies import AgentPolicy, Policy
from holdstep.signals.camera import split_cameras
from holdstep.storage.records import check_record
from holdstep.storage.setups import EnvSetup
from holdstep.tasks.layout import Layout

_RECORDED_HOOKS = {"observe", "init_memory", "update_memory"}


def setup_for(policy: Policy, env: EnvSource | None, keywords: dict[str, Any]) -> EnvSetup:
    """The policy's own env with these changes, unless `env` is another."""
    own = policy.setup
    keywords = split_cameras(keywords)
    if env is not None and (factory := as_factory(env)):
        return FactorySetup.of(factory, keywords)
    if own is None or (env is not None and full_id(str(env)) != full_id(own.env_id)):
        if env is None:
            raise ValueError(
                f"{policy.name} does not say which env it is for. Give one, as in --env "
                "holdstep/Hopper-v0."
            )
        return EnvSetup(str(env), keywords)
    if not _RECORDED_HOOKS & keywords.keys():
        check_record(own.blueprint(), own.record, policy.name)
    return own.changed(**keywords)


def match(loaded: Loaded, setup: EnvSetup, spaces: tuple[gym.Space[Any], gym.Space[Any]]) -> Policy:
    """The policy as it acts on an env of these spaces, or an error that names what differs."""
    policy = loaded.policy
    layout = Layout.of_space(spaces[0])
    matched = _stacked(loaded, layout)
    layout = matched.layout_of(layout) if isinstance(matched, Stacked) else layout
    policy.prepare(layout)
    _check_observation(policy, setup.env_id, layout)
    return _rescaled(matched, loaded, setup, spaces[1])


def scheduled(matched: Policy, loaded: Loaded, actions: gym.Space[Any]) -> Policy:
    """So that its chunks are played, and its inference time passes."""
    is_vector = isinstance(actions, gym.spaces.Box) and len(actions.shape) == 1
    inner = matched.policy if isinstance(matched, Rescaled) else matched
    if loaded.inference_time:
        if not is_vector:
            raise ValueError(f"inference_time needs actions that are vectors, not {actions}.")
        if isinstance(inner, AgentPolicy | Stacked):
            raise ValueError(
                "A planner or a stack of frames must see every tick, so it takes no "
                "inference_time. Use action_delay, or the keyword history."
            )
    return Scheduled(matched, loaded.inference_time) if is_vector else matched


def _stacked(loaded: Loaded, frame: Layout) -> Policy:
    policy = loaded.policy
    own = policy.layout.shapes if policy.layout else {}
    depths = {shape[0] if shape[1:] == frame.shapes.get(name) else 0 for name, shape in own.items()}
    frames = loaded.frame_stack
    # A new first axis can be nothing but a stack. A longer last one could be anything.
    if new_axis := len(depths) == 1 and 0 not in depths:
        frames = frames or depths.pop()
    each = loaded.frame_normalizer
    if each is not None and (
        frames is None or Layout.of_space(each.observation_space).size != frame.size
    ):
        raise ValueError(
            f"{policy.name} and its normalizer are for observations of different sizes. If it was "
            "trained on a stack of frames, give their number as --frame-stack."
        )
    return (
        policy if frames is None else Stacked(policy, frames, new_axis, each and each.normalize_obs)
    )


def _check_observation(policy: Policy, env_id: str, layout: Layout) -> None:
    size = policy.layout.size if policy.layout else policy.sizes[0]
    if size is not None and size != layout.size:
        hint = " It observes (qpos, qvel, act) unless you give observe." * ("Custom" in env_id)
        if size % layout.size == 0:
            hint += f" For a stack of frames, give --frame-stack {size // layout.size}."
        raise ValueError(
            f"{policy.name} takes {size} observations, and {env_id} has {layout.size}.{hint}"
        )
    own = policy.layout
    if own is None or not (own.is_dict or layout.is_dict):
        return
    # SB3 puts a picture's channels first, and does so for the pictures that it is given too.
    turned = {
        k: (s[2], *s[:2]) if len(s) == 3 and s[2] == 3 else s for k, s in layout.shapes.items()
    }
    if own.shapes not in (layout.shapes, turned):
        raise ValueError(
            f"{policy.name} takes the observation {_parts(own)}, and {env_id} has {_parts(layout)}."
        )


def _parts(layout: Layout) -> object:
    return layout.shapes if layout.is_dict else layout.shapes[None]


def _rescaled(matched: Policy, loaded: Loaded, setup: EnvSetup, actual: gym.Space[Any]) -> Policy:
    policy = loaded.policy
    trained = policy.action_space
    if not isinstance(actual, gym.spaces.Box) or not isinstance(trained, gym.spaces.Box | None):
        if trained not in (None, actual):
            raise ValueError(f"{policy.name} acts in {trained}, and {setup.env_id} in {actual}.")
        return matched
    size = policy.sizes[1] if trained is None else trained.low.size
    if size not in (None, actual.low.size):
        raise ValueError(
            f"{policy.name} gives {size} actions, and {setup.env_id} has {actual.low.size}."
        )
    if loaded.rescale_actions:
        trained = trained or gym.spaces.Box(-1, 1, actual.shape)
        if not (trained.is_bounded() and actual.is_bounded()):
            raise ValueError("rescale_actions needs bounds on every action.")
        return Rescaled(matched, trained, actual)
    # In a run's own task an action keeps its meaning, whatever limits another model puts on it.
    if trained is None or (policy.setup is not None and policy.setup.env_id == setup.env_id):
        return matched
    differs = (
        ~np.isclose([trained.low, trained.high], [actual.low, actual.high]).all(axis=0).ravel()
    )
    if differs.any():
        k = differs.argmax()
        raise ValueError(
            f"{policy.name} was trained on a range of {trained.low.flat[k]:g} to "
            f"{trained.high.flat[k]:g} for action {k}, and {setup.env_id} has "
            f"{actual.low.flat[k]:g} to {actual.high.flat[k]:g}. If its actions were rescaled to "
            "the env's, as by RescaleAction, give --rescale-actions. If they are in the env's own "
            "units, give the env the same range."
        )
    return matched
