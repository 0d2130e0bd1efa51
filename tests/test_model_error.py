"""Robots that are not their model: `assume`, `lookahead`, learning, outliers and the audit."""

import json
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import holdstep
from holdstep import Sensor, wrappers
from holdstep.estimators import Ekf, Kalman, Observer, replay
from holdstep.storage.network import Network
from tests.helpers import ARM, BALANCE, SPINNER, custom, make, model_of, run, slider_xml

POSITIONS = [Sensor("qpos", noise=0.001)]
PUSHES = np.random.default_rng(0).uniform(-8, 8, (150, 1))


def linear_policy():
    low, high = make("CartPole").action_space.low, make("CartPole").action_space.high
    layers = ((BALANCE[:, None], np.zeros(1)),)
    return Network(layers, "tanh", False, np.zeros(4), np.ones(4), np.inf, low, high)


@pytest.mark.parametrize("estimator", ["observer", "ekf"])
@pytest.mark.parametrize("sensor_delay", [0, 0.03])
def test_lookahead_shows_the_state_that_the_next_command_meets(estimator, sensor_delay):
    keywords = {"action_delay": 0.06, "sensor_delay": sensor_delay, "estimator": estimator}
    env = custom(slider_xml(stiffness=20), **keywords)
    rows = run(env, PUSHES[:30])
    np.testing.assert_allclose(rows["obs"][:-3], rows["true_obs"][3:], atol=1e-6)
    np.testing.assert_allclose(np.r_[env.unwrapped.estimate[:2]], rows["true_obs"][-1], atol=1e-6)
    present = run(custom(slider_xml(stiffness=20), lookahead=False, **keywords), PUSHES[:30])
    np.testing.assert_allclose(present["obs"], rows["true_obs"], atol=1e-6)


def test_lookahead_needs_an_estimator_that_predicts():
    with pytest.raises(ValueError, match="finite_difference does not"):
        custom(estimator="finite_difference", lookahead=True)


@pytest.mark.parametrize("real", [0.02, (0.01, 0.05)])
def test_an_estimator_that_is_told_the_wrong_delay_is_off_by_the_difference(real):
    env = custom(n=8, sensor_delay=real, assume={"sensor_delay": 0.06}, estimator="observer")
    rows = run(env, 60, qpos=[0.0], qvel=[1.0])
    ahead = (rows["obs"] - rows["true_obs"])[-1, :, 0]  # metres, and so seconds
    np.testing.assert_allclose(ahead, 0.06 - rows["age"]["qpos"][-1], atol=1e-4)


def test_the_estimator_and_the_agents_get_the_assumed_model():
    heavy = model_of(slider_xml().replace('mass="1"', 'mass="2"'))
    env = custom(assume={"model": heavy}, sensor_delay=0.1, estimator=Observer(learns=False))
    rows = run(env, np.ones((4, 1)))
    np.testing.assert_allclose(rows["obs"], rows["true_obs"] / 2, atol=1e-9)
    assert env.unwrapped.dynamics.model.body_mass[1] == 2 == 2 * env.unwrapped.model.body_mass[1]


@pytest.mark.parametrize(
    ("assume", "message"),
    [
        ({"delay": 1}, "assume key"),
        ({"sensor_delay": -1}, "In assume: sensor_delay"),
        ({"sensors": POSITIONS}, "names and the sizes"),
        ({"model": model_of(ARM.replace("</body>", "<body/></body>"))}, "nbody = 3"),
        ("stored", "a run or an export"),
    ],
)
def test_a_belief_that_cannot_be_of_this_robot_is_refused(assume, message):
    with pytest.raises(ValueError, match=message):
        custom(assume=assume)


@pytest.mark.parametrize("kind", [Observer, Ekf, Kalman])
@pytest.mark.parametrize("gain", [0.8, 1.15])
def test_a_predictor_learns_its_motors_gain(kind, gain):
    def errors(estimator):
        keywords = {"sensors": POSITIONS, "sensor_delay": 0.1, "randomize": {"gains": gain}}
        env = make("CartPole", estimator=estimator, **keywords)
        obs, _ = env.reset(seed=0)
        squares = []
        for push in PUSHES:
            obs, *_, info = env.step(push / 2 + BALANCE @ env.unwrapped.state_vector())
            squares.append((obs - info["true_obs"]) ** 2)
        return np.mean(squares[75:]) ** 0.5, env.unwrapped.diagnostics

    error, learnt = errors(kind())
    assert learnt["gain"][0] == pytest.approx(gain, abs=0.05)
    assert error < errors(kind(learns=False))[0] / 2


