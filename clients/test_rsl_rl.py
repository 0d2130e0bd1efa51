"""RSL-RL trains on holdstep, and holdstep takes the policy that it exports."""

import numpy as np
import pytest
import torch

import holdstep
from examples.rsl_rl_ppo import trained
from tests.helpers import make


@pytest.mark.parametrize("recurrent", [False, True])
def test_its_ppo_learns_and_its_onnx_file_scores(tmp_path, recurrent):
    torch.manual_seed(0)
    runner = trained(holdstep.make_rsl_rl("CartPole", 128, 0, sensors="realistic"), 150, recurrent)
    runner.export_policy_to_onnx(str(tmp_path))
    assert (
        holdstep.evaluate(tmp_path / "policy.onnx", "CartPole", 8, sensors="realistic").mean > 400
    )


def test_it_gives_what_the_vector_env_does():
    keywords = {"sensor_delay": 0.03, "episode_seconds": 0.1}
    ours = holdstep.make_rsl_rl("CartPole", 3, 4, **keywords)
    envs = make("CartPole", 3, autoreset_mode="SameStep", **keywords)
    envs.reset(seed=4)
    for action in np.random.default_rng(0).uniform(-1, 1, (12, 3, 1)):
        obs, reward, dones, extras = ours.step(torch.tensor(action))
        expected, earned, _, truncated, info = envs.step(action)
        np.testing.assert_allclose(obs["policy"], expected, atol=1e-6)
        np.testing.assert_allclose(obs["privileged"], info["true_obs"], atol=1e-6)
        np.testing.assert_allclose(reward, earned)
        assert dones.tolist() == extras["time_outs"].tolist() == truncated.tolist()
