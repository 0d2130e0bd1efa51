"""What earlier versions stored still opens. The folders in tests/stored must never be rewritten."""

import shutil

import numpy as np
import pytest

import holdstep
from holdstep import Sensor, cli
from tests.helpers import STORED

# What the version that wrote each export gave, for the readings of the test below.
AT_THE_TIME = {
    1: ([-0.011696023, -0.012930779, -0.005190237, -0.004118831], [0.055576, 1.421882]),
    2: ([-0.002282435, -0.001692030, -0.000140275, 0.000741652], [0.066153, 1.392760]),
}


def test_a_format_1_policy_still_balances():
    for folder in ("run", "export"):
        assert holdstep.evaluate(STORED / folder, episodes=2, episode_seconds=2).mean == 100
    late = [Sensor("qpos", delay=0.2)]  # beyond finite differences, so it must keep its kalman
    report = holdstep.evaluate(STORED / "export", episodes=2, episode_seconds=2, sensors=late)
    assert report.mean == 100


@pytest.mark.parametrize("version", AT_THE_TIME)
def test_an_export_acts_as_it_did(version):
    """Format 1 ignored this arm's keyframe, its accelerometer and a futile `randomize` key."""
    runtime = holdstep.Runtime(STORED / f"arm_export_{version}")
    actions = [
        runtime.step({"qpos": [0.1 + 0.01 * k, -0.2], "accelerometer": [0, 0, 9.8]}, 0.02 * k)[0]
        for k in range(6)
    ]
    np.testing.assert_allclose(actions[:2], AT_THE_TIME[version][0][:2], atol=1e-7)
    # From the second correction on, its estimator now learns the model's error too.
    np.testing.assert_allclose(actions[2:4], AT_THE_TIME[version][0][2:], atol=5e-3)
    np.testing.assert_allclose(runtime.estimate.qvel, AT_THE_TIME[version][1], atol=0.1)


@pytest.mark.parametrize("version", AT_THE_TIME)
def test_a_run_resumes_and_exports(version, tmp_path):
    run = shutil.copytree(STORED / f"arm_run_{version}", tmp_path / "run")
    holdstep.export(run, tmp_path / "export")
    first = holdstep.Runtime(tmp_path / "export").step(
        {"qpos": [0.1, -0.2], "accelerometer": [0, 0, 9.8]}, 0
    )
    assert first[0] == pytest.approx(AT_THE_TIME[version][0][0], abs=1e-7)
    before = np.load(run / "checkpoint.npz")["steps"]
    assert cli.main(["train", "Custom", "--out", str(run), "--resume", "--steps", "2000"]) == 0
    assert np.load(run / "checkpoint.npz")["steps"] >= 2000 > before
