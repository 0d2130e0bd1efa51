"""Each env's own model, drawn from the nominal one at every reset, and pushes."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, Rng
from holdstep.tasks.base import Task

KINDS = ("mass", "payload", "friction", "damping", "gains", "pushes")
PUSH_PERIOD, PUSH_SECONDS = 2.0, 0.1
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # successive pushes spread evenly round the compass


class Pushes(NamedTuple):
    force: Array  # (n,), in newtons
    start: Array  # (n,): seconds until the first
    heading: Array  # (n,): of the first


class Randomizer:
    def __init__(self, task: Task, ranges: dict[str, Any] | None, clock: Clock) -> None:
        if not isinstance(ranges, dict | None):
            raise ValueError(
                f"randomize must be a dict such as {{'mass': (0.95, 1.05)}}, not {ranges!r}."
            )
        self.model, self.clock = task.model, clock
        self.ranges = {
            checks.choose("randomize key", kind, KINDS): checks.span(f"randomize[{kind!r}]", value)
            for kind, value in (task.randomize | (ranges or {})).items()
        }
        if "mass" in self.ranges:
            checks.positive(
                "randomize['mass'], a factor on each body's mass,", self.ranges["mass"][0]
            )
        self.main_body = self.model.body(task.main_body or self.model.dof_bodyid[0]).id
        self.payload_body = self.model.body(task.payload_body or self.main_body).id
        if "payload" in self.ranges and not self.model.body_mass[self.payload_body]:
            raise ValueError(
                "A payload goes at its body's centre of mass, and that body has no mass. Set "
                "another payload_body."
            )
        self._scaled_prm = _force_parameters(self.model) if "gains" in self.ranges else None

    def _draw(self, xp: Any, keys: Array, kind: str, size: int) -> Array:
        stream = Purpose.MODEL + KINDS.index(kind)
        return Rng(xp, keys, stream).uniform(*self.ranges[kind], size)

    def fields(self, xp: Any, keys: Array) -> Fields:
        """The model fields that differ from the nominal ones, for each env."""
        m, ranges, fields = self.model, self.ranges, Fields()
        if "mass" in ranges or "payload" in ranges:
            scale = (
                self._draw(xp, keys, "mass", m.nbody)
                if "mass" in ranges
                else xp.ones((len(keys), 1))
            )
            mass = m.body_mass * scale
            if "payload" in ranges:  # a point mass at the body's centre of mass
                mass = mass + self._draw(xp, keys, "payload", 1) * (
                    np.arange(m.nbody) == self.payload_body
                )
            fields |= {"body_mass": mass, "body_inertia": m.body_inertia * scale[..., None]}
        if "friction" in ranges:
            # One factor for all geoms, since a contact takes the larger friction of its two.
            scale = self._draw(xp, keys, "friction", 1 + m.nv)
            fields["geom_friction"] = m.geom_friction * scale[:, :1, None]
            fields["pair_friction"] = m.pair_friction * scale[:, :1, None]
            fields["dof_frictionloss"] = m.dof_frictionloss * scale[:, 1:]
        if "damping" in ranges:
            scale = self._draw(xp, keys, "damping", m.nv + m.ntendon)
            fields["dof_damping"] = m.dof_damping * scale[:, : m.nv]
            fields["tendon_damping"] = m.tendon_damping * scale[:, m.nv :]
        if self._scaled_prm is not None:
            scale = xp.where(self._scaled_prm, self._draw(xp, keys, "gains", m.nu)[..., None], 1)
            fields |= {
                name: getattr(m, name) * scale for name in ("actuator_gainprm", "actuator_biasprm")
            }
        return {name: values for name, values in fields.items() if values.size}

    def pushes(self, xp: Any, keys: Array) -> Pushes | None:
        if "pushes" not in self.ranges:
            return None
        rng = Rng(xp, keys, Purpose.PUSHES)
        return Pushes(
            rng.uniform(*self.ranges["pushes"]),
            rng.uniform(0, PUSH_PERIOD),
            rng.uniform(0, 2 * math.pi),
        )

    def push_force(self, xp: Any, pushes: Pushes, ticks: Array) -> Array:
        """The mean horizontal force (n, 2) over the tick that follows tick `ticks`."""
        dt = self.clock.dt

        def pushed(time: Array) -> Array:
            """The seconds of pushing up to `time` after the first push began."""
            count, within = xp.divmod(xp.maximum(time, 0), PUSH_PERIOD)
            return count * PUSH_SECONDS + xp.minimum(within, PUSH_SECONDS)

        time = ticks * dt - pushes.start
        force = pushes.force * (pushed(time + dt) - pushed(time)) / dt
        heading = pushes.heading + _GOLDEN_ANGLE * xp.floor((time + dt) / PUSH_PERIOD)
        return xp.stack([force * xp.cos(heading), force * xp.sin(heading)], axis=1)


def _force_parameters(model: mujoco.MjModel) -> np.ndarray:
    """(nu, 10): the gain and bias parameters that scale each actuator's force."""
    muscle = int(mujoco.mjtGain.mjGAIN_MUSCLE)
    if (model.actuator_plugin >= 0).any() or (model.actuator_gaintype > muscle).any():
        raise ValueError(
            "randomize['gains'] scales motors, servos and muscles, and this model has another "
            "kind of actuator."
        )
    columns = np.arange(model.actuator_gainprm.shape[1])
    return np.where(
        (model.actuator_gaintype == muscle)[:, None], np.isin(columns, (2, 3)), columns < 3
    )
