"""The contract that every task keeps, and what is particular to holdstep's own."""

import pickle

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import holdstep
from holdstep import Sensor, wrappers
from holdstep.estimators import ESTIMATORS
from holdstep.loop.describe import describe, observation_entries
from holdstep.physics.cpu import SolverWarning
from holdstep.physics.refusals import refusal
from holdstep.tasks.four_bar import closed_pose
from tests.helpers import TASKS, custom, make, random_actions, run, score


@pytest.mark.parametrize("task", TASKS)
def test_a_task_works_with_every_interface_sensor_estimator_and_wrapper(task):
    env = make(task, sensors="realistic")
    check_env(env.unwrapped, skip_render_check=True)
    check_for_sb3(env, warn=False)
    actions = random_actions(env, 4, 0.3)
    single = run(env, actions, seed=3)
    assert np.isfinite(single["obs"]).all() and not single["diverged"].any()
    assert (single["obs"] != single["true_obs"]).any()
    assert "not named" not in describe(env.unwrapped.session.tick)
    assert (
        sum(entry.size for entry in observation_entries(env.unwrapped.session.tick))
        == env.observation_space.shape[0]
    )

    batch = np.stack([-actions, actions], axis=1)
    np.testing.assert_array_equal(
        run(make(task, 2, sensors="realistic"), batch, seed=2)["obs"][:, 1], single["obs"]
    )
    venv = holdstep.make_sb3(f"holdstep/{task}-v0", 2, seed=2, sensors="realistic")
    np.testing.assert_array_equal(
        [venv.reset()[1], *(venv.step(a)[0][1] for a in batch)], single["obs"]
    )
    wrapped = pickle.loads(pickle.dumps(wrappers.SensorModel(make(task), "realistic")))
    np.testing.assert_array_equal(run(wrapped, actions, seed=3)["obs"], single["obs"])

    ideal = run(make(task), actions, seed=3)
    np.testing.assert_array_equal(ideal["obs"][..., :2], ideal["true_obs"][..., :2])
    has_imu = task in ("Go1Joystick", "Quadrotor")
    sensors = [
        Sensor(source, noise=1e-4)
        for source in ["qpos", "qvel", *["gyro", "accelerometer"] * has_imu]
    ]
    unfit = {
        "kalman": env.unwrapped.task.set_point is None,
        "imu": not has_imu,
        "leg_odometry": task != "Go1Joystick",
    }
    for name in ESTIMATORS:
        stack = wrappers.EstimateState(
            wrappers.SensorDelay(make(task, sensors=sensors), 0.003), name
        )
        if unfit.get(name):
            with pytest.raises(ValueError, match=name):
                stack.reset()
            continue
        trace = run(stack, actions, seed=3)
        np.testing.assert_array_equal(trace["true_obs"], ideal["true_obs"])
        assert trace["obs"].shape == ideal["obs"].shape
        assert np.median(abs(trace["obs"] - trace["true_obs"])[-1]) < 0.5, name


@pytest.mark.parametrize("task", TASKS)
def test_every_rigid_task_is_accepted_by_mjx(task):
    model = make(task).unwrapped.model
    expected = {"FlexCarry": "flex", "Humanoid": "PGS", "HumanoidStandup": "PGS"}.get(task)
    assert expected in refusal(model, "mjx") if expected else refusal(model, "mjx") is None


def test_humanoid_says_that_it_changes_solver_on_mjx():
    with pytest.warns(UserWarning, match="PGS solver.*Newton"):
        env = make("Humanoid", backend="mjx")
    assert env.unwrapped.model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON


def test_cart_pole_keeps_its_specification():
    envs = make("CartPole", 200)
    obs, _ = envs.reset(seed=0)
    assert 0.049 < abs(obs).max() <= 0.05
    assert (envs.unwrapped.dt, envs.unwrapped.substeps) == (0.02, 10)
    starts = np.tile([[0, 0.0], [0, 1.01], [1.41, 0], [1.39, 0.9]], (50, 1))
    envs.reset(options={"qpos": starts, "qvel": [0, 0]})
    _, reward, terminated, _, _ = envs.step(np.zeros((200, 1)))
    assert reward[:4].tolist() == [1] * 4 and terminated[:4].tolist() == [False, True, True, False]


