import errno
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import holdstep
from holdstep import Sensor
from holdstep.cli import main
from holdstep.estimators import LowPass
from holdstep.signals.random import seed_keys
from holdstep.storage.runs import Run
from holdstep.train.settings import settings_for
from holdstep.train.training import train
from tests.helpers import MESH, TINY, python, slider_xml

TINY_OFF_POLICY = {"num_envs": 2, "minibatch": 8, "warmup": 20, "hidden": [8]}


def tiny(out, algo="ppo", steps=128, env="CartPole", **keywords):
    return train(
        env, out, algo, steps, settings=TINY if "ppo" in algo else TINY_OFF_POLICY, **keywords
    )


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3", "ppo-jax"])
def test_the_defaults_learn_cart_pole(tmp_path, algo):
    run = train("holdstep/CartPole-v0", tmp_path / "run", algo, until=400)
    assert holdstep.evaluate(run.folder, episodes=8).mean > 475
    assert {
        "run.json",
        "best.npz",
        "checkpoint.npz",
        "progress.csv",
        "curve.png",
        "tensorboard",
    } == {p.name for p in run.folder.iterdir()}
    log = np.loadtxt(run.folder / "progress.csv", delimiter=",", skiprows=1)
    assert log[0, 2] < 100 < 400 <= log[-1, 2] and log[-1, 0] < run.manifest["settings"]["steps"]


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3", "ppo-jax"])
def test_a_run_reproduces_resumes_and_unpickles_nothing(tmp_path, algo, monkeypatch):
    keywords = {"sensors": [Sensor("qpos", noise=0.001)], "estimator": LowPass(5), "history": 1}
    first, second = (tiny(tmp_path / name, algo, **keywords).load() for name in "ab")
    np.testing.assert_array_equal(first[1].layers[0][0], second[1].layers[0][0])
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    steps, network, _ = train("CartPole", tmp_path / "a", steps=192, resume=True).load()
    assert (first[0], steps) == (128, 192)
    assert 0 < abs(network.layers[0][0] - first[1].layers[0][0]).max() < 0.05
    assert Run.open(tmp_path / "a").setup.keywords["estimator"] == LowPass(5)
    assert holdstep.evaluate(tmp_path / "a", episodes=2).estimation_error["hinge"] > 0
    assert main(["export", str(tmp_path / "a"), "--out", str(tmp_path / "export")]) == 0


def near_the_mark(before, after, action, goal):
    return -((after.qpos[:, 0] - 0.1) ** 2)


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3", "ppo-jax"])
def test_learning_does_not_depend_on_the_motors_units(tmp_path, mjcf, algo):
    def forces(gear):
        motor = f'<motor joint="x" gear="{gear}" ctrlrange="{-16 / gear} {48 / gear}"/>'
        model = mjcf(re.sub("<motor [^>]*>", motor, slider_xml()), f"{gear}.xml")
        keywords = {"control_hz": 50, "episode_seconds": 0.2, "reward": near_the_mark}
        run = tiny(tmp_path / str(gear), algo, env="Custom", model=model, **keywords)
        return gear * run.load()[1](np.random.default_rng(0).normal(size=(5, 2)))

    np.testing.assert_allclose(forces(1), forces(32), rtol=1e-5)
    assert np.ptp(forces(4)) > 0.01


def test_ppos_rate_falls_to_a_tenth_over_the_whole_run_also_when_resumed(tmp_path, monkeypatch):
    rates = []
    monkeypatch.setattr(
        "stable_baselines3.common.base_class.update_learning_rate",
        lambda optimizer, rate: rates.append(rate),
    )
    train("CartPole", tmp_path, steps=128, settings=TINY | {"learning_rate": 0.002})
    train("CartPole", tmp_path, steps=256, resume=True)
    done = np.array([64 / 128, 128 / 128, 192 / 256, 256 / 256])
    np.testing.assert_allclose(rates, np.interp(done, [0, 1], [0.002, 0.0002]))


