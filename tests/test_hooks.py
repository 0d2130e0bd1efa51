"""What a task may have beyond its state: time, memories, terms, a Dict, a curriculum and mocap."""

import pickle
from typing import NamedTuple

import gymnasium as gym
import jax
import mujoco
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from stable_baselines3.common.vec_env import VecNormalize

import holdstep
from holdstep import Sensor
from holdstep.train.training import train
from tests.helpers import TINY, command, custom, linear_onnx, make, run, save_onnx, slider_xml

XML = slider_xml(0, "Euler", '<framepos name="tip" objtype="site" objname="tip"/>')


class Smoothed(NamedTuple):
    position: np.ndarray


class Odometer(NamedTuple):
    distance: np.ndarray
    ticks: np.ndarray


class Shuttle(holdstep.Task):
    """Every hook at once. The goal is drawn again at every third tick."""

    mjcf = mujoco.MjSpec.from_string(XML)
    control_hz = 50
    episode_seconds = 0.16
    curriculum = {"reach": 1.0}

    def reset(self, rng):
        return (
            rng.curriculum["reach"][:, None] + rng.uniform(size=1),
            rng.constant([1]),
            rng.constant([0]),
        )

    def init_memory(self, view, goal):
        return Smoothed(view.qpos)

    def update_memory(self, memory, view, goal, last_action):
        return Smoothed((memory.position + view.qpos) / 2)

    def init_referee(self, view, goal, rng):
        return Odometer(0 * view.time, view.xp.zeros(rng.n, np.int32))

    def update_referee(self, referee, before, after, action, goal, rng):
        return Odometer(referee.distance + abs(after.qpos - before.qpos)[:, 0], referee.ticks + 1)

    def next_goal(self, after, goal, rng):
        return after.xp.where(after.referee.ticks[:, None] % 3 == 0, rng.uniform(size=1), goal)

    def observe(self, view, goal, last_action):
        return {
            "time": view.time,
            "qpos": view.qpos,
            "smoothed": view.memory.position,
            "goal": goal,
            "scan": view.readings["tip"][:, None],
        }

    def reward(self, before, after, action, goal):
        return {"far": after.referee.distance, "goal": goal[:, 0] * after.curriculum["reach"]}


LATE = {"sensors": [Sensor("qpos", delay=0.04), Sensor("tip", delay=0.02)]}


def test_each_hook_sees_what_it_should_and_when(registered):
    env = gym.make(registered(Shuttle), curriculum={"reach": 2.0}, **LATE)
    check_env(env.unwrapped, skip_render_check=True)
    trace = run(env, 8)
    obs, time, x = trace["obs"], 0.02 * np.arange(9), trace["qpos"][:, 0]
    assert 2 < x[0] < 3
    np.testing.assert_allclose(obs["time"][:, 0], time)
    np.testing.assert_allclose(obs["qpos"][:, 0], x[0] + np.maximum(time - 0.04, 0))
    np.testing.assert_allclose(obs["scan"][:, 0, 0], x[0] + np.maximum(time - 0.02, 0))
    np.testing.assert_allclose(trace["true_obs"]["scan"][:, 0, 0], x)
    for seen in (obs, trace["true_obs"]):  # each memory is of its own positions
        np.testing.assert_allclose(
            seen["smoothed"][1:], (seen["smoothed"][:-1] + seen["qpos"][1:]) / 2
        )
    goals = obs["goal"][:, 0]
    assert np.flatnonzero(np.diff(goals)).tolist() == [2, 5] and len(set(goals)) == 3
    np.testing.assert_allclose(trace["reward_far"], time, atol=1e-12)
    np.testing.assert_allclose(trace["reward_goal"][1:], 2 * goals[:-1])  # the goal that was shown
    assert env.unwrapped.referee.ticks == 8


def test_the_reward_is_the_sum_of_its_terms_at_any_rate(registered):
    env = gym.make(registered(Shuttle), control_hz=100)
    env.reset(seed=0)
    for _ in range(5):
        _, reward, *_, info = env.step([0.0])
    assert info["reward_far"] == pytest.approx(0.05 / 2) and info["reward_goal"] > 0
    assert reward == info["reward_far"] + info["reward_goal"]


