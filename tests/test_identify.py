"""`identify` against robots in plain MuJoCo, whose figures it is not told."""

import json

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import holdstep
from benchmarks.hidden_robots import (
    ARM,
    PENDULUM,
    Hidden,
    hide,
    late,
    lively,
    motion,
    write_csv,
    write_log,
)
from holdstep.cli import main
from holdstep.identification.statistics import resolution_of, timing_of
from holdstep.storage.network import Network
from tests.helpers import make, run

SERVO = """<mujoco><compiler angle="degree"/><option timestep="0.002" integrator="implicitfast"/>
<worldbody><body name="link"><joint name="swing" axis="0 1 0" damping="0.2" frictionloss="0.05" armature="0.01"/>
<geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02" mass="0.8"/><site name="tip" pos="0.3 0 0"/></body></worldbody>
<actuator><position name="servo" joint="swing" kp="20" ctrlrange="-3 3"/></actuator>
<sensor><gyro name="gyro" site="tip"/></sensor></mujoco>"""
TIME = np.arange(0, 10, 0.01)


def spec_of(xml):
    return mujoco.MjSpec.from_string(xml)


def exact(xml, command_steps=3):
    model = mujoco.MjModel.from_xml_string(xml)
    return Hidden(model, np.zeros(model.nq), np.zeros(model.nu), command_steps, 0)


