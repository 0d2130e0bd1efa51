"""A policy runs as it was trained, or is refused."""

import json
import shutil

import gymnasium as gym
import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import holdstep
from holdstep import Sensor
from holdstep.train.training import train
from tests.helpers import (
    ARM,
    STORED,
    TINY,
    actions_of,
    command,
    custom,
    make,
    model_of,
    save_onnx,
)

PROFILE = """{estimator}
[commands]
delay = 0.01
[[sensors]]
source = "qpos"
delay = 0.1
noise = 0.0005
"""


def balancing_run(folder, **keywords):
    """A run of CartPole with these keywords, whose policy is the stored one that balances."""
    train("CartPole", folder, steps=64, settings=TINY, **keywords)
    shutil.copy(STORED / "run" / "checkpoint.npz", folder)
    return folder


def same_episodes(policy, changes, expected):
    brief = {"episodes": 2, "episode_seconds": 1}
    got = holdstep.evaluate(policy, **brief, **changes)
    wanted = holdstep.evaluate(balancing_run(policy.with_name("wanted"), **expected), **brief)
    assert got.estimation_error == pytest.approx(wanted.estimation_error, rel=1e-3, abs=1e-12)
    np.testing.assert_array_equal(got.returns, wanted.returns)
    return got


@pytest.mark.parametrize("sensors", ["ideal", "profile"])
def test_new_sensors_replace_a_runs_whole_loop(tmp_path, mjcf, sensors):
    loop = {"sensor_delay": 0.1, "sensor_noise": 0.01, "action_delay": 0.01, "action_jitter": 0.01}
    run = balancing_run(tmp_path / "run", estimator="kalman", **loop)
    sensors = mjcf(PROFILE.format(estimator=""), "p.toml") if sensors == "profile" else sensors
    assert command("export", run, "--sensors", sensors, "--out", tmp_path / "export") == 0
    same_episodes(tmp_path / "export", {}, {"sensors": sensors, "estimator": "kalman"})


@pytest.mark.parametrize("named", [None, "low_pass"])
def test_a_new_profiles_estimator_is_used(tmp_path, mjcf, named):
    run = balancing_run(tmp_path / "run", sensors=[Sensor("qpos")], estimator=named)
    profile = mjcf(PROFILE.format(estimator='estimator = "kalman"'), "p.toml")
    assert same_episodes(run, {"sensors": profile}, {"sensors": profile}).mean == 50


def test_an_implied_estimator_is_implied_anew(tmp_path):
    run = balancing_run(tmp_path / "run", sensors=[Sensor("qpos")])
    report = holdstep.evaluate(run, episodes=1, sensors="ideal")
    assert not any(report.estimation_error.values())


@pytest.mark.parametrize("effect", [{"sensor_delay": 0.2}, {"sensor_noise": 0.05}])
def test_a_run_trained_on_truth_feels_a_new_delay_or_noise(tmp_path, effect):
    run = balancing_run(tmp_path / "run", estimator="truth")
    assert same_episodes(run, effect, effect).estimation_error["hinge"] > 0.01


def test_another_physics_rate_leaves_a_runs_control_rate_alone(tmp_path):
    run = balancing_run(tmp_path / "run", substeps=5)
    assert holdstep.evaluate(run, episodes=1, episode_seconds=1, physics_hz=1000).lengths == [50]


@pytest.fixture(scope="module")
def normalised(tmp_path_factory):
    """A PPO that was trained behind VecNormalize, with checkpoints and their statistics."""
    folder = tmp_path_factory.mktemp("normalised")
    venv = VecNormalize(holdstep.make_sb3("Custom", 2, seed=0, model=model_of(ARM), control_hz=50))
    model = sb3.PPO("MlpPolicy", venv, n_steps=32, n_epochs=1, seed=0)
    model.policy.action_net.weight.data *= 100
    model.learn(256, CheckpointCallback(32, folder, save_vecnormalize=True))
    model.save(folder / "final.zip")
    venv.save(folder / "vecnormalize.pkl")
    return folder, venv.venv


def test_a_checkpoint_gets_its_own_statistics(normalised):
    folder, venv = normalised
    obs, actions = actions_of(folder / "rl_model_64_steps.zip")
    own = VecNormalize.load(folder / "rl_model_vecnormalize_64_steps.pkl", venv)
    model = sb3.PPO.load(folder / "rl_model_64_steps.zip")
    expected = model.predict(own.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-4)


