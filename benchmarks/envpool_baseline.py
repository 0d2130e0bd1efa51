"""SB3's PPO on EnvPool with holdstep's settings, until a return is reached.

It takes the arguments of `zoo_baseline`, and prints the same line, but in seconds on the clock.
"""

import json
import sys
import time
from typing import Any

import envpool
import numpy as np
import psutil
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from benchmarks.zoo_baseline import StopAtReturn
from holdstep.train.settings import settings_for


class Pool(VecEnv):
    """EnvPool's batch with SB3's interface. It resets ended envs at once."""

    def __init__(self, task: str, num_envs: int, seed: int) -> None:
        self.envs = envpool.make_gymnasium(f"{task}-v5", num_envs=num_envs, seed=seed)
        super().__init__(num_envs, self.envs.observation_space, self.envs.action_space)

    def reset(self) -> np.ndarray:
        return self.envs.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, _ = self.envs.step(self.actions)
        infos = [{"TimeLimit.truncated": cut} for cut in truncated & ~terminated]
        (ended,) = (terminated | truncated).nonzero()
        for i in ended:
            infos[i]["terminal_observation"] = obs[i].copy()
        if len(ended):
            obs[ended] = self.envs.reset(ended.astype(np.int32))[0]
        return obs, reward, terminated | truncated, infos

    def _nothing(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    close = get_attr = set_attr = env_method = env_is_wrapped = _nothing


def main(task: str, target: float, seed: int, budget: float) -> None:
    torch.set_num_threads(1)
    own: Any = settings_for("ppo", task, {})
    model = PPO(
        "MlpPolicy",
        VecNormalize(VecMonitor(Pool(task, own.num_envs, seed)), gamma=own.gamma),
        learning_rate=lambda left: own.annealed_rate(1 - left),
        n_steps=own.rollout,
        batch_size=own.minibatch,
        n_epochs=own.epochs,
        gamma=own.gamma,
        gae_lambda=own.gae_lambda,
        policy_kwargs={"net_arch": list(own.hidden), "log_std_init": own.log_std},
        seed=seed,
    )
    stop = StopAtReturn(target, budget)
    model.learn(own.steps, callback=stop)
    seconds = time.time() - psutil.Process().create_time()
    print(json.dumps(dict(task=task, seed=seed, best=stop.best, seconds=seconds)))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
