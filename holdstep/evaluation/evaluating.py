"""`evaluate`: paired, headless episodes of any policy."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from holdstep import checks
from holdstep.evaluation.episodes import Episodes
from holdstep.evaluation.factories import EnvSource
from holdstep.evaluation.film import Film
from holdstep.evaluation.gym_episodes import open_episodes
from holdstep.evaluation.loading import Loaded, PolicySource, load_policy
from holdstep.evaluation.matching import match, scheduled, setup_for
from holdstep.evaluation.policies import Policy
from holdstep.evaluation.report import Report
from holdstep.evaluation.sb3_statistics import Normalizer
from holdstep.storage.setups import EnvSetup

MOST_EPISODES = 1_000_000
_BATCH = 256
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


def evaluate(
    policy: PolicySource,
    env: EnvSource | None = None,
    episodes: int = 64,
    seed: int = 0,
    *,
    num_envs: int | None = None,
    options: dict[str, Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    normalizer: Normalizer = None,
    frame_stack: int | None = None,
    rescale_actions: bool = False,
    inference_time: float | None = None,
    **env_keywords: Any,
) -> Report:
    """Run `episodes`, of which number k is the env seeded `seed + k`.

    `env` is an id, or a function that makes one env. A run folder or an export brings its own,
    which `env_keywords` then change. `num_envs` is how many run at once, which changes no result.
    `options` go to each reset, and `video` films the first episode. `normalizer`, `frame_stack` and
    `rescale_actions` say what the policy was trained behind: VecNormalize, VecFrameStack and
    RescaleAction. `inference_time` is the seconds that the policy takes for an action or a chunk.
    """
    loaded = load_policy(policy, normalizer, frame_stack, rescale_actions, inference_time)
    setup = setup_for(loaded.policy, env, env_keywords)
    return run_episodes(loaded, setup, episodes, seed, num_envs, options, video)


def run_episodes(
    loaded: Loaded,
    setup: EnvSetup,
    count: int,
    seed: int,
    num_envs: int | None = None,
    options: dict[str, Any] | None = None,
    video: str | os.PathLike[str] | None = None,
) -> Report:
    count = checks.count("episodes", count, 1, MOST_EPISODES)
    seed = checks.count("seed", seed, 0)
    for name, value in (options or {}).items():
        if np.ndim(value) > 1:
            raise ValueError(
                f"The option {name!r} goes to every episode, so it must be one row, not "
                f"{np.shape(value)}."
            )
    most = min(
        count,
        checks.count("num_envs", _BATCH if num_envs is None else num_envs),
        loaded.policy.width or count,
    )
    with contextlib.ExitStack() as stack:
        episodes = stack.enter_context(
            contextlib.closing(open_episodes(setup, most, video is not None))
        )
        policy = scheduled(match(loaded, setup, episodes.spaces), loaded, episodes.spaces[1])
        bar = stack.enter_context(
            tqdm(
                desc="evaluate",
                total=count * episodes.longest,
                bar_format=_BAR,
                leave=False,
                disable=None,
            )
        )
        film = (
            None
            if video is None
            else stack.enter_context(contextlib.closing(Film(Path(video), episodes.dt)))
        )
        parts = []
        first = 0
        while first < count:
            size = min(
                most, count - first, policy.width - first % policy.width if policy.width else most
            )
            episodes.start(seed + first, size, options)
            policy.begin(episodes, first)
            parts.append(_finish(policy, episodes, None if first else film, bar.update))
            first += size
    returns, lengths, successes, diverged, squares = (
        np.concatenate(part) for part in zip(*parts, strict=True)
    )
    errors = dict(
        zip(episodes.names, np.sqrt(squares.sum(axis=0) / lengths.sum()).tolist(), strict=True)
    )
    return Report(
        returns, lengths, None if np.isnan(successes).all() else successes == 1, diverged, errors
    )


def _finish(
    policy: Policy, episodes: Episodes, film: Film | None, advance: Callable[[int], object]
) -> tuple[np.ndarray, ...]:
    n = episodes.running
    returns = np.zeros(n)
    lengths = np.zeros(n, int)
    successes = np.full(n, np.nan)
    diverged = np.zeros(n, bool)
    squares = np.zeros((n, len(episodes.names)))
    running = np.arange(n)
    while len(running):
        if film and running[0] == 0:
            film.tick(episodes)
        stepped = episodes.step(policy.act(episodes.obs, episodes))
        returns[running] += stepped.reward
        lengths[running] += 1
        squares[running] += stepped.error**2
        diverged[running] = stepped.diverged
        if stepped.success is not None:
            successes[running] = stepped.success
        advance(len(running) + int((episodes.longest - lengths[running[stepped.done]]).sum()))
        if stepped.done.any():
            running = running[~stepped.done]
            episodes.keep(~stepped.done)
            policy.keep(~stepped.done)
    return returns, lengths, successes, diverged, squares
