"""A mistake in the user's task is harmless, or is named."""

import csv

import gymnasium as gym
import numpy as np
import pytest

import holdstep
from holdstep.train.training import train
from tests.helpers import TINY, custom, make, model_of, run, slider_xml


class Slide(holdstep.Task):
    mjcf = model_of(slider_xml())
    control_hz = 50
    episode_seconds = 0.04


def scribbling_reward(before, after, action, goal):
    error = after.qpos
    error -= 0.1
    before.qvel[:] = action[:] = goal[:] = 9
    return -(error[:, 0] ** 2)


def scribbling_observe(view, goal, last_action):
    obs = np.hstack([view.qpos, view.qvel, view.site_xpos[:, 0, :1], goal, last_action])
    view.qpos[:] = view.site_xpos[:] = goal[:] = last_action[:] = 9
    return obs


def test_no_hook_can_change_the_state_or_what_another_sees():
    env = custom(
        reward=scribbling_reward,
        observe=scribbling_observe,
        terminated=lambda after: after.qpos[:, 0] < -0.05,
        reset=lambda rng: (rng.constant([0]), rng.constant([0]), rng.constant([3])),
        needs=["site_xpos"],
    )
    env.reset(seed=0)
    for tick in range(1, 5):
        obs, reward, terminated, _, _ = env.step([1.0])
        x = (0.02 * tick) ** 2 / 2
        np.testing.assert_allclose(obs, [x, 0.02 * tick, x, 3, 1], atol=1e-12)
        assert (reward, terminated) == (pytest.approx(-((x - 0.1) ** 2)), False)


@pytest.mark.parametrize(
    ("hook", "function"),
    [
        ("reward", lambda b, a, action, g: 1 - a.qpos[:, 0] - np.sum(action**2)),
        ("reward", lambda b, a, action, g: 1 - a.qpos[:, 0] - action[0] ** 2),
        ("reward", lambda b, a, action, g: a.qpos[:, 0] + np.random.normal(size=len(action))),
        ("observe", lambda view, g, a: view.qpos / np.linalg.norm(view.qpos)),
        ("terminated", lambda a: (a.qpos[:, 0] > 9) | (abs(a.qvel) > 1).any()),
        ("success", lambda a, g: a.qpos[:, 0] > a.qpos.mean()),
        (
            "reset",
            lambda rng: (rng.uniform(size=1)[:1] + rng.constant([0]), rng.constant([0]), None),
        ),
        ("reset", lambda rng: (np.random.uniform(size=(rng.n, 1)), rng.constant([0]), None)),
        ("reset", lambda rng: (rng.constant([np.nan]), rng.constant([0]), None)),
    ],
)
def test_a_hook_that_mixes_envs_or_escapes_the_seed_is_named(hook, function):
    with pytest.raises(ValueError, match=f"task's {hook}"):
        custom(**{hook: function})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("rewards", "reward"),
        ("get_reward", "reward"),
        ("_get_obs", "observe"),
        ("is_done", "terminated"),
        ("terminate", "terminated"),
        ("episode_second", "episode_seconds"),
        ("need", "needs"),
    ],
)
def test_a_misspelt_member_is_named(registered, name, meant):
    task = type("Typo", (holdstep.Task,), {"mjcf": Slide.mjcf, name: lambda self, *_: 1})
    with pytest.raises(ValueError, match=f"'{name}'.*'{meant}'"):
        gym.make(registered(task))


class Counting(Slide):
    ticks = 0

    def observe(self, view, goal, last_action):
        self.ticks += 1
        return view.qpos + (self.ticks > 1000)


class Remembering(Slide):
    def reward(self, before, after, action, goal):
        self.last = after.qpos
        return after.qpos[:, 0]


class Reweighing(Slide):
    def reset(self, rng):
        self.model.body_mass[1] = 1 + rng.uniform()[0]
        return super().reset(rng)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Counting, "observe.*self.ticks"),
        (Remembering, "reward.*self.last"),
        (Reweighing, "reset.*self.model"),
    ],
)
def test_state_on_self_is_refused_with_the_way_to_keep_it(registered, task, message):
    with pytest.raises(ValueError, match=f"{message}.*init_memory"):
        gym.make(registered(task))


LEVEL = [0.0]


class Levelled(Slide):
    level = 0.0

    def reset(self, rng):
        return rng.constant([self.level + LEVEL[0]]), rng.constant([0.0]), None

    def terminated(self, after):
        return after.qvel[:, 0] > 0.01


@pytest.mark.parametrize("backend", ["cpu", "mjx"])
def test_a_start_follows_what_the_user_has_changed_since(registered, monkeypatch, backend):
    envs = gym.make_vec(
        registered(Levelled),
        3,
        autoreset_mode="SameStep",
        backend=backend,
        integrator="Euler",
        episode_seconds=9,
    )
    envs.reset(seed=0)
    ends = np.eye(3)[..., None]
    assert envs.step(ends[0])[0][0, 0] == 0  # by now all three next starts are computed
    envs.unwrapped.task.level = 2.0
    assert envs.step(ends[1])[0][1, 0] == 2
    monkeypatch.setitem(globals(), "LEVEL", [5.0])
    assert envs.step(ends[2])[0][2, 0] == 7


def nan_on_the_left(before, after, action, goal):
    return after.xp.where(after.qvel[:, 0] < -0.1, np.nan, 1.0)


@pytest.mark.filterwarnings("ignore:The task's reward is NaN")
@pytest.mark.parametrize("algo", ["ppo", "ppo-jax"])
def test_nan_rewards_are_counted_logged_and_reported(tmp_path, mjcf, capsys, algo):
    task = {"model": mjcf(slider_xml()), "control_hz": 50, "reward": nan_on_the_left}
    train("Custom", tmp_path / "run", algo, 256, settings=TINY, **task)
    with (tmp_path / "run" / "progress.csv").open() as file:
        count = sum(float(row["diverged"]) for row in csv.DictReader(file))
    # No episode is long enough to end in any other way.
    assert count > 0 and f"{count:.0f} of {count:.0f} episodes diverged" in capsys.readouterr().err


def test_a_nan_reward_is_told_from_a_simulation_that_blew_up():
    with pytest.warns(RuntimeWarning, match="reward is NaN"):
        assert run(custom(reward=nan_on_the_left), [[-10.0]])["diverged"][-1]


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        ("Custom", "set_point", np.nan),
        ("Custom", "set_point", "upright"),
        ("Custom", "needs", 1),
        ("Hopper", "xml_file", 1),
        ("Hopper", "healthy_z_range", (np.nan, 1.0)),
        ("Hopper", "healthy_z_range", (2.0, 0.7)),
        ("Hopper", "reset_noise_scale", np.inf),
        ("Hopper", "default_camera_config", 3),
        ("Hopper", "camera_name", "nowhere"),
        ("Ant", "main_body", "trunk"),
    ],
)
def test_a_keyword_of_the_wrong_kind_is_named(task, name, value):
    model = {"model": Slide.mjcf} if task == "Custom" else {}
    with pytest.raises(ValueError, match=name):
        make(task, **model, **{name: value})
