import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holdstep import Sensor
from holdstep.cli import main
from holdstep.estimators import replay
from holdstep.logs.files import read_log
from tests.helpers import SPINNER, make, model_of, random_actions, run, slider_xml

SLIDER = model_of(slider_xml())


def uneven_log(rows=200):
    """The slider under a force that changes at every row, in closed form."""
    rng = np.random.default_rng(0)
    gaps = rng.choice([0, 0.007, 0.01, 0.0131], rows - 1)
    force = 3 * np.sin(np.arange(rows) / 9)
    velocity = np.concatenate([[0], np.cumsum(force[:-1] * gaps)])
    position = np.concatenate([[0], np.cumsum((velocity[1:] + velocity[:-1]) / 2 * gaps)])
    return 1.7e3 + np.concatenate([[0], np.cumsum(gaps)]), position, velocity, force


@pytest.mark.parametrize("estimator", ["ekf", "kalman", "observer"])
def test_uneven_and_repeated_times_are_predicted_through_the_delay(estimator):
    time, position, velocity, force = uneven_log()
    out = replay(estimator, SLIDER, time, {"qpos": position}, force, sensor_delay=0.05)
    # A command that changes inside a 2 ms step may count from the next one.
    np.testing.assert_allclose(out.qpos[:, 0], position, atol=1e-4)
    np.testing.assert_allclose(out.qvel[:, 0], velocity, atol=7e-3)


@pytest.mark.parametrize("estimator", ["direct", "low_pass", "ekf"])
@pytest.mark.parametrize("delay", [0, 0.05])
def test_a_row_depends_only_on_rows_that_are_old_enough(estimator, delay):
    time, position, _, force = uneven_log(80)
    first = replay(estimator, SLIDER, time, {"qpos": position}, force, sensor_delay=delay)
    for row in (40, 41, 42, 43):
        spoilt = {"qpos": position + (time > time[row] - delay + 1e-9)}
        second = replay(
            estimator, SLIDER, time, spoilt, force + (time >= time[row]), sensor_delay=delay
        )
        np.testing.assert_array_equal(first.qpos[: row + 1], second.qpos[: row + 1])
        assert first.qpos[-1] != second.qpos[-1]


def test_direct_gives_the_log_back_and_holds_over_gaps():
    time, position = np.array([0, 0.1, 0.25, 0.3]), np.array([1, 2, np.nan, 4])
    assert replay("direct", SLIDER, time, {"qpos": position}).qpos[:, 0].tolist() == [1, 2, 2, 4]
    np.testing.assert_allclose(
        replay("finite_difference", SLIDER, time, {"qpos": position}).qvel[:, 0], [0, 10, 10, 10]
    )


@pytest.mark.parametrize("estimator", ["finite_difference", "observer", "ekf"])
def test_an_estimator_gives_on_a_log_what_it_gave_in_simulation(estimator):
    sensors = [Sensor("qpos", noise=0.002)]
    env = make("CartPole", sensors=sensors, estimator=estimator)
    actions = random_actions(env, 21, 0.2)
    trace = run(env, actions[:-1])
    out = replay(
        estimator,
        env.unwrapped.model,
        0.02 * np.arange(21),
        trace["readings"],
        20 * actions,
        sensors,
        covariance=estimator == "ekf",
    )
    np.testing.assert_allclose(np.hstack([out.qpos, out.qvel]), trace["obs"], atol=1e-9)
    if estimator == "ekf":
        np.testing.assert_allclose(out.covariance[-1], env.unwrapped.covariance, atol=1e-12)