def test_a_predictor_learns_a_steady_force():
    pulled = slider_xml(stiffness=20).replace('gravity="0 0 0"', 'gravity="0.5 0 0"')
    assume = {"model": model_of(slider_xml(stiffness=20))}
    env = custom(pulled, sensors=POSITIONS, estimator="observer", assume=assume)
    run(env, np.tile(PUSHES, (3, 1)))
    assert env.unwrapped.diagnostics["disturbance"][0] == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    "estimator", ["direct", "finite_difference", "low_pass", "observer", "kalman", "ekf"]
)
@pytest.mark.parametrize("fault", ["outlier", "dropout", "jump"])
def test_every_estimator_recovers(estimator, fault):
    time = np.arange(300) * 0.02
    truth = 0.3 * np.cos(2 * time) + 0.4 * (time > 2.99) * (fault == "jump")
    read = truth + np.random.default_rng(0).normal(0, 0.001, 300)
    read[150] += 0.6 * (fault == "outlier")
    read[110:150] = np.nan if fault == "dropout" else read[110:150]
    force = -1.2 * np.cos(2 * (time + 0.01))
    log = model_of(slider_xml()), time, {"qpos": read}, force
    out = replay(estimator, *log, sensors=[Sensor("qpos", noise=0.001)])
    assert abs(out.qpos[:, 0] - truth)[190:].max() < 0.005
    if estimator != "direct":
        assert abs(out.qvel[:, 0] + 0.6 * np.sin(2 * time))[190:].mean() < 0.07
    if fault == "outlier" and estimator in ("observer", "kalman", "ekf"):
        assert abs(out.qpos[:, 0] - truth)[140:].max() < 0.005


@pytest.mark.parametrize("fault", ["spike", "dropout"])
def test_imu_finds_the_vertical_again(fault):
    time = np.arange(1500) * 0.01
    gyro = np.zeros((1500, 3))
    gyro[500, 0] = 40 if fault == "spike" else 2
    gyro[501:600] = np.nan if fault == "dropout" else 0
    model = model_of(SPINNER.replace('gravity="0 0 0"', ""))
    out = replay(
        "imu", model, time, {"gyro": gyro, "accelerometer": np.tile([0, 0, 9.81], (1500, 1))}
    )
    tilt = np.degrees(2 * np.linalg.norm(out.qpos[:, 4:6], axis=1))
    assert tilt[500:600].max() > 5 and tilt[1000:].max() < 1.5


def test_the_runtime_says_when_and_why_its_estimate_is_in_doubt(tmp_path):
    keywords = {"sensors": POSITIONS, "estimator": "observer"}
    robot = holdstep.Runtime(
        holdstep.export(linear_policy(), tmp_path / "e", "CartPole", **keywords)
    )
    ticks = iter(np.arange(1000) * robot.dt)

    def doubts(readings, count):
        for _ in range(count):
            robot.step(readings, next(ticks), applied=[0.0])
        return " ".join(robot.doubts)

    assert not robot.trusted
    assert doubts({"qpos": [0, 0]}, 20) == "" and robot.trusted
    assert "'qpos' has been silent" in doubts({}, 6)
    assert doubts({"qpos": [0, 0]}, 2) == ""
    assert "far from what the model predicted" in doubts({"qpos": [0.5, 0]}, 3)
    assert doubts({"qpos": [0.5, 0]}, 60) == ""


