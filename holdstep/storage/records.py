"""A recorded step of the user's code, which shows later whether that code has changed.

It holds input and output of what stands between the estimate and the policy, and between the policy
and the motors. holdstep's own estimators are left out, so that they can improve.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import holdstep
from holdstep.estimators.online import OnlineEstimator
from holdstep.estimators.registry import ESTIMATORS
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.plain import decode, encode
from holdstep.physics.arrays import Array, tree_map
from holdstep.tasks.view import View

Act = Callable[[Array], Array]  # a policy, from a reset, on flat observations
_ROWS = np.array([2, 4, 5])  # of the probe's trial: near a start, and further from it
_TICKS = 4
_CULPRITS = {
    "dt": "The task's control rate",
    "observation": "The task's observe, or its memory,",
    "bounds": "The task's action_bounds",
    "command": "The task's to_ctrl or to_mocap",
    "estimates": "The estimator",
    "action": "policy.onnx",
}


def make_record(blueprint: Blueprint, act: Act | None = None) -> dict[str, Any]:
    signature = blueprint.signature
    trial = tree_map(lambda rows: rows[_ROWS].round(3), signature.trial)
    fields = ("time", "qpos", "qvel", "act", "curriculum", *signature.needs)
    readings = {name: trial.readings[name] for name in signature.readings}
    given = {
        "views": [{k: view[k] for k in fields} | {"readings": readings} for view in trial[1:3]],
        "goal": trial.goal,
        "action": trial.action,
    }
    if type(blueprint.estimator) not in ESTIMATORS.values():
        given["samples"] = _samples(blueprint)
    results = tree_map(_six_digits, _results(blueprint, given, act, True))
    return {"holdstep": holdstep.__version__, "given": encode(given), "results": encode(results)}


def _six_digits(values: Array) -> Array:
    return np.char.mod("%.6g", values.astype(float)).astype(float)


def check_record(
    blueprint: Blueprint, record: dict[str, Any] | None, what: str, act: Act | None = None
) -> None:
    """Raise an error if the code gives other results today. Format 1 has no record."""
    if record is None:
        return
    expected = decode(record["results"])
    # A user's estimator may build on holdstep's, which another version may have improved.
    same_version = record["holdstep"] == holdstep.__version__
    try:
        results = _results(blueprint, decode(record["given"]), act, same_version)
    except AttributeError, KeyError, IndexError:  # it reads what it did not read before
        results = {"observation": np.zeros(0)}
    for name, value in results.items():
        old = np.asarray(expected.get(name, value))
        if value.shape != old.shape or not np.allclose(value, old, rtol=1e-4, atol=1e-5):
            raise ValueError(
                f"{_CULPRITS[name]} is not what it was when {what} was saved: it gives another "
                "result on the recorded step, so the policy would act otherwise. Restore it. If "
                'the change is meant, delete "record" from the folder\'s JSON file.'
            )


def _results(
    blueprint: Blueprint, given: dict[str, Any], act: Act | None, estimate: bool
) -> dict[str, Array]:
    hooks = blueprint.hooks
    goal = given["goal"]
    action = given["action"]
    first, second = (View(np, blueprint.clock.dt, **fields) for fields in given["views"])
    with np.errstate(all="ignore"):
        memory = hooks("update_memory", hooks("init_memory", first, goal), second, goal, action)
        obs = hooks("observe", second.replace(memory=memory), goal, action)
        results = {
            "dt": np.array([blueprint.clock.dt * 1e3]),
            "observation": blueprint.signature.layout.join(np, obs),
            "bounds": np.array(blueprint.task.action_bounds()),
            "command": hooks.command(np, action, memory),
        }
    results = {name: np.nan_to_num(value).clip(-1e30, 1e30) for name, value in results.items()}
    if estimate and "samples" in given:
        results["estimates"] = _estimates(blueprint, given["samples"])
    if act is not None:
        frame = results["observation"]
        results["action"] = act(np.hstack([frame, *[action, frame] * blueprint.config.history]))
    return results


def _samples(blueprint: Blueprint) -> dict[str, Array]:
    """Each sensor's (ticks, size) readings, near those of the nominal state."""
    setup = blueprint.setup(blueprint.dynamics())
    engine = setup.needs_dynamics("A task").engine
    rng = np.random.default_rng(0)
    walk = rng.normal(0, 0.01, (_TICKS, engine.space.dim)).cumsum(axis=0)
    states = engine.space.plus(np, np.concatenate(setup.nominal), walk)
    sim = engine.start(states, setup.rows(setup.neutral, _TICKS))
    sensordata = engine.derive(sim, ("sensordata",))["sensordata"]
    return {
        c.name: (states if c.reads_state else sensordata)[:, c.columns]
        for c in blueprint.belief.channels
    }


def _estimates(blueprint: Blueprint, samples: dict[str, Array]) -> Array:
    setup = blueprint.setup(blueprint.dynamics())
    first = {name: (0.0, values[0]) for name, values in samples.items()}
    online = OnlineEstimator(blueprint.estimator, setup, blueprint.belief.channels, first, 0.0)
    estimates = []
    for k in range(1, _TICKS):
        for name, values in samples.items():
            online.add(name, (k * setup.dt, values[k]))
        online.tick(k * setup.dt, np.inf, setup.neutral[None] + 0.01 * k)
        estimates.append(np.concatenate(online.estimate, axis=1)[0])
    return np.array(estimates)