def test_imu_follows_a_shaken_body_with_a_biased_gyro():
    time, model = np.arange(3000) / 200, model_of(SPINNER)
    model.opt.gravity[2] = -9.81
    moving, axis = np.maximum(time - 3, 0), np.array([0.6, 0, 0.8])

    def attitude(moving):
        return Rotation.from_rotvec(np.outer(1 - np.cos(2 * moving), axis))

    late = np.maximum(moving - 0.005, 0)  # as a real IMU is
    shake = np.outer(np.cos(5 * late) * (late > 0), [3, 0, 0])
    readings = {
        "gyro": np.outer(2 * np.sin(2 * late), axis) + [0.01, -0.02, 0.005],
        "accelerometer": attitude(late).inv().apply(shake + [0, 0, 9.81]),
    }
    out = replay("imu", model, time, readings)
    up = Rotation.from_quat(out.qpos[:, 3:], scalar_first=True).inv().apply([0, 0, 1])
    assert np.linalg.norm(up - attitude(moving).inv().apply([0, 0, 1]), axis=1)[500:].max() < 0.01
    np.testing.assert_allclose(out.gyro_bias[590], [0.01, -0.02, 0.005], atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": [0, 0.2, 0.1]}, "backwards at row 2"),
        ({"time": [0, 1e6, 3e6]}, "limit"),
        ({"readings": {"qpos": np.zeros((3, 2))}}, r"\(3, 2\).*\(3, 1\)"),
        ({"readings": {"angle": np.zeros(3)}}, "'angle'.*qpos"),
        ({"actions": None}, "Give actions"),
        ({"sensor_delay": 50}, "write 0.05"),
        ({"estimator": "truth"}, "only inside"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    good = {
        "estimator": "ekf",
        "model": SLIDER,
        "time": [0, 0.1, 0.2],
        "readings": {"qpos": np.zeros(3)},
        "actions": np.zeros(3),
    }
    with pytest.raises(ValueError, match=message):
        replay(**good | changes)


CLEAN = "time,pos1,vel1,tau1\n0.0,0.5,9,1.5\n0.01,-0.25,9,2\n0.02,1e-3,9,0\n"
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "header": CLEAN.replace("time,pos1,vel1,tau1", ' Time (s), POS 1 [m] ,vel1, "Tau_1"'),
    "joint and actuator names": CLEAN.replace("pos1", "x").replace("tau1", "ctrl_push"),
    "title and blank rows": "Time trial of the arm,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_as_people_save_it_reads_like_a_clean_one(mjcf, form):
    log = read_log(mjcf(SAVED[form], "essai né 1.csv"), SLIDER)
    assert np.column_stack([log.time, log.readings["qpos"], log.actions]).tolist() == [
        [0, 0.5, 1.5],
        [0.01, -0.25, 2],
        [0.02, 0.001, 0],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-0.25", "n/a"), "Line 3 has 'n/a' under 'pos1'"),
        (CLEAN.replace("-0.25", '"1,250"'), "decimal mark is ambiguous"),
        (CLEAN.replace(".", ","), "Line 2 has 7 cells"),
        (CLEAN.replace("0.01", "#VALUE!"), "Line 3 has '#VALUE!'"),
        (CLEAN.replace("0.02", "0.005"), "backwards at line 4"),
        (CLEAN.replace("pos1", "pos1 [counts]"), "is in 'counts'"),
        (CLEAN.replace("vel1", "Pos1"), "2 columns are called"),
        (CLEAN.replace("pos1", "angle"), "--columns qpos="),
        (CLEAN.replace("time", "stamp"), "--columns time="),
    ],
)
def test_an_ambiguous_log_names_its_cause(mjcf, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv: .*{message}"):
        read_log(mjcf(text, "log.csv"), SLIDER)


def test_the_command_writes_the_estimates_and_a_plot(mjcf, tmp_path, capsys):
    time, position, velocity, force = uneven_log(60)
    log = tmp_path / "log.csv"
    np.savetxt(
        log,
        np.column_stack([time, position, force]),
        delimiter=",",
        header="stamp,where,push",
        comments="",
    )
    model, columns = (
        mjcf(slider_xml().replace('"x"', '"=x"')),
        ["time=stamp", "qpos=where", "ctrl=push"],
    )
    assert (
        main(
            [
                "replay",
                str(log),
                "--model",
                model,
                "--sensor-delay",
                "0.03",
                "--columns",
                *columns,
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    assert "60 rows" in capsys.readouterr().out
    written = tmp_path / "out" / "replay.csv"
    assert written.read_text().startswith("time,'=x,'=x rate")
    np.testing.assert_allclose(
        np.loadtxt(written, delimiter=",", skiprows=1)[:, 2], velocity, atol=6e-3
    )
    assert (tmp_path / "out" / "replay.png").read_bytes().startswith(b"\x89PNG")


def test_rows_before_a_sensors_first_sample_are_not_filled_from_the_future():
    time = np.arange(10) / 10
    out = replay(
        "finite_difference",
        SLIDER,
        time,
        {"qpos": np.where(time < 0.45, np.nan, time)},
        sensors=Sensor("qpos"),
    )
    assert np.isnan(out.qpos[:5]).all()
    np.testing.assert_allclose(out.qvel[5:, 0], [0, 1, 1, 1, 1])
