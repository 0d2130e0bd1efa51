"""`evaluate`: paired, headless episodes of any policy."""

import contextlib
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from holdstep import checks
from holdstep.envs.registration import full_id
from holdstep.estimators.registry import estimator_name
from holdstep.evaluation.episodes import Episodes, open_episodes
from holdstep.evaluation.policies import Policy, load_policy
from holdstep.evaluation.report import Report
from holdstep.storage.setups import EnvSetup

MOST_EPISODES = 1_000_000
_BATCH = 256
_FRAMES_PER_SECOND = 50


def evaluate(
    policy: Any,
    env: str | None = None,
    episodes: int = 64,
    seed: int = 0,
    *,
    num_envs: int | None = None,
    options: dict[str, Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    normalizer: str | os.PathLike[str] | None = None,
    **env_keywords: Any,
) -> Report:
    """Run `episodes`, of which number k is the env seeded `seed + k`.

    A run folder brings its own env, which `env_keywords` then change. `num_envs` is how many run
    at once, which changes no result. `options` go to each reset, and `video` films the first.
    """
    policy = load_policy(policy, normalizer)
    return run_episodes(
        policy, setup_for(policy, env, env_keywords), episodes, seed, num_envs, options, video
    )


def setup_for(policy: Policy, env: str | None, keywords: dict[str, Any]) -> EnvSetup:
    """The policy's own env with these changes, unless `env` names another."""
    own = policy.setup
    if own is None or (env is not None and full_id(env) != full_id(own.env_id)):
        if env is None:
            raise ValueError(
                f"{policy.name} does not say which env it is for. Give one, as in --env "
                "holdstep/Hopper-v0."
            )
        return EnvSetup(env, keywords)
    # Late or partial sensors imply their own estimator, unless the policy came with a real one.
    if "sensors" in keywords and estimator_name(own.keywords["estimator"]) in ("direct", "truth"):
        keywords = {"estimator": None} | keywords
    return own.with_keywords(**keywords)


def check_sizes(policy: Policy, env_id: str, spaces: tuple[gym.Space[Any], gym.Space[Any]]) -> None:
    for what, size, space in zip(
        ("takes {} observations", "gives {} actions"), policy.sizes, spaces, strict=True
    ):
        if size is not None and (size,) != space.shape:
            custom = "Custom" in env_id and space is spaces[0]
            hint = " It observes (qpos, qvel, act) unless you give observe." * custom
            raise ValueError(
                f"{policy.name} {what.format(size)}, and {env_id} has "
                f"{int(np.prod(space.shape or ()))}.{hint}"
            )


def run_episodes(
    policy: Policy,
    setup: EnvSetup,
    count: int,
    seed: int,
    num_envs: int | None = None,
    options: dict[str, Any] | None = None,
    video: str | os.PathLike[str] | None = None,
) -> Report:
    count, seed = checks.count("episodes", count, 1, MOST_EPISODES), checks.count("seed", seed, 0)
    for name, value in (options or {}).items():
        if np.ndim(value) > 1:
            raise ValueError(
                f"The option {name!r} goes to every episode, so it must be one row, not "
                f"{np.shape(value)}."
            )
    most = min(
        count,
        checks.count("num_envs", _BATCH if num_envs is None else num_envs),
        policy.width or count,
    )
    with contextlib.ExitStack() as stack:
        episodes = stack.enter_context(
            contextlib.closing(open_episodes(setup, most, video is not None))
        )
        check_sizes(policy, setup.env_id, episodes.spaces)
        film = (
            None
            if video is None
            else stack.enter_context(contextlib.closing(_Film(Path(video), episodes.dt)))
        )
        parts, first = [], 0
        while first < count:
            size = min(
                most, count - first, policy.width - first % policy.width if policy.width else most
            )
            episodes.start(seed + first, size, options)
            policy.begin(episodes, first)
            parts.append(_finish(policy, episodes, None if first else film))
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


def _finish(policy: Policy, episodes: Episodes, film: "_Film | None") -> tuple[np.ndarray, ...]:
    n = len(episodes.obs)
    returns, lengths, successes = np.zeros(n), np.zeros(n, int), np.full(n, np.nan)
    diverged, squares, running = np.zeros(n, bool), np.zeros((n, len(episodes.names))), np.arange(n)
    while len(running):
        if film and running[0] == 0:
            film.tick(episodes)
        stepped = episodes.step(policy.act(episodes))
        returns[running] += stepped.reward
        lengths[running] += 1
        squares[running] += stepped.error**2
        diverged[running] = stepped.diverged
        if stepped.success is not None:
            successes[running] = stepped.success
        if stepped.done.any():
            running = running[~stepped.done]
            episodes.keep(~stepped.done)
            policy.keep(~stepped.done)
    return returns, lengths, successes, diverged, squares


class _Film:
    """A video in real time."""

    def __init__(self, path: Path, dt: float) -> None:
        checks.choose("video format", path.suffix.lower(), [".mp4", ".mov", ".mkv"])
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._every = path, max(1, round(1 / (_FRAMES_PER_SECOND * dt)))
        self._rate, self._ticks = 1 / (self._every * dt), 0
        self._writer: Any = None

    def tick(self, episodes: Episodes) -> None:
        if self._ticks % self._every == 0:
            frame = np.ascontiguousarray(episodes.picture())
            if self._writer is None:
                import imageio_ffmpeg

                self._writer = imageio_ffmpeg.write_frames(
                    str(self._path),
                    frame.shape[1::-1],
                    fps=self._rate,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                )
                self._writer.send(None)
            self._writer.send(frame)
        self._ticks += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
