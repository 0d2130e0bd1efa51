"""Each library runs on holdstep's ids as it does on Gymnasium's."""

import minari
import numpy as np
import onnxruntime
import pytest
import sb3_contrib
import sbx
from stable_baselines3.common.vec_env import VecNormalize
from torchrl.envs import GymEnv, GymWrapper
from torchrl.envs.utils import check_env_specs

import holdstep
from holdstep import Sensor
from holdstep.estimators import Kalman
from tests.helpers import make, random_actions, run

LOOP = {"sensors": [Sensor("qpos", delay=0.03, noise=0.001)], "estimator": Kalman(0.3)}


@pytest.mark.parametrize(("task", "keywords"), [("Hopper", {}), ("CartPole", LOOP)])
def test_torchrl_rolls_out_what_the_env_gives(task, keywords):
    env = GymEnv(f"holdstep/{task}-v0", **keywords)
    check_env_specs(env)
    env.set_seed(3)
    rollout = env.rollout(8)
    direct = make(task, **keywords)
    direct.reset(seed=3)  # as `set_seed` does, and the rollout is of the next episode
    expected = run(direct, rollout["action"].numpy(), seed=None)["obs"][1:]
    np.testing.assert_allclose(rollout["next", "observation"], expected, atol=1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda: GymWrapper(make("Hopper", 4, vector_kwargs={"autoreset_mode": "Disabled"})),
        lambda: GymWrapper(make("Hopper", 4, autoreset_mode="SameStep", flat_info=True)),
        lambda: GymEnv("holdstep:holdstep/Hopper-v0", num_envs=2, flat_info=True),
    ],
)
def test_torchrl_takes_a_batch(build):
    env = build()
    assert env.rollout(80, break_when_any_done=False)["next", "done"].any()
    env.close()


@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize("wrapped", [False, True])
def test_minari_recovers_an_env_with_its_sensors(tmp_path, monkeypatch, wrapped):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = make("CartPole", control_hz=100, **LOOP)
    if wrapped:
        env = holdstep.wrappers.SensorModel(env, [Sensor("qpos", noise=0.01)])
    collector = minari.DataCollector(env, record_infos=True)
    collector.reset(seed=5)
    for action in random_actions(env, 10, 0.1).astype(np.float32):
        collector.step(action)
    collector.create_dataset("pole/random-v0")
    dataset = minari.load_dataset("pole/random-v0")
    recovered = dataset.recover_environment()
    assert recovered.spec.max_episode_steps == 1000
    np.testing.assert_array_equal(
        run(recovered, dataset[0].actions, seed=5)["obs"], dataset[0].observations
    )


def returns_by_hand(model, normalizer=None):
    env = make("InvertedPendulum")
    returns = []
    for seed in range(3):
        obs, state, total, done = env.reset(seed=seed)[0], None, 0, False
        while not done:
            obs = obs if normalizer is None else normalizer.normalize_obs(obs)
            action, state = model.predict(obs, state, deterministic=True)
            obs, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return returns


ON_POLICY = {"n_steps": 64, "batch_size": 64}


@pytest.mark.parametrize(
    ("algorithm", "policy", "settings"),
    [
        (sb3_contrib.TQC, "MlpPolicy", {}),
        (sb3_contrib.CrossQ, "MlpPolicy", {}),
        (sb3_contrib.TRPO, "MlpPolicy", ON_POLICY),
        (sb3_contrib.RecurrentPPO, "MlpLstmPolicy", ON_POLICY),
        (sb3_contrib.ARS, "LinearPolicy", {"n_delta": 2}),
        (sbx.PPO, "MlpPolicy", ON_POLICY),
        (sbx.SAC, "MlpPolicy", {}),
        (sbx.TQC, "MlpPolicy", {}),
        (sbx.TD3, "MlpPolicy", {}),
    ],
    ids=lambda value: (
        f"{value.__module__.split('.')[0]}.{value.__name__}" if isinstance(value, type) else ""
    ),
)
def test_a_zip_is_evaluated_and_audited_as_its_model_acts(tmp_path, algorithm, policy, settings):
    model = algorithm(policy, make("InvertedPendulum"), seed=0, **settings).learn(128)
    model.save(tmp_path / "model.zip")
    report = holdstep.evaluate(tmp_path / "model.zip", "InvertedPendulum", 3)
    assert report.returns.tolist() == returns_by_hand(model)
    audit = holdstep.audit(tmp_path / "model.zip", "InvertedPendulum", ["direct"], [0], episodes=3)
    assert audit.exact.mean == report.mean


def test_tqc_is_exported_with_its_statistics(tmp_path):
    venv = VecNormalize(holdstep.make_sb3("InvertedPendulum", seed=0))
    model = sb3_contrib.TQC("MlpPolicy", venv, seed=0).learn(150)
    model.save(tmp_path / "model.zip")
    venv.save(tmp_path / "vecnormalize.pkl")
    out = holdstep.export(tmp_path / "model.zip", tmp_path / "out", "InvertedPendulum")
    obs = np.random.default_rng(0).normal(0, 0.2, (50, 4)).astype(np.float32)
    expected = model.predict(venv.normalize_obs(obs), deterministic=True)[0]
    got = onnxruntime.InferenceSession(out / "policy.onnx").run(None, {"obs": obs})[0]
    np.testing.assert_allclose(got, expected, atol=1e-4)
