"""SB3's PPO, SAC and TD3 on the native VecEnv, with checkpoints that hold no pickle."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from holdstep.envs.sb3 import HoldstepVecEnv, make_sb3
from holdstep.evaluation.sb3_policies import network_of
from holdstep.physics.arrays import tree_map
from holdstep.signals.action_scale import ActionScale
from holdstep.storage.network import OBSERVATION_CLIP, Network
from holdstep.storage.runs import Run
from holdstep.tasks.layout import Layout
from holdstep.train.progress import Ended, Job, Progress
from holdstep.train.settings import PpoSettings, SacSettings, Settings, Td3Settings

_REPORT_STEPS = 1000  # between reports, for the algorithms that have no long rollout


def learn(job: Job) -> None:
    run, settings, env_seed, first, stored, *_ = job
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # small networks gain nothing from more, and the physics needs them
    model = _build(run, settings, first)
    model.env.seed(env_seed)
    if stored is not None:
        _restore(model, stored)
    try:
        with Progress(job, functools.partial(_snapshot, model)) as progress:
            reporter = _Reporter(progress, first, model.env.unwrapped)
            try:
                model.learn(settings.steps - first, callback=reporter, log_interval=None)
            except KeyboardInterrupt:
                progress.steps = first + model.num_timesteps
                raise
            if reporter.going:
                reporter.report()
    finally:
        model.env.close()
        torch.set_num_threads(threads)


def _build(run: Run, settings: Settings, first: int) -> Any:
    gamma = settings.gamma
    env = make_sb3(
        run.setup.env_id,
        settings.num_envs,
        backend=run.manifest["backend"],
        **run.setup.keywords,
    )
    normalised = VecNormalize(  # SAC fits its temperature to the rewards' own scale
        _ForLearning(env),
        norm_reward=not isinstance(settings, SacSettings),
        clip_obs=OBSERVATION_CLIP,
        gamma=gamma,
    )
    stretch = 1 - first / settings.steps  # SB3 counts what is left of this stretch alone
    common = {
        "gamma": gamma,
        "batch_size": settings.minibatch,
        "seed": run.manifest["seed"],
        "learning_rate": lambda left: settings.annealed_rate(1 - max(left, 0) * stretch),
    }
    # A fused Adam saves a Python loop over the weights, which is much of a small network's update.
    network = {"net_arch": list(settings.hidden), "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    model: Any
    if isinstance(settings, PpoSettings):
        model = sb3.PPO(
            "MlpPolicy",
            normalised,
            n_steps=settings.rollout,
            n_epochs=settings.epochs,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            ent_coef=settings.entropy_bonus,
            device="cpu",
            policy_kwargs=network | {"log_std_init": settings.log_std},
            **common,
        )
    else:
        assert isinstance(settings, SacSettings | Td3Settings)
        updates = max(1, round(settings.updates_per_step * settings.num_envs))
        common |= {
            "buffer_size": min(settings.buffer, settings.steps),
            "learning_starts": settings.warmup,
            "gradient_steps": updates,
            "n_steps": settings.return_steps,
            "tau": settings.tau,
            "policy_kwargs": network,
        }
        if isinstance(settings, SacSettings):
            temperature = f"auto_{settings.temperature}"
            model = sb3.SAC("MlpPolicy", normalised, ent_coef=temperature, **common)
        else:
            std = np.full(env.action_space.shape or (), settings.exploration)
            noise = NormalActionNoise(0 * std, std)
            model = sb3.TD3("MlpPolicy", normalised, action_noise=noise, **common)
    model.set_logger(Logger(None, []))  # SB3's default makes a folder
    return model


class _ForLearning(VecEnvWrapper):
    """Flat observations, and actions within -1 and 1 whatever a motor's units."""

    def __init__(self, env: HoldstepVecEnv) -> None:
        space: Any = env.action_space
        self._layout = Layout.of_space(env.observation_space)
        flat = gym.spaces.Box(-np.inf, np.inf, (self._layout.size,), np.float64)
        super().__init__(env, flat, gym.spaces.Box(-1, 1, space.shape))
        self.bounds = space.low.astype(float), space.high.astype(float)
        self._scale = ActionScale.of_bounds(*self.bounds)

    def reset(self) -> np.ndarray:
        return self._layout.join(np, self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self._scale(actions))

    def step_wait(self) -> VecEnvStepReturn:
        obs, reward, done, infos = self.venv.step_wait()
        for i in done.nonzero()[0] if self._layout.is_dict else ():
            last = tree_map(lambda part: part[None], infos[i]["terminal_observation"])
            infos[i]["terminal_observation"] = self._layout.join(np, last)[0]
        return self._layout.join(np, obs), reward, done, infos


