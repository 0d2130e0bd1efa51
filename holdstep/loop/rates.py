"""The clock that a user's rates and a task's defaults come to."""

import math

from holdstep.loop.config import Config
from holdstep.signals.clock import Clock

MOST_SUBSTEPS = 10_000


def resolve_clock(config: Config, timestep: float, control_hz: float) -> Clock:
    """A rate that is not given keeps its default, unless `substeps` stands in for it."""
    control = config.control_hz
    physics = config.physics_hz
    substeps = config.substeps
    if substeps and not physics:
        physics = (control or control_hz) * substeps
    elif substeps and not control and physics:
        control = physics / substeps
    control = control or control_hz
    physics = physics or 1 / timestep
    ratio = physics / control
    if ratio > MOST_SUBSTEPS:
        raise ValueError(
            f"physics_hz={physics:g} over control_hz={control:g} is more than the limit of "
            f"{MOST_SUBSTEPS:,} substeps a tick."
        )
    if not math.isclose(ratio, round(ratio), rel_tol=1e-5):
        wholes = sorted({max(1, math.floor(ratio)), math.ceil(ratio)})
        raise ValueError(
            f"physics_hz={physics:g} over control_hz={control:g} is {ratio:.4g} substeps, which "
            "is not a whole number. The nearest valid rates are "
            f"control_hz={' or '.join(f'{physics / k:g}' for k in wholes)}, or "
            f"physics_hz={' or '.join(f'{control * k:g}' for k in wholes)}."
        )
    if substeps and substeps != round(ratio):
        raise ValueError(
            f"physics_hz={physics:g} over control_hz={control:g} is {round(ratio)} substeps, not "
            f"{substeps}. Give two of the three."
        )
    same = math.isclose(physics * timestep, 1, rel_tol=1e-12)
    return Clock(timestep if same else 1 / physics, round(ratio))
