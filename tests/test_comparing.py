"""A run's best policy, `train`'s callback, and `compare`."""

import csv

import pytest
from scipy.stats import trim_mean

import holdstep
from holdstep.cli import main
from holdstep.tasks.cart_pole import CartPole
from holdstep.train.training import train
from tests.helpers import TINY


def log_of(folder):
    with (folder / "progress.csv").open() as file:
        return [(int(row["steps"]), float(row["return"])) for row in csv.DictReader(file)]


class Paid(CartPole):
    curriculum = {"pay": 1.0}
    episode_seconds = 0.04

    def reward(self, before, after, action, goal):
        return {"pay": after.curriculum["pay"] + 0 * action[:, 0]}


@pytest.mark.parametrize("algo", ["ppo", "ppo-jax"])
def test_a_callback_sets_the_curriculum_and_stops_the_run_and_the_best_is_kept(
    tmp_path, registered, algo
):
    pays = iter([5.0, 2.0, 3.0])
    seen = []

    def callback(status):
        seen.append((status.steps, status.mean_return, status.terms["reward_pay"]))
        status.curriculum["pay"] = next(pays, 0.0)
        status.stop = len(seen) == 4

    settings = TINY | {"num_envs": 64, "minibatch": 1024}
    run = train(
        registered(Paid),
        tmp_path / "run",
        algo,
        settings=settings,
        callback=callback,
        backend="cpu",
    )
    assert seen == [(1024 * (k + 1), 2 * pay, 2 * pay) for k, pay in enumerate([1, 5, 2, 3])]
    assert log_of(run.folder) == [row[:2] for row in seen]
    assert (run.load()[0], run.load(best=True)[0]) == (4096, 2048)
    assert holdstep.evaluate(run.best, episodes=1).mean == 2


def test_a_lucky_first_few_episodes_do_not_bar_a_later_best_policy(tmp_path, registered):
    def pay_less(status):
        status.curriculum["pay"] = 1.0 if status.steps < 96 else 2.0

    # Eight episodes end in each update, so the first two rows are of too few.
    settings = TINY | {"num_envs": 2, "rollout": 8, "minibatch": 16}
    given = {"settings": settings, "callback": pay_less}
    task = registered(Paid)
    train(task, tmp_path, "ppo-jax", 96, backend="cpu", curriculum={"pay": 3.0}, **given)
    run = train(task, tmp_path, steps=192, resume=True, **given)
    returns = dict(log_of(tmp_path))
    assert returns[16] == 6
    assert run.load(best=True)[0] == 96 + 3 * 16  # the resumed run's first row of 20 episodes
    assert returns[144] == pytest.approx((4 * 6 + 16 * 4) / 20)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for history, seed in [(0, 0), (0, 1), (0, 2), (0, 3), (2, 0)]:
        keywords = {"history": history, "backend": "cpu"}
        train("CartPole", root / f"={history}-{seed}", "ppo", 200, seed, settings=TINY, **keywords)
    return sorted(root.iterdir())


def test_compare_groups_the_seeds_and_gives_their_interquartile_mean(runs, tmp_path, capsys):
    scores = [holdstep.evaluate(run, episodes=4, sensor_delay=0.02).mean for run in runs]
    groups = {g.name: g for g in holdstep.compare(runs, 4, sensor_delay=0.02).groups}
    assert groups["history=0"].iqm == pytest.approx(trim_mean(scores[:4], 0.25))
    low, high = groups["history=0"].interval
    assert min(scores[:4]) <= low <= groups["history=0"].iqm <= high <= max(scores[:4])
    assert low < high
    assert groups["history=2"].interval is None
    assert main(["compare", *map(str, runs), "--episodes", "2", "--out", str(tmp_path)]) == 0
    assert "needs 3 seeds" in capsys.readouterr().out
    assert len((tmp_path / "compare.csv").read_text().splitlines()) == 6
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_a_group_is_named_for_its_env_keywords_and_not_for_its_algorithms_defaults(runs, tmp_path):
    train("CartPole", tmp_path, "sac", 32, history=3, backend="cpu")
    names = {group.name for group in holdstep.compare([runs[0], tmp_path], 1).groups}
    assert names == {"algo=ppo, history=0", "algo=sac, history=3"}


def test_a_copy_of_a_run_is_not_another_seed(runs, tmp_path):
    runs[0].copy(tmp_path / "copy")
    with pytest.raises(ValueError, match="one setup and one seed"):
        holdstep.compare([runs[0], tmp_path / "copy"], 1)
