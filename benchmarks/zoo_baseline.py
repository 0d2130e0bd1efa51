"""SB3's PPO on a Gymnasium task with RL Baselines3 Zoo's settings, until a return is reached.

`python -m benchmarks.zoo_baseline Hopper 2000 0 400` prints one JSON line, for seed 0 and at most
400 s. The settings are those of `hyperparams/ppo.yml` in DLR-RM/rl-baselines3-zoo (MIT).
"""

import json
import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

SETTINGS = {
    "Hopper": dict(
        batch_size=32, gamma=0.999, learning_rate=9.80828e-05, ent_coef=0.00229519, clip_range=0.2,
        n_epochs=5, gae_lambda=0.99, max_grad_norm=0.7, vf_coef=0.835671,
    ),
    "HalfCheetah": dict(
        batch_size=64, gamma=0.98, learning_rate=2.0633e-05, ent_coef=0.000401762, clip_range=0.1,
        n_epochs=20, gae_lambda=0.92, max_grad_norm=0.8, vf_coef=0.58096,
    ),
}  # fmt: skip
NETWORK = dict(
    log_std_init=-2,
    ortho_init=False,
    activation_fn=torch.nn.ReLU,
    net_arch=dict(pi=[256, 256], vf=[256, 256]),
)
BUDGET_STEPS = 1_000_000
EPISODES = 20


class StopAtReturn(BaseCallback):
    """Stops once the last `EPISODES` training episodes average the target, or time is up."""

    def __init__(self, target: float, budget: float) -> None:
        super().__init__()
        self.target = target
        self.budget = budget
        self.best = -np.inf

    def _on_rollout_end(self) -> None:
        recent = [episode["r"] for episode in self.model.ep_info_buffer][-EPISODES:]
        if len(recent) == EPISODES:
            self.best = max(self.best, float(np.mean(recent)))

    def _on_step(self) -> bool:
        return self.best < self.target and time.process_time() < self.budget


def main(task: str, target: float, seed: int, budget: float) -> None:
    torch.set_num_threads(1)
    settings = SETTINGS[task]
    env = VecNormalize(make_vec_env(f"{task}-v5", seed=seed), gamma=settings["gamma"])
    model = PPO("MlpPolicy", env, n_steps=512, policy_kwargs=NETWORK, seed=seed, **settings)
    stop = StopAtReturn(target, budget)
    model.learn(BUDGET_STEPS, callback=stop)
    # One thread that never waits: its CPU time is a lower bound of its wall time.
    result = dict(steps=model.num_timesteps, best=stop.best, seconds=time.process_time())
    print(json.dumps(dict(task=task, seed=seed, **result)))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
