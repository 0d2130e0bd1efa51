"""The five wrappers' meanings, apart from whether they wrap one env or a batch.

Over a holdstep env each is a change of its configuration. Over any other it is a stage.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from holdstep import checks
from holdstep.checks import Range
from holdstep.estimators.base import Estimator
from holdstep.loop.config import Config, as_noise, as_profile
from holdstep.loop.plain import as_estimator, decode
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor, add_delays
from holdstep.wrappers import stages
from holdstep.wrappers.estimating import Estimating, Mapping
from holdstep.wrappers.stages import Site, Stage


class Effect(ABC):
    """Each takes `dt`, the seconds of a tick, for a foreign env that has no such attribute."""

    @abstractmethod
    def attach(self, env: Any, **arguments: Any) -> None:
        """Record the constructor's arguments, and wrap `env`."""

    @abstractmethod
    def configure(self, config: Config) -> Config:
        """The configuration of the holdstep env that this wrapper stands for."""

    @abstractmethod
    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        """What runs over a foreign env."""


class SensorModel(Effect):
    def __init__(self, env: Any, sensors: Any, dt: float | None = None) -> None:
        self.sensors = as_profile(decode(sensors))
        self.attach(env, sensors=self.sensors, dt=dt)

    def configure(self, config: Config) -> Config:
        return config.replace(sensors=self.sensors)

    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        if self.sensors == "ideal":
            return Stage(site)
        if not isinstance(self.sensors, Profile) or self.sensors != Profile(self.sensors.sensors):
            raise ValueError(
                "Over a foreign env, give SensorModel sensors alone, as in [Sensor('obs', "
                "joints=[0, 1])]. Use ActionDelay and EstimateState for the rest."
            )
        return stages.Measuring(site, self.sensors.sensors)


class SensorDelay(Effect):
    def __init__(self, env: Any, delay: float | Range, dt: float | None = None) -> None:
        self.delay = checks.number_or_span("sensor_delay", delay)
        self.attach(env, delay=delay, dt=dt)

    def configure(self, config: Config) -> Config:
        return config.replace(sensor_delay=add_delays(config.sensor_delay, self.delay))

    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        return stages.Delaying(site, self.delay)


class SensorNoise(Effect):
    def __init__(self, env: Any, noise: Any, dt: float | None = None) -> None:
        self.noise = decode(noise)
        self.attach(env, noise=noise, dt=dt)

    def configure(self, config: Config) -> Config:
        old = config.sensor_noise
        new = as_noise(self.noise)
        both = {key: math.hypot(old.get(key, 0), new.get(key, 0)) for key in old | new}
        return config.replace(sensor_noise=both)

    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        if not isinstance(self.noise, dict):
            return stages.Measuring(site, (Sensor("obs", noise=self.noise),))
        noise = np.zeros(site.layout.size)
        for part, deviation in as_noise(self.noise).items():
            noise[site.entries(part, None, part)] = deviation
        return stages.Measuring(site, (Sensor("obs", noise=tuple(noise)),))


class ActionDelay(Effect):
    def __init__(
        self,
        env: Any,
        delay: float | Range,
        jitter: float = 0.0,
        dropout: float = 0.0,
        dt: float | None = None,
    ) -> None:
        self.link = Link(delay, jitter, dropout)
        self.attach(env, delay=delay, jitter=jitter, dropout=dropout, dt=dt)

    def configure(self, config: Config) -> Config:
        link = config.link.then(self.link)
        return config.replace(
            action_delay=link.delay, action_jitter=link.jitter, action_dropout=link.dropout
        )

    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        if not isinstance(action_space, gym.spaces.Box):
            raise ValueError(f"ActionDelay needs a Box action space, not {action_space}.")
        return stages.Commanding(
            site, self.link, np.clip(0.0, action_space.low, action_space.high).ravel()
        )


class EstimateState(Effect):
    def __init__(
        self,
        env: Any,
        estimator: str | Estimator,
        positions: Any = None,
        velocities: Any = None,
        dt: float | None = None,
        qpos: Any = None,
        qvel: Any = None,
        lookahead: bool | None = None,
    ) -> None:
        self.estimator = as_estimator(estimator)
        self.lookahead = lookahead
        indices = {"positions": positions, "velocities": velocities, "qpos": qpos, "qvel": qvel}
        self.mapping = Mapping(**decode(indices), lookahead=lookahead is not False)
        self.attach(env, estimator=estimator, **indices, lookahead=lookahead, dt=dt)

    def configure(self, config: Config) -> Config:
        if any(indices is not None for indices in self.mapping[:4]):
            raise ValueError(
                "A holdstep env knows its positions and velocities. Leave those arguments out."
            )
        return config.replace(
            estimator=self.estimator,
            lookahead=config.lookahead if self.lookahead is None else self.lookahead,
        )

    def stage(self, site: Site, action_space: gym.Space[Any]) -> Stage:
        return Estimating(site, self.estimator, self.mapping, action_space)
