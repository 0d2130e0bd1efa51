import importlib.metadata
import re

import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from stable_baselines3.common.vec_env import VecNormalize

import holdstep
from holdstep import Runtime, Sensor, export
from holdstep.signals.sensing import Sensing
from holdstep.storage.network import Network
from tests.helpers import STORED, make, python


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.SAC, sb3.TD3])
def test_normalisation_clipping_and_action_scale_are_inside_the_export(tmp_path, algorithm):
    venv = VecNormalize(holdstep.make_sb3("holdstep/InvertedPendulum-v0", seed=0), clip_obs=2)
    rng = np.random.default_rng(0)
    venv.obs_rms.update(rng.normal(1, 0.1, (50, 4)))
    model = algorithm("MlpPolicy", venv, seed=0, policy_kwargs={"net_arch": [16, 16]})
    for weights in model.policy.parameters():
        weights.data += weights.new_tensor(rng.normal(0, 0.6, weights.shape))
    obs = rng.normal(1, 0.3, (200, 4)).astype(np.float32)
    expected = model.predict(venv.normalize_obs(obs), deterministic=True)[0]
    assert 2.5 < abs(expected).max() <= 3
    session = onnxruntime.InferenceSession(
        export(model, tmp_path / "out", "InvertedPendulum") / "policy.onnx"
    )
    np.testing.assert_allclose(session.run(["action"], {"obs": obs})[0], expected, atol=5e-5)


def gentle_network(env):
    rng, (inputs,), (outputs,) = (
        np.random.default_rng(0),
        env.observation_space.shape,
        env.action_space.shape,
    )
    layers = (
        (rng.normal(0, inputs**-0.5, (inputs, 16)), np.zeros(16)),
        (rng.normal(0, 0.05, (16, outputs)), np.zeros(outputs)),
    )
    return Network(
        layers,
        "tanh",
        False,
        np.zeros(inputs),
        np.ones(inputs),
        10,
        -np.ones(outputs),
        np.ones(outputs),
    )


@pytest.mark.parametrize(
    ("task", "keywords"),
    [
        ("Go1Joystick", {"sensors": "realistic", "sensor_delay": 0.03}),
        ("Quadrotor", {"sensors": "realistic"}),
        ("Reacher", {"sensors": "realistic", "estimator": "low_pass", "history": 2}),
    ],
)
def test_the_runtime_gives_the_simulations_actions_from_recorded_packets(
    tmp_path, monkeypatch, task, keywords
):
    env, recorded, update = make(task, **keywords), [], Sensing.update
    monkeypatch.setattr(Sensing, "update", lambda *a: recorded.append(update(*a)) or recorded[-1])
    policy = gentle_network(env)
    runtime = Runtime(export(policy, tmp_path / "out", task, **keywords))
    obs, info = env.reset(seed=0)
    action = runtime.step(
        {name: [(100.0, value)] for name, value in info["readings"].items()},
        100.0,
        env.unwrapped.goal,
    )
    for tick in range(1, 30):
        np.testing.assert_allclose(action, policy(obs), atol=1e-5)
        sent, now = policy(obs), 100 + tick * runtime.dt
        obs = env.step(sent)[0]
        packets = {
            name: [
                (now - age, value)
                for value, age, arrived in zip(
                    got.value[0], got.age[0], got.arrived[0], strict=True
                )
                if arrived
            ]
            for name, got in recorded[-1][1].items()
        }
        action = runtime.step(packets, now, applied=sent)


