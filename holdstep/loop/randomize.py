"""Each env's own model, drawn from the nominal one at every reset, and pushes."""

import contextlib
import copy
import math
from types import ModuleType
from typing import Any, NamedTuple

import mujoco
import numpy as np

from holdstep import checks
from holdstep.loop.factors import FACTORS, names_of
from holdstep.loop.ranges import Ranges, ranges_for
from holdstep.physics import rotations
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Fields
from holdstep.physics.manifold import BALL
from holdstep.physics.model import body_id
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose, Rng
from holdstep.tasks.base import Task

# The place of each is its stream of draws.
KINDS = [
    *("mass", "payload", "friction", "damping", "gains", "pushes"),
    *("com", "armature", "encoder_offset", "imu_mounting"),
]
_IMU = [int(getattr(mujoco.mjtSensor, f"mjSENS_{name}")) for name in ("GYRO", "ACCELEROMETER")]
_ON_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT)
_LACKS = {
    "com": "MuJoCo takes each body's centre of mass to be at its origin. Move one off that",
    "encoder_offset": "the model has no hinge and no slide",
    "imu_mounting": "the model has no gyro and no accelerometer",
}
PUSH_PERIOD = 2.0
PUSH_SECONDS = 0.1
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # successive pushes spread evenly round the compass


class Pushes(NamedTuple):
    force: Array  # (n,), in newtons
    start: Array  # (n,): seconds until the first
    heading: Array  # (n,): of the first