def test_go1_observes_what_mujocos_own_sensors_read():
    env = make("Go1Joystick")
    env.reset(seed=0, options={"command": (0.5, -0.2, 0.3)})
    for action in random_actions(env, 10):
        obs, *_, info = env.step(action)
    model = env.unwrapped.model
    data, velocity = mujoco.MjData(model), np.zeros(6)
    data.qpos, data.qvel = info["qpos"], info["qvel"]
    mujoco.mj_forward(model, data)
    mujoco.mj_objectVelocity(
        model, data, mujoco.mjtObj.mjOBJ_SITE, model.site("imu").id, velocity, 1
    )
    home = np.tile([0.1, 0.9, -1.8, -0.1, 0.9, -1.8], 2)
    parts = [
        velocity[3:],
        data.sensor("gyro").data,
        -data.site("imu").xmat[6:],
        data.qpos[7:] - home,
        data.qvel[6:],
        action,
        (0.5, -0.2, 0.3),
    ]
    np.testing.assert_allclose(obs, np.concatenate(parts), atol=1e-12)


def test_a_rotors_thrust_lags_by_30_ms():
    thrust = run(make("Quadrotor"), np.ones((3, 4)))["obs"][:, -1]
    np.testing.assert_allclose(
        thrust, 4.905 - 2.4525 * np.exp(-0.02 * np.arange(4) / 0.03), atol=1e-9
    )


def test_the_pid_plugin_holds_the_rod_and_its_integral_is_state():
    env = make("ServoArm", actuator="pid", links=1, kp=40, ki=20, kd=4)
    obs = run(env, np.full((300, 1), 0.25), qpos=[0.0], qvel=[0.0])["obs"][-1]
    assert obs[0] == pytest.approx(0.5, abs=0.001)
    assert 20 * obs[2] == pytest.approx(9.81 * 0.25 * np.sin(0.5), rel=0.02)
    assert env.reset()[0][2] == 0
    with pytest.raises(ValueError, match="plugins"):
        make("ServoArm", actuator="pid", backend="mjx")


@pytest.mark.parametrize("actuator", ["position", "filtered"])
def test_a_pd_servo_sags_by_the_load_over_its_gain(actuator):
    env = make("ServoArm", actuator=actuator, links=1, randomize={"payload": 0.4})
    angle = run(env, np.full((200, 1), 0.5))["qpos"][-1, 0]
    assert 40 * (1 - angle) == pytest.approx(9.81 * (0.25 + 0.4 * 0.5) * np.sin(angle), rel=1e-6)


def test_the_four_bars_closed_form_closes_its_loop():
    model = make("FourBar").unwrapped.model
    data = mujoco.MjData(model)
    for data.qpos in closed_pose(np, np.linspace(-3, 3, 13)):
        mujoco.mj_kinematics(model, data)
        np.testing.assert_allclose(*data.site_xpos, atol=1e-12)


@pytest.mark.parametrize("task", ["TendonFinger", "FourBar"])
def test_the_ekf_finds_the_joints_that_have_no_sensor(task):
    env = make(task, sensors="realistic")
    trace = run(env, random_actions(env, 60, 0.5))
    assert np.ptp(trace["qpos"], axis=0).min() > 0.1
    np.testing.assert_allclose(env.unwrapped.estimate.qpos, trace["qpos"][-1], atol=0.01)


def test_lqr_hovers_the_quadrotor_on_its_realistic_sensors():
    assert score("lqr", "Quadrotor", 2, sensors="realistic", episode_seconds=3).success_rate == 1


SINGULAR = """<mujoco><option gravity="0 0 0"/><worldbody><body>
<joint type="slide" axis="1 0 0"/><joint type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/>
</body></worldbody></mujoco>"""


@pytest.mark.parametrize("delay", [0, 0.007])
def test_a_solver_warning_is_named_and_freezes_nothing(delay):
    with pytest.warns(SolverWarning, match="mjWARN_INERTIA"):
        trace = run(custom(SINGULAR, 2, sensor_delay=delay), 5, qvel=[1.0, 0.0])
    np.testing.assert_allclose(trace["qpos"][:, 0, 0], 0.02 * np.arange(6), atol=1e-12)
    assert trace["obs"][-1, 0, 0] == pytest.approx(0.1 - delay)
