import csv
import json

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import onnx
import onnx.parser
import pytest
import stable_baselines3 as sb3
from scipy import stats
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

import holdstep
from holdstep import Sensor
from holdstep.cli import main
from holdstep.evaluation.report import Report
from tests.helpers import balance, make, model_of, score, slider_xml

WOBBLY = {"sensors": [Sensor("qpos", noise=0.002, delay=0.1)], "episode_seconds": 3}


def test_episode_k_is_the_env_seeded_seed_plus_k():
    report, env = score(balance, "CartPole", 5, seed=11, **WOBBLY), make("CartPole", **WOBBLY)
    for k in range(5):
        obs, total, done = env.reset(seed=11 + k)[0], 0, False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(balance(obs))
            total, done = total + reward, terminated or truncated
        assert (report.returns[k], report.lengths[k]) == (total, total)
    assert len(set(report.lengths)) > 1


def test_the_result_does_not_depend_on_the_batching():
    weights = np.random.default_rng(0).normal(size=(11, 3)).astype(np.float32)
    few, many = (
        score(
            lambda obs: np.tanh(obs.astype(np.float32) @ weights),
            "Hopper",
            70,
            num_envs=n,
            sensor_noise=0.01,
        )
        for n in (4, 64)
    )
    np.testing.assert_array_equal(few.returns, many.returns)
    assert few.estimation_error == many.estimation_error
    assert few.estimation_error["rootz rate"] == pytest.approx(0.01, rel=0.1)


def test_the_statistics_match_scipys():
    returns = np.random.default_rng(1).gamma(2, size=64)
    report = Report(returns, returns, returns > 2, returns > 6, {})
    assert report.iqm == pytest.approx(stats.trim_mean(returns, 0.25))
    expected = stats.bootstrap([returns], np.mean, method="percentile", rng=0).confidence_interval
    assert report.interval == pytest.approx(expected, rel=0.02)
    assert report.iqm_interval[0] < report.iqm < report.iqm_interval[1]
    assert (report.success_rate, report.divergences) == (np.mean(returns > 2), np.sum(returns > 6))


class Counter:
    """Pushes harder at every tick, so a memory that is not reset would show."""

    def reset(self):
        self.count = 0

    def __call__(self, obs):
        self.count += 1
        return np.full((len(obs), 1), np.float32(self.count) / 64)


def test_stateful_callables_and_onnx_files_start_each_episode_afresh(tmp_path):
    onnx.save(
        onnx.parser.parse_model(
            """<ir_version: 8, opset_import: ["": 17]>
            counter (float[1, 4] obs, float[1, 1] memory) => (float[1, 1] action, float[1, 1] next) {
                step = Constant <value = float {0.015625}> ()
                next = Add(memory, step)
                action = Identity(next)
            }"""
        ),
        tmp_path / "counter.onnx",
    )
    expected = score(Counter(), "CartPole", 6).returns
    for policy in (Counter(), tmp_path / "counter.onnx"):
        np.testing.assert_array_equal(score(policy, "CartPole", 6, num_envs=2).returns, expected)


def quiet(model):
    model.set_logger(Logger(None, []))
    return model


def test_an_sb3_zip_acts_as_before_saving_behind_its_normaliser(tmp_path):
    venv = VecNormalize(holdstep.make_sb3("holdstep/Hopper-v0", 2, seed=0))
    model = quiet(
        sb3.PPO(
            "MlpPolicy",
            venv,
            n_steps=32,
            batch_size=32,
            seed=0,
            policy_kwargs={"ortho_init": False},
        )
    ).learn(64)
    expected = score(
        lambda obs: model.predict(venv.normalize_obs(obs), deterministic=True)[0], "Hopper", 4
    ).returns
    np.testing.assert_allclose(score(model, "Hopper", 4).returns, expected, rtol=1e-5)
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="--normalizer"):
        score(tmp_path / "model.zip", "Hopper", 4)
    venv.save(tmp_path / "stats.pkl")
    np.testing.assert_allclose(
        score(tmp_path / "model.zip", "Hopper", 4, normalizer=tmp_path / "stats.pkl").returns,
        expected,
        rtol=1e-5,
    )


def test_the_command_prints_json_and_films_in_real_time(tmp_path, capsys):
    video = tmp_path / "vidéo 1.mp4"
    arguments = [
        "evaluate",
        "lqr",
        "--env",
        "CartPole",
        "--episodes",
        "2",
        "--episode-seconds",
        "0.4",
        "--width",
        "64",
        "--height",
        "48",
    ]
    assert (
        main(
            [
                *arguments,
                "--sensors",
                '[{"source": "qpos"}]',
                "--sensor-delay",
                "0",
                "0.01",
                "--json",
                "--video",
                str(video),
            ]
        )
        == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert [printed[key] for key in ("returns", "lengths", "mean", "interval")] == [
        [20, 20],
        [20, 20],
        20,
        [20, 20],
    ]
    assert imageio_ffmpeg.count_frames_and_secs(str(video)) == (20, pytest.approx(0.4, abs=0.03))


def test_a_policy_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"shape \(8, 4\).*\(8, 1\)"):
        score(lambda obs: obs, "CartPole")
    with pytest.raises(ValueError, match="no such file.*lqr"):
        score("nowhere.zip", "CartPole")


