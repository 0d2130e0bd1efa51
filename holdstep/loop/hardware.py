"""The sensors and the command path on a model: as they are, or as the estimator is told."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import mujoco

from holdstep import checks
from holdstep.estimators.registry import get_estimator
from holdstep.loop.config import EVERY, Config
from holdstep.signals.camera import scene_channel
from holdstep.signals.channel import Channel, bind, computed_sensors, default_sensors, named_sensors
from holdstep.signals.profile import Profile
from holdstep.signals.sensor import Sensor
from holdstep.tasks.base import Task

_SIZES = ("nq", "nv", "nu", "na", "nbody", "nmocap", "nsensordata")


class Hardware:
    """`check_delay(what, seconds)` refuses a delay that is too long."""

    def __init__(
        self,
        config: Config,
        task: Task,
        model: mujoco.MjModel,
        check_delay: Callable[[str, float], None],
    ) -> None:
        self.config = config
        self.model = model
        self.profile = _profile(config, task, model)
        with self._naming_the_file():
            self.channels = tuple(map(self._channel, self.profile.sensors))
            self.cameras = tuple(self._camera(camera.timing) for camera in config.cameras)
            for channel in (*self.channels, *self.cameras):
                check_delay(f"The delay of sensor {channel.name!r}", channel.sensor.longest_delay)
            self.link = self.profile.commands.then(config.link)
            longest = self.link.longest_delay + model.actuator_delay.max(initial=0)
            check_delay("The action_delay", longest)
            if self.profile.estimator is not None:
                get_estimator(self.profile.estimator)

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if self.profile.path is None:
                raise
            raise ValueError(f"{self.profile.path}: {error}") from None

    def _channel(self, sensor: Sensor) -> Channel:
        config = self.config
        keys = dict.fromkeys([EVERY, sensor.source, str(sensor.name)])
        noise = math.hypot(*(config.sensor_noise.get(key, 0) for key in keys))
        declared = not self.profile.complete and config.sensors != "ideal"
        channel = bind(self.model, sensor.degraded(config.sensor_delay, noise), declared)
        return self._sharing_delay(channel)

    def _camera(self, timing: Sensor) -> Channel:
        return self._sharing_delay(
            scene_channel(self.model, timing.degraded(self.config.sensor_delay))
        )

    def _sharing_delay(self, channel: Channel) -> Channel:
        low, high = checks.span("sensor_delay", self.config.sensor_delay)
        return dataclasses.replace(channel, shared_delay=high - low)

    def sensor_sizes(self) -> dict[str, int]:
        """Of all that `view.readings` could hold."""
        model = self.model
        declared = {name: int(model.sensor(name).dim[0]) for name in named_sensors(model)}
        declared |= computed_sensors(model)
        return declared | {channel.name: channel.space.size for channel in self.channels}

    def channel_of(self, reading: str) -> Channel | None:
        """The channel that `view.readings[reading]` comes from: by its name, or else its source."""
        named = [channel for channel in self.channels if channel.name == reading]
        return next(iter(named + [c for c in self.channels if c.sensor.source == reading]), None)

    def add_sensors_for(self, readings: Iterable[str]) -> None:
        """Add those that the task observes, unless the user has listed the sensors."""
        missing = [name for name in readings if self.channel_of(name) is None]
        if missing and isinstance(self.config.sensors, Profile):
            raise ValueError(
                f"The task observes the readings of {missing[0]!r}, which is not among the "
                f"sensors. Add Sensor({missing[0]!r})."
            )
        added = tuple(Sensor(name, fused=False) for name in missing)
        self.profile = dataclasses.replace(self.profile, sensors=self.profile.sensors + added)
        self.channels += tuple(map(self._channel, added))

    def check_noise_keys(self) -> None:
        names = sorted({str(key) for s in self.profile.sensors for key in (s.source, s.name)})
        for key in self.config.sensor_noise.keys() - {EVERY}:
            checks.choose("sensor_noise source", key, names)

    def check_describes(self, world: Hardware) -> None:
        """Refuse a belief whose sensors could not be those of `world`."""
        ours, theirs = ({c.name: c.space.size for c in each.channels} for each in (self, world))
        if ours != theirs:
            raise ValueError(
                f"The assumed sensors must have the names and the sizes of the robot's, {theirs}, "
                f"and they have {ours}."
            )


def check_same_sizes(assumed: mujoco.MjModel, model: mujoco.MjModel) -> None:
    for name in _SIZES:
        if getattr(assumed, name) != getattr(model, name):
            raise ValueError(
                f"The assumed model has {name} = {getattr(assumed, name)}, and the robot's has "
                f"{getattr(model, name)}. They need the same bodies, joints, actuators and sensors."
            )


def _profile(config: Config, task: Task, model: mujoco.MjModel) -> Profile:
    sensors = config.sensors
    if isinstance(sensors, Profile):
        return sensors
    if sensors == "realistic":
        return dataclasses.replace(task.realistic(), optional=True)
    plain = (Sensor("qpos"), Sensor("qvel")) if sensors else default_sensors(model)
    return Profile(plain, optional=True)