@pytest.mark.parametrize(("noise", "push", "is_stuck"), [(0, 0.5, True), (0.001, 0.5, False), (0, 0, False)])  # fmt: skip
def test_a_reading_that_repeats_under_a_changed_command_is_in_doubt(
    tmp_path, noise, push, is_stuck
):
    folder = holdstep.export(linear_policy(), tmp_path / "e", "CartPole", sensors=POSITIONS)
    robot = holdstep.Runtime(folder)
    rng = np.random.default_rng(0)
    trusted = []
    for tick in range(60):
        qpos = rng.normal(0, [noise, 0.001])
        robot.step({"qpos": qpos}, tick * robot.dt, applied=[push * (tick >= 20)])
        trusted.append(robot.trusted)
    assert all(trusted[:45]) and trusted[47:] == [not is_stuck] * 13
    assert ["slide" in doubt and "stuck" in doubt for doubt in robot.doubts] == [True] * is_stuck


def test_an_export_keeps_its_belief_and_its_runtime_looks_ahead(tmp_path, mjcf):
    told = mjcf(slider_xml(stiffness=10), "told.xml")
    world = {"model": mjcf(slider_xml(stiffness=12)), "control_hz": 50, "action_delay": 0.05}
    keywords = world | {
        "sensors": [Sensor("qpos")],
        "estimator": "observer",
        "assume": {"model": told},
    }
    one = np.ones(1)
    policy = Network(
        ((-np.ones((2, 1)), one),),
        "tanh",
        False,
        np.zeros(2),
        np.ones(2),
        np.inf,
        -10 * one,
        10 * one,
    )
    folder = holdstep.export(policy, tmp_path / "e", "Custom", **keywords)
    env = make("Custom", **keywords)
    Path(told).unlink()
    robot = holdstep.Runtime(folder)
    obs, info = env.reset(seed=0)
    for tick in range(20):
        action = robot.step(info["readings"], tick * robot.dt)
        np.testing.assert_allclose(action, policy(obs[None])[0], atol=1e-5)
        obs, *_, info = env.step(action)


def test_a_stored_belief_can_be_tried_on_a_robot_that_has_changed(tmp_path):
    keywords = {"sensors": POSITIONS, "estimator": "observer", "sensor_delay": 0.02}
    folder = holdstep.export(linear_policy(), tmp_path / "e", "CartPole", **keywords)
    scores = [
        holdstep.evaluate(folder, episodes=4, sensor_delay=0.2, max_episode_steps=200, **more).mean
        for more in ({}, {"assume": "stored"}, {"assume": {"sensor_delay": 0.02}})
    ]
    assert scores[0] == 200 and scores[1] == scores[2] < 150


def test_the_audit_gives_the_margin_of_other_robots_first_and_sweeps_other_delays(tmp_path):
    def audit(**keywords):
        estimators = ["finite_difference", "kalman"]
        common = {"delays": [0, 0.16], "episodes": 4, "max_episode_steps": 150}
        return holdstep.audit(linear_policy(), "CartPole", estimators, **common, **keywords)

    usual = audit(out=tmp_path, randomize={"mass": (0.95, 1.05)})
    assert usual.robots.ranges == {"gains": (0.9, 1.1), "damping": (0.8, 1.2), "mass": (0.95, 1.05)}
    assert "It has no friction to vary" in str(usual) and "model error" in usual.costs
    margins = json.loads((tmp_path / "audit.json").read_text())["margins"]
    assert [(m["delay_margin"], m["exact_model_margin"]) for m in margins] == [(0, 0), (0.16, 0.16)]
    assert audit(sweep="action_delay", exact_model=True).margins["kalman", 0.001] == 0.16
    assert audit(sweep="action_delay", lookahead=False).margins["kalman", 0.001] == 0
    assert audit(sweep="untold_delay", exact_model=True).margins["kalman", 0.001] == 0


def test_randomize_reaches_named_parts_alone():
    ranges = {"mass": {"trunk": (1.2, 1.3)}, "gains": {"*_calf": 0.5, "FR_calf": 2}}
    envs = make("Go1Joystick", 4, randomize=ranges | {"armature": {"FL_hip": 3}})
    envs.reset(seed=0)
    drawn = envs.parameters
    factors = drawn["body_mass"][:, 1:] / envs.model.body_mass[1:]
    assert (factors[:, 0] >= 1.2).all() and (factors[:, 1:] == 1).all()
    assert (drawn["actuator_gainprm"][..., 0] / 35 == [1, 1, 2] + [1, 1, 0.5] * 3).all()
    assert np.flatnonzero(drawn["dof_armature"][0] != envs.model.dof_armature).tolist() == [9]
    with pytest.raises(ValueError, match="Did you mean 'trunk'"):
        make("Go1Joystick", randomize={"mass": {"trunc": 2}})