@pytest.mark.parametrize(
    ("algo", "name", "value"),
    [
        ("sac", "temperature", 0),
        ("td3", "temperature", 0.1),
        ("td3", "tau", 2),
        ("td3", "return_steps", 1.5),
        ("ppo", "minibatch", 1),
    ],
)
def test_a_bad_setting_is_named_before_there_is_a_folder(tmp_path, algo, name, value):
    with pytest.raises(ValueError, match=name):
        train("CartPole", tmp_path / "run", algo, settings={name: value})
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten_and_keeps_its_setup(tmp_path):
    run = tiny(tmp_path / "run", sensor_delay=0.02)
    before = run.checkpoint.read_bytes()
    with pytest.raises(FileExistsError, match="--resume"):
        tiny(run.folder)
    for changed in ({"sensor_delay": 0.04}, {"algo": "sac"}, {"seed": 4}):
        with pytest.raises(ValueError, match=f"another {next(iter(changed))}"):
            train("CartPole", run.folder, steps=999, resume=True, **changed)
    assert run.checkpoint.read_bytes() == before
    assert tiny(run.folder, steps=192, sensor_delay=0.02, resume=True).load()[0] == 192


def reward_for_moving(before, after, action, goal):
    return after.qvel[:, 0]


def test_a_run_keeps_the_users_model_and_can_be_moved(tmp_path, mjcf):
    mjcf("<mujoco><default><joint damping='1'/></default></mujoco>", "robot/parts/defaults.xml")
    model = mjcf(
        slider_xml().replace("<worldbody>", '<include file="parts/defaults.xml"/><worldbody>'),
        "robot/arm.xml",
    )
    keywords = {"env": "Custom", "model": Path(model), "control_hz": 50, "episode_seconds": 0.2}
    with pytest.raises(ValueError, match="top of a module"):
        tiny(
            tmp_path / "run",
            reward=lambda before, after, action, goal: after.qvel[:, 0],
            **keywords,
        )
    expected = holdstep.evaluate(
        tiny(tmp_path / "run", reward=reward_for_moving, **keywords), episodes=2
    ).returns
    shutil.rmtree(tmp_path / "robot")
    moved = (tmp_path / "run").rename(tmp_path / "mön run")
    np.testing.assert_array_equal(holdstep.evaluate(moved, episodes=2).returns, expected)
    assert expected.any()


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, capsys):
    run = tiny(tmp_path / "run")
    before = run.checkpoint.read_bytes()

    def full(descriptor):
        if os.fstat(descriptor).st_size > 4096:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    capsys.readouterr()
    assert main(["train", "CartPole", "--out", str(run.folder), "--resume", "--steps", "256"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "checkpoint.npz: No space left" in line
    assert run.checkpoint.read_bytes() == before and not list(run.folder.glob(".*"))


def test_a_kill_during_a_checkpoint_leaves_the_last_one_whole(tmp_path):
    run = tiny(tmp_path / "run")
    code = f"""
import os, signal
from holdstep.train.training import train

def die(descriptor):
    if os.fstat(descriptor).st_size > 4096:
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = die
train("CartPole", {str(run.folder)!r}, steps=256, resume=True)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    assert run.load()[0] == 128
    assert train("CartPole", run.folder, resume=True).load()[0] == 256


def test_a_damaged_newer_or_mismatched_run_gets_one_line(tmp_path, capsys):
    run = tiny(tmp_path / "run")
    manifest, checkpoint = run.folder / "run.json", run.checkpoint

    def complaint(*more):
        capsys.readouterr()
        assert main(["evaluate", str(run.folder), *more]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert "takes 4 observations, and Hopper has 11" in complaint("--env", "Hopper")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-200])
    assert "checkpoint.npz is damaged" in complaint()
    manifest.write_text(json.dumps(run.manifest | {"format": 99}))
    assert "Upgrade holdstep" in complaint()
    manifest.write_text("{")
    assert "run.json is damaged" in complaint()


def test_ppo_jax_learns_on_mjx_sharded_over_two_devices(tmp_path, all_cores):
    python(
        f"""
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        from holdstep.train import ppo_jax, training

        on_device, seen = ppo_jax._on_device, []

        def watched(*setup):
            iterate = on_device(*setup)
            return lambda *inputs: seen.append(iterate(*inputs)) or seen[-1]

        ppo_jax._on_device = watched
        training.train("CartPole", {str(tmp_path / "run")!r}, "ppo-jax", until=300, backend="mjx", settings={{"privileged_critic": True, "minibatch": 1024, "learning_rate": 3e-3, "epochs": 5}}, sensor_noise=0.001)
        learner, envs, _ = seen[-1]
        assert [shard.data.shape for shard in envs.returns.addressable_shards] == [(16, 1), (16, 1)]
        first, second = (shard.data for shard in learner.weights.log_std.addressable_shards)
        assert first.tolist() == second.tolist()
        """,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    assert holdstep.evaluate(tmp_path / "run", episodes=8).mean > 400


def test_each_exchange_between_devices_needs_the_one_before(monkeypatch):
    """Two that are ready at once may start in another order on each host, which aborts both."""
    import jax
    import jax.extend

    from holdstep.train.hosts import AXIS
    from holdstep.train.ppo import Ppo

    monkeypatch.setattr(jax, "device_count", lambda: 2)
    ppo = Ppo(holdstep.make("CartPole", 2).session.tick, settings_for("ppo-jax", "CartPole", {}))
    learner = ppo.init(0, ppo.size * (1 + ppo.settings.privileged_critic))
    _, batch = ppo.rollout(learner, ppo.start(seed_keys(0, 2)), np.zeros((2, 3, 1)))
    program = jax.make_jaxpr(ppo.update, axis_env=[(AXIS, 2)])(learner, batch, jax.random.key(0), 0)

    def exchanges(jaxpr):
        after = {}  # for each variable, the number of the last exchange that it needs
        count = 0
        for equation in jaxpr.eqns:
            needed = max((after.get(id(v), 0) for v in equation.invars), default=0)
            inner = jax.extend.core.jaxprs_in_params(equation.params)
            if own := sum(map(exchanges, inner)) + (equation.primitive.name == "psum"):
                assert needed == count
                needed = count = count + own
            after.update(dict.fromkeys(map(id, equation.outvars), needed))
        return count

    assert exchanges(program.jaxpr) == 3


@pytest.mark.parametrize("backend", ["simd", "mjx"])
def test_ppo_jax_learns_over_two_hosts_on_loopback(tmp_path, all_cores, backend):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "holdstep",
        "train",
        "CartPole",
        "--algo",
        "ppo-jax",
        "--out",
        str(tmp_path / "run"),
        "--until",
        "300",
        "--set",
        "minibatch=1024",
        "learning_rate=3e-3",
        "epochs=5",
        "--backend",
        backend,
        "--hosts",
        address,
        "2",
    ]
    local = {
        key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")
    } | {"JAX_PLATFORMS": "cpu"}
    hosts = [subprocess.Popen([*command, str(index)], env=local) for index in range(2)]
    try:
        assert [host.wait(timeout=300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert holdstep.evaluate(tmp_path / "run", episodes=8).mean > 400


def test_a_custom_run_keeps_its_meshes_and_its_rewards_rate_and_notices_another_model(
    tmp_path, mjcf
):
    mjcf(MESH, "robot/parts/tip.obj")
    mjcf(
        '<mujoco><asset><mesh name="tip" file="tip.obj"/></asset></mujoco>',
        "robot/parts/assets.xml",
    )
    xml = (
        slider_xml()
        .replace("<worldbody>", '<include file="parts/assets.xml"/><worldbody>')
        .replace('size="0.1"', 'type="mesh" mesh="tip"')
    )
    keywords = {
        "env": "Custom",
        "model": mjcf(xml, "robot/arm.xml"),
        "control_hz": 50,
        "episode_seconds": 0.2,
        "reward": one_a_tick,
    }
    run = tiny(tmp_path / "run", **keywords)
    assert (run.folder / "model" / "parts" / "tip.obj").read_text() == MESH
    assert [holdstep.evaluate(run, episodes=1, control_hz=rate).mean for rate in (50, 100)] == [
        10,
        10,
    ]
    assert tiny(run.folder, steps=192, resume=True, **keywords).load()[0] == 192
    mjcf(xml.replace('mass="1"', 'mass="2"'), "robot/arm.xml")
    with pytest.raises(ValueError, match="another model"):
        tiny(run.folder, steps=256, resume=True, **keywords)


def one_a_tick(before, after, action, goal):
    return 0 * after.qpos[:, 0] + 1


def test_a_narrower_normalisation_does_not_raise_the_policys_gains():
    from holdstep.train.ppo import Moments, _rescaled

    layers = [(np.array([[2.0], [3.0]]), np.zeros(1))]
    old, new = (Moments(np.array(50.0), np.zeros(2), np.array(v)) for v in ([4.0, 1.0], [1.0, 4.0]))
    gains = _rescaled(layers, old, new)[0][0][:, 0] / new.std
    np.testing.assert_allclose(gains, [2 / 2, 3 / 2], 1e-6)
