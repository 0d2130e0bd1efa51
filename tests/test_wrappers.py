import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from holdstep import Sensor, wrappers
from tests.helpers import make, random_actions, run

SENSORS = [Sensor("qpos", joints=["slide"], rate_hz=70, noise=0.001)]
STACK = {
    "SensorModel": ("sensors", SENSORS),
    "SensorDelay": ("sensor_delay", 0.013),
    "SensorNoise": ("sensor_noise", 0.002),
    "ActionDelay": ("action_delay", 0.007),
    "EstimateState": ("estimator", "kalman"),
}


def wrap(env, names):
    family = wrappers.vector if isinstance(env, gym.vector.VectorEnv) else wrappers
    for name in names:
        env = getattr(family, name)(env, STACK[name][1])
    return env


@pytest.mark.parametrize("n", [None, 2])
def test_wrappers_in_any_order_are_the_keywords_bit_for_bit(n):
    plain, keyworded = make("CartPole", n), make("CartPole", n, **dict(STACK.values()))
    actions = random_actions(plain, 3)
    untouched, expected = run(plain, actions)["obs"], run(keyworded, actions)["obs"]
    for order in itertools.permutations(STACK):
        np.testing.assert_array_equal(run(wrap(plain, order), actions)["obs"], expected)
    np.testing.assert_array_equal(run(plain, actions)["obs"], untouched)


def test_a_wrapper_adds_to_the_keyword():
    twice = wrappers.SensorNoise(
        wrappers.SensorDelay(make("CartPole", sensor_delay=0.25, sensor_noise=3), 0.125), 4
    )
    np.testing.assert_array_equal(
        run(twice, 25)["obs"], run(make("CartPole", sensor_delay=0.375, sensor_noise=5), 25)["obs"]
    )


def test_the_spec_rebuilds_the_stack_with_its_time_limit():
    env = wrap(make("CartPole", max_episode_steps=3), STACK)
    rebuilt = gym.make(env.spec)
    np.testing.assert_array_equal(run(rebuilt, 2)["obs"], run(env, 2)["obs"])
    assert env.step([0.0])[3] and rebuilt.step([0.0])[3]


def test_another_wrapper_in_between_must_move_outside():
    with pytest.raises(ValueError, match="Move ClipAction outside"):
        wrappers.SensorDelay(gym.wrappers.ClipAction(make("CartPole")), 0.01)


class Ramp(gym.Env):
    """Observes (time, 1, last action), and ends after a number of steps that the seed draws."""

    dt = 0.1
    observation_space = gym.spaces.Box(-1e3, 1e3, (3,), np.float64)
    action_space = gym.spaces.Box(-100, 100, (1,), np.float64)

    def __init__(self, lengths=(1000, 1001)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks, self.length = 0, self.np_random.integers(*self.lengths)
        return np.array([0, 1, 0.0]), {}

    def step(self, action):
        self.ticks += 1
        return (
            np.array([self.dt * self.ticks, 1, action[0]]),
            0.0,
            self.ticks >= self.length,
            False,
            {},
        )


TIME = 0.1 * np.arange(21)


def test_a_foreign_delay_is_in_seconds_and_exact():
    trace = run(wrappers.SensorDelay(Ramp(), 0.137), 20)
    np.testing.assert_allclose(trace["obs"][:, 0], np.maximum(TIME - 0.137, 0), atol=1e-12)
    np.testing.assert_allclose(trace["true_obs"][:, 0], TIME)


def test_a_foreign_action_delay_is_whole_ticks():
    acted = run(wrappers.ActionDelay(Ramp(), 0.3), np.arange(1.0, 7)[:, None])["obs"][1:, 2]
    assert acted.tolist() == [0, 0, 0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"whole number of ticks.*0\.2 and 0\.3"):
        wrappers.ActionDelay(Ramp(), 0.25)


def test_foreign_differences_use_the_time_between_samples():
    slow = wrappers.SensorDelay(
        wrappers.SensorModel(Ramp(), [Sensor("obs", joints=[0], rate_hz=3)]), 0.2
    )
    assert not run(slow, 20)["obs"][:, 1].any()  # not listed, so not measured
    env = wrappers.EstimateState(slow, "finite_difference", positions=[0], velocities=[1])
    np.testing.assert_allclose(run(env, 20)["obs"][6:, 1], 1, atol=1e-9)


def test_stacked_foreign_noises_are_independent():
    trace = run(wrappers.SensorNoise(wrappers.SensorNoise(Ramp(), 0.3), 0.4), 900)
    assert (trace["obs"] - trace["true_obs"]).std() == pytest.approx(0.5, rel=0.05)


def foreign_stack(family, env):
    env = family.SensorModel(
        family.ActionDelay(env, 0.2, dropout=0.2), [Sensor("obs", rate_hz=7, bias=0.1)]
    )
    return family.EstimateState(
        family.SensorNoise(family.SensorDelay(env, 0.13), 0.01), "low_pass", [0], [1]
    )


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_foreign_vector_wrappers_are_single_ones_in_every_mode(mode):
    ours = foreign_stack(
        wrappers.vector, gym.vector.SyncVectorEnv([lambda: Ramp((3, 9))] * 3, autoreset_mode=mode)
    )
    theirs = gym.vector.SyncVectorEnv(
        [lambda: foreign_stack(wrappers, Ramp((3, 9)))] * 3, autoreset_mode=mode
    )
    np.testing.assert_array_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    for action in random_actions(ours, 40):
        got, expected = ours.step(action), theirs.step(action)
        np.testing.assert_array_equal(got[0], expected[0])
        if (done := got[2]).any() and mode is AutoresetMode.SAME_STEP:
            np.testing.assert_array_equal(
                *(list(step[4]["final_obs"][done]) for step in (got, expected))
            )
        if done.any() and mode is AutoresetMode.DISABLED:
            np.testing.assert_array_equal(
                *(envs.reset(options={"reset_mask": done})[0] for envs in (ours, theirs))
            )


@pytest.mark.parametrize(
    ("env_id", "dt"), [("Pendulum-v1", 0.05), ("CartPole-v1", 0.02), ("InvertedPendulum-v5", 0.04)]
)
def test_gymnasiums_own_envs_wrap_and_rebuild(env_id, dt):
    env = gym.make(wrappers.SensorDelay(gym.make(env_id), 2 * dt).spec)
    trace = run(env, np.zeros((4, *env.action_space.shape), env.action_space.dtype))
    np.testing.assert_array_equal(trace["obs"][2:], trace["true_obs"][:-2])
    assert trace["obs"].dtype == env.observation_space.dtype


def test_foreign_mistakes_are_named():
    with pytest.raises(ValueError, match="dt="):
        wrappers.SensorDelay(gym.make("MountainCar-v0"), 0.1)
    with pytest.raises(ValueError, match="Box observation"):
        wrappers.SensorNoise(gym.make("FrozenLake-v1"), 0.1)
    with pytest.raises(ValueError, match="positions="):
        wrappers.EstimateState(Ramp(), "finite_difference")
    with pytest.raises(ValueError, match="has no MjModel"):
        wrappers.EstimateState(Ramp(), "ekf", [0], [1])
