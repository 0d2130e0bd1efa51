"""Cameras, against MuJoCo's own renderer and against geometry."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

import holdstep
from holdstep import Camera, Sensor
from holdstep.envs.canvas import Canvas
from holdstep.train.training import train
from tests.helpers import custom, make, random_actions

CUBE = """<mujoco><option timestep="0.01" gravity="0 0 0"/><worldbody><camera name="top" pos="0 0 2"/>
<geom type="plane" size="5 5 1"/><body pos="0 0 0.5"><joint name="x" type="slide" axis="1 0 0"/>
<geom type="box" size="0.2 0.2 0.1" mass="1" rgba="1 0 0 1" contype="0" conaffinity="0"/></body>
<body mocap="true" pos="0 0.6 0.3"><geom size="0.1" rgba="0 1 0 1" contype="0" conaffinity="0"/></body></worldbody>
<actuator><motor joint="x" ctrlrange="-20 20"/></actuator></mujoco>"""


def film(env, actions, key="top", **options):
    first = env.reset(seed=0, options=options)[0][key]
    return np.array([first, *(env.step(action)[0][key] for action in actions)])


def cube(*sensors, n=None, **keywords):
    return custom(CUBE, n, sensors=list(sensors), control_hz=20, **keywords)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_late_picture_is_the_prompt_one_of_that_long_before(compiled):
    sensors = ["realistic", Camera("front", 48, 32), Camera("front", 48, 32, delay=0.1, key="late")]
    env = make("SO101Push", sensors=sensors, control_hz=20, compiled=compiled)
    env.reset(seed=0)
    seen = [env.step(action)[0] for action in random_actions(env, 8)]
    assert list(seen[0]) == ["state", "front", "late"] and seen[0] in env.observation_space
    for before, now in zip(seen, seen[2:], strict=False):
        np.testing.assert_array_equal(now["late"], before["front"])
        assert (now["late"] != now["front"]).any()


def test_a_picture_shows_the_true_scene_at_its_sample_time_whatever_the_estimate():
    env = cube(Sensor("qpos", bias=0.3), Camera("top", 64, 64, delay=0.03))
    picture = film(env, np.zeros((4, 1)), qvel=[2.0])[-1].astype(int)
    rows, columns = np.nonzero(picture[..., 0] > picture[..., 1] + 50)
    pixels_per_metre = 32 / np.tan(np.radians(22.5)) / 1.4  # at the cube's top
    assert columns.max() + 1 == pytest.approx(32 + pixels_per_metre * (2 * 0.17 + 0.2), abs=1)
    assert np.ptp(rows) + 1 == pytest.approx(0.4 * pixels_per_metre, abs=2)
    assert np.nonzero(picture[..., 1] > picture[..., 0] + 50)[0].max() < 20  # up is +y


def test_depth_is_in_metres():
    depth = film(cube(Camera("top", 32, 32, depth=True)), [])[0]
    assert (depth.shape, depth.dtype) == ((32, 32, 1), np.float32)
    assert (depth[16, 16, 0], depth[31, 0, 0]) == pytest.approx((1.4, 2.0), abs=1e-3)


def test_only_the_frames_that_are_delivered_are_drawn(monkeypatch):
    drawn = []
    colour = Canvas.colour
    monkeypatch.setattr(Canvas, "colour", lambda self: drawn.append(1) or colour(self))
    frames = film(cube(Camera("top", 32, 32, rate_hz=5)), np.zeros((12, 1)), qvel=[1.0])
    assert len(drawn) == 4 == len(np.unique(frames, axis=0))


@pytest.mark.parametrize("backend", ["cpu", "simd"])
def test_each_env_of_a_batch_sees_what_it_would_alone(backend):
    camera = Camera("top", 24, 24, delay=(0.02, 0.1), dropout=0.3)
    actions = np.random.default_rng(0).uniform(-20, 20, (6, 3, 1))
    envs = cube(camera, n=3, backend=backend, episode_seconds=0.3, autoreset_mode="SameStep")
    batch = film(envs, actions[:5])
    alone = film(cube(camera, backend=backend), actions[:, 0])
    np.testing.assert_array_equal(batch[:, 0], alone[:6])
    obs, *_, info = pickle.loads(pickle.dumps(envs)).step(actions[5])
    np.testing.assert_array_equal(info["final_obs"][0]["top"], alone[6])
    np.testing.assert_array_equal(obs["top"][0], alone[0])


def test_an_env_with_a_camera_keeps_gymnasiums_contract_and_its_spec():
    env = make("SO101Push", sensors=[Sensor("qpos"), Camera("wrist", 16, 16, delay=0.02)])
    check_env(env.unwrapped, skip_render_check=True)
    twin = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert twin.unwrapped.config.cameras == env.unwrapped.config.cameras
    assert "wrist" in json.dumps(list(env.reset()[1]["age"]))


def test_sb3_trains_on_pictures_and_evaluate_takes_its_model():
    keywords = {"sensors": [Camera("front", 36, 36)], "episode_seconds": 0.2}
    venv = holdstep.make_sb3("holdstep/SO101Push-v0", 2, seed=0, **keywords)
    model = PPO("MultiInputPolicy", venv, n_steps=8, batch_size=16, n_epochs=1)
    cnn = next(model.policy.features_extractor.extractors["front"].parameters())
    before = cnn.detach().clone()
    model.learn(16)
    assert (cnn != before).any()
    assert holdstep.evaluate(model, "SO101Push", 2, **keywords).lengths.tolist() == [5, 5]


def test_what_cannot_take_a_camera_says_so(tmp_path):
    with pytest.raises(ValueError, match="Unknown camera 'side'.*top"):
        cube(Camera("side", 8, 8))
    with pytest.raises(ValueError, match="mjx backend has no Camera"):
        cube(Camera("top", 8, 8), backend="mjx")
    with pytest.raises(ValueError, match="'top' is taken"):
        cube(Camera("top", 8, 8), Camera("top", 8, 8, depth=True))
    with pytest.raises(ValueError, match="width of camera"):
        Camera("top", 0, 8)
    with pytest.raises(ValueError, match="MultiInputPolicy"):
        train("SO101Push", tmp_path / "run", sensors=[Camera("front", 8, 8)])
