"""Bad input names its cause, and changes nothing."""

import numpy as np
import pytest

import holdstep
from holdstep import Link, Profile, Sensor, parts
from holdstep.signals.profile import read_profile
from tests.helpers import custom, make, run, slider_xml


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sensor_dealy": 0.1}, "'sensor_dealy'.*Did you mean 'sensor_delay'.*control_hz"),
        ({"estimator": "kalmann"}, "'kalmann'.*truth, direct"),
        ({"sensors": [Sensor("gyro")]}, "'gyro'.*qpos, qvel"),
        ({"sensors": [Sensor("qpos", joints=["pole"])]}, "'pole'.*slide, hinge"),
        ({"sensors": [Sensor("qpos", joints=["slide"])]}, "position of: hinge"),
        ({"sensors": [Sensor("qpos"), Sensor("qpos")]}, "Two sensors are named 'qpos'"),
        ({"sensors": [Sensor("qpos", noise=(1, 2, 3))]}, "has 3 values"),
        ({"sensors": [Sensor("qpos", rate_hz=1e7)]}, "limit of 1000 samples"),
        ({"sensors": "realstic"}, "'realstic'.*'realistic'"),
        ({"sensor_delay": -0.01}, "sensor_delay.*0 or more.*-0.01"),
        ({"action_delay": (0.2, 0.1)}, r"action_delay.*\(0.2, 0.1\)"),
        ({"action_delay": 20}, "20 s.*longer than the episode.*0.02"),
        ({"sensor_noise": float("nan")}, "sensor_noise.*nan"),
        ({"sensor_noise": {"gyro": 1}}, "'gyro'.*qpos, qvel"),
        ({"control_hz": 60}, "control_hz=62.5 or 55.5556.*physics_hz=480 or 540"),
        ({"control_hz": 50, "physics_hz": 500, "substeps": 3}, "10 substeps, not 3"),
        ({"physics_hz": 1e9}, "limit"),
        ({"integrator": "verlet"}, "'verlet'.*implicitfast"),
        ({"backend": "gpu"}, "'gpu'.*cpu, simd, cuda, mjx, warp, auto"),
        ({"randomize": {"weight": (1, 2)}}, "'weight'.*mass, payload"),
        ({"randomize": {"mass": (0, 1)}}, "above 0"),
    ],
)
def test_a_bad_keyword_is_named_with_the_valid_choices(keywords, message):
    with pytest.raises(ValueError, match=message):
        make("CartPole", **keywords)


@pytest.mark.parametrize("n", [None, 2])
def test_bad_calls_leave_the_env_as_it_was(n):
    env = make("CartPole", n, sensor_noise=0.1, action_delay=0.03)
    good = np.full(env.action_space.shape, 0.5)
    expected = run(env, [good, good])["obs"][2]
    run(env, [good])
    for bad, message in (
        (good * np.nan, "nan at index"),
        (np.zeros(3), r"shape \(3,\)"),
        ("up", "numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(bad)
    for options, message in (
        ({"pos": 0}, "'pos'.*qpos"),
        ({"qpos": [0]}, r"\(2,\)"),
        ({"qvel": [0, np.inf]}, "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            env.reset(options=options)
    np.testing.assert_array_equal(env.step(good)[0], expected)


def test_a_batch_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"num_envs=1,000,000,000 needs about [\d,.]+ GiB"):
        make("Humanoid", 10**9)
    with pytest.raises(ValueError, match="GiB"):
        holdstep.make_sb3("holdstep/Humanoid-v0", 10**9)


def test_a_function_that_is_not_batch_first_is_caught_at_once():
    with pytest.raises(ValueError, match=r"reward has shape \(1,\).*batch-first"):
        custom(reward=lambda before, after, action, goal: after.qpos[0])
    with pytest.raises(AttributeError, match="'xpos'.*needs"):
        custom(terminated=lambda after: after.xpos[:, 1, 0] > 1)


def test_a_missing_mesh_names_the_model_the_mesh_and_the_fix(mjcf):
    path = mjcf(
        slider_xml().replace("<worldbody>", '<asset><mesh file="hand.stl"/></asset><worldbody>')
    )
    with pytest.raises(ValueError, match=r"robot\.xml.*hand\.stl.*meshdir"):
        make("Custom", model=path)


PROFILE = """estimator = "low_pass"
[commands]
delay = 0.004

[[sensors]]
part = "encoder"
counts_per_turn = 4096
delay = [0.002, 0.005]

[[sensors]]
source = "qvel"
joints = ["hinge"]
noise = 0.01
"""


@pytest.mark.parametrize("saved", [PROFILE, "\ufeff" + PROFILE.replace("\n", "\r\n")])
def test_a_profile_is_the_same_as_its_objects(mjcf, saved):
    sensors = (parts.encoder(4096, delay=(0.002, 0.005)), Sensor("qvel", ["hinge"], noise=0.01))
    path = mjcf(saved, "mes capteurs é.toml")
    assert read_profile(path) == Profile(sensors, Link(0.004), "low_pass")
    assert Profile.from_dict(read_profile(path).to_dict()) == read_profile(path)
    from_file, by_hand = (
        make("CartPole", sensors=path),
        make("CartPole", sensors=sensors, action_delay=0.004, estimator="low_pass"),
    )
    np.testing.assert_array_equal(
        *(run(env, np.ones((5, 1)))["obs"] for env in (from_file, by_hand))
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("noise", "nosie", r"entry 2.*'nosie'.*Did you mean 'noise'"),
        ("[0.002, 0.005]", "20", "sensor 'qpos' is 20 s.*write 0.02"),
        ("[0.002, 0.005]", '"20"', "entry 1.*must be a number.*'20'"),
        ("0.01", "0,01", "line 13.*decimal point"),
        ('"hinge"', '"knee"', "'knee'.*slide, hinge"),
        ("low_pass", "lowpass", "Did you mean 'low_pass'"),
        ("[commands]", "format = 3\n[commands]", "Upgrade holdstep"),
    ],
)
def test_a_profiles_fault_names_the_file_the_entry_and_the_fix(mjcf, old, new, message):
    with pytest.raises(ValueError, match=rf"mine\.toml: .*{message}"):
        make("CartPole", sensors=mjcf(PROFILE.replace(old, new), "mine.toml"))
