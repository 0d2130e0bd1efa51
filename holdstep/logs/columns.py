"""Which columns of a log hold what, and the factors that bring them into the model's terms."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from holdstep.logs.headings import Heading, key_of
from holdstep.logs.units import parse_unit
from holdstep.loop.describe import ON_JOINT, SENSOR_UNITS, ctrl_meaning, state_entries
from holdstep.physics.manifold import SLIDE, joint_name
from holdstep.physics.model import actuator_of_ctrl
from holdstep.signals.channel import Channel

TIME = ("time", "t", "timestamp", "times")
# The stems of columns, by preference.
_STATE = {
    "qpos": ("qpos", "posmeas", "pos", "position", "q", "positions", "jointpos", "jointpositions"),
    "qvel": ("qvel", "velmeas", "vel", "velocity", "dq", "qd", "velocities", "jointvel"),
}
_COMMANDS = ("ctrl", "action", "actions", "command", "cmd", "target", "goal")
_TORQUES = ("taumeas", "tau", "torque", "torques", "effort", "efforts")
_SPAN = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)")  # as a unit: a joint's whole range
_AXES: dict[int, Sequence[str]] = {1: [""], 3: "xyz", 4: "wxyz"}  # endings, by size


class Columns(NamedTuple):
    indices: list[int]
    factors: np.ndarray
    offsets: np.ndarray

    def signed(self, given: list[str] | None) -> Columns:
        """With the sign of each column reversed that the user has named with a minus."""
        signs = np.where([text.startswith("-") for text in given or [""]], -1, 1)
        return Columns(self.indices, signs * self.factors, signs * self.offsets)

    def described(self, headings: list[str]) -> list[str]:
        return [
            headings[k]
            + f" times {factor:.6g}" * bool(factor != 1)
            + f" plus {offset:.6g}" * bool(offset)
            for k, factor, offset in zip(*self, strict=True)
        ]


class Header:
    """`units` replace those of the headings, by "time", "ctrl" or a sensor's name."""

    def __init__(
        self, texts: list[str], model: mujoco.MjModel, units: dict[str, list[str]]
    ) -> None:
        self.headings = [Heading.of(text) for text in texts]
        self._units = units
        self._model = model
        self._joints = [joint_name(model, j) for j in range(model.njnt)]
        actuators = [model.actuator(i).name for i in range(model.nactuator)]
        sensors = [model.sensor(i).name for i in range(model.nsensor)]
        self._names = {key_of(name) for name in (*self._joints, *actuators, *sensors)} - {""}
        self._keys = {key for heading in self.headings for key in (heading.key, heading.bare)}

    def __str__(self) -> str:
        return ", ".join(heading.text for heading in self.headings)

    def has(self, text: str) -> bool:
        return Heading.of(text).key in self._keys

    def time(self, given: list[str] | None) -> Columns | None:
        return self._columns("time", given, [[key] for key in TIME], ["s"])

    def arrival(self) -> Columns | None:
        return self._columns("time", None, [["arrival"]], ["s"])

    def readings(self, channel: Channel, given: list[str] | None) -> Columns | None:
        size = channel.space.size
        stems: tuple[str, ...] = (key_of(channel.name), key_of(channel.sensor.source))
        units: list[str | None] = [SENSOR_UNITS.get(channel.kind, (None,))[0]] * size
        owners = []
        ranges = None
        if channel.kind == "qpos" and not channel.space.quats:
            ranges = self._model.jnt_range[self._model.dof_jntid[channel.dofs]]
        if channel.reads_state:
            entries = state_entries(self._model)
            units = [entries[column].unit for column in channel.columns]
            if channel.sensor.source in ("qpos", "qvel"):
                stems += _STATE[channel.kind]
                owners = [
                    self._joints[j] for j in dict.fromkeys(self._model.dof_jntid[channel.dofs])
                ]
        elif units[0] is None or parse_unit(units[0]) is None:
            units = [None] * size
        # Numbers count all of a model's joints, so they do not serve a sensor of only some.
        whole = not owners or len(owners) >= np.count_nonzero(self._model.jnt_type >= SLIDE)
        options = _by_name(stems, owners, alone=channel.kind == "qpos")
        options += self._numbered(stems if whole else stems[:1], size)
        return self._columns(channel.name, given, options, units, ranges)

    def named_joints(self, kind: str) -> list[str]:
        """The hinges and slides that have a "qpos" or a "qvel" column of their name."""
        scalar = [name for j, name in enumerate(self._joints) if self._model.jnt_type[j] >= SLIDE]
        options = _by_name(_STATE[kind], scalar, alone=kind == "qpos") or [[""] * len(scalar)]
        best = max(options, key=lambda keys: len(self._keys.intersection(keys)))
        return [name for name, key in zip(scalar, best, strict=True) if key and key in self._keys]

    def commands(self, given: list[str] | None, of_commands: bool = False) -> Columns | None:
        """In a table that is all `of_commands`, a position or a velocity is a servo's target."""
        model = self._model
        owners = actuator_of_ctrl(model).tolist()
        inputs = [ctrl_meaning(model, i) for i in owners]
        quantities = [_stems_of(unit) for unit, _ in inputs]
        shared = quantities[0] if len(set(quantities)) == 1 else ()
        stems = (
            *_COMMANDS,
            *shared * (of_commands or shared == _TORQUES),
            "u",
            *["data"] * of_commands,
        )
        options = _by_name(stems, [model.actuator(i).name for i in owners], of_commands)
        if all(model.actuator_trntype[i] in ON_JOINT for i in owners):
            joints = [self._joints[model.actuator_trnid[i, 0]] for i in owners]
            options += _by_name(stems, joints, of_commands)
            if of_commands:  # of actuators of several kinds
                keys = [
                    [stem + key_of(j) for stem in own]
                    for j, own in zip(joints, quantities, strict=True)
                ]
                options.append([next(filter(self._keys.__contains__, own), "?") for own in keys])
        options += self._numbered(stems, model.nu)
        indices = self._indices("ctrl", given, options, model.nu)
        if indices is None:
            return None
        if given is None:
            self._refuse_crossed([self.headings[k] for k in indices], owners)

        def factor(k: int, heading: Heading) -> float:
            return self._command_factor(heading, *inputs[k])

        return self._scaled("ctrl", indices, factor, model.actuator_ctrlrange).signed(given)

    def _scaled(
        self,
        name: str,
        indices: list[int],
        factor: Callable[[int, Heading], float],
        ranges: np.ndarray | None,
    ) -> Columns:
        size = len(indices)
        units = self._units.get(name, [""])
        if len(units) not in (1, size):
            raise ValueError(f"--units {name} has {len(units)} units. Give one, or {size}.")
        columns = Columns(indices, np.ones(size), np.zeros(size))
        for k, unit in enumerate(units * (size // len(units))):
            heading = self.headings[indices[k]]
            if not (span := _SPAN.fullmatch(unit)):
                columns.factors[k] = factor(
                    k, heading._replace(unit=unit, suffix=None) if unit else heading
                )
                continue
            low, high = map(float, span.groups())
            if ranges is None or low == high or ranges[k, 0] == ranges[k, 1]:
                raise ValueError(f"{heading.text!r} has no range in the model for {unit} to span.")
            columns.factors[k] = (ranges[k, 1] - ranges[k, 0]) / (high - low)
            columns.offsets[k] = ranges[k, 0] - low * columns.factors[k]
        return columns

    def _refuse_crossed(self, headings: list[Heading], actuators: list[int]) -> None:
        """The number of a torque or of a target may count joints, or actuators."""
        model = self._model
        stem = headings[0].bare.rstrip("0123456789")
        of_joints = (*_TORQUES, *_STATE["qpos"], *_STATE["qvel"])
        on_joints = all(model.actuator_trntype[i] in ON_JOINT for i in actuators)
        joints = model.actuator_trnid[actuators, 0].tolist()
        if stem in of_joints and on_joints and joints != sorted(joints):
            raise ValueError(
                f"{headings[0].text!r} could be of the first joint or of the first actuator, and "
                f"the actuators drive {', '.join(self._joints[j] for j in joints)}. List the "
                "columns in that order, as in --columns ctrl=a,b."
            )

    def _command_factor(self, heading: Heading, si: str | None, per_ctrl: float) -> float:
        """A column with a unit, or one that is called a torque, is a physical quantity."""
        stated = heading.stated_unit(si, self._names)
        unit = parse_unit(stated or "")
        if unit is not None and not unit.si:
            return 1.0
        is_torque = any(heading.bare.startswith(s) or heading.bare.endswith(s) for s in _TORQUES)
        is_target = heading.bare.startswith(("pos", "vel")) and si is not None
        if stated is None and not (is_torque or is_target):
            return 1.0
        if si is None or (is_torque and si not in ("N m", "N")):
            raise ValueError(
                f"Column {heading.text!r} cannot be turned into its actuator's ctrl, which is "
                f"{f'a target in {si}' if si else 'no plain torque or target'}. Give the commands "
                "that were sent, under a heading such as ctrl1."
            )
        return heading.factor(si, self._names) / per_ctrl

    def _numbered(self, stems: Sequence[str], size: int) -> list[list[str]]:
        options = []
        for stem in stems:
            options += [[f"{stem}{k + first}" for k in range(size)] for first in (0, 1)]
            options.append([stem + axis for axis in _AXES.get(size, ())])
        return options

    def _columns(
        self,
        name: str,
        given: list[str] | None,
        options: list[list[str]],
        units: Sequence[str | None],
        ranges: np.ndarray | None = None,
    ) -> Columns | None:
        indices = self._indices(name, given, options, len(units))
        if indices is None:
            return None
        scaled = self._scaled(name, indices, lambda k, h: h.factor(units[k], self._names), ranges)
        return scaled.signed(given)

    def _indices(
        self, name: str, given: list[str] | None, options: list[list[str]], size: int
    ) -> list[int] | None:
        if given is not None:
            if len(given) != size:
                raise ValueError(f"{name} needs {size} columns, not {len(given)}.")
            return [self._index(Heading.of(text).key) for text in given]
        for keys in options:
            if size and len(set(keys)) == size and self._keys.issuperset(keys):
                self._refuse_more(name, keys)
                return [self._index(key) for key in keys]
        return None

    def _refuse_more(self, name: str, keys: list[str]) -> None:
        """With more numbered columns than the model takes, it is not clear which are meant."""
        stem = keys[-1].rstrip("0123456789")
        number = keys[-1].removeprefix(stem)
        if (
            number
            and keys[0] in (f"{stem}0", f"{stem}1")
            and f"{stem}{int(number) + 1}" in self._keys
        ):
            raise ValueError(
                f"{name} takes {len(keys)} columns, and the log has more: {keys[0]} to "
                f"{stem}{int(number) + 1} or beyond. Name those to use, as in --columns {name}=a,b."
            )

    def _index(self, key: str) -> int:
        found = [k for k, heading in enumerate(self.headings) if heading.key == key]
        found = found or [k for k, heading in enumerate(self.headings) if heading.bare == key]
        if len(found) != 1:
            raise ValueError(
                f"{len(found)} columns are called {key!r}, and one must be. They are: {self}."
            )
        return found[0]


def _stems_of(unit: str | None) -> tuple[str, ...]:
    if unit in ("N m", "N"):
        return _TORQUES
    return () if unit is None else _STATE["qvel" if unit.endswith("/s") else "qpos"]


def _by_name(stems: Sequence[str], names: Sequence[str], alone: bool = False) -> list[list[str]]:
    keys = [key_of(name) for name in names]
    if not keys or not all(keys):
        return []
    options = [[stem + key for key in keys] for stem in stems]
    options += [[key + stem for key in keys] for stem in stems]
    return options + [keys] * alone
