"""A log or a reading is read right, or is refused."""

import math
import warnings

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import holdstep
from holdstep import Sensor
from holdstep.estimators import replay
from tests.helpers import ARM, SPINNER, STORED, command, custom, make, model_of, run

TIME = np.arange(300) / 100
LIMITED = ARM.replace("damping=", 'range="-90 90" damping=')
IMU = SPINNER.replace(' gravity="0 0 0"', "")


def wrapped(angle, low=-math.pi):
    return (angle - low) % (2 * math.pi) + low


@pytest.mark.parametrize("estimator", ["finite_difference", "observer", "ekf"])
def test_an_angle_that_wraps_in_a_log_gives_the_true_speed(estimator):
    out = replay(
        estimator, model_of(ARM), TIME, {"qpos": wrapped(2 + 2 * TIME)}, np.full(300, 0.02)
    )
    np.testing.assert_allclose(out.qvel[40:, 0], 2, atol=0.02)


@given(
    st.floats(-60, 60), st.floats(-3, 3), st.sampled_from([0, -math.pi, None]), st.integers(0, 99)
)
def test_any_steady_turn_is_read_with_or_without_wraps_and_gaps(speed, start, low, seed):
    angle = start + speed * TIME
    logged = angle if low is None else wrapped(angle, low)
    lost = (np.random.default_rng(seed).uniform(size=300) < 0.3) & (TIME > 0.05)
    out = replay("finite_difference", model_of(ARM), TIME, {"qpos": np.where(lost, np.nan, logged)})
    np.testing.assert_allclose(out.qvel[1:, 0], speed, atol=1e-6)


def test_an_encoder_from_0_to_2_pi_is_put_into_its_joints_range():
    angle = -0.5 + 0.3 * TIME
    out = replay("direct", model_of(LIMITED), TIME, {"qpos": wrapped(angle, 0)})
    np.testing.assert_allclose(out.qpos[:, 0], angle, atol=1e-12)


def actions_for(angles, period=0.02):
    runtime = holdstep.Runtime(STORED / "export")
    return np.array(
        [runtime.step({"qpos": [0, angle]}, k * period) for k, angle in enumerate(angles)]
    )


def test_an_angle_that_wraps_in_the_runtime_changes_no_action():
    angles = -0.02 * np.cos(np.arange(40) / 4)
    np.testing.assert_allclose(actions_for(wrapped(angles, 0)), actions_for(angles), atol=1e-6)


def replayed(tmp_path, xml, header, columns, *options):
    """The command's exit status, and the table that it wrote."""
    (tmp_path / "model.xml").write_text(xml)
    np.savetxt(
        tmp_path / "log.csv",
        np.column_stack(columns),
        delimiter=",",
        header=header,
        comments="",
        encoding="utf-8",
    )
    status = command(
        "replay",
        tmp_path / "log.csv",
        "--model",
        tmp_path / "model.xml",
        "--out",
        tmp_path / "out",
        *options,
    )
    return (
        None if status else np.loadtxt(tmp_path / "out" / "replay.csv", delimiter=",", skiprows=1)
    )


@pytest.mark.parametrize(
    ("header", "seconds", "radians"),
    [
        ("time,pos1 (degrees)", 1, math.pi / 180),
        ("time (msec),pos1 (mrad)", 1e-3, 1e-3),
        ("Time [µs],pos1_deg", 1e-6, math.pi / 180),
        ("time_ms,j [°]", 1e-3, math.pi / 180),
        ("timestamp_ns,pos_j (rev)", 1e-9, 2 * math.pi),
        ("timeMs,q1_rad", 1e-3, 1),
    ],
)
def test_a_unit_in_a_heading_is_converted(tmp_path, header, seconds, radians):
    angle = 0.4 * np.sin(TIME)
    table = replayed(
        tmp_path, ARM, header, [TIME / seconds, angle / radians], "--estimator", "direct"
    )
    np.testing.assert_allclose(table[:, :2], np.column_stack([TIME, angle]), atol=1e-9)


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ("pos1 (counts)", "counts"),
        ("pos1 (mm)", "mm"),
        ("pos1 (furlongs)", "furlongs"),
        ("pos1_ticks", "ticks"),
    ],
)
def test_a_unit_that_does_not_convert_is_refused_by_name(tmp_path, capsys, heading, unit):
    assert replayed(tmp_path, ARM, f"time,{heading}", [TIME, TIME], "--estimator", "direct") is None
    assert f"is in '{unit}'" in capsys.readouterr().err


