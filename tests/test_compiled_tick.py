"""The compiled tick against the same tick in NumPy, and the rule that chooses between them."""

import copy
import pickle
import sys
import time
import types

import numpy as np
import pytest

from holdstep import Sensor
from holdstep.estimators import replay
from holdstep.loop import runner
from holdstep.loop.describe import describe
from holdstep.physics.arrays import leaves, tree_map
from holdstep.physics.reach import Reach, Unwatchable
from tests.helpers import SPINNER, TASKS, custom, make, model_of, python, slider_xml

HARD = {
    "sensors": [Sensor("qpos", noise=0.01, delay=(0, 0.03), rate_hz=70, jitter=0.01, dropout=0.2)],
    "action_delay": (0, 0.03),
    "action_jitter": 0.004,
    "action_dropout": 0.1,
    "randomize": {"mass": (0.8, 1.2), "pushes": (1, 3)},
    "history": 2,
    "qderiv": True,
}
SLOW_TO_COMPILE = ("G1Joystick", "Humanoid", "HumanoidStandup", "Quadrotor")  # the last for its ekf
CASES = [
    ("Quadrotor", {"sensor_delay": 0.03, "estimator": "observer"}),
    ("G1Joystick", {"terrain": "steps"}),
    *((task, {"sensors": "realistic"}) for task in TASKS if task not in SLOW_TO_COMPILE),
    *(("CartPole", HARD | {"estimator": name}) for name in ("low_pass", "observer")),
    ("CartPole", HARD | {"estimator": "observer", "backend": "simd"}),
    *(("CartPole", {"sensor_delay": 0.03, "estimator": name}) for name in ("kalman", "ekf")),
    ("CartPole", {"autoreset_mode": "SameStep"}),
]
SETTINGS = types.SimpleNamespace(weight=1.0)
CALLS = []


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(runner, "NUMPY_STEPS", 3)


def is_compiled(env):
    return env.unwrapped.session.runner.is_compiled


def numbers(result):
    info = {k: v for k, v in result[-1].items() if k != "final_obs"}
    return np.concatenate([np.ravel(leaf) * 1.0 for leaf in leaves((*result[:-1], info))])


@pytest.mark.parametrize(("task", "keywords"), CASES)
def test_each_tick_and_each_reset_is_numpys_to_rounding(task, keywords):
    plain, fast = (
        make(task, 5, max_episode_steps=7, compiled=c, **keywords) for c in (False, True)
    )
    close = {"rtol": 1e-4, "atol": 1e-4 if "backend" in keywords else 1e-5}
    np.testing.assert_allclose(numbers(fast.reset(seed=1)), numbers(plain.reset(seed=1)), **close)
    plain.action_space.seed(0)
    for _ in range(12):
        action = plain.action_space.sample()
        fast.session.state = tree_map(np.copy, plain.session.state)
        np.testing.assert_allclose(numbers(fast.step(action)), numbers(plain.step(action)), **close)
    assert is_compiled(fast) and not is_compiled(plain)


def test_an_env_is_the_same_alone_and_in_a_batch_and_nothing_handed_out_changes():
    keywords = HARD | {"estimator": "observer", "compiled": True}
    alone, batch = make("CartPole", **keywords), make("CartPole", 7, **keywords)
    results = [(alone.reset(seed=6), batch.reset(seed=0))]
    results += [(alone.step([0.1]), batch.step(np.full((7, 1), 0.1))) for _ in range(8)]
    for one, many in results:
        np.testing.assert_array_equal(one[0], many[0][6])
        np.testing.assert_array_equal(one[-1]["qvel"], many[-1]["qvel"][6])
    assert len({many[0].tobytes() for _, many in results}) == len(results)
    assert [one[1] for one, _ in results[1:]] == [many[1][6] for _, many in results[1:]]


def test_it_compiles_after_a_fixed_number_of_steps_and_a_copy_at_the_same_one(impatient):
    env = make("CartPole", sensors="realistic")
    env.reset(seed=0)
    env.step([0.0])
    twins = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for expected in (False, False, True, True):
        first, *others = (twin.step([0.3])[0] for twin in twins)
        assert [is_compiled(twin) for twin in twins] == [expected] * 3
        np.testing.assert_array_equal(others, [first] * 2)
    np.testing.assert_array_equal(copy.deepcopy(env).step([0.1])[0], env.step([0.1])[0])


def weighted(before, view, action, goal):
    return SETTINGS.weight * view.xp.ones(len(action))


def counting(before, view, action, goal):
    CALLS.append(None)
    return view.xp.ones(len(action))


def in_numpy(before, view, action, goal):
    return np.tanh(view.qpos[:, 0]) * 0 + 1


