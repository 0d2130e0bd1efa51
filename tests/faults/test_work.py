"""No work is lost, and no object harms another."""

import concurrent.futures
import gc
import io
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import holdstep
from holdstep import Dynamics, Sensor
from holdstep.estimators import replay
from holdstep.train.training import train
from tests.helpers import ARM, MESH, STORED, TINY, command, make, model_of, run


def steps_of(run):
    with np.load(run / "checkpoint.npz") as arrays:
        return int(arrays["steps"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_second_resume_is_refused_and_ctrl_c_saves(tmp_path, capsys, stop):
    run = train("CartPole", tmp_path / "run", steps=64, settings=TINY).folder
    words = [
        "train",
        "CartPole",
        "--out",
        run,
        "--resume",
        "--steps",
        10**8,
        "--checkpoint-seconds",
        9999,
    ]
    events = set((run / "tensorboard").iterdir())
    with subprocess.Popen(
        [sys.executable, "-m", "holdstep", *map(str, words)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        try:
            while first.poll() is None and not any(
                f.stat().st_size > 200 for f in set((run / "tensorboard").iterdir()) - events
            ):
                time.sleep(0.1)
            assert command("train", "CartPole", "--out", run, "--resume", "--steps", 128) == 1
            assert "Another process is training" in capsys.readouterr().err
            first.send_signal(stop)
            assert "--resume" in first.communicate(timeout=120)[1] and first.returncode == 130
        finally:
            first.kill()
    saved = steps_of(run)
    assert saved > 64
    assert command("train", "CartPole", "--out", run, "--resume", "--steps", saved + 64) == 0


INTERRUPTING = """
calls = []

def reward(before, after, action, goal):
    calls.extend([1] * (len(action) == 4))
    if len(calls) == 40:
        calls.append(1)
        raise KeyboardInterrupt
    return after.qpos[:, 0]
"""


@pytest.mark.parametrize(("algo", "steps"), [("ppo", 156), ("ppo-jax", 128)])
def test_an_interrupt_in_a_script_saves_too(tmp_path, mjcf, module, algo, steps):
    reward = module("interrupting", INTERRUPTING).reward
    with pytest.raises(KeyboardInterrupt):
        train("Custom", tmp_path / "run", algo, 9999, settings=TINY, model=mjcf(ARM), reward=reward)
    assert steps_of(tmp_path / "run") == steps


def test_replay_does_not_overwrite_its_input(tmp_path, mjcf, capsys):
    log = mjcf("time,pos1\n0,0\n0.01,0.1\n", "d/replay.csv")
    assert (
        command(
            "replay",
            log,
            "--model",
            mjcf(ARM),
            "--estimator",
            "direct",
            "--out",
            tmp_path / "d/../d",
        )
        == 1
    )
    assert "overwrite" in capsys.readouterr().err
    assert (tmp_path / "d/replay.csv").read_text().startswith("time,pos1")


OWN_TASK = """
import holdstep

class Arm(holdstep.Task):
    mjcf = "../robot/arm.xml"
    control_hz = 50
    episode_seconds = 0.2

    def reward(self, before, after, action, goal):
        return after.qvel[:, 0]

holdstep.register("lab/Arm-v0", Arm)
"""


@pytest.mark.parametrize("env", ["Custom", "lab/Arm-v0"])
def test_a_run_and_its_export_need_nothing_from_the_authors_machine(tmp_path, mjcf, module, env):
    mjcf(MESH, "meshes/tip.obj")
    mjcf('<mujoco><asset><mesh file="tip.obj"/></asset></mujoco>', "robot/assets.xml")
    head = f'<compiler meshdir="{tmp_path}/meshes"/><include file="assets.xml"/><worldbody>'
    tip = '<geom type="mesh" mesh="tip" pos="0.123456789 0 0"/></body>'
    model = mjcf(ARM.replace("<worldbody>", head).replace("</body>", tip), "robot/arm.xml")
    task = module("lab_arm", OWN_TASK)
    keywords = {"model": model, "control_hz": 50, "episode_seconds": 0.2} if env == "Custom" else {}
    expected = holdstep.make_sb3(env, **keywords).model
    run = train(env, tmp_path / "run", steps=64, settings=TINY, **keywords).folder
    assert command("export", run, "--out", tmp_path / "export") == 0
    for folder in ("meshes", "robot"):
        shutil.rmtree(tmp_path / folder)
    for folder in (run, tmp_path / "export"):
        assert not [f for f in folder.rglob("*.*") if str(tmp_path).encode() in f.read_bytes()]
        assert holdstep.evaluate(folder, episodes=1).lengths == [10]
    stored = holdstep.Runtime(tmp_path / "export").task
    assert isinstance(stored, task.Arm) == (env != "Custom")
    np.testing.assert_allclose(stored.model.dof_M0, expected.dof_M0, rtol=1e-12)


ESTIMATORS = """
import dataclasses
import numpy as np
from holdstep.estimators import Estimate, Estimator, Observer

class Mixing(Estimator):
    def init(self, setup, packets):
        return None

    def update(self, setup, state, packets, ctrl):
        qpos = packets["qpos"].latest
        return None, Estimate(qpos, qpos @ self.matrix().T, qpos[:, :0])

@dataclasses.dataclass(frozen=True)
class WithArray(Mixing):
    weights: np.ndarray
    rows: tuple = (1, 0)

    def matrix(self):
        assert type(self.rows) is tuple and self.weights.dtype == np.float32
        return self.weights[list(self.rows)][::-1]

class WithFile(Mixing):
    def __init__(self, path):
        self.path = path
        self.weights = np.load(path)

    def matrix(self):
        return self.weights

class Forgetful(Mixing):
    weights = np.eye(2)

    def matrix(self):
        return self.weights
"""


@pytest.mark.parametrize("kind", ["WithArray", "WithFile"])
def test_an_estimator_with_arrays_or_a_file_round_trips(tmp_path, module, kind):
    weights = np.float32([[1, 2], [3, 4]])
    np.save(tmp_path / "weights.npy", weights)
    estimator = getattr(module("mixing", ESTIMATORS), kind)(
        weights if kind == "WithArray" else tmp_path / "weights.npy"
    )
    train(
        "CartPole",
        tmp_path / "run",
        steps=64,
        settings=TINY,
        sensors=[Sensor("qpos")],
        estimator=estimator,
    )
    assert command("export", tmp_path / "run", "--out", tmp_path / "export") == 0
    (tmp_path / "weights.npy").unlink()
    shutil.rmtree(tmp_path / "run")
    runtime = holdstep.Runtime(tmp_path / "export")
    for now in (0, 0.02):
        runtime.step({"qpos": [0.1, 0.01]}, now)
    np.testing.assert_allclose(runtime.estimate.qvel, [0.12, 0.34])


def test_an_estimator_that_would_not_round_trip_is_refused(tmp_path, module):
    estimator = module("mixing", ESTIMATORS).Forgetful()
    estimator.weights = 5 * np.eye(2)
    with pytest.raises(ValueError, match="cannot be stored"):
        train(
            "CartPole",
            tmp_path / "run",
            steps=64,
            settings=TINY,
            sensors=[Sensor("qpos")],
            estimator=estimator,
        )
    assert not (tmp_path / "run").exists()


def test_dropping_a_rendered_env_leaves_anothers_pictures_alone():
    def rendered(task):
        env = make(task, render_mode="rgb_array", width=48, height=32)
        env.reset(seed=0)
        return env, env.render()

    for _ in range(12):
        dropped, _ = rendered("Hopper")
        env, first = rendered("CartPole")
        del dropped
        gc.collect()
        np.testing.assert_array_equal(env.render(), first)
        env.close()


def test_one_dynamics_serves_several_threads(all_cores):
    dynamics = Dynamics(model_of(ARM), 50)
    speeds = np.linspace(-1, 1, 400)[:, None, None].repeat(4, axis=1)
    expected = dynamics.step(0 * speeds, speeds, [0.0]).qvel
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda qvel: dynamics.step(0 * qvel, qvel, [0.0]).qvel, speeds))
    np.testing.assert_array_equal(got, expected)


def test_close_ends_the_threads(all_cores):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core needs no threads")

    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    envs = make("Hopper", 8, sensor_delay=0.02, estimator="observer", qderiv=True)
    run(envs, 3)
    envs.unwrapped.dynamics.linearize(np.zeros(6), np.zeros(6), np.zeros(3))
    assert threads() - before
    envs.close()
    assert not threads() - before


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_replay_and_evaluate_show_their_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    replay("direct", model_of(ARM), np.arange(50) / 100, {"qpos": np.zeros(50)})
    holdstep.evaluate(STORED / "run", episodes=1, episode_seconds=0.1)
    assert "replay: " in sys.stderr.getvalue() and "evaluate: " in sys.stderr.getvalue()


def test_replay_holds_back_only_the_samples_in_flight():
    """So a tick costs the same however long the log is."""
    longest = []

    def watch(frame, event, argument):
        if event == "c_call" and argument.__name__ == "bisect_right":
            longest.append(len(frame.f_locals.get("waiting", ())))

    sys.setprofile(watch)
    try:
        replay(
            "direct",
            model_of(ARM),
            np.arange(500) / 1000,
            {"qpos": np.zeros(500)},
            sensor_delay=0.01,
        )
    finally:
        sys.setprofile(None)
    assert 10 <= max(longest) <= 12


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    words = [
        "audit",
        "lqr",
        "--env",
        "CartPole",
        "--episodes",
        "1",
        "--episode-seconds",
        "0.1",
        "--delays",
        "0",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "holdstep", *words], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
