"""`holdstep.make`: `gym.make` and `gym.make_vec`, with types that an editor completes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast, overload

import gymnasium as gym
from numpy.typing import ArrayLike

from holdstep.checks import Range
from holdstep.envs.registration import holdstep_id
from holdstep.estimators.base import Estimator
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.model import ModelSource
from holdstep.signals.camera import Camera
from holdstep.signals.profile import Sensors

if TYPE_CHECKING:
    from holdstep.envs.single import HoldstepEnv
    from holdstep.envs.vector import HoldstepVectorEnv


class EnvKeywords(TypedDict, total=False):
    """The keywords that every env takes. docs/tick.md gives their meanings."""

    model: ModelSource
    keyframe: Keyframe
    control_hz: float
    physics_hz: float
    substeps: int
    integrator: Literal["Euler", "RK4", "implicit", "implicitfast", "discrete"]
    episode_seconds: float
    max_episode_steps: int
    sensors: Sensors | Camera | Sequence[Sensors | Camera]
    cameras: Sequence[Camera]
    sensor_delay: float | Range
    sensor_noise: float | dict[str, float]
    action_delay: float | Range
    action_jitter: float
    action_dropout: float
    estimator: str | Estimator
    lookahead: bool
    assume: dict[str, Any]
    randomize: dict[str, float | Range | dict[str, float | Range]]
    curriculum: dict[str, ArrayLike]
    history: int
    qderiv: bool
    flat_info: bool
    backend: Literal["cpu", "simd", "cuda", "mjx", "warp", "auto"]
    compiled: bool
    render_mode: Literal["human", "rgb_array"]
    width: int
    height: int
    camera_name: str
    camera_id: int


# The first pair is what an editor completes. The second lets a task's own keywords through.
@overload
def make(env_id: str, num_envs: None = None, **keywords: Unpack[EnvKeywords]) -> HoldstepEnv: ...
@overload
def make(env_id: str, num_envs: int, **keywords: Unpack[EnvKeywords]) -> HoldstepVectorEnv: ...
@overload
def make(env_id: str, num_envs: None = None, **keywords: Any) -> HoldstepEnv: ...
@overload
def make(env_id: str, num_envs: int, **keywords: Any) -> HoldstepVectorEnv: ...


def make(
    env_id: str, num_envs: int | None = None, **keywords: Any
) -> HoldstepEnv | HoldstepVectorEnv:
    """One env, or a native batch of `num_envs`, with no wrapper around it.

    The id may be short, as "Hopper" is. It takes `EnvKeywords`, and the task's own.
    """
    if num_envs is None:
        return cast("HoldstepEnv", gym.make(holdstep_id(env_id), **keywords).unwrapped)
    return cast("HoldstepVectorEnv", gym.make_vec(holdstep_id(env_id), num_envs, **keywords))
