import dataclasses

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from holdstep import Sensor, parts
from holdstep.estimators import Direct, Ekf, Estimator, Kalman, LowPass, Observer, check_estimator
from tests.helpers import (
    SPINNER,
    balance,
    custom,
    make,
    model_of,
    ramp,
    random_actions,
    run,
    score,
    slider_xml,
)


def test_differences_divide_by_the_time_between_samples():
    for sensor in (
        Sensor("qpos", rate_hz=7),
        Sensor("qpos", rate_hz=333, jitter=0.03, dropout=0.5),
        Sensor("qpos", delay=0.033),
    ):
        np.testing.assert_allclose(ramp(sensor)["obs"][10:, 1], 1, atol=1e-9)


def test_low_pass_has_its_time_constant():
    velocity = ramp(Sensor("qpos"), estimator=LowPass(cutoff_hz=2))["obs"][:, 1]
    np.testing.assert_allclose(velocity, 1 - np.exp(-4 * np.pi * 0.02 * np.arange(51)), atol=1e-9)


@pytest.mark.parametrize(
    "estimator", ["direct", "finite_difference", "low_pass", "kalman", "ekf", "observer"]
)
def test_what_is_not_measured_does_not_reach_the_observation(estimator):
    env = make(
        "CartPole", sensors=[Sensor("qpos", joints=["slide"], delay=0.02)], estimator=estimator
    )
    first, second = (
        run(env, [[0.3]], qpos=[0.01, angle], qvel=[rate, rate])["obs"]
        for angle, rate in ((0, 0), (0.4, 1))
    )
    np.testing.assert_array_equal(first, second)


def test_derived_fields_are_of_the_estimate():
    env = make("Ant", sensor_delay=0.1, estimator="direct")
    low = env.unwrapped.model.qpos0 - 0.55 * (np.arange(15) == 2)
    falling = {"qpos": low + 0.4 * (np.arange(15) == 2), "qvel": -6.0 * (np.arange(14) == 2)}
    trace = run(env, 1, **falling)
    assert trace["true_obs"][1, 27:].any() and not trace["obs"][1, 27:].any()


@pytest.mark.parametrize("kind", ["integrator", "filter", "filterexact", "muscle"])
def test_activations_follow_the_commands_without_a_sensor(kind):
    actuators = (
        f'<general joint="x" dyntype="{kind}" dynprm="0.01 0.04" ctrlrange="-1 1"/></actuator>'
    )
    env = custom(
        slider_xml().replace("RK4", "Euler").replace("</actuator>", actuators),
        sensor_delay=0.03,
        action_delay=0.013,
    )
    trace = run(env, random_actions(env, 10))
    assert trace["true_obs"][:, -1].any()
    np.testing.assert_allclose(trace["obs"][:, -1], trace["true_obs"][:, -1], atol=1e-12)


def prediction_error(task, estimator, delay):
    env = make(task, sensor_delay=delay, action_delay=0.013, estimator=estimator, lookahead=False)
    trace = run(env, random_actions(env, 25, 0.3))
    return abs(trace["obs"] - trace["true_obs"]).max()


@pytest.mark.parametrize("estimator", ["observer", "ekf"])
@pytest.mark.parametrize(
    ("task", "delay"),
    [
        ("CartPole", 0.04),
        ("CartPole", 0.107),
        ("CartPole", (0.01, 0.07)),
        ("Hopper", 0.021),
        ("Quadrotor", 0.03),
    ],
)
def test_exact_late_state_and_prediction_give_no_error(estimator, task, delay):
    assert prediction_error(task, estimator, delay) < 1e-7


@dataclasses.dataclass(frozen=True)
class OneTickOff(Observer):
    """Believes that commands act one tick later than they do."""

    def init(self, setup, packets):
        return super().init(self._wrong(setup), packets)

    def update(self, setup, state, packets, ctrl):
        return super().update(self._wrong(setup), state, packets, ctrl)

    def _wrong(self, setup):
        return dataclasses.replace(setup, action_delay=setup.action_delay + setup.dt, _memo={})


def test_that_test_catches_a_command_history_that_is_one_tick_off():
    assert prediction_error("CartPole", OneTickOff(), 0.04) > 0.1


def test_differences_balance_at_40_ms_and_fall_at_120_where_kalman_bears_300():
    def lengths(estimator, delay):
        return score(
            balance,
            "CartPole",
            32,
            sensors=[Sensor("qpos", noise=0.002, delay=delay)],
            estimator=estimator,
        ).lengths

    assert lengths("finite_difference", 0.04).min() == 500
    assert lengths("finite_difference", 0.12).max() < 500
    assert lengths("kalman", 0.3).min() == 500


