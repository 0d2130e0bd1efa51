"""The figures that are fitted, and the model's fields that they set."""

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.identification.rig import Rig
from holdstep.identification.stretches import Stretches
from holdstep.loop.describe import ON_JOINT, ctrl_meaning
from holdstep.loop.factors import FACTORS, names_of
from holdstep.physics.engine import Fields
from holdstep.physics.manifold import SLIDE
from holdstep.physics.model import body_id

LONGEST_DELAY = 0.5
UNLIMITED = 1e7  # stands for no force limit
LEAST_MOTION = 0.02  # rad, or a tenth of that in metres
JOINT_FIELDS = {
    "damping": "dof_damping",
    "friction": "dof_frictionloss",
    "armature": "dof_armature",
}
# These keep their nominal value unless the logs plainly speak against it.
OFFSETS = ("servo_offset", "encoder_offset", "zero_error")
OPTIONAL = (*OFFSETS, "servo_damping", "force_limit", "creep", "stamp_jitter")
_LEAST_CREEP = 4e-3
_LOOSENESS = 2  # of the priors in a fit: they only hold what the logs do not
_ALIKE = 0.95  # a correlation


class Figure(NamedTuple):
    """The optimiser's x stands for `scale` sinh(x): linear about zero, and a logarithm beyond."""

    kind: str
    owner: str
    index: int  # type: ignore[assignment]  # of its actuator, joint, body, encoders or log
    joint: int  # the rig's joint whose motion shows it, or -1
    unit: str
    nominal: float
    scale: float
    prior: float  # a standard deviation of x
    step: float = 0.02  # of x, for differences; float32 and friction both need it wide
    bounds: tuple[float, float] = (0, np.inf)