def flat(obs):
    return np.concatenate([np.reshape(obs[name], (2, -1)) for name in sorted(obs)], axis=1)


def test_every_interface_and_backend_agrees_through_resets_and_a_curriculum(registered):
    env_id, actions = registered(Shuttle), np.random.default_rng(0).normal(size=(20, 2, 1))
    reach = np.array([3.0, 4.0])

    def of_vector(envs):
        rows = [flat(envs.reset(seed=0)[0])]
        for tick, action in enumerate(actions):
            if tick == 4:
                envs.unwrapped.set_curriculum(reach=reach)
                envs = pickle.loads(pickle.dumps(envs)) if envs.unwrapped.backend == "cpu" else envs
            rows.append(flat(envs.step(action)[0]))
        return np.array(rows)

    expected = of_vector(gym.make_vec(env_id, 2, autoreset_mode="SameStep", **LATE))
    assert (expected[0, :, 1] < 2).all() and (expected[8, :, 1] // 1 == reach).all()
    on_mjx = gym.make_vec(env_id, 2, autoreset_mode="SameStep", backend="mjx", **LATE)
    np.testing.assert_allclose(of_vector(on_mjx), expected, atol=1e-5)

    venv = holdstep.make_sb3(env_id, 2, seed=0, **LATE)
    fenv = holdstep.make_functional(env_id, 2, **LATE)
    venv.reset()
    state = fenv.step(fenv.reset(0)[0], actions[0])[0]
    venv.step(actions[0])
    for tick, action in enumerate(actions[1:], start=1):
        if tick == 4:
            for i in range(2):
                venv.env_method("set_curriculum", reach=reach[i], indices=i)
            state = fenv.set_curriculum(state, reach=reach)
        with jax.no_tracing(True):
            state, step = fenv.step(state, action)
        np.testing.assert_array_equal(flat(venv.step(action)[0]), expected[tick + 1])
        np.testing.assert_allclose(flat(step.obs), expected[tick + 1], atol=1e-5)


def test_a_curriculum_changes_on_a_device_without_compiling_again(registered):
    envs = gym.make_vec(registered(Shuttle), 2, backend="mjx")
    run(envs, 1)
    envs.set_attr("curriculum", {"reach": 5.0})
    with jax.no_tracing(True):
        envs.step(np.zeros((2, 1)))
        assert envs.reset()[1]["qpos"].min() > 5
    assert envs.get_attr("curriculum") == ({"reach": 5},) * 2


def test_a_curriculums_mistakes_are_named(registered):
    env = gym.make(registered(Shuttle)).unwrapped
    for values, message in (
        ({"raech": 1}, "'reach'"),
        ({"reach": np.nan}, "finite"),
        ({"reach": [1, 2]}, "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            env.set_curriculum(**values)
    with pytest.raises(TypeError, match="set_curriculum"):
        env.curriculum["reach"] = 2


def test_the_referee_cannot_reach_an_observation():
    with pytest.raises(AttributeError, match="referee sees the truth"):
        custom(
            init_referee=lambda view, goal, rng: (view.qpos,),
            observe=lambda view, goal, action: view.referee[0],
        )


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"init_memory": lambda view, goal: (0.0,)}, "init_memory must be an array"),
        ({"update_memory": lambda memory, *_: memory}, "needs init_memory"),
        (
            {
                "init_memory": lambda v, g: (v.qpos,),
                "update_memory": lambda m, v, *_: (v.qpos, v.qvel),
            },
            "the fields",
        ),
        (
            {
                "init_memory": lambda v, g: (v.qpos > 0,),
                "update_memory": lambda m, v, *_: (v.qpos,),
            },
            "bool into float64",
        ),
        ({"reward": lambda b, a, action, g: {"effort": action}}, r"reward\['effort'\] has shape"),
        ({"observe": lambda view, *_: view.readings["lidar"]}, "'lidar'.*tip"),
        (
            {"observe": lambda view, *_: view.readings["tip"], "sensors": [Sensor("qpos")]},
            r"Add Sensor\('tip'\)",
        ),
        ({"info": lambda before, after: {"qpos": after.qpos}}, "holdstep's own"),
    ],
)
def test_a_hooks_mistake_is_named(hooks, message):
    with pytest.raises(ValueError, match=message):
        custom(XML, **hooks)


