"""The `simd` backend against MuJoCo's C engine, and against `mjx`."""

import copy

import numpy as np
import pytest

import holdstep
from holdstep import Dynamics, Sensor
from holdstep.physics.backends import host_backend
from tests.helpers import custom, model_of, python, slider_xml

RANDOM = {
    "mass": (0.7, 1.3),
    "friction": (0.5, 1.0),
    "damping": (0.5, 2),
    "gains": (0.8, 1.2),
    "pushes": (5, 20),
}
BOX = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 .1"><freejoint/><geom type="box" size=".1 .15 .1"/></body></worldbody></mujoco>"""


def rollout(envs, actions, seed=0):
    envs.reset(seed=seed)
    return np.array([np.c_[envs.step(action)[:2]] for action in actions])


def random_actions(envs, ticks):
    space = envs.action_space
    return np.random.default_rng(0).uniform(space.low, space.high, (ticks, *space.shape))


@pytest.mark.parametrize(
    "task", ["Hopper", "Ant", "Go1Joystick", "Quadrotor", "FourBar", "TendonFinger"]
)
def test_a_tick_is_mujocos_from_states_that_random_actions_reach(task):
    envs = holdstep.make(task, 37)
    actions = random_actions(envs, 30)
    rollout(envs, actions)
    tick = envs.session.tick
    ctrl = envs.task.to_ctrl(actions[0])
    ours = Dynamics(envs.model, backend="simd").engine
    got, expected = (
        engine.advance(envs.session.state.sim, ctrl, envs.substeps, states=True).states
        for engine in (ours, tick.engine)
    )
    errors = abs(got - expected).max(axis=(1, 2))
    assert np.median(errors) < 1e-4
    assert errors.max() < 2e-2


def test_box_contacts_are_those_of_mjx():
    rng = np.random.default_rng(0)
    quat = rng.normal(size=(16, 4))
    qpos = np.c_[np.zeros((16, 2)), np.full(16, 0.15), quat / np.linalg.norm(quat, axis=1)[:, None]]
    start = qpos, rng.normal(size=(16, 6)), np.zeros((16, 0))
    ours, theirs = (Dynamics(model_of(BOX), 5, name).step(*start).qvel for name in ("simd", "mjx"))
    assert abs(theirs - start[1]).max() > 1  # it does touch
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize(
    ("task", "keywords"),
    [
        ("Hopper", {"sensors": "realistic", "randomize": RANDOM, "max_episode_steps": 4}),
        ("Go1Joystick", {"sensors": "realistic", "sensor_delay": 0.03}),
        *[
            ("CartPole", {"sensors": [Sensor("qpos", delay=0.05, noise=0.001)], "estimator": name})
            for name in ("kalman", "observer", "ekf")
        ],
    ],
)
def test_the_whole_loop_follows_cpu(task, keywords):
    pair = [holdstep.make(task, 9, backend=name, **keywords) for name in ("simd", "cpu")]
    actions = 0.3 * random_actions(pair[0], 8)
    errors = abs(np.subtract(*(rollout(envs, actions) for envs in pair)))
    # Rounding may move a predicted touchdown by a substep, which shows in one observation.
    assert np.sum(errors.max(axis=2) > 1e-2) <= (task == "Go1Joystick")


def test_an_env_does_not_depend_on_its_neighbours_or_the_batch(all_cores):
    many = holdstep.make("Hopper", 67, backend="simd", sensors="realistic")
    actions = random_actions(many, 60)
    together = rollout(many, actions)
    for first, count in ((0, 1), (13, 3), (66, 1)):
        few = holdstep.make("Hopper", count, backend="simd", sensors="realistic")
        rows = slice(first, first + count)
        np.testing.assert_array_equal(rollout(few, actions[:, rows], first), together[:, rows])


def test_a_diverging_lane_is_flagged_and_harms_no_other():
    envs = holdstep.make("Hopper", 8, backend="simd")
    qvel = np.zeros((8, 6))
    envs.reset(seed=0, options={"qvel": qvel})
    sound = copy.deepcopy(envs).step(np.zeros((8, 3)))[0]
    qvel[2] = 1e9
    envs.reset(seed=0, options={"qvel": qvel})
    obs, _, terminated, _, info = envs.step(np.zeros((8, 3)))
    assert info["diverged"].nonzero()[0].tolist() == terminated.nonzero()[0].tolist() == [2]
    assert np.isfinite(obs).all()
    np.testing.assert_array_equal(np.delete(obs, 2, 0), np.delete(sound, 2, 0))


def test_auto_takes_it_for_a_batch_whose_contacts_are_mujocos():
    hopper = holdstep.make("Hopper").model
    assert [host_backend(hopper, n) for n in (1, 256)] == ["cpu", "simd"]
    assert host_backend(model_of(BOX), 256) == "cpu"
    assert holdstep.make("FlexCarry", 64, backend="auto").backend == "cpu"


@pytest.mark.parametrize(
    ("xml", "feature"),
    [
        (slider_xml(4, "implicit"), "IMPLICIT"),
        (BOX.replace("<world", '<option solver="PGS"/><world'), "PGS"),
    ],
)
def test_what_it_lacks_is_refused_by_name(xml, feature):
    with pytest.raises(ValueError, match=f"(?i)simd backend cannot.*{feature}"):
        custom(xml, backend="simd").reset()


def test_a_cached_kernel_starts_without_jax():
    holdstep.make("Hopper", backend="simd").reset()
    python("""
        import sys, holdstep
        env = holdstep.make("Hopper", backend="simd")
        env.reset()
        env.step(env.action_space.sample())
        assert "jax" not in sys.modules
    """)


@pytest.mark.parametrize("task", ["Hopper", "Quadrotor"])
def test_its_linearisation_is_that_of_mujocos_differences(task):
    envs = holdstep.make(task, 12)
    actions = random_actions(envs, 12)
    rollout(envs, actions)
    outputs = envs.session.state.outputs
    state = outputs.qpos, outputs.qvel, envs.task.to_ctrl(actions[0]), envs.estimate.act
    ours, theirs = (
        Dynamics(envs.model, envs.substeps, name).linearize(*state, sensors=True)
        for name in ("simd", "cpu")
    )
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3 * abs(expected).max(initial=0) + 1e-6)
