"""`truth`: the simulator's own state, as the baseline for every other estimator."""

from dataclasses import dataclass
from typing import Any, NoReturn

from holdstep.estimators.base import Estimator


@dataclass(frozen=True)
class Truth(Estimator):
    """A marker: the tick hands the true state to the task, and never calls this."""

    is_truth = True

    def init(self, *_: Any) -> NoReturn:
        raise ValueError(
            "The 'truth' estimator exists only inside a holdstep simulation. Choose another."
        )

    check = update = init  # type: ignore[assignment]