@pytest.mark.parametrize("estimator", ["kalman", "ekf", "observer"])
def test_a_wrong_model_and_ragged_packets_are_borne_and_an_open_loop_estimator_falls(estimator):
    ragged = [
        Sensor(
            "qpos", ["slide"], "cart", rate_hz=30, delay=0.06, jitter=0.04, dropout=0.2, noise=0.002
        ),
        Sensor("qpos", ["hinge"], "pole", rate_hz=130, delay=0.011, dropout=0.2, noise=0.002),
    ]
    keywords = {
        "sensors": ragged,
        "action_delay": 0.03,
        "randomize": {"mass": (0.95, 1.05)},
        "episode_seconds": 3,
    }
    report = score(balance, "CartPole", 4, estimator=estimator, **keywords)
    assert report.lengths.min() == 150 and report.estimation_error["hinge"] < 0.01
    assert score(balance, "CartPole", 4, estimator=Observer(0, 0), **keywords).lengths.max() < 150


@pytest.mark.parametrize("ticks_late", [0, 3])
def test_kalman_is_the_textbook_filter(ticks_late):
    h, stiffness, noise, density = 0.002, 40, 0.01, 0.5
    step = np.array(
        [[1 - h * h * stiffness, h, h * h], [-h * stiffness, 1, h], [0, 0, 1]]
    )  # semi-implicit Euler
    a, b = np.hsplit(np.linalg.matrix_power(step, 10)[:2], [2])
    sensors = [Sensor("qpos", noise=noise, delay=0.02 * ticks_late)]
    env = custom(
        slider_xml(stiffness, "Euler"),
        sensors=sensors,
        set_point=[0],
        estimator=Kalman(density, 0, learns=False),
    )
    actions = random_actions(env, 40)
    trace = run(env, actions, qpos=[0.1], qvel=[0.2])
    readings = trace["readings"]["qpos"][:, 0]
    state, covariance = np.array([readings[0], 0]), np.diag([noise, 0.3]) ** 2
    kick = a @ np.diag([0, density**2 * 0.02]) @ a.T
    for k in range(1, 41 - ticks_late):
        state, covariance = a @ state + b @ actions[k - 1], a @ covariance @ a.T + kick
        gain = covariance[0] / (covariance[0, 0] + noise**2)
        state, covariance = (
            state + gain * (readings[k + ticks_late] - state[0]),
            covariance - np.outer(gain, covariance[0]),
        )
        now, spread = state, covariance
        for action in actions[k : k + ticks_late]:
            now, spread = a @ now + b @ action, a @ spread @ a.T + kick
        np.testing.assert_allclose(trace["obs"][k + ticks_late], now, atol=1e-9)
    np.testing.assert_allclose(env.unwrapped.covariance, spread, atol=1e-9)


def normalised_error(estimator, delay, disturbed=False, **keywords):
    """The mean of e' P^-1 e over 50 envs, which is 4 for a consistent filter."""
    sensors, rng = [Sensor("qpos", noise=0.002, delay=delay)], np.random.default_rng(0)
    envs = make("CartPole", 50, sensors=sensors, estimator=estimator, **keywords)
    obs, _ = envs.reset(seed=0)
    core, swing, errors = envs.unwrapped, 0, []
    for tick in range(120):
        velocity = core.session.state.sim[:, core.session.tick.engine.qvel]
        if disturbed:  # by the process noise that the filter's defaults describe
            velocity += rng.normal(size=(50, 2)) * np.sqrt(0.2**2 * 0.02 + (0.05 * swing) ** 2)
        obs, *_, info = envs.step(balance(obs))
        swing, error = info["qvel"] - velocity, obs - info["true_obs"]
        if tick >= 30 and tick % 10 == 0:
            errors.append(error * np.linalg.solve(core.covariance, error[..., None])[..., 0])
    return 4 * np.mean(errors)


@pytest.mark.parametrize("estimator", ["kalman", "ekf"])
@pytest.mark.parametrize("delay", [0, 0.06])
def test_the_filters_are_consistent_on_cart_pole(estimator, delay):
    low, high = stats.chi2.ppf([0.025, 0.975], 4 * 50) / 50
    assert low < normalised_error(estimator, delay, disturbed=True) < high
    assert normalised_error(estimator, delay, randomize={"mass": (0.95, 1.05)}) < high