def rocking(gyro_scale=1.0, force_scale=1.0):
    """An IMU that rocks about x by 0.3 rad."""
    angle, rate = 0.3 * np.sin(2 * TIME), 0.6 * np.cos(2 * TIME)
    return {
        "gyro": gyro_scale * np.outer(rate, [1, 0, 0]),
        "accelerometer": force_scale
        * 9.81
        * np.column_stack([0 * TIME, np.sin(angle), np.cos(angle)]),
    }


@pytest.mark.parametrize(
    ("xml", "time", "readings", "message"),
    [
        (IMU, TIME, rocking(force_scale=1 / 9.81), "in g"),
        (IMU, TIME, rocking(force_scale=1000), "outside of the possible"),
        (IMU, TIME, rocking(gyro_scale=180 / math.pi), "degrees a second"),
        (IMU, TIME, rocking() | {"qpos": np.zeros((300, 7))}, "quaternion"),
        (LIMITED, TIME, {"qpos": 60 * np.sin(TIME)}, "joint 'j' reads"),
        (ARM, TIME, {"qpos": 60 * np.sin(6 * TIME)}, "faster than it can move"),
        (ARM, TIME, {"qpos": np.where(TIME == 1, 1e30, 0)}, "Row 100"),
        (ARM, 1000 * TIME, {"qpos": TIME}, "must be in seconds"),
    ],
    ids=[
        "g",
        "mm/s²",
        "deg/s",
        "no quaternion",
        "degrees",
        "degrees with no limits",
        "sentinel",
        "ms",
    ],
)
def test_values_that_cannot_be_si_are_refused(xml, time, readings, message):
    with pytest.raises(ValueError, match=message):
        replay("imu" if xml == IMU else "direct", model_of(xml), time, readings)


def test_the_runtime_refuses_readings_that_stay_impossible():
    runtime = holdstep.Runtime(STORED / "export")
    with pytest.raises(ValueError, match="joint 'slide' reads 200"):
        runtime.step({"qpos": [200, 0]}, 0)
    with pytest.warns(UserWarning, match="Skipped"), pytest.raises(ValueError, match="SI units"):
        for tick in range(20):
            runtime.step({"qpos": [30.0 * tick, 0]}, 0.02 * tick)


@pytest.mark.parametrize("heading", ["torque1 (Nm)", "tau_j", "torque_m (N·m)"])
def test_a_torque_is_divided_by_the_gear(tmp_path, heading):
    geared = ARM.replace("ctrlrange", 'gear="10" ctrlrange')
    ctrl = 0.02 * np.sin(3 * TIME)
    trace = run(custom(geared, control_hz=100), ctrl[:-1, None])
    table = replayed(
        tmp_path,
        geared,
        f"time,pos1,{heading}",
        [TIME, trace["qpos"], 10 * ctrl],
        "--sensor-delay",
        0.1,
    )
    np.testing.assert_allclose(table[:, 1], trace["qpos"][:, 0], atol=1e-6)


def test_a_torque_is_not_taken_for_a_servos_target(tmp_path, capsys):
    servo = ARM.replace("<motor", '<position kp="9"')
    assert replayed(tmp_path, servo, "time,pos1,tau1", [TIME, 0 * TIME, 0 * TIME]) is None
    assert "the log has none" in capsys.readouterr().err


def test_numbered_torques_are_ambiguous_if_the_actuators_are_in_another_order(tmp_path, capsys):
    xml = """<mujoco><worldbody><body><joint name="a"/><geom size=".1"/>
    <body><joint name="b"/><geom size=".1"/></body></body></worldbody>
    <actuator><motor joint="b"/><motor joint="a"/></actuator></mujoco>"""
    assert replayed(tmp_path, xml, "time,pos1,pos2,tau1,tau2", [TIME, *[0 * TIME] * 4]) is None
    assert "the actuators drive b, a" in capsys.readouterr().err


def test_more_numbered_columns_than_joints_are_ambiguous(tmp_path, capsys):
    assert replayed(tmp_path, ARM, "time,q0,q1", [TIME] * 3, "--estimator", "direct") is None
    assert "--columns qpos=" in capsys.readouterr().err