class Randomizer:
    def __init__(self, task: Task, ranges: dict[str, Any], clock: Clock) -> None:
        self.model = task.model
        self.clock = clock
        self.main_body = _driven_base(self.model)
        if task.main_body is not None:
            self.main_body = body_id(self.model, "main_body", task.main_body)
        self.payload_body = self.main_body
        if task.payload_body is not None:
            self.payload_body = body_id(self.model, "payload_body", task.payload_body)
        given = task.randomize | ranges
        for kind in given:
            checks.choose("randomize key", kind, KINDS)
        self._factors = {kind: FACTORS[kind](self.model) for kind in given if kind in FACTORS}
        self.ranges = {}
        for kind, value in given.items():
            owners, able = self._owners(kind, isinstance(value, dict))
            if reason := self._futility(kind, able):
                raise ValueError(f"randomize[{kind!r}] has nothing to act on: {reason}.")
            is_factor = kind == "mass" or kind in FACTORS
            least = -math.inf if kind in ("com", "encoder_offset", "imu_mounting") else 0
            low, high = ranges_for(kind, value, owners, able, float(is_factor), least)
            self.ranges[kind] = Ranges(low * able, high * able) if least else Ranges(low, high)
        if "mass" in self.ranges:
            least = float(self.ranges["mass"].low.min())
            checks.positive("randomize['mass'], a factor on each body's mass,", least)

    def _owners(self, kind: str, by_name: bool) -> tuple[list[str], np.ndarray]:
        """The name of each draw's part of the model, and whether a draw has an effect there."""
        model = self.model
        bodies = names_of(model, "body")
        moves = (model.body_mass > 0) & (model.body_weldid > 0)
        if kind in self._factors:
            factors = self._factors[kind]
            able = np.zeros(len(factors.owners), bool)
            for name, draw, power in factors.fields:
                able[draw[(getattr(model, name) * power).reshape(len(draw), -1).any(axis=1)]] = True
            return factors.owners, able
        if kind == "mass" or (kind == "payload" and by_name):
            return bodies, moves
        if kind == "com":
            return np.repeat(bodies, 3).tolist(), (moves & (model.body_simple == 0)).repeat(3)
        if kind == "encoder_offset":
            return names_of(model, "joint"), model.jnt_type > BALL
        if kind == "imu_mounting":
            sites = model.sensor_objid[np.isin(model.sensor_type, _IMU)]
            able = np.isin(np.arange(model.nsite), sites)
            return np.repeat(names_of(model, "site"), 3).tolist(), able.repeat(3)
        return [bodies[self.main_body]], np.ones(1, bool)

    def _futility(self, kind: str, able: np.ndarray) -> str | None:
        model = self.model
        if kind in _LACKS and not able.any():
            return _LACKS[kind]
        if kind in self._factors and not self._factors[kind].acts:
            return self._factors[kind].lack
        if kind == "pushes" and not _mobility(model, self.main_body)[:2].any():
            return "the main body's centre of mass cannot move sideways. Name another main_body"
        if kind == "payload" and len(able) == 1 and not model.body_mass[self.payload_body]:
            return "its body has no mass, and so no centre of mass. Name another payload_body"
        if kind == "payload" and len(able) == 1 and not _mobility(model, self.payload_body).any():
            return "its body's centre of mass cannot move. Name another payload_body"
        return None

    def _draw(self, xp: ModuleType, keys: Array, kind: str) -> Array:
        low, high = self.ranges[kind]
        return Rng(xp, keys, Purpose.MODEL + KINDS.index(kind)).uniform(low, high, len(low))

    def plant_model(self) -> mujoco.MjModel:
        """The model without MuJoCo's shortcuts for frames that a draw moves apart."""
        if not self.ranges.keys() & {"com", "imu_mounting"}:
            return self.model
        model = copy.copy(self.model)
        model.body_sameframe[model.body_simple == 0] = 0
        model.geom_sameframe[:] = 0
        model.site_sameframe[:] = 0
        return model

    def encoder_offsets(self, xp: ModuleType, keys: Array) -> Array | None:
        """(n, nq + nv + na): what the encoders add to the state."""
        if "encoder_offset" not in self.ranges:
            return None
        model = self.model
        entries = np.arange(model.nq + model.nv + model.na)
        joints = np.searchsorted(model.jnt_qposadr, entries, side="right") - 1
        return self._draw(xp, keys, "encoder_offset")[:, joints] * (entries < model.nq)

    def fields(self, xp: ModuleType, keys: Array) -> Fields:
        """The model fields that differ from the nominal ones, for each env."""
        model = self.model
        n = len(keys)
        fields = self._masses(xp, keys) if self.ranges.keys() & {"mass", "payload"} else {}
        if "com" in self.ranges:
            fields["body_ipos"] = model.body_ipos + self._draw(xp, keys, "com").reshape(n, -1, 3)
        if "imu_mounting" in self.ranges:
            turns = self._draw(xp, keys, "imu_mounting").reshape(n, -1, 3)
            fields["site_quat"] = rotations.turn(xp, xp.asarray(model.site_quat), turns)
        for kind, factors in self._factors.items():
            draws = self._draw(xp, keys, kind)
            for name, draw, power in factors.fields:
                nominal = fields.get(name, getattr(self.model, name))
                factor = draws[:, draw].reshape(len(keys), len(draw), *[1] * (power.ndim - 1))
                fields[name] = nominal * (factor if (power == 1).all() else factor**power)
        if "encoder_offset" in self.ranges:
            fields |= self._misled_servos(xp, keys, fields)
        return fields

    def _misled_servos(self, xp: ModuleType, keys: Array, fields: Fields) -> Fields:
        """A position servo closes its loop on the same encoder."""
        model = self.model
        affine = model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
        servos = (
            affine & (model.actuator_trntype == _ON_JOINT) & (model.actuator_biasprm[:, 1] != 0)
        )
        if not servos.any():
            return {}
        offsets = self._draw(xp, keys, "encoder_offset")[:, model.actuator_trnid[:, 0] * servos]
        bias = fields.get("actuator_biasprm", model.actuator_biasprm[None])
        shift = bias[..., 1] * offsets * (servos * model.actuator_gear[:, 0])
        return {"actuator_biasprm": bias + shift[..., None] * (np.arange(mujoco.mjNBIAS) == 0)}

    def _masses(self, xp: ModuleType, keys: Array) -> Fields:
        model = self.model
        scale = xp.ones((len(keys), 1))
        if "mass" in self.ranges:
            scale = self._draw(xp, keys, "mass")
        mass = model.body_mass * scale
        if "payload" in self.ranges:  # a point mass at the body's centre of mass
            payload = self._draw(xp, keys, "payload")
            carries = (np.arange(model.nbody) == self.payload_body) | (payload.shape[1] > 1)
            mass = mass + payload * carries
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
            rng.uniform(*(end[0] for end in self.ranges["pushes"])),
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


def acts(task: Task, kind: str, span: Any, clock: Clock) -> bool:
    """Whether the model has anything for this key of `randomize` to act on."""
    with contextlib.suppress(ValueError):
        return bool(Randomizer(task, {kind: span}, clock))
    return False
