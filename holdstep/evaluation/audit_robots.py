"""The robots of an audit: how they differ from the belief, and the delay that it sweeps."""

import copy
import dataclasses
import math
from typing import Any, NamedTuple

from holdstep import checks
from holdstep.loop.config import Config
from holdstep.loop.randomize import acts
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import add_delays
from holdstep.storage.setups import EnvSetup

ERRORS = {"mass": 0.1, "gains": 0.1, "friction": 0.2, "damping": 0.2}  # as shares
DELAY_ERROR = 0.1  # as a share, or the next in seconds if that is more
LEAST_DELAY_ERROR = 0.002
# What each sweep adds, in the words of the reports.
SWEEPS = {
    "sensor_delay": "added sensor delay",
    "action_delay": "added action delay",
    "inference_time": "added inference time",
    "untold_delay": "sensor delay that the estimator is not told of",
    "overstated_delay": "sensor delay that it is told of in error",
}
FOREIGN_SWEEPS = ("sensor_delay", "action_delay", "inference_time")  # the rest need a belief


class Robots(NamedTuple):
    """How the robots differ from their belief."""

    ranges: dict[str, Any]  # as `randomize`
    lacks: tuple[str, ...]  # the usual errors that the model has nothing for
    vary_delay: bool

    def __str__(self) -> str:
        parts = [f"{kind} {_in_words(kind, value)}" for kind, value in self.ranges.items()]
        parts += [
            f"delays within {DELAY_ERROR:.0%} or {1000 * LEAST_DELAY_ERROR:g} ms"
        ] * self.vary_delay
        lacking = f" It has no {' and no '.join(self.lacks)} to vary." * bool(self.lacks)
        return f"The robots differ from the estimator's model: {', '.join(parts)}.{lacking}"


def _in_words(kind: str, value: Any) -> str:
    if isinstance(value, dict):
        ends = [end for span in value.values() for end in checks.span(kind, span, -math.inf)]
        return f"{min(ends):g} to {max(ends):g} at the widest"
    return f"within {ERRORS[kind]:.0%}" if value == _usual(kind) else f"{value}"


def _usual(kind: str) -> tuple[float, float] | None:
    return (1 - ERRORS[kind], 1 + ERRORS[kind]) if kind in ERRORS else None


def robots_of(setup: EnvSetup) -> Robots:
    """The usual errors, with the task's and the user's own ranges in their place."""
    blueprint = setup.blueprint()
    own = blueprint.task.randomize | blueprint.config.ranges
    usual = {kind: _usual(kind) for kind in ERRORS if kind not in own}
    acting = {
        k: span for k, span in usual.items() if acts(blueprint.task, k, span, blueprint.clock)
    }
    return Robots(acting | own, tuple(kind for kind in usual if kind not in acting), True)


def with_exact_model(setup: EnvSetup) -> EnvSetup:
    """Robots that are as the estimator is told, but for pushes and the task's own ranges."""
    config = setup.config()
    pushes = {kind: span for kind, span in config.ranges.items() if kind == "pushes"}
    assume = {name: value for name, value in (config.assume or {}).items() if name != "model"}
    if isinstance(config.sensors, Profile):
        setup = setup.with_keywords(sensors=dataclasses.replace(config.sensors, randomize={}))
    return setup.with_keywords(randomize=pushes, assume=assume)


def without_own_delays(setup: EnvSetup) -> EnvSetup:
    """Without those that the MJCF declares for its actuators."""
    model = setup.blueprint().model
    if not model.actuator_delay.any():
        return setup
    model = copy.copy(model)
    model.actuator_delay[:] = 0
    return setup.with_keywords(model=model)


def swept(setup: EnvSetup, sweep: str, delay: float, vary: bool) -> EnvSetup:
    """With `delay` added. If they `vary`, the robots' delays differ from what they are told."""
    config = setup.config()
    assume = dict(config.assume or {})
    name = "action_delay" if sweep == "action_delay" else "sensor_delay"
    world = {key: getattr(config, key) for key in ("sensor_delay", "action_delay")}
    told = {key: assume.get(key, value) for key, value in world.items()}
    if sweep != "overstated_delay":
        world[name] = add_delays(world[name], delay)
    if sweep != "untold_delay":
        told[name] = add_delays(told[name], delay)
    if vary:
        world = _varied(setup.with_keywords(**world), config.replace(**world))
    return setup.with_keywords(**world, assume=assume | told)


def _varied(setup: EnvSetup, config: Config) -> dict[str, Any]:
    """A delay that is already a range stays so, and so do commands that act at once."""
    blueprint = setup.blueprint()
    sensors = [channel.sensor.delays for channel in blueprint.channels]
    world = {"sensor_delay": config.sensor_delay, "action_delay": config.action_delay}
    for name, spans in (("sensor_delay", sensors), ("action_delay", [blueprint.link.delays])):
        longest = max(high for _, high in spans)
        if all(low == high for low, high in spans) and (longest or name == "sensor_delay"):
            error = max(DELAY_ERROR * longest, LEAST_DELAY_ERROR)
            added = checks.span(name, world[name])[0]
            world[name] = max(added - error, 0), added + error
    return world