def test_the_ekf_fuses_mjcf_sensors_on_a_free_body():
    sensors = [Sensor("attitude", rate_hz=10, delay=0.05, noise=0.02), parts.gyro(rate_hz=200)]
    env = custom(SPINNER, sensors=sensors, estimator="ekf")
    truth = run(env, 60, qpos=[0, 0, 0, 0.99, 0.1, 0.1, 0], qvel=[0, 0, 0, 3, -2, 6])["qpos"][-1]
    estimate, deviation = env.unwrapped.estimate, np.sqrt(np.diag(env.unwrapped.covariance))
    assert 2 * np.arccos(abs(estimate.qpos[3:] @ truth[3:])) < 0.03
    assert deviation[3:6].max() < 0.02 < deviation[:3].min()


def test_imu_finds_the_tilt_and_learns_the_bias_at_rest():
    mounted = """<mujoco><worldbody><body euler="0 20 0"><joint type="ball" damping="0.02"/>
    <geom size="0.1" mass="1"/><site name="imu" euler="90 0 30"/></body></worldbody>
    <sensor><gyro name="gyro" site="imu"/><accelerometer name="accelerometer" site="imu"/></sensor></mujoco>"""
    sensors = [
        parts.gyro(rate_hz=200, bias=0.01, delay=0.01),
        parts.accelerometer(rate_hz=100, delay=0.01),
    ]
    envs = custom(mounted, 4, sensors=sensors, estimator="imu")
    trace = run(envs, 400, qpos=[0.95, 0.2, -0.24, 0], qvel=[4, 2, -3])
    mount = Rotation.from_euler("y", 20, degrees=True)
    estimated, true = (
        (mount * Rotation.from_quat(q.reshape(-1, 4), scalar_first=True)).inv().apply([0, 0, 1])
        for q in (trace["obs"][..., :4], trace["qpos"])
    )
    error = np.linalg.norm(estimated - true, axis=1).reshape(-1, 4)
    assert error.max() < 0.03 and error[-1].max() < 0.003
    assert (
        abs(trace["obs"][-100:, :, 4:].mean(axis=0)).max()
        < 0.002
        < abs(trace["readings"]["gyro"][-100:].mean(axis=0)).max()
    )


def test_leg_odometry_tracks_a_pushed_robot_that_an_open_loop_model_loses():
    def error(estimator):
        envs = make(
            "Go1Joystick",
            4,
            sensors="realistic",
            estimator=estimator,
            randomize={"mass": (0.95, 1.05), "pushes": (40, 60)},
        )
        trot = (
            0.5
            * np.sin(0.35 * np.arange(125))[:, None, None]
            * np.tile([0, -0.5, 1, 0, 0.5, -1, 0, 0.5, -1, 0, -0.5, 1], (4, 1))
        )
        trace = run(envs, trot)
        return np.sqrt(np.mean((trace["obs"] - trace["true_obs"])[..., :3] ** 2))

    assert error("leg_odometry") < 0.03 < error(Observer(0, 0))


RAGGED = [Sensor("qpos", rate_hz=70, jitter=0.02, dropout=0.3, noise=0.001, delay=0.01)]


@pytest.mark.parametrize(
    "estimator", ["direct", "finite_difference", "low_pass", "kalman", "ekf", "observer"]
)
def test_every_estimator_keeps_the_contract(estimator):
    check_estimator(estimator, make("CartPole").unwrapped.model, RAGGED)


@pytest.mark.parametrize("estimator", ["imu", "leg_odometry"])
def test_the_inertial_estimators_keep_the_contract(estimator):
    inertial = [
        parts.gyro(dropout=0.2, jitter=0.004),
        parts.accelerometer(rate_hz=130, dropout=0.2),
    ]
    check_estimator(
        estimator, make("Go1Joystick").unwrapped.model, [Sensor("qpos", range(1, 13)), *inertial]
    )


class Faulty(Estimator):
    def __init__(self, fault):
        self.fault, self.calls = fault, 0

    def init(self, setup, packets):
        return setup.measured(packets)

    def update(self, setup, state, packets, ctrl):
        self.calls += 1
        new = Direct().follow(setup, None, packets)[1] + state / 2
        if self.fault == "pure":
            state[:] = new
        new += {
            "fresh": self.calls,
            "isolated": new.mean(),
            "causal": packets["qpos"].value[:, 0, :1],
        }.get(self.fault, 0)
        return new, setup.split(new)


@pytest.mark.parametrize("fault", ["fresh", "isolated", "pure", "causal"])
def test_the_contract_catches_each_fault(fault):
    with pytest.raises(AssertionError, match=f"is not {fault}"):
        check_estimator(Faulty(fault), model_of(slider_xml()), RAGGED)


def test_parameters_are_checked():
    with pytest.raises(ValueError, match="process_noise"):
        Ekf(process_noise=-1)