def test_the_audit_finds_the_margins_and_the_costliest_effect(tmp_path):
    def policy(obs):
        return balance(obs)

    policy.__name__ = "=<script>$\\frac$"
    grid = {
        "estimators": ["finite_difference", "kalman"],
        "delays": [0.3, 0, 0.04, 0.12],
        "noises": [0.002],
    }
    audit = holdstep.audit(
        policy,
        "holdstep/CartPole-v0",
        episodes=4,
        out=tmp_path,
        episode_seconds=5,
        action_jitter=0.002,
        **grid,
    )
    assert audit.margins == {("finite_difference", 0.002): 0.04, ("kalman", 0.002): 0.3}
    assert list(audit.costs) == [
        "estimation alone",
        "model error",
        "sensor delay",
        "sensor noise",
        "action jitter",
    ]
    assert audit.costliest == "sensor delay" and ">= 300 ms" in str(audit)
    alone = score(
        balance,
        "CartPole",
        4,
        sensors=[Sensor("qpos", noise=0.002)],
        sensor_delay=(0.108, 0.132),
        assume={"sensor_delay": 0.12},
        randomize={"mass": (0.9, 1.1), "gains": (0.9, 1.1), "damping": (0.8, 1.2)},
        episode_seconds=5,
        action_jitter=0.002,
    )
    np.testing.assert_array_equal(audit.cells[2].report.returns, alone.returns)

    with (tmp_path / "audit.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows[2]["policy"] == "'" + policy.__name__ and float(rows[2]["kept"]) == pytest.approx(
        alone.mean / 250
    )
    page = (tmp_path / "audit.html").read_text()
    assert (
        "<script>" not in page
        and "&lt;script&gt;" in page
        and "http" not in page.split("base64")[0]
    )
    assert json.loads((tmp_path / "audit.json").read_text())["margins"][0]["delay_margin"] == 0.04


def test_the_audit_takes_a_foreign_id_and_an_sb3_zip(tmp_path, capsys):
    model = sb3.PPO("MlpPolicy", gym.make("InvertedPendulum-v5"), policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data[:] = model.policy.action_net.weight.new_tensor(
        [0.1, 3.0, 0.15, 0.5]
    )
    model.save(tmp_path / "pole.zip")
    arguments = [
        "audit",
        str(tmp_path / "pole.zip"),
        "--env",
        "InvertedPendulum-v5",
        "--max-episode-steps",
        "60",
        "--episodes",
        "2",
        "--json",
    ]
    assert (
        main(
            [*arguments, "--positions", "0", "1", "--velocities", "2", "3", "--delays", "0", "0.3"]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["exact"]["mean"] == 60
    assert {m["estimator"]: m["delay_margin"] for m in result["margins"]} == {
        "finite_difference": 0,
        "low_pass": 0,
        "observer": 0.3,
        "direct": 0,
    }


def test_an_audit_past_its_limits_is_refused_before_it_runs():
    with pytest.raises(ValueError, match="cells"):
        holdstep.audit("lqr", "CartPole", delays=np.linspace(0, 1, 3000))
    with pytest.raises(ValueError, match="write 0.02"):
        holdstep.audit("lqr", "CartPole", delays=[0, 20])


def test_the_commands_that_describe(mjcf, capsys):
    assert main(["list"]) == main(["describe", "holdstep/CartPole-v0", "--physics-hz", "1000"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for text in (
        "holdstep/Go1Joystick-v0",
        "20 substeps",
        "nq 2, nv 2, nu 1, na 0",
        "force -1 to 1 -20 to 20 N",
        "3 hinge rate rad/s joint",
    ):
        assert text in printed
    assert (
        main(
            [
                "check",
                mjcf(
                    '<mujoco><option solver="PGS"/><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
                ),
            ]
        )
        == 0
    )
    assert (
        "cpu: yes\nsimd: no, it uses the PGS solver\ncuda: no, it uses the PGS solver"
        in capsys.readouterr().out
    )
    assert main(["describe", "Hoper"]) == 1
    assert "holdstep/Hopper-v0" in capsys.readouterr().err


def test_the_audit_charges_declared_noise_to_noise_and_gives_direct_its_velocities():
    def audit(sensors="", **keywords):
        task = {
            "model": model_of(slider_xml(sensors=sensors)),
            "control_hz": 50,
            "episode_seconds": 0.5,
        }
        reward = {"reward": lambda before, after, action, goal: 1 - action[:, 0] ** 2}
        return holdstep.audit(
            lambda obs: -obs[:, :1], "Custom", delays=[0], episodes=4, **task, **reward, **keywords
        )

    declared = audit(
        '<jointpos name="encoder" joint="x" noise="0.5"/>', estimator="direct", exact_model=True
    )
    assert declared.costs == {"estimation alone": 0, "sensor noise": pytest.approx(0.25, rel=0.3)}
    moving = audit(
        estimators=["direct"],
        noises=[0],
        exact_model=True,
        reset=lambda rng: (rng.constant([0]), rng.constant([0.1]), None),
    )
    assert moving.cells[0].report.estimation_error["x rate"] == 0
    with pytest.raises(ValueError, match="'qpso'"):
        audit(sensor_noise={"qpso": 0.1})


def test_keywords_may_stand_anywhere_on_the_command_line(capsys):
    assert (
        main(
            [
                "describe",
                "--sensor-delay",
                "0",
                "0.01",
                "--estimator=ekf",
                "Hopper",
                "--healthy-z-range",
                "0.5",
                "inf",
            ]
        )
        == 0
    )
    assert "delay=(0.0, 0.01)" in capsys.readouterr().out
    assert main(["describe", "Hopper", "--terminate-when-unhealthy", "no"]) == 1
    assert "must be True or False, not 'no'" in capsys.readouterr().err