@pytest.mark.parametrize("case", ["loaded", "behind new statistics", "beside the final ones"])
def test_a_model_without_its_own_statistics_is_refused(normalised, case):
    folder, venv = normalised
    policy = shutil.copy(folder / "rl_model_64_steps.zip", folder / "best_model.zip")
    if case != "beside the final ones":
        policy = sb3.PPO.load(policy, None if case == "loaded" else VecNormalize(venv))
    with pytest.raises(ValueError, match="--normalizer"):
        actions_of(policy)


@pytest.mark.parametrize("algorithm", [sb3.SAC, sb3.TD3])
@pytest.mark.parametrize("env_id", ["holdstep/CartPole-v0", "Pendulum-v1"])
@pytest.mark.parametrize("steps", [150, 200])
def test_an_off_policy_zip_needs_statistics_only_if_it_had_them(tmp_path, algorithm, env_id, steps):
    def saved(name, venv):
        model = algorithm("MlpPolicy", venv, learning_starts=999, buffer_size=999, seed=0)
        model.learn(steps).save(tmp_path / name)
        return tmp_path / name, model

    path, model = saved("plain.zip", make_vec_env(env_id, seed=0))
    got, expected = (
        holdstep.evaluate(policy, env_id, 1).mean
        for policy in (path, lambda obs: model.predict(obs, deterministic=True)[0])
    )
    assert got == pytest.approx(expected, rel=1e-3)
    if steps == 150 or "holdstep" in env_id:  # float32 at an episode's very end leaves no trace
        with pytest.raises(ValueError, match="VecNormalize"):
            holdstep.evaluate(
                saved("behind.zip", VecNormalize(make_vec_env(env_id, seed=0)))[0], env_id, 1
            )


def test_another_range_of_actions_is_refused_or_rescaled_on_request(tmp_path):
    rescaled = gym.wrappers.RescaleAction(custom(ARM), np.float32(-1), np.float32(1))
    model = sb3.SAC("MlpPolicy", rescaled, buffer_size=9, seed=0)
    with pytest.raises(ValueError, match="-1 to 1.*-2 to 2"):
        actions_of(model)
    obs, actions = actions_of(model, rescale_actions=True)
    expected = 2 * model.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    (tmp_path / "arm.xml").write_text(ARM)
    out = holdstep.export(
        model, tmp_path / "out", "Custom", rescale_actions=True, model=tmp_path / "arm.xml"
    )
    got = onnxruntime.InferenceSession(out / "policy.onnx").run(None, {"obs": obs.astype("f")})[0]
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_external_weights_are_found_beside_the_onnx_file(tmp_path):
    weights = np.float32([[0.5], [-2.0]])
    graph = onnx.load(
        save_onnx(
            tmp_path / "p.onnx", "p (float[1, 2] obs) => (float[1, 1] y) { y = MatMul(obs, w) }"
        )
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(
        graph, tmp_path / "p.onnx", save_as_external_data=True, location="w.data", size_threshold=0
    )
    obs, actions = actions_of(tmp_path / "p.onnx")
    np.testing.assert_allclose(actions, obs @ weights, atol=1e-6)


STEP = "<float step = {0.125}>"


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (
            f"p (float[1, 2] obs, float[1, 1] time_step) => (float[1, 1] actions, float[1, 1] joint_pos) {STEP}"
            "{ actions = Mul(time_step, step) joint_pos = Neg(actions) }",
            [0, 1, 2, 3, 4],
        ),
        (
            f"p (float[1, 1] h_in, float[1, 1] c_in, float[1, 2] obs) => (float[1, 1] c_out, float[1, 1] h_out, float[1, 1] action) {STEP}"
            "{ c_out = Add(c_in, step) h_out = Add(h_in, c_in) action = Identity(h_in) }",
            [0, 0, 1, 3, 6],
        ),
    ],
    ids=["time step", "memories in another order"],
)
def test_an_onnx_files_ports_are_matched_by_name(tmp_path, graph, expected):
    _, actions = actions_of(save_onnx(tmp_path / "p.onnx", graph))
    np.testing.assert_allclose(actions[:, 0], 0.125 * np.array(expected))


def test_an_onnx_input_of_no_known_meaning_is_refused(tmp_path):
    graph = (
        "p (float[1, 2] obs, float[1, 1] command) => (float[1, 1] action, float[1, 1] value)"
        "{ action = Identity(command) value = Exp(command) }"
    )
    with pytest.raises(ValueError, match="'command'"):
        actions_of(save_onnx(tmp_path / "p.onnx", graph))