def test_the_runtime_runs_the_time_the_memory_and_a_dict_as_the_env_does(tmp_path):
    holdstep.register("tests/Shuttle-v0", Shuttle)
    graph = """p (float[1, 1] smoothed, float[1, 1] time, float[1, 1] h_in) => (float[1, 1] action, float[1, 1] h_out)
        { h_out = Add(h_in, time) action = Sub(h_out, smoothed) }"""
    try:
        keywords = {"sensors": [Sensor("qpos", delay=0.04), Sensor("tip")]}
        out = holdstep.export(
            save_onnx(tmp_path / "p.onnx", graph), tmp_path / "out", "tests/Shuttle-v0", **keywords
        )
        runtime, env = holdstep.Runtime(out), gym.make("tests/Shuttle-v0", **keywords)
        for _ in range(2):
            runtime.reset()
            obs, info = env.reset()
            for tick in range(8):
                action = runtime.step(info["readings"], 77 + 0.02 * tick, obs["goal"])
                assert action == pytest.approx(0.01 * tick * (tick + 1) - obs["smoothed"], abs=1e-5)
                obs, *_, info = env.step(action)
        assert holdstep.evaluate(out, episodes=2).lengths.tolist() == [8, 8]
    finally:
        del gym.registry["tests/Shuttle-v0"]


@pytest.mark.parametrize("algo", ["ppo", "ppo-jax"])
def test_a_dict_task_trains_and_its_terms_are_logged(tmp_path, registered, algo):
    folder = train(
        registered(Shuttle), tmp_path / "run", algo, 128, settings=TINY, history=1
    ).folder
    log = np.genfromtxt(folder / "progress.csv", delimiter=",", names=True, ndmin=1)
    np.testing.assert_allclose(log["reward_far"], 0.02 * 36, rtol=0.2)  # at about 1 m/s
    np.testing.assert_allclose(
        (log["reward_far"] + log["reward_goal"])[0], log["return_"][0], atol=2e-3
    )
    assert command("export", folder, "--out", tmp_path / "out") == 0
    means = [holdstep.evaluate(policy, episodes=2).mean for policy in (folder, tmp_path / "out")]
    assert means[0] == pytest.approx(means[1], abs=1e-5)


