"""What scripts for Gymnasium's MuJoCo tasks and for SB3 use beyond `reset` and `step`."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import holdstep
from holdstep import Sensor, wrappers
from holdstep.envs.making import EnvKeywords
from holdstep.estimators import Kalman
from holdstep.loop.config import COMMON_KEYWORDS
from holdstep.train.settings import PpoSettings
from holdstep.train.training import train
from tests.helpers import PORTS, TINY, balance, command, make, random_actions, run
from tests.test_ports import refreshed
from tests.test_wrappers import Ramp


@pytest.mark.parametrize("task", PORTS)
def test_a_port_has_gymnasiums_members_and_info(task):
    peer, env = refreshed(task), make(task)
    core = env.unwrapped
    assert env.spec.max_episode_steps == gym.spec(f"{task}-v5").max_episode_steps
    assert core.frame_skip == peer.frame_skip
    np.testing.assert_array_equal(
        np.r_[core.init_qpos, core.init_qvel], np.r_[peer.init_qpos, peer.init_qvel]
    )
    data = core.data
    assert peer.reset(seed=1)[1].keys() <= env.reset(seed=0)[1].keys()
    core.set_state(peer.data.qpos, peer.data.qvel)
    for action in random_actions(env, 5, 0.9):
        expected, got = peer.step(action)[4], env.step(action)[4]
        for key, value in expected.items():
            np.testing.assert_allclose(got[key], value, atol=1e-6, err_msg=key)
    np.testing.assert_allclose(core.state_vector(), peer.state_vector(), atol=1e-9)
    np.testing.assert_allclose(data.xpos, peer.data.xpos, atol=1e-9)
    assert data.time == pytest.approx(peer.data.time)


def test_writes_to_data_and_set_state_act_as_in_gymnasium():
    peer, core = gym.make("Hopper-v5").unwrapped, make("Hopper").unwrapped
    paths = []
    for env in (peer, core):
        env.reset(seed=0)
        env.set_state(env.init_qpos, env.init_qvel)
        saved = env.state_vector()
        rows = [env._get_obs(), env.step(np.ones(3))[0]]
        env.data.qvel[0] += 1
        env.data.xfrc_applied[1, 0] = 30
        rows += [env.step(np.zeros(3))[0] for _ in range(3)]
        env.set_state(saved[:6], saved[6:])
        paths.append([*rows, env._get_obs(), env.step(np.ones(3))[0]])
    np.testing.assert_allclose(*paths, atol=1e-7)


def test_a_state_that_is_set_in_mid_episode_reaches_the_observation_through_the_sensors():
    env = make("CartPole", sensor_delay=0.04)
    env.reset(seed=0)
    env.unwrapped.set_state([0.5, 0], [0, 0])
    assert env.step([0.0])[0][0] == 0.5
    env.unwrapped.set_state([-0.5, 0], [0, 0])
    assert [env.step([0.0])[0][0] for _ in range(3)] == [0.5, 0.5, -0.5]


def test_init_qpos_moves_the_starts():
    envs = make("Hopper", 2)
    envs.unwrapped.init_qpos[1] += 1
    assert envs.reset(seed=0)[0][:, 0] == pytest.approx(2.25, abs=0.01)


def test_the_specs_length_follows_the_control_rate():
    assert make("Hopper", control_hz=250).spec.max_episode_steps == 2000
    assert make("Hopper", 2, control_hz=250).spec.max_episode_steps == 2000
    assert make("Hopper", episode_seconds=np.inf).spec.max_episode_steps is None
    env = gym.wrappers.TimeAwareObservation(make("CartPole", control_hz=100), normalize_time=True)
    assert run(env, 10)["obs"][-1, -1] == pytest.approx(0.01)


def test_an_unknown_keyword_is_a_type_error_too():
    with pytest.raises(TypeError, match="unexpected keyword argument 'from_pixels'"):
        make("Hopper", from_pixels=False)


def test_a_specs_json_holds_sensors_and_estimators():
    env = make(
        "CartPole", sensors=[Sensor("qpos", delay=(0.01, 0.03), noise=0.01)], estimator=Kalman(3.0)
    )
    env = wrappers.SensorNoise(env, 0.01)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    np.testing.assert_array_equal(run(rebuilt, 5)["obs"], run(env, 5)["obs"])
    envs = make("CartPole", 2, sensors=Sensor("qpos", noise=0.01), control_hz=100)
    np.testing.assert_array_equal(run(gym.make_vec(envs.spec), 5)["obs"], run(envs, 5)["obs"])


def test_make_vec_takes_gymnasiums_arguments():
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
    envs = make("Hopper", 3, vector_kwargs=same_step | {"copy": False}, disable_env_checker=True)
    assert (envs.autoreset_mode, envs.unwrapped.backend) == (AutoresetMode.SAME_STEP, "cpu")
    wrapped = make(
        "Hopper", 3, wrappers=[gym.wrappers.TimeAwareObservation], vector_kwargs=same_step
    )
    np.testing.assert_array_equal(run(wrapped, 3)["obs"][..., :-1], run(envs, 3)["obs"])
    assert wrapped.autoreset_mode is AutoresetMode.SAME_STEP
    assert envs.get_attr("dt") == wrapped.get_attr("dt")
    assert envs.get_attr("action_space") == wrapped.get_attr("action_space")
    np.testing.assert_array_equal(envs.call("state_vector"), wrapped.call("state_vector"))
    with pytest.raises(AttributeError, match="nothing"):
        envs.get_attr("nothing")


def test_get_attr_of_one_index_is_of_that_env():
    venv = holdstep.make_sb3("ServoArm", 3, seed=0)
    venv.reset()
    single = make("ServoArm").unwrapped
    single.reset(seed=1)
    np.testing.assert_array_equal(venv.get_attr("goal", 1), [single.goal])
    np.testing.assert_array_equal(venv.get_attr("data", [1])[0].qpos, single.data.qpos)
    assert not venv.has_attr("covariance")


def test_a_vec_env_renders_in_human_mode(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    venv = holdstep.make_sb3("CartPole", 2, render_mode="human", width=64, height=48)
    venv.reset()
    assert venv.render() is None
    import pygame

    assert pygame.surfarray.array3d(pygame.display.get_surface()).std() > 5
    venv.close()


def test_make_gives_bare_envs_and_types_every_keyword():
    assert holdstep.make("Hopper", sensor_delay=0.01).spec.max_episode_steps == 1000
    assert holdstep.make("Hopper", 3).reset()[0].shape == (3, 11)
    assert list(EnvKeywords.__annotations__) == COMMON_KEYWORDS


def test_train_takes_its_settings_as_a_dataclass(tmp_path):
    settings = PpoSettings(steps=64, **TINY)
    run = train("CartPole", tmp_path / "run", settings=settings)
    assert PpoSettings(**run.manifest["settings"]) == settings
    assert (
        train(
            "CartPole", run.folder, resume=True, settings=dataclasses.replace(settings, steps=128)
        ).load()[0]
        == 128
    )


class Camera(gym.ObservationWrapper):
    """The ramp with a picture whose grey level is ten times the tick, and a goal."""

    def __init__(self):
        super().__init__(Ramp((4, 9)))
        parts = {
            "image": gym.spaces.Box(0, 255, (2, 3, 3), np.uint8),
            "mode": gym.spaces.Discrete(2),
        }
        self.observation_space = gym.spaces.Dict(
            parts | dict.fromkeys(["state", "desired_goal"], self.env.observation_space)
        )

    def observation(self, obs):
        return {
            "image": np.full((2, 3, 3), round(100 * obs[0]), np.uint8),
            "mode": 1,
            "state": obs,
            "desired_goal": obs.copy(),
        }


def degraded(family, env):
    env = family.SensorNoise(family.SensorDelay(env, 0.15), {"state": 1e-3})
    return family.EstimateState(env, "finite_difference", {"state": [0]}, {"state": [1]})


def test_the_wrappers_take_a_dict_and_keep_its_pictures_whole():
    env = degraded(wrappers, Camera())
    assert env.reset(seed=0)[0] in env.observation_space
    trace = run(env, 4)
    obs, time = trace["obs"], 0.1 * np.arange(5)
    assert obs["image"].dtype == np.uint8 and obs["image"][:, 0, 0, 0].tolist() == [0, 0, 0, 10, 20]
    np.testing.assert_allclose(trace["age"]["image"][:, 0, 0, 0], [0, 0.1, 0.2, 0.2, 0.2])
    np.testing.assert_allclose(obs["state"][:, 0], np.maximum(time - 0.15, 0), atol=5e-3)
    np.testing.assert_allclose(obs["state"][2:, 1], 1, atol=0.1)
    np.testing.assert_allclose(obs["desired_goal"][:, 0], time)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_wrappers_take_a_dict_as_the_single_ones_do(mode):
    ours = degraded(wrappers.vector, gym.vector.SyncVectorEnv([Camera] * 2, autoreset_mode=mode))
    theirs = gym.vector.SyncVectorEnv(
        [lambda: degraded(wrappers, Camera())] * 2, autoreset_mode=mode
    )
    for envs in (ours, theirs):
        envs.reset(seed=0)
    for _ in range(20):
        got, expected = (envs.step(np.zeros((2, 1))) for envs in (ours, theirs))
        np.testing.assert_equal(got[0], expected[0])
        np.testing.assert_equal(
            list(got[4].get("final_obs", ())), list(expected[4].get("final_obs", ()))
        )


def test_a_picture_alone_stays_uint8():
    pictures = gym.wrappers.TransformObservation(
        Camera(), lambda obs: obs["image"], Camera().observation_space["image"]
    )
    env = wrappers.SensorNoise(wrappers.SensorDelay(pictures, 0.1), 2.0)
    obs = run(env, 3)["obs"]
    assert env.observation_space == pictures.observation_space and obs.dtype == np.uint8
    assert 0 < obs[3].std() < 4 and obs[3].mean() == pytest.approx(20, abs=2)


def stacked_pole():
    env = gym.wrappers.RescaleAction(
        make("CartPole", episode_seconds=2), np.float32(-20), np.float32(20)
    )
    return gym.wrappers.FrameStackObservation(env, 3)


def test_a_factorys_wrappers_stay_above_the_sensors_and_the_estimator():
    def policy(obs):
        return 20 * balance(obs[:, -1])

    loop = {"sensors": [Sensor("qpos", delay=0.2, noise=0.001)], "estimator": "kalman"}
    got = holdstep.evaluate(policy, stacked_pole, 2, **loop)
    expected = holdstep.evaluate(balance, "CartPole", 2, episode_seconds=2, **loop)
    assert got.estimation_error == pytest.approx(expected.estimation_error, rel=1e-4)
    audit = holdstep.audit(
        policy, stacked_pole, ["finite_difference", "kalman"], [0, 0.2], episodes=2
    )
    assert list(audit.margins.values()) == [0, 0.2]


def stacked_pendulum():
    return gym.wrappers.FrameStackObservation(
        gym.make("InvertedPendulum-v5", max_episode_steps=60), 2
    )


def test_a_foreign_factory_is_audited_under_its_stack_of_frames(tmp_path):
    def policy(obs):
        return obs[:, -1] @ [[0.1], [3.0], [0.15], [0.5]]

    pairs = {"positions": [0, 1], "velocities": [2, 3]}
    audit = holdstep.audit(policy, stacked_pendulum, delays=[0, 0.3], episodes=2, **pairs)
    assert audit.exact.mean == 60 and list(audit.margins.values()) == [0, 0, 0, 0.3]
    sb3.PPO("MlpPolicy", stacked_pendulum()).save(tmp_path / "p.zip")
    assert (
        command(
            "evaluate", tmp_path / "p.zip", "--env", f"{__name__}:stacked_pendulum", "--episodes", 1
        )
        == 0
    )


def first_return(model, venv):
    venv.seed(0)
    obs, done = venv.reset(), [False]
    while not done[0]:
        obs, _, done, infos = venv.step(model.predict(obs, deterministic=True)[0])
    return infos[0]["episode"]["r"]


@pytest.mark.parametrize("stack", ["gymnasium", "sb3", "normalised frames", "normalised stack"])
def test_a_model_that_was_trained_on_a_stack_of_frames_gets_one(tmp_path, stack):
    env_id = "holdstep/Reacher-v0"
    framing = (
        (lambda env: gym.wrappers.FrameStackObservation(env, 3)) if stack == "gymnasium" else None
    )
    venv = make_vec_env(env_id, wrapper_class=framing)
    venv = VecNormalize(venv) if stack == "normalised frames" else venv
    venv = venv if framing else VecFrameStack(venv, 3)
    venv = VecNormalize(venv) if stack == "normalised stack" else venv
    model = sb3.PPO(
        "MlpPolicy", venv, n_steps=64, n_epochs=1, seed=0, policy_kwargs={"ortho_init": False}
    ).learn(64)
    model.save(tmp_path / "p.zip")
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
        normalizer.save(tmp_path / "vecnormalize.pkl")
    if not framing:
        with pytest.raises(ValueError, match="--frame-stack"):
            holdstep.evaluate(tmp_path / "p.zip", env_id, 1)
    report = holdstep.evaluate(tmp_path / "p.zip", env_id, 1, frame_stack=None if framing else 3)
    assert report.mean == pytest.approx(first_return(model, venv), abs=1e-4)
