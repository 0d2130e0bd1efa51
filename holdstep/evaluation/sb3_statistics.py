"""Finding the `VecNormalize` statistics that an SB3 model was trained behind.

A saved model does not say whether it had any. Its last observations and its step count tell.
"""

import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

# A VecNormalize or its file, False for none, or None to find out.
type Normalizer = str | os.PathLike[str] | Literal[False] | Any | None
_ADVICE = (
    "Give its own statistics with --normalizer FILE.pkl, or --normalizer false if it had none."
)


def find_normalizer(
    name: str, facts: Mapping[str, Any], path: Path | None, given: Normalizer
) -> Any:
    """`facts` are the model's attributes, and `path` is its zip. None if it needs no statistics."""
    if given is not None:
        return _load(Path(given)) if isinstance(given, str | os.PathLike) else given or None
    if (live := facts.get("_vec_normalize_env")) is not None:
        if live.norm_obs and 2 * _count(live) < facts["num_timesteps"] and _is_fresh(live):
            raise ValueError(f"{name} stands behind a new VecNormalize, not its own. {_ADVICE}")
        return live
    verdict = _was_normalised(facts)
    beside = [] if path is None or verdict is False else _files_beside(path)
    for file in beside:
        if _belongs(normalizer := _load(file), facts):
            return normalizer
    if beside:
        raise ValueError(
            f"{beside[0]} holds the statistics of another run than {name}, or of another point in "
            f"its training. {_ADVICE}"
        )
    if verdict:
        raise ValueError(f"{name} was trained behind VecNormalize. {_ADVICE}")
    return None


def _load(path: Path) -> Any:
    try:
        normalizer = pickle.loads(path.read_bytes())
        normalizer.normalize_obs  # noqa: B018
    except (pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise ValueError(f"{path} is not a file saved by VecNormalize ({error}).") from None
    return normalizer


def _files_beside(path: Path) -> list[Path]:
    """As CheckpointCallback, the RL Zoo and most scripts name them."""
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    names = [f"{checkpoint}.pkl"] * (checkpoint != path.stem)
    names += [f"{path.stem}/vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl"]
    return [path.parent / name for name in names if (path.parent / name).is_file()]


def _flat(obs: Any) -> np.ndarray:
    parts = obs.values() if isinstance(obs, dict) else [obs]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


def _count(normalizer: Any) -> float:
    moments = normalizer.obs_rms
    return (next(iter(moments.values())) if isinstance(moments, dict) else moments).count


def _is_fresh(normalizer: Any) -> bool:
    return _count(normalizer) < 1 + 4 * normalizer.num_envs


def _belongs(normalizer: Any, facts: Mapping[str, Any]) -> bool:
    """Whether the statistics have seen about the steps that the model has, or the same last one."""
    steps = facts["num_timesteps"]
    if (
        not normalizer.norm_obs
        or abs(_count(normalizer) - steps) <= 0.02 * steps + 3 * facts["n_envs"]
    ):
        return True
    last = facts.get("_last_obs")
    shown = _flat(normalizer.normalize_obs(normalizer.old_obs))
    return last is not None and np.array_equal(shown, _flat(last)[:, -shown.shape[1] :])


def _was_normalised(facts: Mapping[str, Any]) -> bool | None:
    """None where the model leaves it open."""
    original = facts.get("_last_original_obs")
    if original is None:
        return False if facts.get("num_timesteps") else None
    if "buffer_size" not in facts:  # an on-policy learner keeps that behind VecNormalize only
        return True
    # An off-policy learner with no VecNormalize keeps the observation before the last one there.
    if facts.get("_last_obs") is None:
        return None
    space = facts["observation_space"]
    last = _flat(facts["_last_obs"])
    raw = _flat(original)
    if raw.shape != last.shape or raw.dtype != last.dtype:  # VecNormalize returns float32
        return True
    if raw.dtype != np.float32 or np.array_equal(raw, last):
        return False
    if isinstance(space, gym.spaces.Box) and not all(map(space.contains, facts["_last_obs"])):
        return all(map(space.contains, original)) or None
    return _is_no_next_step(raw, last, facts) or None


def _is_no_next_step(raw: np.ndarray, last: np.ndarray, facts: Mapping[str, Any]) -> bool:
    """Whether `last` is too far from `raw` to follow it, though no episode has just ended."""
    lengths = [episode["l"] for episode in facts.get("ep_info_buffer") or ()]
    steps = facts["num_timesteps"] // facts["n_envs"]
    if len(set(lengths)) == 1:
        may_have_ended = steps % lengths[0] == 0
    else:
        may_have_ended = bool(lengths) and sum(lengths) == facts["num_timesteps"]
    unknown = len(lengths) < facts.get("_episode_num", 0) and len(set(lengths)) != 1
    far = np.median(abs(last - raw) / (abs(last) + abs(raw) + 1e-9)) > 0.5
    return bool(far) and not (may_have_ended or unknown)