def test_joints_on_a_floating_base_are_found_by_name(tmp_path):
    limbs = '<body><joint name="hip"/><geom size=".02"/><body><joint name="knee"/><geom size=".02"/></body></body>'
    xml = IMU.replace("</body>", f"{limbs}</body>")
    header = (
        "time,q_knee,q_hip,gyro_x,gyro_y,gyro_z,accelerometer_x,accelerometer_y,accelerometer_z"
    )
    table = replayed(
        tmp_path,
        xml,
        header,
        [TIME, 0.2 * TIME, -0.1 * TIME, *rocking().values()],
        "--estimator",
        "imu",
    )
    np.testing.assert_allclose(table[:, 8:10], np.outer(TIME, [-0.1, 0.2]), atol=1e-9)


@pytest.mark.parametrize("hz", [2.5, 10, 25, 40])
def test_a_slow_loop_is_refused_once_it_has_lasted_a_second(hz):
    with pytest.raises(ValueError, match="every 0.02 seconds"):
        actions_for(np.zeros(math.ceil(hz) + 1), 1 / hz)
    runtime = holdstep.Runtime(STORED / "export")
    missed = {*range(10, 200, 15), *range(60, 80)}
    for tick in sorted(set(range(200)) - missed):
        runtime.step({"qpos": [0, 0]}, 0.02 * tick)


@pytest.mark.parametrize("size", [1.9, 30])
def test_the_ekf_recovers_from_one_wild_reading(size):
    env = make("CartPoleSwingUp", control_hz=100)
    trace = run(env, 300, qpos=[0, 2.0], qvel=[0, 0])
    trace["qpos"][100, 1] += size
    with warnings.catch_warnings(action="ignore"):
        out = replay(
            "ekf",
            env.unwrapped.model,
            np.arange(301) / 100,
            {"qpos": trace["qpos"]},
            np.zeros(301),
            sensor_delay=0.03,
        )
    np.testing.assert_allclose(
        out.qvel[101 if size == 30 else 200 :],
        trace["qvel"][101 if size == 30 else 200 :],
        atol=0.01,
    )


def test_the_ekf_bears_an_arm_on_a_mocap_body_with_a_base_that_damping_locks(capfd):
    """Built as Gymnasium-Robotics' Fetch is."""
    slides = "".join(
        f'<joint type="slide" axis="{axis}" damping="1e11"/>'
        for axis in ("1 0 0", "0 1 0", "0 0 1")
    )
    xml = f"""<mujoco><default><joint armature="1" damping="50"/></default><worldbody><geom type="plane" size="2 2 1"/>
    <body name="target" mocap="true" pos=".6 0 .5"/><body pos="0 0 .5">{slides}<geom size=".1" mass="0.5"/>
    <body><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/><body name="hand" pos=".3 0 0"><joint axis="0 1 0"/>
    <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/></body></body></body>
    <body pos="1 0 .03"><freejoint/><geom type="box" size=".025 .025 .025" mass="2"/></body></worldbody>
    <equality><weld body1="target" body2="hand"/></equality></mujoco>""".replace(
        'armature="1"', 'armature="0.001"'
    )

    def error(estimator):
        trace = run(
            custom(
                xml,
                control_hz=25,
                sensors=[Sensor("qpos", delay=0.08, noise=0.001)],
                estimator=estimator,
            ),
            50,
        )
        return np.sqrt(np.mean((trace["obs"] - trace["true_obs"]) ** 2))

    assert error("ekf") < error("finite_difference")
    assert capfd.readouterr() == ("", "")


def test_leg_odometry_replays_alike_at_any_rate():
    model = make("Go1Joystick").unwrapped.model
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    rows = []
    for step in range(250):  # it twists on its feet
        mujoco.mj_forward(model, data)
        readings = [
            data.qpos.copy(),
            data.sensor("gyro").data.copy(),
            data.sensor("accelerometer").data.copy(),
        ]
        data.ctrl = model.key_ctrl[0] + min(step // 5 / 30, 1) * 0.25 * np.array(
            [1, 0, 0] * 2 + [-1, 0, 0] * 2
        )
        rows.append([data.time, *readings, data.ctrl.copy()])
        mujoco.mj_step(model, data)
    time, qpos, gyro, force, ctrl = map(np.array, zip(*rows, strict=True))
    assert abs(qpos[245, 6]) > 0.05
    for every in (1, 5):
        readings = {
            "qpos": qpos[::every, 7:],
            "gyro": gyro[::every],
            "accelerometer": force[::every],
        }
        out = replay(
            "leg_odometry",
            model,
            time[::every],
            readings,
            ctrl[::every],
            Sensor("qpos", range(1, 13)),
        )
        assert out.qpos[245 // every, 6] == pytest.approx(qpos[245, 6], rel=0.05)