def test_a_moved_centre_of_mass_is_that_of_a_model_that_was_compiled_so():
    swinging = ARM.replace('axis="0 0 1"', 'axis="0 1 0"')
    env = custom(swinging, randomize={"com": (-0.05, 0.05)})
    rows = run(env, 10)
    spec = mujoco.MjSpec.from_string(swinging)
    nominal = spec.compile().body(1)
    body = spec.bodies[1]
    body.explicitinertial = True
    body.mass, body.inertia, body.iquat = nominal.mass[0], nominal.inertia, nominal.iquat
    body.ipos = env.unwrapped.parameters["body_ipos"][1]
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 100)
    assert abs(body.ipos - nominal.ipos).max() > 0.01
    np.testing.assert_allclose(rows["qpos"][-1], data.qpos, atol=1e-9)


def test_an_encoders_offset_misleads_its_reading_and_its_servo():
    servo = ARM.replace('<motor name="m"', '<position kp="20" kv="2" name="m"')
    rows = run(custom(servo, randomize={"encoder_offset": 0.03}), np.full((100, 1), 0.5))
    np.testing.assert_allclose([rows["obs"][-1, 0], rows["qpos"][-1, 0]], [0.5, 0.47], atol=1e-5)


def test_a_turned_imu_reads_gravity_at_that_angle():
    xml = ARM.replace("</body>", '<site name="imu"/></body>').replace(
        "</mujoco>", '<sensor><accelerometer name="force" site="imu"/></sensor></mujoco>'
    )
    sensors = [Sensor("qpos"), Sensor("force", fused=False)]
    force = run(custom(xml, sensors=sensors, randomize={"imu_mounting": 0.01}), 1)["readings"][
        "force"
    ]
    np.testing.assert_allclose(force[-1], [-0.0981, 0.0981, 9.81], atol=2e-3)


@pytest.mark.parametrize(("name", "nq", "nv"), [("HalfCheetah", 8, 9), ("Ant", 13, 14)])
def test_the_observer_predicts_gymnasiums_own_env_through_both_delays(name, nq, nv):
    def errors(estimator):
        env = gym.make(f"{name}-v5")
        dt = env.unwrapped.dt
        env = wrappers.ActionDelay(wrappers.SensorDelay(env, 2 * dt), dt)
        env = wrappers.EstimateState(env, estimator, range(nq), range(nq, nq + nv))
        actions = np.random.default_rng(0).uniform(-0.3, 0.3, (25, *env.action_space.shape))
        env.reset(seed=0)
        steps = [env.step(action) for action in actions]
        seen, true = np.array([(step[0], step[4]["true_obs"]) for step in steps]).swapaxes(0, 1)
        return abs(seen[:-1] - true[1:])[:, : nq + nv].max()

    assert errors("observer") < 1e-3 and errors(Observer(0.9, 0.5)) < 1e-3


def test_a_foreign_batch_with_positions_alone_is_predicted_and_a_wrong_map_is_refused():
    envs = wrappers.vector.SensorModel(
        gym.make_vec("Swimmer-v5", 3), [Sensor("obs", range(3), noise=1e-4)]
    )
    envs = wrappers.vector.SensorDelay(envs, 0.08)
    with pytest.raises(ValueError, match="qpos must list 3"):
        wrappers.vector.EstimateState(envs, "observer", range(3), range(3, 8), qpos=[2, 3])
    envs = wrappers.vector.EstimateState(envs, "observer", range(3), range(3, 8), qpos=[2, 3, 4])
    envs.reset(seed=0)
    for push in PUSHES[:40, 0]:
        obs, *_, info = envs.step(np.tile([push / 8, -push / 8], (3, 1)))
    assert abs(obs - info["true_obs"])[:, [0, 1, 2, 5, 6, 7]].max() < 0.03
    with pytest.raises(ValueError, match="no MjModel"):
        wrappers.EstimateState(gym.make("CartPole-v1"), "observer", [0, 2], [1, 3])
