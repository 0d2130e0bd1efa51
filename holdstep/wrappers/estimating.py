"""The estimator's stage over a foreign env: on pairs of entries, or through the env's own model."""

import copy
from typing import Any, NamedTuple

import gymnasium as gym
import mujoco
import numpy as np

from holdstep import checks
from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.registry import estimator_name
from holdstep.physics.arrays import HOST, Array
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.manifold import Manifold
from holdstep.signals.channel import Channel
from holdstep.signals.packets import Packets
from holdstep.signals.sensing import Readings
from holdstep.signals.sensor import Sensor
from holdstep.wrappers.stages import Signal, Site, Stage

_RESCALERS = (
    gym.wrappers.TransformAction,
    gym.wrappers.vector.TransformAction,
    gym.wrappers.vector.VectorizeTransformAction,
)


class Mapping(NamedTuple):
    """The observation's entries `positions` are the state's `qpos`, and likewise for velocities."""

    positions: Any
    velocities: Any
    qpos: Any = None
    qvel: Any = None
    lookahead: bool = True


class Estimated(NamedTuple):
    belief: Any
    ctrl: Array  # the last action
    ages: dict[str, Array]  # of each sensor's last reading


def attribute_of(env: Any, name: str) -> Any:
    """Of a foreign env, or of the first in a batch. None if it has none."""
    core = env.unwrapped
    if not isinstance(core, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        return getattr(core, name, None)
    # Asking a worker for an attribute that it lacks would end it.
    return core.get_attr(name)[0] if core.call("has_wrapper_attr", name)[0] else None


class Estimating(Stage):
    keeps_bounds = False

    def __init__(
        self, site: Site, estimator: Estimator, mapping: Mapping, actions: gym.Space[Any]
    ) -> None:
        super().__init__(site)
        if mapping.positions is None or mapping.velocities is None:
            raise ValueError(
                "Over a foreign env, EstimateState needs positions= and velocities=: their "
                "indices in the observation."
            )
        positions, velocities = (site.entries(n, getattr(mapping, n)) for n in Mapping._fields[:2])
        self._estimator = estimator
        self.commands = estimator.predicts
        count = len(positions)
        if np.isin(positions, velocities).any() or not (self.commands or count == len(velocities)):
            raise ValueError(
                f"positions and velocities must pair up different entries, not {positions} and "
                f"{velocities}."
            )
        self._written = np.concatenate([positions, velocities])
        self._columns = np.arange(2 * count)  # of the state, for each entry that is written
        model = _model_of(site, estimator, actions) if self.commands else None
        if model is not None:
            qpos = _indices("qpos", mapping.qpos, count, model.nq)
            self._columns = np.r_[
                qpos, model.nq + _indices("qvel", mapping.qvel, len(velocities), model.nv)
            ]
        self._entries: dict[str, Array] = {}
        channels = []
        is_position = np.arange(len(self._written)) < count
        groups = np.where(
            site.measured[self._written] | (model is None), site.groups[self._written], -1
        )
        for kind, part in (("qpos", is_position), ("qvel", ~is_position)):
            for group in np.unique(groups[part & (groups >= 0)]):
                own = part & (groups == group)
                name = f"{kind} {group}"
                self._entries[name] = self._written[own]
                channels.append(self._channel(model, kind, name, self._columns[own], count))
        if model is None:
            nominal = Estimate(np.zeros(count), np.zeros(count), np.zeros(0))
            self._setup = Setup(HOST, site.clock, tuple(channels), nominal)
        else:
            dynamics = Dynamics(model, round(site.clock.dt / model.opt.timestep), keyframe=False)
            self._setup = Setup.of_model(dynamics, tuple(channels), site.action_delay)
        estimator.check(self._setup)
        self._looks_ahead = mapping.lookahead and self.commands and site.action_delay > 0

    def _channel(self, model: Any, kind: str, name: str, columns: Array, count: int) -> Channel:
        entries = self._entries[name]
        noise = self.site.noise[entries]
        if model is None:
            sensor = Sensor(kind, name=name, noise=noise.tolist())
            return Channel(sensor, kind, columns, Manifold(len(columns)), columns % count)
        space, dofs = Manifold(len(columns)), columns - model.nq
        if kind == "qpos":
            space, dofs = _tangents(model, columns)
        least, most, gap = self.site.timing[entries[0]].tolist()
        noise = noise.tolist() if space.dim == space.size else noise.max()
        sensor = Sensor(
            kind, name=name, noise=noise, delay=(least, most), rate_hz=1 / gap if gap else None
        )
        return Channel(sensor, kind, columns, space, dofs)

    def init(self, keys: Array, signal: Signal) -> tuple[Any, Signal]:
        packets = self._packets(signal, None)
        belief = self._estimator.init(self._setup, packets)
        estimate = self._estimator.first(self._setup, belief, packets)
        ctrl = self._setup.rows(self._setup.neutral, len(keys))
        return self._shown(belief, ctrl, packets, signal, estimate)

    def command(self, state: Any, keys: Array, tick: Array, action: Array) -> tuple[Any, Array]:
        return state._replace(ctrl=action.copy()), action

    def update(self, state: Any, keys: Array, tick: Array, signal: Signal) -> tuple[Any, Signal]:
        packets = self._packets(signal, state.ages)
        belief, estimate = self._estimator.update(self._setup, state.belief, packets, state.ctrl)
        return self._shown(belief, state.ctrl, packets, signal, estimate)

    def _packets(self, signal: Signal, ages: dict[str, Array] | None) -> Readings:
        """A reading that has only grown a tick older is the last one again."""
        packets = {}
        for channel in self._setup.sensors:
            entries = self._entries[channel.name]
            value = channel.space.plus(
                np, signal.value[:, entries], np.zeros((1, channel.space.dim))
            )
            age = signal.age[:, entries[0]]
            is_new = age >= 0 if ages is None else age < ages[channel.name] + 0.999 * self._setup.dt
            packets[channel.name] = Packets(
                value[:, None], age[:, None], is_new[:, None], value, age
            )
        return packets

    def _shown(
        self, belief: Any, ctrl: Array, packets: Readings, signal: Signal, estimate: Estimate
    ) -> tuple[Estimated, Signal]:
        if self._looks_ahead:
            estimate = self._estimator.look_ahead(self._setup, belief)
        values = np.concatenate(estimate, axis=1)[:, self._columns]
        ages = {name: got.latest_age for name, got in packets.items()}
        shown = Signal(HOST.assign(signal.value, (self._written, values)), signal.age)
        return Estimated(belief, ctrl, ages), shown


def _model_of(site: Site, estimator: Estimator, actions: gym.Space[Any]) -> mujoco.MjModel:
    name = estimator_name(estimator)
    model = attribute_of(site.env, "model")
    if not isinstance(model, mujoco.MjModel):
        raise ValueError(
            f"{name} predicts with a MuJoCo model, and this env has no MjModel as its `model`. Use "
            "finite_difference or low_pass."
        )
    layer = site.env
    while layer is not layer.unwrapped and not isinstance(layer, _RESCALERS):
        layer = layer.env
    substeps = site.clock.dt / model.opt.timestep
    if (
        layer is not layer.unwrapped
        or actions.shape != (model.nu,)
        or abs(substeps - round(substeps)) > 1e-6
    ):
        raise ValueError(
            f"{name} takes each action for the model's {model.nu} controls, held for a whole "
            "number of its steps. Put any wrapper that changes actions outside of EstimateState."
        )
    return copy.copy(model)


def _indices(name: str, given: Any, count: int, size: int) -> np.ndarray:
    """By default the last ones, as Gymnasium's tasks leave out where on the floor they are."""
    listed = list(range(size - count, size) if given is None else given)
    if len(listed) != count or len(set(listed)) < count or count > size:
        raise ValueError(
            f"{name} must list {count} different indices, of the model's {size}: one for each of "
            "the observation's entries that hold it."
        )
    return np.array([checks.count(f"Each of {name}", k, 0, size - 1) for k in listed], int)


def _tangents(model: mujoco.MjModel, columns: Array) -> tuple[Manifold, Array]:
    """The space of these entries of qpos, and their degrees of freedom."""
    quats = Manifold.of_joints(model.jnt_type).quats
    starts = [int(k) for k in np.flatnonzero(np.isin(columns, quats))]
    whole = all(columns[k : k + 4].tolist() == [*range(columns[k], columns[k] + 4)] for k in starts)
    if not whole or np.isin(columns[:, None] - np.arange(4), quats).sum() != 4 * len(starts):
        raise ValueError(
            "A quaternion's four entries must be among the positions together, in order."
        )
    kept = columns[~np.isin(columns, quats)]
    return Manifold(len(columns), starts), kept - np.searchsorted(quats, kept)