def moved(robot, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    ctrl = scale * lively(robot, TIME, rng)
    return rng, ctrl, motion(robot, ctrl, 5)


def fitted(tmp_path, xml, robot, scale=1, **options):
    rng, ctrl, trace = moved(robot, scale=scale)
    qpos = rng.normal(trace["qpos"][::5], 0.001)
    log = write_csv(tmp_path / "log.csv", time=TIME, qpos=qpos, ctrl=ctrl)
    return holdstep.identify(log, spec_of(xml), backend="cpu", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A servo with hidden figures, identified from the command line."""
    root = tmp_path_factory.mktemp("identified")
    rng = np.random.default_rng(1)
    robot = hide(spec_of(SERVO), rng)
    (root / "robot.xml").write_text(SERVO.replace('"swing"', '"swing&lt;b&gt;"'))
    log = write_log(root / "log.csv", robot, rng, 10)
    assert not main(
        ["identify", str(log), "--model", str(root / "robot.xml"), "--out", str(root / "out")]
    )
    return root / "out", robot


def test_plain_mujoco_loads_the_model_and_finds_the_hidden_figures(folder):
    out, robot = folder
    model = mujoco.MjModel.from_xml_path(str(out / "model.xml"))
    np.testing.assert_allclose(model.actuator_gainprm, robot.model.actuator_gainprm, 0.03)
    np.testing.assert_allclose(model.dof_damping, robot.model.dof_damping, 0.1)
    report = json.loads((out / "report.json").read_text())
    assert report["delay"]["value"] == pytest.approx(robot.delay, abs=0.001)
    assert report["streams"][1]["noise"] == pytest.approx([0.002], rel=0.1)
    assert report["held_out"][0]["after"] < 0.0025 < report["held_out"][0]["before"]
    assert "swing&lt;b&gt;" in (out / "report.html").read_text()
    assert (out / "report.png").read_bytes().startswith(b"\x89PNG")


def test_an_env_of_its_files_moves_as_the_robot_does_and_randomises(folder):
    out, robot = folder
    files = {"model": out / "model.xml", "sensors": out / "profile.toml"}
    _, ctrl, trace = moved(robot, seed=5)
    envs = make("Custom", 4, control_hz=100, episode_seconds=20, **files)
    got = run(envs, ctrl[:300, None].repeat(4, axis=1), qpos=[0], qvel=[0])
    expected = late(trace["qpos"], robot.sensor_steps)[::5][:301]
    assert (got["readings"]["qpos"] - expected[:, None]).std() < 0.008 < expected.std() / 10
    assert np.ptp(got["qpos"][-1]) > 1e-4


def test_a_second_run_does_not_overwrite_the_first(folder):
    out, _ = folder
    with pytest.raises(FileExistsError):
        holdstep.identify(out.parent / "log.csv", out.parent / "robot.xml", out)


def test_a_chaotic_pendulums_gains_and_delay_are_found(tmp_path):
    robot = hide(spec_of(PENDULUM), np.random.default_rng(3))
    found = fitted(tmp_path, PENDULUM, robot, scale=2)
    gains = [f.value for f in found.figures if f.kind == "gain"]
    np.testing.assert_allclose(gains, robot.model.actuator_gainprm[:, 0], 0.03)
    assert found.delay.value == pytest.approx(0.002 * robot.command_steps, abs=0.001)


def test_a_joint_that_barely_moved_keeps_its_figures_and_the_report_says_so(tmp_path):
    robot = hide(spec_of(ARM), np.random.default_rng(0))
    found = fitted(tmp_path, ARM, robot, scale=np.array([0, 1, 1]))
    model = found.spec.compile()
    assert (model.dof_damping[0], model.actuator_gainprm[0, 0]) == pytest.approx((0.3, 30), 1e-12)
    assert model.actuator_gainprm[1, 0] == pytest.approx(robot.model.actuator_gainprm[1, 0], 0.03)
    assert any("barely moved" in note and "pan" in note for note in found.notes)


def test_a_force_limit_is_found_where_the_servo_saturates(tmp_path):
    robot = exact(SERVO.replace('kp="20"', 'kp="20" forcerange="-3 3"'))
    found = fitted(tmp_path, SERVO, robot)
    assert found.spec.compile().actuator_forcerange[0] == pytest.approx([-3, 3], rel=0.05)


def test_an_encoders_offset_shows_through_gravity(tmp_path):
    rng, ctrl, trace = moved(exact(PENDULUM))
    qpos = rng.normal(trace["qpos"][::5] + [0.05, 0], 0.001)
    log = write_csv(tmp_path / "log.csv", time=TIME, qpos=qpos, ctrl=ctrl)
    found = holdstep.identify(log, spec_of(PENDULUM), backend="cpu")
    assert found.spec.compile().qpos0 == pytest.approx([0.05, 0], abs=0.002)


def test_a_heavier_link_is_weighed_with_the_gains_held(tmp_path):
    found = fitted(tmp_path, SERVO, exact(SERVO.replace('mass="0.8"', 'mass="1.2"')), masses=True)
    assert found.spec.compile().body_mass[1] == pytest.approx(1.2, rel=0.1)


def test_a_payload_is_weighed_against_the_other_links(tmp_path):
    robot = exact(ARM)
    robot.model.body("lower").mass += 0.3
    mujoco.mj_setConst(robot.model, mujoco.MjData(robot.model))
    payload = fitted(tmp_path, ARM, robot, payload="lower").figure("payload", "lower")
    assert 0 < payload.low < 0.3 < payload.high


def test_streams_at_their_own_rates_give_their_timing_bias_and_resolution(tmp_path):
    rng, ctrl, trace = moved(exact(SERVO))
    steps = 0.002 * np.arange(5 * len(TIME))
    kept = rng.random(len(TIME)) > 0.1
    counts = np.rint(trace["qpos"][::5] / 0.0015) * 0.0015
    gyro = rng.normal(late(trace["sensordata"], 4) + [0.03, 0, -0.02], 0.01)
    write_csv(tmp_path / "commands.csv", time=TIME, ctrl=ctrl)
    write_csv(tmp_path / "encoders.csv", time=TIME[kept], qpos=counts[kept])
    write_csv(tmp_path / "imu.csv", time=steps[::2], gyro=gyro[::2])
    _, encoders, imu = holdstep.identify(tmp_path, spec_of(SERVO), backend="cpu").streams
    assert (encoders.rate_hz, imu.rate_hz) == pytest.approx((100, 250), rel=0.01)
    assert encoders.dropout == pytest.approx(1 - kept.mean(), abs=0.01)
    assert encoders.resolution == pytest.approx([0.0015], rel=0.01)
    assert imu.delay == pytest.approx(0.008, abs=0.0015)
    assert imu.bias == pytest.approx([0.03, 0, -0.02], abs=0.005)
    assert imu.noise == pytest.approx([0.01] * 3, rel=0.15)


@pytest.mark.parametrize("age", [None, 0.01])
def test_a_log_that_the_runtime_records_is_identified(tmp_path, age):
    (tmp_path / "robot.xml").write_text(SERVO)
    idle = Network(((np.zeros((2, 1)), np.zeros(1)),), "tanh", False, np.zeros(2), np.ones(2), 10, np.array([-3.0]), np.array([3.0]))  # fmt: skip
    loop = {"model": tmp_path / "robot.xml", "control_hz": 100, "sensors": holdstep.Sensor("qpos")}
    runtime = holdstep.Runtime(holdstep.export(idle, tmp_path / "export", "Custom", **loop), log=tmp_path / "logs")  # fmt: skip
    robot = exact(SERVO.replace('kp="20"', 'kp="15"'), command_steps=6)
    rng, ctrl, trace = moved(robot)
    for k, time in enumerate(TIME):
        reading = rng.normal(trace["qpos"][5 * k], 0.001)
        if age:
            reading = [(50 + time - age, rng.normal(trace["qpos"][5 * max(k - 1, 0)], 0.001))]
        runtime.step({"qpos": reading}, 50 + time, applied=ctrl[k - 1] if k else None)
    found = holdstep.identify(tmp_path / "logs", tmp_path / "robot.xml", backend="cpu")
    assert found.figure("gain", "servo").value == pytest.approx(15, rel=0.03)
    assert found.delay.value == pytest.approx(0.012 + (age or 0), abs=0.001)
    assert found.profile.estimator == "observer"


def test_a_reversed_encoder_is_refused_and_a_minus_in_columns_mends_it(tmp_path):
    rng, ctrl, trace = moved(exact(SERVO.replace('kp="20"', 'kp="15"')))
    qpos = -rng.normal(trace["qpos"][::5], 0.001)
    log = write_csv(tmp_path / "log.csv", time=TIME, qpos=qpos, ctrl=ctrl)
    with pytest.raises(ValueError, match="'swing' reads the opposite"):
        holdstep.identify(log, spec_of(SERVO))
    found = holdstep.identify(log, spec_of(SERVO), columns={"qpos": "-qpos1"}, backend="cpu")
    assert found.figure("gain", "servo").value == pytest.approx(15, rel=0.03)


def test_two_encoders_that_are_swapped_are_refused(tmp_path):
    rng, ctrl, trace = moved(exact(ARM))
    qpos = rng.normal(trace["qpos"][::5], 0.001)[:, ::-1]
    with pytest.raises(ValueError, match="follows the target of"):
        holdstep.identify(
            write_csv(tmp_path / "log.csv", time=TIME, qpos=qpos, ctrl=ctrl), spec_of(ARM)
        )


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        (1000, {"qpos": 1}, "no commands"),
        (100, {"qpos": 1, "ctrl": 1}, "Record 20 s"),
        (1000, {"qpos": 0, "ctrl": 1}, "No joint moves"),
        (1000, {"qpos": 1, "ctrl": 57.3}, "ctrlrange"),
    ],
)
def test_a_log_that_cannot_serve_is_refused_and_leaves_no_folder(tmp_path, rows, columns, cause):
    _, ctrl, trace = moved(exact(SERVO))
    values = {"qpos": trace["qpos"][::5], "ctrl": ctrl}
    scaled = {name: factor * values[name][:rows] for name, factor in columns.items()}
    log = write_csv(tmp_path / "log.csv", time=TIME[:rows], **scaled)
    with pytest.raises(ValueError, match=cause):
        holdstep.identify(log, spec_of(SERVO), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@given(st.integers(0, 99), st.floats(20, 1000), st.floats(0, 0.2), st.floats(0.05, 0.4))
def test_a_streams_rate_dropout_and_jitter_are_read_from_its_stamps(seed, rate, dropout, jitter):
    rng = np.random.default_rng(seed)
    kept = rng.random(3000) >= dropout
    timing = timing_of(((np.arange(3000) + jitter * rng.random(3000)) / rate)[kept])
    assert timing.period == pytest.approx(1 / rate, rel=0.01)
    assert timing.dropout == pytest.approx(1 - kept.mean(), abs=0.01)
    assert timing.jitter == pytest.approx(jitter / rate, rel=0.15)


@given(st.integers(0, 99), st.floats(1e-4, 1e-2))
def test_a_resolution_is_found_only_where_there_is_one(seed, step):
    values = np.random.default_rng(seed).normal(0, 100 * step, 2000)
    assert resolution_of(np.rint(values / step) * step + 0.3) == pytest.approx(step)
    assert resolution_of(values) == 0
