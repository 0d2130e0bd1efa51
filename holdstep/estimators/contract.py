"""A contract test for a user's own estimator. It needs no env, only a model."""

from collections.abc import Sequence

import numpy as np

from holdstep.estimators.base import Estimator, Setup
from holdstep.estimators.registry import get_estimator
from holdstep.physics.arrays import HOST, Array, tree_map
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.model import ModelSource, ctrl_bounds
from holdstep.signals.channel import bind
from holdstep.signals.random import seed_keys
from holdstep.signals.sensing import Readings, Sensing
from holdstep.signals.sensor import Sensor

_ENVS = 3
_TICKS = 24


def check_estimator(
    estimator: str | Estimator, model: ModelSource, sensors: Sequence[Sensor], substeps: int = 5
) -> None:
    """Raise AssertionError unless it is finite, pure, causal, isolated and fresh after a reset."""
    estimator = get_estimator(estimator)
    dynamics = Dynamics(model, substeps)
    setup = Setup.of_model(dynamics, tuple(bind(dynamics.model, sensor) for sensor in sensors))
    estimator.check(setup)
    packets, ctrl = _record(setup, dynamics)

    def run(
        packets: list[Readings],
        ctrl: Array,
        rows: slice | list[int] = slice(None),
        state: object = None,
    ) -> tuple[object, Array]:
        packets = [tree_map(lambda x: x[rows].copy(), tick) for tick in packets]
        state = estimator.init(setup, packets[0]) if state is None else state
        estimates = []
        for tick, sent in zip(packets[1:], ctrl[:, rows], strict=False):
            state, estimate = estimator.update(setup, state, tick, sent.copy())
            estimates.append(np.concatenate(estimate, axis=1))
        return state, np.array(estimates)

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise AssertionError(f"{type(estimator).__name__} {fault}")

    last, whole = run(packets, ctrl)
    require(
        whole.shape == (_TICKS, _ENVS, dynamics.engine.space.size),
        f"gives estimates of shape {whole.shape[1:]}, not (n, nq + nv + na).",
    )
    require(np.isfinite(whole).all(), "gives estimates that are not finite.")
    tree_map(
        lambda x: require(
            np.shape(x)[:1] == (_ENVS,),
            "has state without a leading env axis, which a reset of some envs needs.",
        ),
        last,
    )
    require(
        np.array_equal(run(packets, ctrl)[1], whole),
        "is not fresh after a reset: it keeps something outside its state.",
    )
    require(
        np.allclose(run(packets, ctrl, [1])[1][:, 0], whole[:, 1], rtol=1e-9, atol=1e-9),
        "is not isolated: an env's estimate depends on the others.",
    )

    half = _TICKS // 2
    middle = run(packets[: half + 1], ctrl)[0]
    run(packets[::-1], -ctrl, state=middle)
    require(
        np.array_equal(run(packets[half:], ctrl[half:], state=middle)[1], whole[half:]),
        "is not pure: update changes the state that it is given.",
    )
    spoilt = [
        {
            name: p._replace(value=np.where(p.arrived[..., None], p.value, p.value[::-1]))
            for name, p in tick.items()
        }
        for tick in packets
    ]
    require(
        np.array_equal(run(spoilt, ctrl)[1], whole),
        "is not causal: it reads packets that have not arrived.",
    )


def _record(setup: Setup, dynamics: Dynamics) -> tuple[list[Readings], Array]:
    """The packets of a few envs under small random commands, and those commands."""
    engine = dynamics.engine
    rng = np.random.default_rng(0)
    keys = seed_keys(0, _ENVS)
    sensing = Sensing(HOST, setup.sensors, setup.clock)
    (low, high) = ctrl_bounds(dynamics.model)
    ctrl = np.clip(
        setup.neutral
        + 0.05 * np.minimum(high - low, 10) * rng.normal(size=(_TICKS, _ENVS, len(low))),
        low,
        high,
    )
    state = engine.space.plus(
        np, np.concatenate(setup.nominal), rng.uniform(-0.01, 0.01, (_ENVS, engine.space.dim))
    )
    sim = engine.start(state, setup.rows(setup.neutral, _ENVS))
    pipelines, first = sensing.init(keys, state, engine.derive(sim, ("sensordata",))["sensordata"])
    packets = [first]
    for k, sent in enumerate(ctrl, start=1):
        sim, _, _, states, sensordata = engine.advance(
            sim, sent, dynamics.substeps, states=True, sensordata=True
        )
        pipelines, got = sensing.update(
            pipelines,
            keys,
            np.full(_ENVS, k, np.int32),
            np.asarray(states),
            np.asarray(sensordata)[:, 1:],
        )
        packets.append(got)
    return packets, ctrl
