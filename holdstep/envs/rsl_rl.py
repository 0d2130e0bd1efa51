"""`make_rsl_rl`: a batch of envs for RSL-RL's runners."""

from typing import Any

import numpy as np
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from holdstep import checks
from holdstep.envs.base import EnvBase
from holdstep.envs.registration import registered_keywords
from holdstep.envs.session import Session
from holdstep.loop.config import Config
from holdstep.loop.plain import for_spec
from holdstep.loop.state import Outputs
from holdstep.physics.arrays import Array


def make_rsl_rl(
    env_id: str, num_envs: int, seed: int | None = None, device: str = "cpu", **keywords: Any
) -> HoldstepRslEnv:
    """`num_envs` envs as RSL-RL's `VecEnv`, with tensors on `device`.

    The group "policy" is the flat observation, and "privileged" is what ideal sensors would give.
    It takes the keywords of `gym.make`.
    """
    config = Config.from_keywords(**(registered_keywords(env_id) | keywords))
    if config.cameras:
        raise ValueError("make_rsl_rl takes no Camera. Use make_sb3.")
    described = {"id": env_id} | {name: for_spec(value) for name, value in keywords.items()}
    return HoldstepRslEnv(Session(config, num_envs), seed, device, described)


class HoldstepRslEnv(EnvBase, VecEnv):
    """Make it with `make_rsl_rl`. An episode also ends when `episode_length_buf` says so."""

    def __init__(
        self, session: Session, seed: int | None, device: str, cfg: dict[str, Any]
    ) -> None:
        self.session = session
        self.device = device
        self.cfg = cfg
        self.num_envs = session.num_envs
        (self.num_actions,) = session.spaces()[1].shape
        self.max_episode_length = session.blueprint.horizon
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=device)
        self._obs = self._groups(session.reset(seed))

    def _tensor(self, array: Array) -> torch.Tensor:
        kind = torch.bool if array.dtype == bool else torch.float32
        return torch.tensor(array, dtype=kind, device=self.device)

    def _groups(self, outputs: Outputs) -> TensorDict:
        groups = {"policy": self._tensor(outputs.obs), "privileged": self._tensor(outputs.true_obs)}
        return TensorDict(groups, [self.num_envs], self.device)

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, Any, Any, dict[str, Any]]:
        shape = self.num_envs, self.num_actions
        outputs, outcome, _ = self.session.step(
            checks.action(actions.detach().cpu().numpy(), shape)
        )
        lengths = self.episode_length_buf + 1
        is_over = outcome.truncated | (lengths >= self.max_episode_length).cpu().numpy()
        done = is_over | outcome.terminated
        self._obs = self._groups(outputs)
        reward = self._tensor(outcome.reward)
        extras = {
            "time_outs": self._tensor(is_over & ~outcome.terminated),
            "final_obs": self._obs,
            "log": {f"/{name}": float(np.mean(term)) for name, term in outputs.terms.items()},
        }
        if done.any():
            self._obs = self._groups(self.session.reset(options={"reset_mask": done}))
        dones = self._tensor(done)
        self.episode_length_buf = lengths * ~dones
        return self._obs, reward, dones, extras

    def close(self) -> None:
        self.session.close()
