"""What the legged tasks share, and the arm that pushes."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from holdstep import Dynamics, Sensor
from holdstep.tasks.joystick import SCAN
from holdstep.tasks.terrain import KINDS, Terrain
from tests.helpers import make, random_actions, run


def ground_by_ray(model, x, y):
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return 5 - mujoco.mj_rayHfield(model, data, model.geom("floor").id, [x, y, 5], [0, 0, -1])


@pytest.mark.parametrize("terrain", ["rough", "slopes", "steps"])
def test_a_height_scan_is_the_ground_that_mujoco_has(terrain):
    env = make("Go1Joystick", terrain=terrain, height_scan=True)
    qpos = env.reset(seed=0)[1]["qpos"]
    qpos[:2] = np.round(qpos[:2], 1)
    qpos[3:7] = np.sqrt([0.5, 0, 0, 0.5])  # it faces +y
    obs, _ = env.reset(options={"qpos": qpos})
    expected = [ground_by_ray(env.unwrapped.model, qpos[0] - left + 1e-5, qpos[1] + ahead + 2e-5) for ahead, left in SCAN.T]  # fmt: skip
    np.testing.assert_allclose(obs[48:] + qpos[2], expected, atol=1e-4)
    assert np.ptp(expected) > 0.01


@pytest.mark.parametrize("compiled", [False, True])
def test_a_height_scan_is_late_and_noisy_like_any_sensor(compiled):
    scans = [Sensor("height_scan", delay=0.04), Sensor("height_scan", name="noisy", noise=0.02)]
    keywords = {"terrain": "rough", "height_scan": True, "estimator": "finite_difference"}
    env = make("Go1Joystick", sensors=[Sensor("qpos"), *scans], compiled=compiled, **keywords)
    got = run(env, random_actions(env, 12))
    true = got["true_obs"][:, 48:]
    np.testing.assert_allclose(got["obs"][2:, 48:], true[:-2], atol=1e-9)
    assert (got["readings"]["noisy"] - true).std() == pytest.approx(0.02, rel=0.2)


@given(st.sampled_from(["rough", "slopes", "steps"]), st.integers(0, 2**40))
def test_a_terrain_follows_its_seed_and_grows_harder_with_the_difficulty(kind, seed):
    ground = Terrain(KINDS[kind], seed)
    y = np.linspace(-24, 24, 2000)
    easy, middle, hard = (ground.height(np, ground.start(d) + 0 * y, y) for d in (0, 0.5, 1))
    assert not easy.any() and abs(middle).max() <= KINDS[kind].height / 4 and hard.std() > 0
    assert (Terrain(KINDS[kind], seed + 1).height(np, 16 + 0 * y, y) != hard).any()


@pytest.mark.parametrize("task", ["Go1Joystick", "G1Joystick"])
def test_the_curriculum_chooses_the_ground_and_the_robot_starts_on_it(task):
    envs = make(task, 8, terrain="slopes", sensors="realistic")
    envs.set_curriculum(difficulty=np.arange(8) % 2)
    got = run(envs, np.zeros((10, *envs.action_space.shape)))
    x, y, z = got["qpos"][-1, :, :3].T
    assert (x[::2] < -13).all() and (x[1::2] > 13).all()
    ground = np.array([ground_by_ray(envs.model, *place) for place in zip(x, y, strict=True)])
    np.testing.assert_allclose(z - ground, envs.init_qpos[2], atol=0.05)


def test_a_drawn_command_changes_and_a_given_one_holds():
    def commands(**options):
        envs.reset(seed=0, options=options)
        return np.array([(envs.step(np.zeros((8, 12))), envs.goal)[1] for _ in range(50)])

    envs = make("Go1Joystick", 8, command_seconds=0.2)
    changes = np.diff(commands(), axis=0).any(axis=2)
    assert changes.mean() == pytest.approx(0.02 / 0.2, abs=0.04)
    assert (commands(command=[0.3, 0, 0]) == [0.3, 0, 0]).all()


def test_the_reward_is_the_sum_of_its_named_terms_and_go1s_default_has_none():
    env = make("Go1Joystick", reward_terms=True, command=(0, 0, 0))
    env.reset(seed=0)
    for action in (0.0, 0.1):
        _, reward, *_, info = env.step(np.full(12, action))
    terms = {name: value for name, value in info.items() if name.startswith("reward_")}
    assert reward == pytest.approx(sum(terms.values()))
    assert terms["reward_action_rate"] == pytest.approx(-0.01 * 12 * 0.1**2)
    assert not any(name.startswith("reward_") for name in make("Go1Joystick").reset()[1])


def test_a_motor_stalls_at_its_torque_limit_and_gives_less_as_it_speeds_up():
    model = make("Go1Joystick", torque_limit=5.0, speed_limit=10.0).unwrapped.model
    plain = make("Go1Joystick").unwrapped.model

    def torque(model, error, speed):
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.ctrl[1] += error
        data.qvel[7] = speed
        mujoco.mj_forward(model, data)
        return data.qfrc_actuator[7] + data.qfrc_passive[7] + 0.5 * speed

    assert [torque(model, 1, speed) for speed in (0, 4, 10)] == pytest.approx([5, 3, 0])
    assert torque(model, 0.05, 2) == pytest.approx(torque(plain, 0.05, 2))


def test_a_saturated_servo_steps_on_simd_as_in_mujoco():
    env = make("SO101Push").unwrapped
    rng = np.random.default_rng(0)
    qpos = np.tile(env.init_qpos - [0, 0.5, *[0] * 11], (16, 1))
    states = qpos, np.zeros((16, 12)), qpos[:, :6] + rng.uniform(-0.3, 0.3, (16, 6))
    expected, got = (Dynamics(env.model, 8, backend).step(*states) for backend in ("cpu", "simd"))
    np.testing.assert_allclose(got.qvel, expected.qvel, atol=2e-3)


def test_the_goal_conditioned_push_gives_the_reward_that_her_asks_for():
    env = make("SO101Push", goal_conditioned=True)
    obs, _ = env.reset(seed=0)
    assert env.step(np.zeros(6))[1] == -1
    env.reset(seed=0, options={"goal": obs["achieved_goal"] + [0.02, 0]})
    obs, reward, *_, info = env.step(np.zeros(6))
    assert reward == 0 and info["is_success"]
    goals = obs["achieved_goal"] + np.array([[0.024, 0], [0, 0.026]])
    assert env.unwrapped.compute_reward([obs["achieved_goal"]] * 2, goals, None).tolist() == [0, -1]
    assert not hasattr(make("SO101Push").unwrapped, "compute_reward")


@pytest.mark.parametrize(
    "keywords",
    [{"terrain": "mud"}, {"terrain_seed": -1}, {"torque_limit": [1, 2]}, {"speed_limit": 0}, {"command_seconds": 0}],
)  # fmt: skip
def test_a_bad_keyword_is_named(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        make("G1Joystick", **keywords)


def test_simd_refuses_a_terrain_by_name():
    with pytest.raises(ValueError, match="height field"):
        make("Go1Joystick", terrain="rough", backend="simd")