def test_sac_with_gsde_is_exported(tmp_path):
    model = sb3.SAC("MlpPolicy", make("CartPole"), use_sde=True, buffer_size=9, seed=0)
    for weights in model.policy.parameters():
        weights.data *= 3
    model.save(tmp_path / "p.zip")
    assert (
        command("export", tmp_path / "p.zip", "--env", "CartPole", "--out", tmp_path / "out") == 0
    )
    obs = np.random.default_rng(0).normal(size=(50, 4)).astype("f")
    expected = model.predict(obs, deterministic=True)[0]
    assert abs(expected).max() == pytest.approx(np.tanh(2))  # gSDE's clip is reached
    got = onnxruntime.InferenceSession(tmp_path / "out" / "policy.onnx").run(None, {"obs": obs})[0]
    np.testing.assert_allclose(got, expected, atol=1e-4)


TASK = """
import holdstep

class Arm(holdstep.Task):
    mjcf = "arm.xml"
    control_hz = 50

    def observe(self, view, goal, last_action):
        return view.xp.concatenate([view.qpos, 1 * view.qvel], axis=1)

    def to_ctrl(self, action):
        return 1.0 * action

holdstep.register("lab/Arm-v0", Arm)
"""


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("1 * view", "0.1 * view", "observe"),
        ("1.0 * action", "-action", "to_ctrl"),
        ("= 50", "= 25", "rate"),
    ],
)
def test_an_edit_of_the_task_after_saving_is_noticed(tmp_path, mjcf, module, old, new, culprit):
    mjcf(ARM, "code/arm.xml")
    module("lab_arm", TASK)
    run = train("lab/Arm-v0", tmp_path / "run", steps=64, settings=TINY).folder
    assert command("export", run, "--out", tmp_path / "export") == 0
    holdstep.Runtime(tmp_path / "export")
    module("lab_arm", TASK.replace(old, new))
    for use in (
        lambda: holdstep.Runtime(tmp_path / "export"),
        lambda: holdstep.evaluate(tmp_path / "export", episodes=1),
        lambda: holdstep.evaluate(run, episodes=1),
        lambda: train("lab/Arm-v0", run, steps=128, resume=True),
    ):
        with pytest.raises(ValueError, match=culprit):
            use()


def on_plain_mujoco(export, qpos, qvel, ticks):
    """The cart-pole of PROFILE, from MuJoCo alone. Returns its qpos after each tick."""
    model = make("CartPole").unwrapped.model
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    runtime = holdstep.Runtime(export)
    past = [data.qpos.copy()] * 6
    for tick in range(ticks):
        runtime.step({"qpos": past[-6]}, tick * 0.02)  # 100 ms late
        mujoco.mj_step(model, data, 5)  # the command takes 10 ms
        data.ctrl = runtime.ctrl
        mujoco.mj_step(model, data, 5)
        past.append(data.qpos.copy())
    return np.array(past[6:])


def test_an_export_does_on_the_robot_of_its_profile_what_evaluate_says(tmp_path, mjcf, capsys):
    loop = ["--sensor-delay", 0.1, "--action-delay", 0.01, "--estimator", "kalman"]
    run = tmp_path / "run"
    assert (
        command("train", "CartPole", "--algo", "ppo-jax", "--steps", 40_000, *loop, "--out", run)
        == 0
    )
    profile = mjcf(PROFILE.format(estimator="").replace("noise = 0.0005", ""), "robot.toml")
    capsys.readouterr()
    grid = ["--episodes", 2, "--episode-seconds", 2, "--delays", 0, "--estimator", "kalman"]
    assert command("audit", run, "--sensors", profile, *grid, "--json") == 0
    assert json.loads(capsys.readouterr().out)["margins"][0]["delay_margin"] == 0
    assert command("export", run, "--sensors", profile, "--out", tmp_path / "export") == 0
    start = {"qpos": [0.03, 0.04], "qvel": [0.0, 0.0]}
    assert holdstep.evaluate(tmp_path / "export", episodes=1, options=start).mean == 500
    robot = on_plain_mujoco(tmp_path / "export", *start.values(), 500)
    assert abs(robot[:, 1]).max() < 0.3

    env = make("CartPole", sensors=profile, estimator="kalman")
    policy = onnxruntime.InferenceSession(tmp_path / "export" / "policy.onnx")
    obs, _ = env.reset(options=start)
    for expected in robot:
        obs, *_, info = env.step(policy.run(None, {"obs": obs[None].astype("f")})[0][0])
        np.testing.assert_allclose(info["qpos"], expected, atol=1e-4)
