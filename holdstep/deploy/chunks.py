"""Chunks of actions from a policy that takes time: the scheduler of `evaluate` and `Runtime`."""

import math
from collections.abc import Callable

import numpy as np

from holdstep import checks
from holdstep.physics.arrays import Array

LONGEST = 1000  # ticks of inference
type Answer = Callable[
    [], Array
]  # waits for the policy's (n, nu) actions or (n, length, nu) chunks


def inference_ticks(seconds: float, dt: float) -> int:
    """A chunk can start only at a tick, so this rounds up."""
    return math.ceil(checks.number("inference_time", seconds, 0, LONGEST * dt) / dt - 1e-6)


class Scheduler:
    """The policy is asked again as soon as it has answered, and its last chunk plays meanwhile.

    Without `looks_ahead`, a chunk starts at the tick at which it was asked for, and its first
    `ticks` actions come too late. With it, the policy is shown the tick at which its answer is due.
    A chunk's last action holds if the next one is not there. The robot waits for the first chunk.
    """

    def __init__(self, ticks: int, looks_ahead: bool) -> None:
        self._ticks = ticks
        self._looks_ahead = looks_ahead
        self._plan: Array | None = None  # (n, length, nu), from this tick on
        self._answer: Answer | None = None
        self._rows: Array | slice = slice(None)  # of the answer
        self._left = 0  # ticks until that is due

    def act(self, ask: Callable[[Array | None], Answer]) -> Array:
        """This tick's (n, nu). `ask` is given the actions to look ahead through, if any."""
        if self._plan is None or not self._ticks:
            self._plan = _chunks(ask(None)())
        else:
            self._left -= 1
            self._plan = _from(self._plan, 1)
            if self._answer is not None and not self._left:
                late = 0 if self._looks_ahead else self._ticks
                self._plan = _from(_chunks(self._answer())[self._rows], late)
                self._answer = None
            if self._answer is None:
                playing = np.minimum(np.arange(self._ticks), self._plan.shape[1] - 1)
                self._answer = ask(self._plan[:, playing] if self._looks_ahead else None)
                self._rows = np.arange(len(self._plan))
                self._left = self._ticks
        return self._plan[:, 0]

    def skip(self, ticks: int) -> None:
        """These ticks have passed with no call of `act`. An answer that fell due is dropped."""
        if self._plan is not None and ticks:
            self._plan = _from(self._plan, ticks)
            self._left -= ticks
            if self._answer is not None and self._left <= 0:
                self._answer()
                self._answer = None

    def keep(self, going: Array) -> None:
        """Only the rows in this mask are left."""
        if self._plan is not None:
            self._plan = self._plan[going]
        if self._answer is not None:
            self._rows = np.asarray(self._rows)[going]


def _chunks(actions: Array) -> Array:
    actions = np.asarray(actions)
    if actions.ndim == 3 and not actions.shape[1]:
        raise ValueError("The policy gave a chunk of no actions.")
    return actions if actions.ndim == 3 else actions[:, None]


def _from(plan: Array, ticks: int) -> Array:
    return plan[:, min(ticks, plan.shape[1] - 1) :]