def test_plain_readings_are_taken_to_be_the_sensors_delay_old(tmp_path):
    keywords = {
        "sensors": [Sensor("qpos", delay=0.047, noise=0.001)],
        "estimator": "kalman",
        "action_delay": 0.01,
    }
    env = make("CartPole", **keywords)
    policy = gentle_network(env)
    runtime = Runtime(export(policy, tmp_path / "out", "CartPole", **keywords))
    for _ in range(2):
        runtime.reset()
        obs, info = env.reset()
        for tick in range(20):
            action = runtime.step(info["readings"], 0.02 * tick)
            np.testing.assert_allclose(action, policy(obs), atol=1e-5)
            obs, *_, info = env.step(action)
    assert runtime.ctrl == pytest.approx(20 * action)
    for readings, now, message in (
        ({"qpos": [0, np.nan]}, 0.4, "finite"),
        ({"gyro": 0}, 0.4, "'gyro'.*qpos"),
        ({}, 400, "seconds"),
    ):
        with pytest.raises(ValueError, match=message):
            runtime.step(readings, now)
    np.testing.assert_allclose(runtime.step(info["readings"], 0.4), policy(obs), atol=1e-5)


def test_the_runtime_needs_the_robots_packages_only(tmp_path):
    """Everything is hidden that NumPy, MuJoCo, Gymnasium and onnxruntime do not bring along."""
    wanted = ["numpy", "mujoco", "gymnasium", "onnxruntime"]
    for name in wanted:  # it grows as it is read
        needs = [Requirement(text) for text in importlib.metadata.requires(name) or ()]
        needs = [
            need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})
        ]
        wanted += [need for need in map(canonicalize_name, needs) if need not in wanted]
    hidden = [
        module
        for module, owners in importlib.metadata.packages_distributions().items()
        if not {"holdstep", *wanted} & set(map(canonicalize_name, owners))
    ]
    assert {"jax", "torch", "scipy", "psutil", "tqdm", "onnx"} <= set(hidden)
    go1 = export(
        gentle_network(make("Go1Joystick")), tmp_path / "go1", "Go1Joystick", sensors="realistic"
    )
    listed = (go1 / "requirements.txt").read_text()
    assert re.findall(r"^(\w+)==", listed, re.MULTILINE) == wanted[:4]
    python(
        f"""
        import sys
        sys.modules.update(dict.fromkeys(set({hidden!r}) - set(sys.modules)))
        import holdstep
        assert holdstep.Runtime({str(STORED / "export")!r}).step({{"qpos": [0, 0.05]}}, 0.0)[0] > 0
        go1 = holdstep.Runtime({str(go1)!r})
        readings = {{"encoders": go1.task.neutral_ctrl, "gyro": [0, 0, 0], "accelerometer": [0, 0, 9.81]}}
        for tick in range(3):
            assert go1.step(readings, 0.02 * tick, goal=[0, 0, 0]).shape == (12,)
        """
    )


def differencing_runtime(tmp_path):
    sensors = [Sensor("qpos", delay=0.019)]
    return Runtime(
        export(gentle_network(make("CartPole")), tmp_path / "out", "CartPole", sensors=sensors)
    )


def test_differences_are_right_from_a_moving_start_in_a_loop_that_jitters(tmp_path):
    runtime, speeds = differencing_runtime(tmp_path), []
    for now in 1.7e9 + np.array([0, 0.02, 0.04, 0.064, 0.08, 0.14]):
        age = 0.019 if len(speeds) % 2 else 0.004
        runtime.step({"qpos": [(now - age, [now - age - 1.7e9, 0])]}, now)
        speeds.append(runtime.estimate.qvel[0])
    np.testing.assert_allclose(speeds[1:], 1, atol=1e-4)
    runtime.step({}, now + 0.02)
    assert runtime.age == {"qpos": pytest.approx(0.039, abs=1e-5)}


def test_another_clock_or_another_rate_is_refused(tmp_path):
    runtime = differencing_runtime(tmp_path)
    with pytest.raises(ValueError, match="one clock"):
        runtime.step({"qpos": [(0.5, [0, 0])]}, 1000)
    with pytest.raises(ValueError, match="every 0.02 seconds"):
        for tick in range(50):
            runtime.step({"qpos": [0, 0]}, 0.01 * tick)
