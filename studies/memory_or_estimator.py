"""Under delay and model error: a policy with a history, a recurrent one, or an estimator?"""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import holdstep
from examples.rsl_rl_ppo import trained
from holdstep import Sensor
from studies.common import Study

STUDY = Study(__file__)
CONFIG = STUDY.config
POLICIES: dict[str, dict[str, Any]] = {
    "no memory": {"estimator": "finite_difference"},
    "history": {"estimator": "finite_difference", "history": CONFIG.history},
    "recurrent": {"estimator": "finite_difference"},
    "estimator": {"estimator": "observer"},
}


def robots(error: float) -> dict[str, Any]:
    return {
        "sensors": [Sensor("qpos", delay=CONFIG.delay, noise=CONFIG.noise)],
        "randomize": dict.fromkeys(["mass", "gains"], (1 - error, 1 + error)),
    }


TESTS = {
    "as trained": robots(CONFIG.model_error),
    "twice the model error": robots(2 * CONFIG.model_error),
    f"{1000 * CONFIG.later:g} ms later": robots(CONFIG.model_error)
    | {"sensor_delay": CONFIG.later, "assume": {"sensor_delay": 0.0}},
}


def scores(name: str, seed: int) -> list[float]:
    """The mean return of one trained policy in each test."""
    torch.manual_seed(seed)
    loop = POLICIES[name] | TESTS["as trained"]
    envs = holdstep.make_rsl_rl(
        "CartPole", CONFIG.envs, 1000 * (seed + 1), backend="simd", compiled=True, **loop
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        trained(envs, CONFIG.iterations, name == "recurrent").export_policy_to_onnx(folder)
        policy = Path(folder, "policy.onnx")
        return [
            holdstep.evaluate(policy, "CartPole", CONFIG.episodes, **POLICIES[name] | test).mean
            for test in TESTS.values()
        ]


def main() -> None:
    torch.set_num_threads(1)
    found = {
        name: np.array([scores(name, seed) for seed in range(CONFIG.seeds)]) for name in POLICIES
    }
    rows = (
        [name, *(", ".join(f"{score:.0f}" for score in test) for test in own.T)]
        for name, own in found.items()
    )
    STUDY.table("Mean return of each seed, of at most 500", ["policy", *TESTS], rows)
    plots = STUDY.figure.subplots(1, len(TESTS), sharey=True)
    for k, (test, axes) in enumerate(zip(TESTS, plots, strict=True)):
        for name, own in found.items():
            axes.plot([name] * len(own), own[:, k], "o", alpha=0.7)
        axes.set(title=test, ylabel="" if k else "mean return")
        axes.tick_params(axis="x", labelrotation=20)
    STUDY.write()


if __name__ == "__main__":
    main()
