"""The envs of an audit: its baseline, its cells, its estimators, and each effect alone."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from holdstep.estimators.base import Estimator
from holdstep.estimators.coverage import check_sensors
from holdstep.estimators.registry import ESTIMATORS, estimator_name
from holdstep.evaluation.audit_result import MODEL_ERROR
from holdstep.evaluation.audit_robots import swept, with_exact_model, without_own_delays
from holdstep.evaluation.gym_episodes import open_episodes
from holdstep.loop.config import EVERY, as_noise
from holdstep.loop.plain import as_estimator
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor, add_delays
from holdstep.storage.setups import NO_EFFECTS, EnvSetup

type Chosen = dict[str, str | Estimator]  # by the name of its row
_ORDER = (
    "direct",
    "finite_difference",
    "low_pass",
    "kalman",
    "observer",
    "imu",
    "leg_odometry",
    "ekf",
)
_SENSOR_EFFECTS = (
    "rate_hz",
    "delay",
    "jitter",
    "dropout",
    "bandwidth_hz",
    "scale_error",
    "bias",
    "drift",
    "noise",
    "limit",
    "resolution",
)


def with_hardware(setup: EnvSetup, positions_only: bool) -> tuple[EnvSetup, bool]:
    """The setup to add the grid to, and whether it describes any hardware."""
    if setup.is_foreign:
        return setup, any(setup.keywords.get(name) for name in ("sensors", "sensor_noise"))
    blueprint = setup.blueprint()
    blueprint.check_complete()
    sensors = tuple(channel.sensor for channel in blueprint.channels)
    if positions_only and sensors[:2] == (Sensor("qpos"), Sensor("qvel")):
        rest = sensors[2:]
        if "qvel" not in blueprint.signature.readings and not any(s.fused for s in rest):
            profile = dataclasses.replace(
                blueprint.profile, sensors=(sensors[0], *blueprint.profile.sensors[2:])
            )
            setup = setup.with_keywords(sensors=profile)
    return setup, not all(sensor.is_ideal for sensor in sensors)


def exact_setup(setup: EnvSetup) -> EnvSetup:
    if setup.is_foreign:
        return setup.with_keywords(**NO_EFFECTS, sensors="ideal", estimator="truth")
    plain: dict[str, Any] = {"estimator": "truth", "assume": None, "lookahead": None}
    plain["cameras"] = [camera.prompt() for camera in setup.config().cameras]
    return without_own_delays(setup.with_keywords(**NO_EFFECTS, sensors=_flawless(setup), **plain))


def _flawless(setup: EnvSetup) -> Profile:
    sensors = tuple(channel.sensor.flawless() for channel in setup.blueprint().channels)
    return Profile(sensors, complete=True, optional=True)


def with_added(setup: EnvSetup, sweep: str, delay: float, noise: float, vary: bool) -> EnvSetup:
    """One cell. `swept` explains the arguments."""
    if sweep == "inference_time":  # which is the policy's, and not the env's
        sweep, delay = "sensor_delay", 0.0
    if setup.is_foreign:
        own_delay, own_noise = (setup.keywords.get(k) or 0 for k in (sweep, "sensor_noise"))
        added = np.hypot(own_noise, noise).tolist()
        return setup.with_keywords(**{sweep: add_delays(own_delay, delay)}, sensor_noise=added)
    config = setup.config()
    assume = dict(config.assume or {})
    if "sensor_noise" in assume:
        assume["sensor_noise"] = _noisier(assume["sensor_noise"], noise)
    setup = setup.with_keywords(sensor_noise=_noisier(config.sensor_noise, noise), assume=assume)
    return swept(setup, sweep, delay, vary)


def with_and_without_lookahead(setups: dict[str, EnvSetup]) -> dict[str, EnvSetup]:
    """With a second row for each estimator that looks ahead."""
    rows = {}
    for name, setup in setups.items():
        rows[name] = setup
        if not setup.is_foreign and setup.blueprint().looks_ahead:
            rows[f"{name} without lookahead"] = setup.with_keywords(lookahead=False)
    return rows


def _noisier(own: Any, noise: float) -> dict[str, float]:
    noises = as_noise(own)
    return noises | {EVERY: math.hypot(noises.get(EVERY, 0), noise)}


def suitable_estimators(setup: EnvSetup) -> tuple[Chosen, dict[str, str]]:
    """Those that suit these sensors, the plainest first, and why each other one is left out."""
    if setup.is_foreign:
        if setup.keywords.get("positions") is None:
            lack = "it needs positions and velocities, as indices in the observation"
            return {"direct": "direct"}, dict.fromkeys(["finite_difference", "low_pass"], lack)
        names = ["finite_difference", "low_pass", "direct"]
        try:
            open_episodes(setup.with_keywords(estimator="observer"), 1).close()
        except ValueError as error:
            return {name: name for name in names}, {"observer": str(error).partition(". ")[0]}
        return {name: name for name in (*names, "observer")}, {}
    blueprint = setup.blueprint()
    told = blueprint.setup(blueprint.dynamics())
    read = [
        channel.name
        for name in blueprint.signature.readings
        if (channel := blueprint.world.channel_of(name))
    ]
    chosen: Chosen = {}
    omitted = {}
    reason: str | None
    for name in _ORDER:
        estimator = ESTIMATORS[name]()
        try:
            check_sensors(estimator, told, read, blueprint.profile.optional)
            reason = estimator.drawback(told)
        except ValueError as error:
            reason = str(error)
        if name == "ekf" and "kalman" in chosen and not told.unmeasured("qpos"):
            reason = "kalman is the same filter near the set point, and faster"
        if reason and (chosen or name != "ekf"):
            omitted[name] = reason.rstrip(".")
        else:
            chosen[name] = name
    own = blueprint.config.estimator or blueprint.profile.estimator
    if own is not None and not (own := as_estimator(own)).is_truth and not own.passes_readings_on():
        chosen[estimator_name(own)] = own  # the policy's own, with its parameters
    return chosen, {name: reason for name, reason in omitted.items() if name not in chosen}


def named_estimators(estimators: Sequence[str | Estimator]) -> Chosen:
    if isinstance(estimators, str | Estimator):
        estimators = [estimators]
    names = [estimator_name(estimator) for estimator in estimators]
    return {
        name if names.count(name) == 1 or isinstance(e, str) else repr(e): e
        for name, e in zip(names, estimators, strict=True)
    }


def single_effects(setup: EnvSetup) -> Iterator[tuple[str, EnvSetup]]:
    """The estimator on flawless readings, and then with each effect of `setup` alone."""
    if setup.is_foreign:
        clean = setup.with_keywords(**NO_EFFECTS, sensors=None)
        yield "estimation alone", clean
        for name in ("sensors", *NO_EFFECTS):
            if value := setup.keywords.get(name):
                yield name.replace("_", " "), clean.with_keywords(**{name: value})
        return
    flawless = _flawless(setup)
    assume = setup.config().assume or {}
    wrong_model = {name: value for name, value in assume.items() if name == "model"}
    differing = setup.with_keywords(**NO_EFFECTS, sensors=flawless, assume=wrong_model)
    clean = with_exact_model(differing)
    yield "estimation alone", clean
    if clean.config().randomize != differing.config().randomize or wrong_model:
        yield MODEL_ERROR, differing
    # `sensor_delay` stays a keyword, since a range of it is one draw for all sensors.
    shared = setup.config().sensor_delay
    told = {name: value for name, value in assume.items() if name == "sensor_delay"}
    blueprint = setup.with_keywords(sensor_delay=0.0).blueprint()
    for field in _SENSOR_EFFECTS:
        sensors = tuple(
            dataclasses.replace(bare, **{field: getattr(channel.sensor, field)})
            for bare, channel in zip(flawless.sensors, blueprint.channels, strict=True)
        )
        delay = shared if field == "delay" else 0.0
        if sensors != flawless.sensors or delay or (field == "delay" and any(told.values())):
            alone = clean.with_keywords(
                sensors=dataclasses.replace(flawless, sensors=sensors),
                sensor_delay=delay,
                assume=told if field == "delay" else None,
            )
            yield f"sensor {field.removesuffix('_hz').replace('_', ' ')}", alone
    for field, value in vars(blueprint.link).items():
        if value:
            yield f"action {field}", clean.with_keywords(**{f"action_{field}": value})