class _Reporter(BaseCallback):
    """Reports between rollouts, when the weights are those of a finished update."""

    def __init__(self, progress: Progress, first: int, env: HoldstepVecEnv) -> None:
        super().__init__()
        self.progress = progress
        self.first = first
        self.going = True
        self._env = env
        self._terms = env.session.blueprint.signature.terms
        self._sums = np.zeros((env.num_envs, len(self._terms)))
        self._ended: list[list[float]] = []  # return, length, diverged, and each term's sum

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        if self._terms:
            self._sums += [[info[name] for name in self._terms] for info in infos]
        for i in self.locals["dones"].nonzero()[0]:
            episode = infos[i]["episode"]
            self._ended.append([episode["r"], episode["l"], infos[i]["diverged"], *self._sums[i]])
            self._sums[i] = 0
        return self.going

    def _on_rollout_start(self) -> None:
        if (
            self.going
            and self.first + self.model.num_timesteps >= self.progress.steps + _REPORT_STEPS
        ):
            self.report()

    def report(self) -> None:
        rows = np.reshape(self._ended, (-1, 3 + len(self._terms)))
        self._ended = []
        terms = rows[:, 3:].sum(axis=0) / max(len(rows), 1)
        ended = Ended(
            episodes=[(score, length) for score, length in rows[:, :2].tolist()],
            diverged=int(rows[:, 2].sum()),
            terms=dict(zip(self._terms, terms.tolist(), strict=True)),
        )
        self.going = self.progress.report(self.first + self.model.num_timesteps, ended)
        if self.progress.curriculum:
            self._env.set_curriculum(**self.progress.curriculum)


def _snapshot(model: Any) -> tuple[Network, dict[str, Any]]:
    arrays = {f"weights/{name}": value.cpu().numpy() for name, value in _tensors(model).items()}
    for name, optimizer in _optimizers(model).items():
        for index, moments in optimizer.state_dict()["state"].items():
            arrays |= {
                f"{name}/{index}/{key}": value.cpu().numpy() for key, value in moments.items()
            }
    for name in ("obs_rms", "ret_rms"):
        arrays |= {f"{name}/{key}": value for key, value in vars(getattr(model.env, name)).items()}
    network = network_of(model.policy, model.env)
    if network is None:
        raise ValueError("Training has diverged: the policy's weights are no longer finite.")
    return network.stretched(*model.env.bounds), arrays


def _tensors(model: Any) -> dict[str, Any]:
    temperature = getattr(model, "log_ent_coef", None)
    own = {} if temperature is None else {"log_ent_coef": temperature.detach()}
    return model.policy.state_dict() | own


def _optimizers(model: Any) -> dict[str, Any]:
    if isinstance(model, sb3.PPO):
        return {"adam": model.policy.optimizer}
    found = {"actor_adam": model.actor.optimizer, "critic_adam": model.critic.optimizer}
    return found | (
        {"entropy_adam": model.ent_coef_optimizer} if isinstance(model, sb3.SAC) else {}
    )


def _restore(model: Any, stored: dict[str, np.ndarray]) -> None:
    for name, tensor in _tensors(model).items():
        tensor.copy_(torch.as_tensor(stored[f"weights/{name}"]))
    for name, optimizer in _optimizers(model).items():
        state = optimizer.state_dict()
        for path, value in stored.items():
            if path.startswith(f"{name}/"):
                _, index, key = path.split("/")
                state["state"].setdefault(int(index), {})[key] = torch.as_tensor(value)
        optimizer.load_state_dict(state)
    for name in ("obs_rms", "ret_rms"):
        moments = getattr(model.env, name)
        vars(moments).update({key: stored[f"{name}/{key}"] for key in vars(moments)})
