"""Each env's own model, drawn from the nominal one at every reset, and pushes."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.loop.factors import FACTORS
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.model import body_id
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, Rng
from holdstep.tasks.base import Task

KINDS = ("mass", "payload", "friction", "damping", "gains", "pushes")
PUSH_PERIOD = 2.0
PUSH_SECONDS = 0.1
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
        self.model = task.model
        self.clock = clock
        self.ranges = {
            checks.choose("randomize key", kind, KINDS): checks.span(f"randomize[{kind!r}]", value)
            for kind, value in (task.randomize | (ranges or {})).items()
        }
        if "mass" in self.ranges:
            checks.positive(
                "randomize['mass'], a factor on each body's mass,", self.ranges["mass"][0]
            )
        self.main_body = _driven_base(self.model)
        if task.main_body is not None:
            self.main_body = body_id(self.model, "main_body", task.main_body)
        self.payload_body = self.main_body
        if task.payload_body is not None:
            self.payload_body = body_id(self.model, "payload_body", task.payload_body)
        self._factors = {kind: FACTORS[kind](self.model) for kind in self.ranges if kind in FACTORS}
        for kind in self.ranges:
            if reason := self._futility(kind):
                raise ValueError(f"randomize[{kind!r}] has nothing to act on: {reason}.")

    def _futility(self, kind: str) -> str | None:
        model = self.model
        if kind in self._factors and not self._factors[kind].acts:
            return self._factors[kind].lack
        if kind == "pushes" and not _mobility(model, self.main_body)[:2].any():
            return "the main body's centre of mass cannot move sideways. Name another main_body"
        if kind == "payload" and not model.body_mass[self.payload_body]:
            return "its body has no mass, and so no centre of mass. Name another payload_body"
        if kind == "payload" and not _mobility(model, self.payload_body).any():
            return "its body's centre of mass cannot move. Name another payload_body"
        return None

    def _draw(self, xp: ModuleType, keys: Array, kind: str, size: int) -> Array:
        stream = Purpose.MODEL + KINDS.index(kind)
        return Rng(xp, keys, stream).uniform(*self.ranges[kind], size)

    def fields(self, xp: ModuleType, keys: Array) -> Fields:
        """The model fields that differ from the nominal ones, for each env."""
        fields = self._masses(xp, keys) if self.ranges.keys() & {"mass", "payload"} else {}
        for kind, factors in self._factors.items():
            draws = self._draw(xp, keys, kind, factors.draws)
            for name, draw, power in factors.fields:
                nominal = fields.get(name, getattr(self.model, name))
                factor = draws[:, draw].reshape(len(keys), len(draw), *[1] * (power.ndim - 1))
                fields[name] = nominal * (factor if (power == 1).all() else factor**power)
        return fields

    def _masses(self, xp: ModuleType, keys: Array) -> Fields:
        model = self.model
        scale = xp.ones((len(keys), 1))
        if "mass" in self.ranges:
            scale = self._draw(xp, keys, "mass", model.nbody)
        mass = model.body_mass * scale
        if "payload" in self.ranges:  # a point mass at the body's centre of mass
            carries = np.arange(model.nbody) == self.payload_body
            mass = mass + self._draw(xp, keys, "payload", 1) * carries
        fields = {"body_mass": mass, "body_inertia": model.body_inertia * scale[..., None]}
        if model.body_gravcomp.any():  # what compensates gravity knows the nominal mass only
            held = model.body_gravcomp * model.body_mass
            fields["body_gravcomp"] = held / xp.maximum(mass, mujoco.mjMINVAL)
        return fields

    def pushes(self, xp: ModuleType, keys: Array) -> Pushes | None:
        if "pushes" not in self.ranges:
            return None
        rng = Rng(xp, keys, Purpose.PUSHES)
        return Pushes(
            rng.uniform(*self.ranges["pushes"]),
            rng.uniform(0, PUSH_PERIOD),
            rng.uniform(0, 2 * math.pi),
        )

    def push_force(self, xp: ModuleType, pushes: Pushes, ticks: Array) -> Array:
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


def _driven_base(model: mujoco.MjModel) -> int:
    """The first jointed body of the tree that most actuators drive, or a mocap body does."""
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    driven = np.zeros(model.nv, bool)
    for start, length in zip(data.moment_rowadr, data.moment_rownnz, strict=True):
        driven[data.moment_colind[start : start + length]] = True
    votes = np.bincount(model.dof_treeid, driven)
    ends = np.stack([model.eq_obj1id, model.eq_obj2id], axis=1)
    for bodies in ends[model.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)]:
        if (model.body_mocapid[bodies] >= 0).any() and (
            tree := model.body_treeid[bodies].max()
        ) >= 0:
            votes[tree] += 1
    return int(model.dof_bodyid[model.tree_dofadr[votes.argmax()]])


def _mobility(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Along which of the world's three axes a body's centre of mass can move, at a generic pose."""
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).normal(size=model.nv), 0.3)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
    return abs(jacobian).max(axis=1) > 1e-9