def test_a_change_of_what_a_hook_reads_holds_from_the_next_step(impatient, monkeypatch):
    env = custom(reward=weighted)
    env.reset(seed=0)
    assert [env.step([0.0])[1] for _ in range(5)] == [1] * 5 and is_compiled(env)
    monkeypatch.setattr(SETTINGS, "weight", 2.0)
    assert [env.step([0.0])[1] for _ in range(8)] == [2] * 8 and is_compiled(env)


def test_edits_of_the_task_the_model_and_the_state_reach_a_compiled_tick():
    plain, fast = (make("HalfCheetah", compiled=c) for c in (False, True))
    edits = [
        lambda env: setattr(env.task, "ctrl_cost_weight", 5.0),
        lambda env: env.model.opt.gravity.fill(0),
        lambda env: env.set_state(env.init_qpos + 0.1, env.init_qvel),
    ]
    for env in (plain, fast):
        env.reset(seed=0)
    for edit in edits:
        for env in (plain, fast):
            edit(env.unwrapped)
        ours, theirs = (numbers(env.step(np.full(6, 0.5))) for env in (fast, plain))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("reward", "why"), [(counting, "write to a list"), (in_numpy, "NumPy itself")]
)
def test_a_hook_that_cannot_be_compiled_runs_as_it_is_and_describe_says_why(reward, why, impatient):
    env = custom(reward=reward)
    env.reset(seed=0)
    before = len(CALLS)
    assert [env.step([0.0])[1] for _ in range(6)] == [1] * 6
    assert len(CALLS) - before == 6 * (reward is counting) and not is_compiled(env)
    assert why in describe(env.unwrapped.session.tick)
    with pytest.raises(ValueError, match=why):
        custom(reward=reward, compiled=True).reset()


def test_reach_sees_closures_arrays_classes_and_modules():
    gains = np.ones(3)
    module = types.ModuleType("settings")
    module.scale = 1

    class Weights:
        speed = 1

    def hook(x):
        return x * gains * Weights.speed * module.scale

    for edit in (
        gains.fill,
        lambda v: setattr(Weights, "speed", v),
        lambda v: setattr(module, "scale", v),
    ):
        reach = Reach(hook)
        assert not reach.has_changed()
        edit(2)
        assert reach.has_changed()
    generator = np.random.default_rng(0)
    for impure in (
        lambda: time.time(),
        lambda: print(),
        lambda: np.random.rand(),
        lambda: generator.random(),
        lambda: sys.stderr.write(""),
    ):
        with pytest.raises(Unwatchable):
            Reach(impure)


def test_a_diverging_env_is_flagged_and_harms_no_other():
    envs = [custom(slider_xml(stiffness=1e9), 3, compiled=True) for _ in range(2)]
    for batch, start in zip(envs, (0.0, 1.0), strict=True):
        batch.reset(seed=0, options={"qpos": [[0], [start], [0]], "qvel": [0]})
    calm, wild = (batch.step(np.zeros((3, 1))) for batch in envs)
    assert wild[4]["diverged"].tolist() == wild[2].tolist() == [False, True, False]
    np.testing.assert_array_equal(wild[0], [calm[0][0], [1, 0], calm[0][2]])


def test_a_nan_reward_is_blamed_on_the_task():
    env = custom(
        reward=lambda _, view, action, goal: view.xp.sqrt(0.5 - action[:, 0] ** 9 / 1e9),
        compiled=True,
    )
    env.reset(seed=0)
    with pytest.warns(RuntimeWarning, match="reward is NaN"):
        assert env.step([10.0])[1:3] == (0, True)


def test_compiling_starts_no_backend_of_jax():
    """One would take most of a GPU's memory from the user's learner."""
    python("""
        import holdstep, jax._src.xla_bridge as bridge
        env = holdstep.make("Go1Joystick", sensors="realistic", compiled=True)
        env.reset()
        assert env.unwrapped.session.runner.is_compiled and not bridge._backends
    """)


@pytest.mark.parametrize("estimator", ["finite_difference", "observer", "ekf", "imu"])
def test_a_compiled_replay_of_an_uneven_log_is_numpys(estimator):
    rng = np.random.default_rng(0)
    stamps = np.cumsum(rng.choice([0, 0.002, 0.005, 0.009], 1300))
    wave = np.sin(stamps[:, None] * [2, 3, 5])
    wave[rng.random(1300) < 0.2] = np.nan
    if estimator == "imu":
        log = model_of(SPINNER), stamps, {"gyro": wave, "accelerometer": wave + [0, 0, 9.81]}
    else:
        log = model_of(slider_xml()), stamps, {"qpos": wave[:, 0]}, np.cos(stamps)
    plain, fast = (replay(estimator, *log, sensor_delay=0.013, compiled=c) for c in (False, True))
    np.testing.assert_allclose(
        np.c_[fast.qpos, fast.qvel], np.c_[plain.qpos, plain.qvel], atol=1e-6
    )
