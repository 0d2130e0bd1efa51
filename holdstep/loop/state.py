"""The tick's state and results. Every array in them has a leading env axis."""

import warnings
from typing import Any, NamedTuple

from holdstep.loop.perception import Percept
from holdstep.loop.randomize import Pushes
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.signals.commands import Commands
from holdstep.signals.sensing import SensingState


class Start(NamedTuple):
    """What a reset is told. The task draws the rest."""

    qpos: Array | None = None
    qvel: Array | None = None
    act: Array | None = None
    goal: Array | None = None


class Outputs(NamedTuple):
    """What a state shows to the outside."""

    obs: Array  # flat, like the next
    true_obs: Array  # what ideal sensors would give, without the history
    qpos: Array  # true, like qvel
    qvel: Array
    age: dict[str, Array]  # seconds, by sensor name
    readings: dict[str, Array]  # each sensor's latest
    terms: dict[str, Array]  # of the last reward
    extras: dict[str, Array]  # the task's own `info`
    success: Array | None
    qderiv: Array | None
    ctrl: Array  # what acted in the last substep
    scenes: dict[str, Array]  # the pose that each camera's newest picture shows


class Controller(NamedTuple):
    """The state of all that lies between the physics and the observation."""

    sensing: SensingState | None  # None where every sensor reads the state exactly
    belief: Any  # the estimator's
    percept: Percept | None  # None where the observation is of the true state
    true_memory: Any  # the task's memory as it would be on the true state

    @property
    def memory(self) -> Any:
        return self.true_memory if self.percept is None else self.percept.memory


class EnvState(NamedTuple):
    keys: Array  # (n, 2): seed + i, and the episode
    ticks: Array  # (n,) since the reset
    done: Array  # (n,): whether the last tick ended the episode
    sim: Array  # MuJoCo's integration state
    params: Fields | None  # the randomised model
    pushes: Pushes | None
    offsets: Array | None  # (n, nq + nv + na): what the encoders add to the state
    derived: Fields
    goal: Array
    action: Array  # the last one, clipped
    curriculum: dict[str, Array]
    referee: Any
    commands: Commands | None
    controller: Controller
    cameras: SensingState | None
    outputs: Outputs


class Outcome(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    diverged: Array


class Blame(NamedTuple):
    """The envs that diverged though their physics was sound, and those whose reward did it."""

    task: Array
    reward: Array

    def warn(self) -> None:
        if self.task.any():
            warnings.warn(
                f"The task's {'reward' if self.reward.any() else 'observation'} is NaN or infinite "
                "at a sound state. Such an episode ends, with info['diverged'].",
                RuntimeWarning,
                stacklevel=1,
            )