class Reach(holdstep.Task):
    """Goal-conditioned, with a sparse reward."""

    mjcf = mujoco.MjSpec.from_string(XML.replace('stiffness="0"', 'damping="20"'))
    control_hz = 10
    episode_seconds = 2

    def reset(self, rng):
        return rng.constant([0]), rng.constant([0]), rng.uniform(-0.5, 0.5, 1)

    def observe(self, view, goal, last_action):
        return {"observation": view.qvel, "achieved_goal": view.qpos, "desired_goal": goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (abs(achieved_goal - desired_goal)[:, 0] > 0.05)

    def success(self, after, goal):
        return self.compute_reward(after.qpos, goal, None) == 0


@pytest.mark.parametrize("native", [False, True])
def test_her_learns_a_goal_conditioned_task(registered, tmp_path, native):
    env_id = registered(Reach)
    check_for_sb3(gym.make(env_id).unwrapped, warn=False)
    env = (
        VecNormalize(holdstep.make_sb3(env_id, 2), norm_reward=False)
        if native
        else gym.make(env_id)
    )
    model = sb3.SAC(
        "MultiInputPolicy",
        env,
        replay_buffer_class=sb3.HerReplayBuffer,
        learning_starts=400,
        learning_rate=5e-3,
        gamma=0.9,
        tau=0.05,
        batch_size=128,
        buffer_size=4000,
        gradient_steps=-1,
        ent_coef=0.05,
        policy_kwargs={"net_arch": [32, 32]},
        seed=0,
    ).learn(1400)
    model.save(tmp_path / "her.zip")
    if native:
        env.save(tmp_path / "vecnormalize.pkl")
    report = holdstep.evaluate(tmp_path / "her.zip", env_id, 20)
    assert report.success_rate > 0.7
    out = holdstep.export(tmp_path / "her.zip", tmp_path / "out", env_id)
    assert holdstep.evaluate(out, episodes=20).mean == pytest.approx(report.mean, abs=0.2)


GANTRY = """<mujoco><worldbody><body name="target" mocap="true" pos="0 0 1"/>
<body name="hand" pos="0 0 1"><freejoint/><geom size=".05" mass="1"/></body></worldbody>
<equality><weld body1="target" body2="hand"/></equality></mujoco>"""


class Nudge(holdstep.Task):
    """As Fetch does, an action moves the mocap body by a step from where the hand is."""

    mjcf = mujoco.MjSpec.from_string(GANTRY)
    control_hz = 25

    def action_bounds(self):
        return -np.ones(1), np.ones(1)

    def init_memory(self, view, goal):
        return Smoothed(view.qpos[:, :3])

    def update_memory(self, memory, view, goal, last_action):
        return self.init_memory(view, goal)

    def to_mocap(self, action, memory):
        return (memory.position + 0.05 * action * np.array([1, 0, 0]))[:, None]


@pytest.mark.parametrize("backend", ["cpu", "mjx"])
def test_an_action_moves_a_mocap_body_through_the_command_path(registered, backend):
    actions = np.sin(np.arange(10.0))[:, None]
    model = Nudge.mjcf.compile()
    data = mujoco.MjData(model)
    expected = []
    for action in actions:
        target = data.qpos[:3] + [0.05 * action[0], 0, 0]
        mujoco.mj_step(model, data, 5)
        data.mocap_pos = target
        mujoco.mj_step(model, data, 15)
        expected.append(data.qpos.copy())
    late = (
        {"sensor_delay": 0.08, "estimator": "observer", "lookahead": False}
        if backend == "cpu"
        else {}
    )
    trace = run(gym.make(registered(Nudge), action_delay=0.01, backend=backend, **late), actions)
    np.testing.assert_allclose(trace["qpos"][1:], expected, atol=1e-5)


def test_the_runtime_gives_the_mocap_target(tmp_path, registered):
    policy = linear_onnx(tmp_path / "p.onnx", np.eye(13)[2] / 2)
    runtime = holdstep.Runtime(holdstep.export(policy, tmp_path / "out", registered(Nudge)))
    runtime.step({"qpos": [0.2, 0, 1, 1, 0, 0, 0], "qvel": np.zeros(6)}, 0.0)
    np.testing.assert_allclose(np.hstack(runtime.mocap), [[0.225, 0, 1, 1, 0, 0, 0]])


def test_a_model_may_be_an_mjspec(tmp_path):
    spec = mujoco.MjSpec.from_string(slider_xml())
    spec.geoms[0].mass = np.pi
    env = make("Custom", model=spec, control_hz=50)
    out = holdstep.export(
        linear_onnx(tmp_path / "p.onnx", [0, 0]), tmp_path / "out", "Custom", model=spec
    )
    for same in (env, gym.make(env.spec), pickle.loads(pickle.dumps(env))):
        assert run(same, np.ones((5, 1)))["qvel"][-1, 0] == pytest.approx(0.1 / np.pi, rel=1e-12)
    assert holdstep.Runtime(out).task.model.body_mass[1] == np.pi


def test_custom_takes_the_meaning_of_its_action_as_keywords():
    scaled = {"to_ctrl": lambda action: 0.25 + 0.5 * action, "action_bounds": (-1, 1)}
    envs = custom(slider_xml(), 2, **scaled)
    envs.reset(seed=0)
    assert envs.single_action_space == gym.spaces.Box(-1, 1, (1,), envs.single_action_space.dtype)
    np.testing.assert_allclose(envs.step([[0.5], [-3.0]])[4]["ctrl"], [[0.5], [-0.25]])
    with pytest.raises(ValueError, match="action_bounds"):
        custom(slider_xml(), to_ctrl=scaled["to_ctrl"])
    with pytest.raises(ValueError, match="reset gives none"):
        custom(slider_xml(), observe=lambda view, goal, last_action: goal - np.ones(3))
