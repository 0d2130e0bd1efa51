"""`direct`: the latest readings as they are."""

from dataclasses import dataclass

from holdstep.estimators.base import Setup
from holdstep.estimators.model_free import ModelFree
from holdstep.physics.arrays import Array
from holdstep.signals.channel import Channel
from holdstep.signals.sensing import Readings


@dataclass(frozen=True)
class Direct(ModelFree):
    """What no sensor measures stays at the nominal pose, at rest."""

    def start(self, setup: Setup, packets: Readings) -> tuple[None, Array]:
        return None, setup.measured(packets)

    def follow(self, setup: Setup, memory: None, packets: Readings) -> tuple[None, Array]:
        return self.start(setup, packets)

    def sensors_used(self, setup: Setup) -> tuple[Channel, ...]:
        return setup.of_joints("qpos", "qvel")

    def passes_readings_on(self) -> bool:
        return type(self) is Direct  # a subclass may do more

    def drawback(self, setup: Setup) -> str | None:
        gaps = setup.unmeasured("qpos") + setup.unmeasured("qvel")
        return "it needs every position and velocity measured" if gaps else None
