"""`Camera`: a sensor whose reading is a picture."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from holdstep import checks
from holdstep.checks import Range
from holdstep.physics.manifold import Manifold
from holdstep.signals.channel import Channel
from holdstep.signals.sensor import Sensor

LARGEST = 4096  # pixels along a side


@dataclass(frozen=True)
class Camera:
    """The MJCF's camera `name`, for `sensors`. The timing fields are those of a `Sensor`.

    Its picture is (height, width, 3) uint8, or with `depth` (height, width, 1) float32 metres.
    """

    name: str
    width: int
    height: int
    depth: bool = False
    rate_hz: float | None = None
    delay: float | Range = 0.0
    jitter: float = 0.0
    dropout: float = 0.0
    phase: float = 0.0
    key: str | None = (
        None  # in the observation, if not `name`: for colour and depth from one camera
    )

    def __post_init__(self) -> None:
        for side in ("width", "height"):
            checks.count(f"The {side} of camera {self.name!r}", getattr(self, side), 1, LARGEST)
        if not isinstance(self.depth, bool):
            raise ValueError(f"depth must be True or False, not {self.depth!r}.")
        object.__setattr__(self, "delay", self.timing.delay)

    @property
    def timing(self) -> Sensor:
        """The sensor that carries the scene's pose, which is drawn once it is delivered."""
        fields = ("rate_hz", "delay", "jitter", "dropout", "phase")
        return Sensor(self.name, name=self.key, **{name: getattr(self, name) for name in fields})

    def prompt(self) -> Camera:
        """With a picture of the present at every tick."""
        return Camera(self.name, self.width, self.height, self.depth, key=self.key)


def scene_channel(model: mujoco.MjModel, timing: Sensor) -> Channel:
    """It reads a pose: qpos, and then the mocap bodies' positions and their quaternions."""
    names = [model.camera(i).name for i in range(model.ncam)]
    if not any(names):
        raise ValueError(
            f'The model has no camera. Add <camera name="{timing.source}" .../> to it.'
        )
    checks.choose("camera", timing.source, filter(None, names))
    first = model.nq + 3 * model.nmocap
    size = first + 4 * model.nmocap
    quats = [*Manifold.of_joints(model.jnt_type).quats, *range(first, size, 4)]
    return Channel(timing, "scene", np.arange(size), Manifold(size, quats), np.zeros(0, int))


def split_cameras(keywords: dict[str, Any]) -> dict[str, Any]:
    """With any `Camera` among `sensors` moved to `cameras`."""
    given = keywords.get("sensors")
    items = list(given) if isinstance(given, list | tuple) else [given]
    cameras = [item for item in items if isinstance(item, Camera)]
    if not cameras:
        return keywords
    rest = [item for item in items if not isinstance(item, Camera)]
    return keywords | {"sensors": rest[0] if len(rest) == 1 else rest or None, "cameras": cameras}
