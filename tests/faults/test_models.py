"""No part of the model, or of a keyword, is dropped."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import holdstep
from holdstep import Sensor, parts
from tests.helpers import command, custom, make, model_of, plain_mujoco, run, slider_xml

HAND = """<mujoco><worldbody><body name="target" mocap="true" pos="0 0 1"/>
<body name="hand" pos="0 0 1"><freejoint/><geom size=".05" mass="1"/><body><joint name="f" damping="0.001"/><geom size=".03"/></body></body></worldbody>
<equality><weld body1="target" body2="hand"/></equality><actuator><motor joint="f" ctrlrange="-1 1"/></actuator>
<keyframe><key name="{name}" qpos=".4 0 1 1 0 0 0 0" qvel="0 0 0 0 0 0 2" mpos=".4 0 1" mquat="1 0 0 0.1"/>{more}</keyframe></mujoco>"""


@pytest.mark.parametrize("name", ["home", "stand", "robot/home"])
def test_the_whole_keyframe_is_the_start(name):
    xml = HAND.format(name=name, more="")
    expected = plain_mujoco(model_of(xml), np.zeros((10, 1)), 10, key=0)
    env = custom(xml, sensor_delay=0.04, estimator="observer")
    trace = run(env, 10)
    np.testing.assert_allclose(trace["qpos"][1:], expected, atol=1e-12)
    np.testing.assert_allclose(trace["obs"], trace["true_obs"], atol=1e-7)


def test_a_keyword_chooses_the_keyframe_and_the_unused_are_named(mjcf, capsys):
    xml = HAND.format(name="stand", more='<key name="sit"/>').replace(
        "<worldbody>", '<option solver="PGS"/><worldbody>'
    )
    with pytest.warns(UserWarning, match="stand, sit"):
        assert custom(xml).reset()[0][0] == 0
    assert [custom(xml, keyframe=key).reset()[0][0] for key in ("stand", "sit", False)] == [
        0.4,
        0,
        0,
    ]
    with pytest.raises(ValueError, match="'lie'.*stand, sit"):
        custom(xml, keyframe="lie")
    assert command("check", mjcf(xml)) == 0
    assert "Unused keyframes: stand, sit" in capsys.readouterr().out


@pytest.mark.parametrize("randomize", [{"payload": 2}, {"mass": 3}])
def test_gravity_compensation_knows_the_nominal_mass_only(randomize):
    lift = """<mujoco><worldbody><body gravcomp="1"><joint name="z" type="slide" damping="60"/><geom size=".05" mass="1"/></body></worldbody>
    <actuator><position joint="z" kp="400" ctrlrange="-1 1"/></actuator></mujoco>"""
    sag = -run(custom(lift, randomize=randomize), 150)["qpos"][-1, 0]
    assert sag == pytest.approx(2 * 9.81 / 400, rel=1e-6)


def cart(joint="", actuator='<motor joint="j"/>'):
    return f"""<mujoco><option integrator="RK4"/><worldbody><body><joint name="j" type="slide" axis="1 0 0" {joint}/>
    <geom size=".1" mass="1"/></body></worldbody><actuator>{actuator}</actuator></mujoco>"""


@pytest.mark.parametrize(
    ("key", "joint", "actuator"),
    [
        ("damping", "", '<position joint="j" kp="5" kv="{x}"/>'),
        ("damping", "", '<motor joint="j" damping="{x}"/>'),
        ("damping", 'damping="0 {x}"', '<motor joint="j"/>'),
        ("gains", "", '<dcmotor joint="j" resistance="{over}" motorconst="0.3 0.3"/>'),
        (
            "gains",
            "",
            '<dcmotor joint="j" resistance="2" motorconst="0.3 0.3" input="pos" controller="{x} 0 {x}"/>',
        ),
        ("gains", "", '<pid joint="j" kp="{x}" kv="{x}" ki="{x}"/>'),
    ],
)
def test_a_factor_reaches_a_figure_wherever_the_model_keeps_it(key, joint, actuator):
    nominal, scaled = (cart(joint, actuator).format(x=x, over=1 / x) for x in (1, 4))
    controls = np.full((10, model_of(nominal).nu), 0.5)
    got = run(custom(nominal, randomize={key: 4}), controls, qvel=[1.0])["qpos"]
    np.testing.assert_allclose(got, run(custom(scaled), controls, qvel=[1.0])["qpos"], atol=1e-12)


@pytest.mark.parametrize(
    ("key", "xml"),
    [
        ("damping", cart()),
        ("friction", cart()),
        ("gains", cart(actuator="")),
        ("pushes", cart().replace("1 0 0", "0 0 1")),
        ("payload", cart().replace("slide", "hinge")),
    ],
)
def test_a_key_with_nothing_to_act_on_is_refused(key, xml):
    with pytest.raises(ValueError, match=f"'{key}'.*nothing to act on"):
        custom(xml, randomize={key: (1, 2)})


def test_pushes_and_payloads_go_to_the_robot_and_not_to_a_loose_object():
    xml = """<mujoco><option gravity="0 0 0"/><worldbody><body name="box" pos="50 0 0"><freejoint/><geom size=".1" mass="1"/></body>
    <body name="robot"><freejoint/><geom size=".1" mass="1"/><body><joint name="j"/><geom size=".02" mass="0.5"/></body></body></worldbody>
    <actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>"""
    for keywords, expected in (({}, [0, 1 / 2.5]), ({"main_body": "box"}, [1 / 2, 0])):
        qvel = run(custom(xml, randomize={"pushes": 10, "payload": 1}, **keywords), 100)["qvel"][-1]
        np.testing.assert_allclose(
            [np.linalg.norm(qvel[:3]), np.linalg.norm(qvel[6:9])], expected, atol=1e-9
        )


@pytest.mark.parametrize(
    "loop", [{}, {"action_delay": 0.0, "sensor_delay": 0.007, "estimator": "observer"}]
)
def test_sleeping_bodies_repeat_and_copy_exactly(loop):
    xml = """<mujoco><option><flag sleep="enable"/></option><worldbody><geom type="plane" size="9 9 1"/>
    <body pos=".5 0 .1"><freejoint/><geom type="box" size=".1 .1 .1" mass=".2"/></body>
    <body pos="0 0 .1"><joint name="x" type="slide" axis="1 0 0" damping="5"/><geom size=".05" mass="1"/></body></worldbody>
    <actuator><motor joint="x" ctrlrange="-9 9"/></actuator></mujoco>"""
    controls = np.repeat([0.0, 4.0], 40)[:, None]
    expected = plain_mujoco(model_of(xml), controls, 10)
    assert (
        np.array_equal(expected[30, :7], expected[39, :7]) and expected[-1, 0] > 0.55
    )  # it slept, and woke
    env = custom(xml, **loop)
    for ticks in (80, 39, 35):
        np.testing.assert_allclose(
            run(env, controls[:ticks])["qpos"][1:], expected[:ticks], atol=1e-12
        )
    twin = copy.deepcopy(env)
    np.testing.assert_allclose(
        [twin.step(u)[4]["qpos"] for u in controls[35:]], expected[35:], atol=1e-12
    )


def test_an_actuator_with_several_controls_takes_a_delay():
    xml = cart(actuator='<pid joint="j" kp="9" kv="2" {}/><motor joint="j"/>')
    controls = np.random.default_rng(0).normal(size=(12, 3))
    late = np.vstack([np.zeros((2, 3)), controls[:-2]])
    late[:, :2] = np.vstack([np.zeros((1, 2)), late[:-1, :2]])
    env = custom(
        xml.format('delay="0.02" nsample="1"'),
        action_delay=0.04,
        estimator="observer",
        sensor_delay=0.02,
        lookahead=False,
    )
    trace = run(env, controls)
    np.testing.assert_allclose(
        trace["qpos"][1:], plain_mujoco(model_of(xml.format("")), late, 10), atol=1e-12
    )
    np.testing.assert_allclose(trace["obs"], trace["true_obs"], atol=1e-9)


@pytest.mark.parametrize("backend", ["cpu", "mjx"])
def test_an_edit_of_the_model_reaches_the_plant_and_the_estimator(backend):
    envs = custom(
        slider_xml(0, "Euler"), 2, sensor_delay=0.06, estimator="observer", backend=backend
    )
    pushes = np.ones((5, 2, 1))
    assert run(envs, pushes)["qvel"][-1, 0, 0] == pytest.approx(0.1, rel=1e-5)
    envs.unwrapped.model.body_mass[:] *= 4
    trace = run(envs, pushes)
    np.testing.assert_allclose([trace["qvel"][-1, 0, 0], trace["obs"][-1, 0, 1]], 0.025, rtol=1e-5)


def test_an_edit_of_an_option_holds_through_wrappers_and_copies():
    env = custom()
    model = env.unwrapped.model
    env.reset()
    model.opt.gravity[0] = 2
    for same in (env, holdstep.wrappers.SensorDelay(env, 0.02), copy.deepcopy(env)):
        assert run(same, 5)["qvel"][-1, 0] == pytest.approx(0.2)
    model.opt.timestep = 0.01
    with pytest.raises(ValueError, match="physics_hz"):
        env.reset()


def length(env):
    env.reset(seed=0)
    return next(k for k in range(1, 999) if np.any(env.step(np.zeros(env.action_space.shape))[3]))


def test_max_episode_steps_lengthens_an_episode_too():
    env = make("Reacher", max_episode_steps=120)
    assert (length(env), env.spec.max_episode_steps) == (120, 120)
    assert length(gym.make(env.spec)) == 120
    assert length(gym.make(make("Reacher").spec, max_episode_steps=70)) == 70
    assert length(make("Reacher", 2, max_episode_steps=120, vectorization_mode="sync")) == 120
    assert length(gym.wrappers.TimeLimit(make("Reacher", max_episode_steps=-1), 80)) == 80


TUMBLER = """<mujoco><option gravity="0 0 0"/><worldbody><body euler="0 20 0"><{joint}/><geom size="0.1" mass="1"/>
<site name="imu" euler="90 0 30"/></body></worldbody><sensor><gyro name="gyro" site="imu"/>
<framequat name="attitude" objtype="site" objname="imu"/><accelerometer name="force" site="imu"/></sensor></mujoco>"""


@pytest.mark.parametrize("joint", ["freejoint", 'joint type="ball"'])
@pytest.mark.parametrize("estimator", ["direct", "finite_difference", "low_pass", "observer"])
def test_an_imus_quaternion_and_gyro_turn_the_base(joint, estimator):
    env = custom(
        TUMBLER.format(joint=joint),
        sensors=[Sensor("attitude"), Sensor("gyro")],
        estimator=estimator,
    )
    nq, nv = env.unwrapped.model.nq, env.unwrapped.model.nv
    trace = run(env, 80, qpos=[0, 0, 0, 0.8, 0, 0.6, 0][-nq:], qvel=[0, 0, 0, 3, -2, 4][-nv:])
    got, true = (
        Rotation.from_quat(trace[k][:, nq - 4 : nq], scalar_first=True) for k in ("obs", "true_obs")
    )
    assert (got.inv() * true).magnitude().max() < 1e-6
    np.testing.assert_allclose(trace["obs"][:, -3:], trace["qvel"][:, -3:], atol=1e-6)


@pytest.mark.parametrize("estimator", ["direct", "finite_difference", "observer"])
def test_a_sensor_that_an_estimator_cannot_use_is_refused(estimator):
    xml = TUMBLER.format(joint="freejoint")
    with pytest.raises(ValueError, match="cannot use the sensor 'force'"):
        custom(xml, sensors=[Sensor("attitude"), Sensor("force")], estimator=estimator)
    kept = custom(
        xml, sensors=[Sensor("attitude"), Sensor("force", fused=False)], estimator=estimator
    )
    assert "force" in kept.reset()[1]["readings"]
    with pytest.warns(UserWarning, match="cannot use the sensor 'force'"):
        custom(xml, sensors=[Sensor("qpos"), Sensor("force")], estimator=estimator)


def test_the_audit_finds_feet_that_collide_by_pair_and_says_what_it_left_out():
    xml = """<mujoco><option timestep="0.004" integrator="implicitfast"/><default><geom contype="0" conaffinity="0"/></default>
    <worldbody><geom name="floor" type="plane" size="1 1 1"/>
    <body pos="0 0 0.249"><freejoint/><inertial pos="0 0 0" mass="2" diaginertia=".5 .5 .5"/><site name="imu"/>
    <body><joint name="leg" type="slide" damping="20"/><geom name="foot" size="0.05" pos="0 0 -0.2"/></body></body></worldbody>
    <contact><pair geom1="floor" geom2="foot"/></contact><actuator><position joint="leg" kp="900" ctrlrange="-.02 .02"/></actuator>
    <sensor><gyro name="gyro" site="imu"/><accelerometer name="accelerometer" site="imu"/></sensor></mujoco>"""
    audit = holdstep.audit(
        lambda obs: np.zeros((len(obs), 1)),
        "Custom",
        delays=[0],
        episodes=1,
        model=model_of(xml),
        control_hz=50,
        episode_seconds=0.1,
        reward=lambda before, after, action, goal: after.qpos[:, 2],
        sensors=[
            Sensor("qpos", ["leg"]),
            parts.gyro(rate_hz=250),
            parts.accelerometer(rate_hz=250),
        ],
    )
    ran = {cell.estimator for cell in audit.cells}
    assert "leg_odometry" in ran
    assert ran | set(audit.omitted) == set(holdstep.estimators.ESTIMATORS) - {"truth"}
    assert "Left out kalman: kalman linearises about a set point" in str(audit)


def test_a_range_of_sensor_delay_is_one_draw_for_all_sensors():
    sensors = [Sensor("qpos"), Sensor("qvel", delay=0.01)]
    age = run(custom(n=200, sensors=sensors, sensor_delay=(0, 0.1)), 7)["age"]
    np.testing.assert_allclose(age["qvel"][-1] - age["qpos"][-1], 0.01, atol=1e-12)
    assert age["qpos"][-1].std() == pytest.approx(0.1 / math.sqrt(12), rel=0.15)


def test_the_parts_have_their_datasheets_noise():
    """Bosch gives 0.1 deg/s at 47 Hz for the BMI088's gyro, and 262.144 counts for each deg/s at 125 deg/s."""
    assert math.degrees(parts.gyro(rate_hz=400, bandwidth_hz=47).noise) == pytest.approx(
        0.1, rel=0.05
    )
    assert parts.accelerometer(rate_hz=400, bandwidth_hz=100).noise == pytest.approx(
        1.75e-3 * 9.80665
    )
    assert 1 / math.degrees(parts.gyro(limit=math.radians(125)).resolution) == pytest.approx(
        262.144
    )


def test_an_edit_of_one_envs_model_does_not_reach_the_whole_batch():
    envs = gym.make_vec("holdstep/Hopper-v0", 3)
    envs.reset(seed=0)
    mass = envs.model.body_mass.copy()
    for model in envs.get_attr("model"):
        model.body_mass[:] *= 2
    with pytest.raises(ValueError, match="share one"):
        envs.step(np.zeros((3, 3)))
    envs.step(np.zeros((3, 3)))
    np.testing.assert_array_equal(envs.get_attr("model")[0].body_mass, mass)
