"""RSL-RL's PPO on a holdstep env. It needs `pip install rsl-rl-lib`."""

from typing import Any

from rsl_rl.runners import OnPolicyRunner

import holdstep


def trained(envs: Any, iterations: int, recurrent: bool = False) -> OnPolicyRunner:
    """The actor sees what the robot would, and the critic the true state too."""
    network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
    actor = network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}}
    if recurrent:
        actor |= {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 64}
    settings = {
        "num_steps_per_env": 24,
        "save_interval": 100,
        "obs_groups": {"actor": ["policy"], "critic": ["policy", "privileged"]},
        # The default schedule raises the rate tenfold once no env falls, and then loses the policy.
        "algorithm": {"class_name": "PPO", "schedule": "fixed", "entropy_coef": 0.0},
        "actor": actor,
        "critic": network
        | {"class_name": actor["class_name"]}
        | {k: v for k, v in actor.items() if "rnn" in k},
    }
    runner = OnPolicyRunner(envs, settings)
    runner.learn(iterations, init_at_random_ep_len=True)
    return runner


if __name__ == "__main__":
    runner = trained(holdstep.make_rsl_rl("CartPole", 128, seed=0, sensors="realistic"), 150)
    runner.export_policy_to_onnx("rsl_rl_policy")
    print(holdstep.evaluate("rsl_rl_policy/policy.onnx", "CartPole", sensors="realistic"))
