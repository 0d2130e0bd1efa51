"""Chunks of actions and inference time, in `evaluate`, `audit` and `Runtime`."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import holdstep
from holdstep import Sensor
from holdstep.deploy.chunks import Scheduler
from tests.helpers import custom, save_onnx, slider_xml

DT = 0.02
GAINS = np.array([-40.0, -10.0])
STEP = np.array([[1, DT], [0, 1]]) + np.outer([DT**2 / 2, DT], GAINS)  # of the closed loop
CHUNK = np.array([GAINS @ np.linalg.matrix_power(STEP, k) for k in range(8)]).T


def reset(rng):
    return rng.constant([0.1]), rng.constant([0.0]), None


def reward(before, after, action, goal):
    return 1 - 100 * after.qpos[:, 0] ** 2


def plan(obs):
    """The feedback's next 8 actions on the model, for a mass on a slide."""
    return (obs @ CHUNK)[..., None]


@pytest.fixture
def loop(mjcf):
    keywords = {"model": mjcf(slider_xml()), "control_hz": 1 / DT, "episode_seconds": 0.8}
    sensors = {"sensors": [Sensor("qpos"), Sensor("qvel")], "estimator": "observer"}
    return keywords | sensors | {"reset": reset, "reward": reward}


@given(st.integers(1, 6), st.integers(1, 14), st.booleans())
def test_the_last_chunk_plays_on_and_actions_whose_time_has_passed_are_dropped(
    ticks, length, ahead
):
    scheduler = Scheduler(ticks, ahead)
    played = []
    for now in range(30):

        def ask(playing, now=now):
            first = now if playing is None else now + playing.shape[1]
            return lambda: np.array([[[now, first + k] for k in range(length)]])

        played.append(scheduler.act(ask)[0])
    for now, (asked, meant_for) in enumerate(played):
        assert asked == (0 if now <= ticks else 1 + (now - 1) // ticks * ticks - ticks)
        assert meant_for == min(now, asked + ticks * (ahead and asked > 0) + length - 1)


def test_with_lookahead_a_slow_policy_acts_as_a_prompt_one_on_an_exact_model(loop):
    def score(policy, **more):
        return holdstep.evaluate(policy, "Custom", 2, **loop, **more).mean

    def first(obs):
        return plan(obs)[:, 0]

    def four(obs):
        return plan(obs)[:, :4]

    prompt = score(first)
    assert score(plan) == prompt
    assert score(four, inference_time=4 * DT) == pytest.approx(prompt, abs=0.1)
    assert abs(score(four, inference_time=4 * DT, lookahead=False) - prompt) > 0.5


def test_the_audit_sweeps_the_inference_time_with_and_without_lookahead(loop):
    result = holdstep.audit(
        plan, "Custom", ["observer"], [0, 0.3], episodes=2, sweep="inference_time", exact_model=True, **loop
    )  # fmt: skip
    assert [name for name, _ in result.rows] == ["observer", "observer without lookahead"]
    prompt, ahead, _, late = (cell.report.mean for cell in result.cells)
    assert prompt > late and ahead > late
    assert result.costliest == "inference time"


@pytest.mark.parametrize("lookahead", [None, False])
def test_the_runtime_plays_an_onnx_policys_chunks_as_evaluate_does(tmp_path, loop, lookahead):
    weights = ", ".join(map(str, (1.5 * CHUNK).ravel()))
    save_onnx(
        tmp_path / "policy.onnx",
        f"""policy (float[1, 2] obs) => (float[1, 8, 1] action) <float[2, 8] w = {{{weights}}}, int64[1] last = {{2}}>
        {{ flat = MatMul(obs, w)  action = Unsqueeze(flat, last) }}""",
    )
    keywords = loop | {"lookahead": lookahead, "inference_time": 0.07}
    folder = holdstep.export(tmp_path / "policy.onnx", tmp_path / "export", "Custom", **keywords)
    runtime = holdstep.Runtime(folder)
    model = mujoco.MjModel.from_xml_string(slider_xml())
    data = mujoco.MjData(model)
    data.qpos = 0.1
    total = 0
    for _ in range(40):
        data.ctrl = runtime.step({"qpos": data.qpos, "qvel": data.qvel}, data.time)
        mujoco.mj_step(model, data, 10)
        total += 1 - 100 * data.qpos[0] ** 2
    assert holdstep.evaluate(folder, episodes=1).mean == pytest.approx(total, abs=1e-4)
    assert holdstep.evaluate(folder, episodes=1, inference_time=0).mean != pytest.approx(
        total, abs=1e-3
    )


def test_info_has_the_command_that_really_acted():
    env = custom(slider_xml(), control_hz=1 / DT, action_delay=2 * DT)
    env.reset(seed=0)
    assert [env.step([u])[-1]["ctrl"][0] for u in (1, 20, 3, 4)] == [0, 0, 1, 10]


@pytest.mark.parametrize(
    ("policy", "seconds", "cause"),
    [("lqr", 0.1, "planner"), (plan, -1, "inference_time"), (plan, 1e6, "inference_time")],
)
def test_an_inference_time_that_cannot_be_is_refused(policy, seconds, cause):
    with pytest.raises(ValueError, match=cause):
        holdstep.evaluate(policy, "CartPole", 1, inference_time=seconds)
