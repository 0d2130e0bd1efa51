"""The contract that every task keeps, and what is particular to holdstep's own."""

import pickle

import gymnasium as gym
import jax
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import holdstep
from holdstep import Sensor, wrappers
from holdstep.estimators import ESTIMATORS, Estimator
from holdstep.loop.describe import describe, observation_entries
from holdstep.physics.cpu import SolverWarning
from holdstep.physics.device import MjxStep
from holdstep.physics.refusals import refusal
from holdstep.tasks.four_bar import closed_pose
from holdstep.tasks.probe import probe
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

    assert gym.spec(f"holdstep/{task}-v0").max_episode_steps in (None, env.spec.max_episode_steps)
    core = make(task).unwrapped
    probe(core.task, core.dt, {}, {}, thorough=True)


def observed_by_hand(task, info, action, goal, time):
    """The task's `observe`, on fields that plain MuJoCo derives from the true state."""
    model = task.model
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = info["qpos"], info["qvel"], task.to_ctrl(action)
    mujoco.mj_forward(model, data)
    fields = {name: getattr(data, name)[None] for name in ("qpos", "qvel", "act", *task.needs)}
    return task.observe(
        holdstep.View(np, 0.0, time=np.array([time]), **fields), goal[None], action[None]
    )[0]


@pytest.mark.parametrize("task", TASKS)
def test_ideal_sensors_observe_the_true_state(task):
    env = make(task)
    env.reset(seed=3)
    for action in random_actions(env, 4, 0.3):
        obs, *_, info = env.step(action)
    core = env.unwrapped
    expected = observed_by_hand(core.task, info, action, core.goal, 4 * core.dt)
    but_act = slice(len(obs) - core.model.na)  # which `info` does not hold
    np.testing.assert_allclose(obs[but_act], expected[but_act], atol=1e-4, rtol=1e-4)


class Frozen(Estimator):
    """The control that must fail: it keeps the estimate of its reset."""

    def init(self, setup, packets):
        return setup.measured(packets)

    def update(self, setup, state, packets, ctrl):
        return state, setup.split(state)


@pytest.mark.filterwarnings("ignore::holdstep.estimators.coverage.UnusedSensorWarning")
@pytest.mark.parametrize("task", TASKS)
def test_every_estimator_follows_a_task_that_a_frozen_one_loses(task):
    plain = make(task)
    actions = random_actions(plain, 1, 0.3).repeat(8, axis=0)
    ideal = run(plain, actions, seed=3)
    has_imu = task in ("Go1Joystick", "G1Joystick", "Quadrotor")
    sensors = [
        Sensor(source, noise=1e-5)
        for source in ["qpos", "qvel", *["gyro", "accelerometer"] * has_imu]
    ]
    unfit = {
        "kalman": plain.unwrapped.task.set_point is None,
        "imu": not has_imu,
        "leg_odometry": "Joystick" not in task,
    }

    def stack(estimator):
        return wrappers.EstimateState(
            wrappers.SensorDelay(make(task, sensors=sensors), 0.002), estimator
        )

    def errors(estimator):
        """Of the positions and of the velocities, over the whole run."""
        env = stack(estimator)
        env.reset(seed=3)
        rows = []
        for action, expected in zip(actions, ideal["true_obs"][1:], strict=True):
            info = env.step(action)[4]
            np.testing.assert_array_equal(info["true_obs"], expected)
            qpos, qvel, _ = env.unwrapped.estimate
            rows.append([np.linalg.norm(qpos - info["qpos"]), np.linalg.norm(qvel - info["qvel"])])
        return np.mean(rows, axis=0)

    lost = errors(Frozen())
    for name in ESTIMATORS:
        if unfit.get(name):
            with pytest.raises(ValueError, match=name):
                stack(name).reset()
        else:
            # An accelerometer shows no tilt, which `imu` starts from, in flight or in a landing.
            blind = name == "imu" and task in ("Quadrotor", "G1Joystick")
            assert (errors(name) < [0.25, 0.6] * lost)[blind:].all(), name


@pytest.mark.filterwarnings("ignore:.*PGS solver")
@pytest.mark.parametrize("task", [task for task in TASKS if task != "FlexCarry"])
def test_a_task_traces_for_a_device(task, monkeypatch):
    """With its realistic sensors. Tracing MJX's own step would take minutes, so that stands still."""
    monkeypatch.setattr(MjxStep, "step", lambda self, model, data: data)
    monkeypatch.setattr(MjxStep, "forward", lambda self, model, data: data)
    fenv = holdstep.make_functional(task, 2, sensors="realistic")
    actions = np.zeros((3, 2, *fenv.single_action_space.shape), np.float32)
    steps = jax.eval_shape(lambda: jax.lax.scan(fenv.step, fenv.reset(0)[0], actions)[1])
    assert steps.obs.shape == (3, 2, *make(task).observation_space.shape)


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
