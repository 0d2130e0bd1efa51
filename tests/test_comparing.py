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


def test_a_copy_of_a_run_is_not_another_seed(runs, tmp_path):
    runs[0].copy(tmp_path / "copy")
    with pytest.raises(ValueError, match="one setup and one seed"):
        holdstep.compare([runs[0], tmp_path / "copy"], 1)
