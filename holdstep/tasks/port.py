"""What the ports of Gymnasium's -v5 tasks share. Their models are the installed gymnasium's."""

import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import gymnasium
import mujoco

from holdstep import checks
from holdstep.physics.arrays import Array
from holdstep.signals.random import Rng
from holdstep.tasks.base import Task
from holdstep.tasks.view import View

ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


@dataclass(kw_only=True)
class Port(Task):
    """As in Gymnasium, the action is `ctrl`, and `frame_skip` changes the task's own tick."""

    xml_file: str
    frame_skip: int
    default_camera_config: dict[str, Any] | None = None

    episode_steps: ClassVar[int] = 1000
    keyframe = False  # Gymnasium starts from qpos0

    def __post_init__(self) -> None:
        if not isinstance(self.xml_file, str | os.PathLike):
            raise ValueError(f"xml_file must be the path of an MJCF file, not {self.xml_file!r}.")
        if not isinstance(self.default_camera_config, dict | None):
            raise ValueError(
                f"default_camera_config must be a dict, not {self.default_camera_config!r}."
            )
        builtin = (
            Path(self.xml_file).name == str(self.xml_file) and (ASSETS / self.xml_file).is_file()
        )
        self.mjcf = ASSETS / self.xml_file if builtin else self.xml_file

    def load(self) -> mujoco.MjModel:
        model = super().load()
        dt = model.opt.timestep * checks.count("frame_skip", self.frame_skip)
        self.control_hz = 1 / dt
        self.episode_seconds = self.episode_steps * dt
        self.camera = self.default_camera_config or self.camera
        return model


@dataclass(kw_only=True)
class NoisyPort(Port):
    """A port that starts near `qpos0`, at rest."""

    reset_noise_scale: float
    normal_qvel_noise: ClassVar[bool] = False

    def reset(self, rng: Rng) -> tuple[Array, Array, None]:
        scale = checks.number("reset_noise_scale", self.reset_noise_scale)
        model = self.model
        qpos = self.nominal_qpos + rng.uniform(-scale, scale, model.nq)
        qvel = (
            rng.normal(0, scale, model.nv)
            if self.normal_qvel_noise
            else rng.uniform(-scale, scale, model.nv)
        )
        return qpos, self.nominal_qvel + qvel, None


@dataclass(kw_only=True)
class Locomotion(NoisyPort):
    """A port whose observation leaves out where on the floor it is."""

    exclude_current_positions_from_observation: bool = True
    floor_coordinates: ClassVar[int] = 1

    def posture(self, view: View) -> Array:
        return view.qpos[
            :, self.floor_coordinates * self.exclude_current_positions_from_observation :
        ]

    def observe(self, view: View, goal: Array, last_action: Array) -> Array:
        return view.xp.concatenate([self.posture(view), view.qvel], axis=1)

    def floor_position(self, view: View) -> Array:
        """The (n, floor_coordinates) point whose speed is rewarded."""
        return view.qpos[:, : self.floor_coordinates]

    def floor_velocity(self, before: View, after: View) -> Array:
        return (after.once(self.floor_position) - before.once(self.floor_position)) / after.dt

    def info(self, before: View, after: View) -> dict[str, Array]:
        velocity = self.floor_velocity(before, after)
        info = {"x_position": after.qpos[:, 0], "x_velocity": velocity[:, 0]}
        if self.floor_coordinates == 1:
            return info
        return info | {
            "y_position": after.qpos[:, 1],
            "y_velocity": velocity[:, 1],
            "distance_from_origin": after.xp.hypot(after.qpos[:, 0], after.qpos[:, 1]),
        }


@dataclass(kw_only=True)
class Upright(Locomotion):
    """A port that earns a bonus while it is healthy, and ends when it is not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True

    def healthy(self, view: View) -> Array:
        raise NotImplementedError

    def terminated(self, after: View) -> Array:
        return (
            ~after.once(self.healthy)
            if self.terminate_when_unhealthy
            else super().terminated(after)
        )


def within(values: Array, bounds: tuple[float, float]) -> Array:
    return (bounds[0] < values) & (values < bounds[1])


def clipped(xp: ModuleType, values: Array, low: float, high: float) -> Array:
    """`xp.clip`, at a third of its cost on small NumPy arrays."""
    return xp.minimum(xp.maximum(values, low), high)