class Figures:
    def __init__(self, rig: Rig, stretches: Stretches, masses: bool, payload: str | None) -> None:
        self.rig = rig
        self.model = model = rig.model
        self.still = _still_joints(rig, stretches)
        self._gains = FACTORS["gains"](model).fields
        speeds = stretches.guess[:, model.nq : model.nq + model.nv].std(axis=0)
        self.all = [*self._of_timing()]
        for joint in rig.measured:
            self.all += self._of_joint(joint, speeds[model.jnt_dofadr[joint]])
        for actuator in range(model.nactuator):
            self.all += self._of_actuator(actuator, not masses)
        self.all += self._of_bodies(masses, payload)
        self.scale, self.prior, self.step, self.joint = (
            np.array([getattr(figure, name) for figure in self.all])
            for name in ("scale", "prior", "step", "joint")
        )
        self.nominal = self.coordinates(np.array([figure.nominal for figure in self.all]))
        self.low, self.high = self.coordinates(np.array([figure.bounds for figure in self.all]).T)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """The prior's, of x. Joints with one nominal figure are likely to have one kind of part."""
        keys = np.array(
            [(f.kind, f.nominal) if f.nominal else (k, 0) for k, f in enumerate(self.all)]
        )
        alike = (keys[:, None] == keys).all(axis=2) & (self.prior < 30)
        return (
            _LOOSENESS**2
            * np.outer(self.prior, self.prior)
            * (_ALIKE * alike + (1 - _ALIKE * alike) * np.eye(len(keys)))
        )

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.scale * np.sinh(x)

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.scale)

    def are(self, *kinds: str) -> np.ndarray:
        return np.array([figure.kind in kinds for figure in self.all])

    def value_of(self, kind: str, index: int, x: np.ndarray) -> np.ndarray:
        """For each row of `x`, or zero if there is no such figure."""
        chosen = self.are(kind) & [figure.index == index for figure in self.all]
        return self.values(x)[..., chosen].sum(axis=-1)

    def _of_timing(self) -> Iterator[Figure]:
        yield Figure("delay", "loop", 0, -1, "s", 0, 10, 0.02, 5e-5, (0, LONGEST_DELAY))
        for k, (series, _, _) in enumerate(self.rig.encoders):
            name = series.channel.name
            if k:
                yield Figure("sensor_delay", name, k, -1, "s", 0, 10, 0.01, 5e-5, (-0.1, 0.1))
            if series.timing.jitter:  # the share of it that arose between sample and stamp
                yield Figure("stamp_jitter", name, k, -1, "", 0, 10, 0.1, 0.01, (0, 1))

    def _of_joint(self, joint: int, speed: float) -> Iterator[Figure]:
        model = self.model
        dof = model.jnt_dofadr[joint]
        inertia = model.dof_M0[dof]
        slides = model.jnt_type[joint] == SLIDE
        own = self.rig.names[joint], joint, joint
        units = ("N s/m", "N", "kg") if slides else ("N m s/rad", "N m", "kg m²")
        scales = 0.5 * inertia, 0.5 * inertia * max(speed, 0.1), 0.05 * inertia
        for (kind, field), unit, scale in zip(JOINT_FIELDS.items(), units, scales, strict=True):
            nominal = getattr(model, field)[dof]
            # A stated armature comes from a datasheet. Damping and friction are guesses.
            prior = 0.5 if kind == "armature" and nominal else 1.5
            yield Figure(kind, *own, unit, nominal, scale, prior)
        # MuJoCo's friction lets this share of a load through, so that a held joint creeps.
        creep = max(1 - model.dof_solimp[dof, 0], _LEAST_CREEP)
        yield Figure("creep", *own, "", creep, _LEAST_CREEP, 3.0, 0.1, (_LEAST_CREEP / 2, 1))
        if not self.rig.is_zeroed:
            yield _offset("encoder_offset", *own, slides)
        for log in range(self.rig.logs * self.rig.is_zeroed):
            owner = own[0] + f" in log {log + 1}" * (self.rig.logs > 1)
            yield _offset("zero_error", owner, log, joint, slides)

    def _of_actuator(self, i: int, fits_gain: bool) -> Iterator[Figure]:
        model = self.model
        on_joint = model.actuator_trntype[i] in ON_JOINT
        joint = int(model.actuator_trnid[i, 0]) if on_joint else -1
        if on_joint and joint not in self.rig.measured:
            return
        own = (
            names_of(model, "actuator")[i]
            if model.actuator(i).name or not on_joint
            else self.rig.names[joint],
            i,
            joint,
        )
        unit, _ = ctrl_meaning(model, i)
        gain = abs(model.actuator_gainprm[i, 0]) if unit else 1.0
        if fits_gain:
            yield Figure("gain", *own, "", gain, 1e-4 * gain, 1.0, bounds=(1e-3 * gain, np.inf))
        if not (unit and on_joint):
            return
        slides = model.jnt_type[joint] == SLIDE
        if unit in ("rad", "m"):
            yield _offset("servo_offset", *own, slides)
            if kv := -model.actuator_biasprm[i, 2]:
                yield Figure("servo_damping", *own, "", kv, 0.01 * kv, 1.5)
        field, at = self.limit_of(i)
        limited = getattr(model, field.replace("range", "limited"))[at]
        limit = abs(getattr(model, field)[at]).max() if limited else UNLIMITED
        yield Figure(
            "force_limit", *own, "N" if slides else "N m", limit, 1e-6, 0.3 if limited else 30.0
        )

    @property
    def unlimited(self) -> np.ndarray:
        """Which figures are force limits that the model does not have."""
        return self.values(self.nominal) > UNLIMITED / 2

    def limit_of(self, actuator: int) -> tuple[str, int]:
        """The field and the row of the limit that this actuator's force meets."""
        model = self.model
        joint = int(model.actuator_trnid[actuator, 0])
        if model.jnt_actfrclimited[joint] and not model.actuator_forcelimited[actuator]:
            return "jnt_actfrcrange", joint
        return "actuator_forcerange", actuator

    def _of_bodies(self, masses: bool, payload: str | None) -> Iterator[Figure]:
        model = self.model
        names = names_of(model, "body")
        moving = (model.body_weldid > 0) & (model.body_mass > 0)
        for body in np.flatnonzero(moving & masses).tolist():
            mass = model.body_mass[body]
            yield Figure(
                "mass",
                names[body],
                body,
                -1,
                "kg",
                mass,
                1e-4 * mass,
                0.3,
                bounds=(0.01 * mass, np.inf),
            )
        if payload is not None:
            body = body_id(model, "payload", payload)
            if not moving[body]:
                raise ValueError(
                    f"Body {payload!r} has no mass or does not move in the logs, so they cannot "
                    "show a payload there."
                )
            scale = 0.05 * model.body_mass[moving].sum()
            yield Figure("payload", names[body], body, -1, "kg", 0, scale, 2.0)

    def fields(self, x: np.ndarray) -> Fields:
        """The model fields for each row of `x`."""
        model = self.model
        values = self.values(x)
        fields: Fields = {}

        def field(name: str) -> np.ndarray:
            return fields.setdefault(name, getattr(model, name)[None].repeat(len(x), axis=0))

        gains = np.ones((len(x), model.nactuator))
        for k in np.flatnonzero(self.are("gain")):
            gains[:, self.all[k].index] = values[:, k] / self.all[k].nominal
        for name, draw, power in self._gains:
            field(name)[:] *= gains[:, draw, None] ** power
        for figure, value in zip(self.all, values.T, strict=True):
            i = figure.index
            if figure.kind in JOINT_FIELDS:
                field(JOINT_FIELDS[figure.kind])[:, model.jnt_dofadr[i]] = value
            elif figure.kind == "creep":
                impedance = field("dof_solimp")[:, model.jnt_dofadr[i], :2]
                impedance[:] = 1 - (1 - impedance) * value[:, None] / figure.nominal
            elif figure.kind == "encoder_offset":
                field("qpos0")[:, model.jnt_qposadr[i]] += value
            elif figure.kind == "servo_offset":
                bias = field("actuator_biasprm")[:, i]
                bias[:, 0] -= bias[:, 1] * model.actuator_gear[i, 0] * value
            elif figure.kind == "servo_damping":
                field("actuator_biasprm")[:, i, 2] = -value
            elif figure.kind == "force_limit":
                name, at = self.limit_of(i)
                shape = (
                    [-1, 1]
                    if figure.nominal == UNLIMITED
                    else getattr(model, name)[at] / figure.nominal
                )
                field(name)[:, at] = value[:, None] * shape
            elif figure.kind == "mass":
                field("body_mass")[:, i] = value
                field("body_inertia")[:, i] *= value[:, None] / figure.nominal
            elif figure.kind == "payload":
                field("body_mass")[:, i] += value
        return fields

    def zero_errors(self, x: np.ndarray) -> np.ndarray:
        """(variants, logs, nq): what each log adds to `qpos0`."""
        errors = np.zeros((len(x), self.rig.logs, self.model.nq))
        for k in np.flatnonzero(self.are("zero_error")):
            figure = self.all[k]
            errors[:, figure.index, self.model.jnt_qposadr[figure.joint]] = self.values(x)[:, k]
        return errors

    def able_model(self) -> mujoco.MjModel:
        """The model with every effect switched on that a figure may call for."""
        model = copy.copy(self.model)
        for figure in self.all:
            if figure.kind in JOINT_FIELDS:
                field = getattr(model, JOINT_FIELDS[figure.kind])
                field[model.jnt_dofadr[figure.index]] += 1e-9
            elif figure.kind == "force_limit":
                name, at = self.limit_of(figure.index)
                getattr(model, name.replace("range", "limited"))[at] = True
        return model


def _offset(kind: str, owner: str, index: int, joint: int, slides: bool) -> Figure:
    size = 0.2 if slides else 1.0
    unit = "m" if slides else "rad"
    return Figure(kind, owner, index, joint, unit, 0, size, 0.05, 0.002, (-size, size))


def _still_joints(rig: Rig, stretches: Stretches) -> list[int]:
    """Those that never moved within a stretch by much more than their sensor's noise."""
    moved = set()
    for (series, entries, joints), samples in zip(rig.encoders, stretches.samples, strict=True):
        spans = np.nanmax(samples.values, axis=1) - np.nanmin(samples.values, axis=1)
        least = LEAST_MOTION * np.where(rig.model.jnt_type[joints] == SLIDE, 0.1, 1)
        moves = spans > np.maximum(least, 10 * series.roughness[entries])
        moved |= set(joints[moves.sum(axis=0) >= 2].tolist())
    return sorted(set(rig.measured.tolist()) - moved)
