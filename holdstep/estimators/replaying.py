"""`replay`: run an estimator over a recorded log."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from holdstep import checks
from holdstep.estimators.base import Estimate, Estimator, Setup
from holdstep.estimators.coverage import check_sensors
from holdstep.estimators.intake import Intake, check_gyro_unit
from holdstep.estimators.log_ticks import LogTicks
from holdstep.estimators.online import OnlineEstimator, Streams
from holdstep.estimators.registry import get_estimator
from holdstep.physics.arrays import Array
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.manifold import Manifold
from holdstep.physics.model import ModelSource, actuator_of_ctrl, ctrl_bounds, load_model
from holdstep.signals.channel import Channel, bind, named_sensors
from holdstep.signals.profile import Profile, Sensors, profile_of
from holdstep.signals.sensor import Sensor

GYRO_SCALE_ERROR = 0.02  # of one that is not described; it includes its alignment
NUMPY_TICKS = 2000  # a log with more is compiled
SPACING = (1e-6, 0.5)  # seconds: the least and the most that is usual between a log's rows


@dataclass(frozen=True)
class Replay:
    """One row for each row of the log: the estimate of that instant."""

    time: np.ndarray
    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    readings: dict[str, np.ndarray]  # as the estimator got them: unwrapped, and NaN where skipped
    diagnostics: dict[str, np.ndarray]  # whatever else the estimator reports

    @property
    def covariance(self) -> np.ndarray | None:
        """Of kalman and ekf, on request."""
        return self.diagnostics.get("covariance")

    @property
    def gyro_bias(self) -> np.ndarray | None:
        """Of imu."""
        return self.diagnostics.get("gyro_bias")


def replay(
    estimator: str | Estimator,
    model: ModelSource,
    time: ArrayLike,
    readings: Mapping[str, ArrayLike],
    actions: ArrayLike | None = None,
    sensors: Sensors | None = None,
    sensor_delay: float = 0.0,
    action_delay: float = 0.0,
    covariance: bool = False,
    keyframe: Keyframe = None,
    compiled: bool | None = None,
) -> Replay:
    """Estimate each row's state from the rows that are at least the sensors' delay older.

    `readings` holds (rows, size) arrays by sensor name, with NaN in rows that have no sample.
    `actions[k]` is the `ctrl` held from `time[k]`. `sensors` is a list or a profile, which
    describes the hardware to the estimator and adds no noise. As at a reset, the estimator is
    given a start: the first row by which every sensor has a sample. Earlier rows are NaN.
    A long log runs as compiled code, and `compiled` forces either form.
    """
    estimator = get_estimator(estimator)
    model = load_model(model)
    time = _checked_time(time)
    if covariance and not estimator.has_covariance:
        raise ValueError("Only the estimators kalman and ekf have a covariance.")
    profile = Profile(()) if sensors is None or sensors in ([], ()) else profile_of(sensors)
    sensor_delay = checks.number("sensor_delay", sensor_delay)
    checked_spacing(time)
    channels = _channels(model, readings, profile.sensors, sensor_delay, time)
    tables = {c.name: admitted(model, c, time, readings[c.name]) for c in channels}
    _check_gyros(model, channels, time, tables)
    sampled = {name: np.flatnonzero(np.isfinite(table[:, 0])) for name, table in tables.items()}
    first = int(np.searchsorted(time, max(time[rows[0]] for rows in sampled.values())))
    kept = _checked_time(time[first:]) - time[0]
    spacing = 1 / max(channel.sensor.rate_hz or 0 for channel in channels)
    ticks = LogTicks(
        kept, spacing, model.opt.timestep, estimator.needs_even_ticks, actions is not None
    )
    action_delay = checks.number("action_delay", action_delay) + profile.commands.mean_delay
    checks.delay("The sensor_delay", max(c.sensor.delays[1] for c in channels), kept[-1], "the log")
    checks.delay("The action_delay", action_delay, kept[-1], "the log")

    model.opt.timestep = ticks.clock.timestep
    dynamics = Dynamics(model, ticks.clock.substeps, keyframe=keyframe)
    setup = Setup.of_model(dynamics, channels, action_delay)
    setup = dataclasses.replace(setup, has_commands=actions is not None)
    check_sensors(estimator, setup)
    ctrl = ticks.mean_ctrl(_commands(estimator, setup, actions, len(time))[first:])
    streams = {name: (time[rows] - time[0], tables[name][rows]) for name, rows in sampled.items()}
    results = _run(estimator, setup, channels, streams, ticks, ctrl, covariance, compiled)
    qpos, qvel, act = setup.split(results.pop("state"))
    early = (kept - ticks.times[ticks.of_row])[:, None]
    qpos = Manifold.of_joints(model.jnt_type).plus(np, qpos, qvel * early)

    def padded(rows: Array) -> Array:
        return np.concatenate([np.full((first, *rows.shape[1:]), np.nan), rows])

    diagnostics = {name: padded(rows) for name, rows in results.items()}
    return Replay(time, padded(qpos), padded(qvel), padded(act), tables, diagnostics)


def _run(
    estimator: Estimator,
    setup: Setup,
    channels: tuple[Channel, ...],
    streams: Streams,
    ticks: LogTicks,
    ctrl: Array,
    covariance: bool,
    compiled: bool | None,
) -> dict[str, Array]:
    """The "state" and the diagnostics for each row."""
    from tqdm import tqdm  # which a robot need not have

    def report(setup: Setup, state: Any, estimate: Estimate) -> dict[str, Array]:
        found = {"state": setup.xp.concatenate(estimate, axis=1)}
        found |= estimator.diagnostics(setup, state)
        return found | ({"covariance": estimator.covariance(setup, state)} if covariance else {})

    log = estimator, setup, channels, streams, ticks, ctrl, report
    blocks: Iterable[dict[str, Array]] = _tick_by_tick(*log)
    if len(ticks.times) > NUMPY_TICKS if compiled is None else compiled:
        from holdstep.estimators.compiled_replay import CompiledReplay

        try:
            blocks = CompiledReplay(*log)
        except Exception as error:  # a user's estimator may raise anything at a traced array
            if compiled:
                raise ValueError(f"This replay cannot be compiled: {error}") from error
    answered = np.searchsorted(ticks.of_row, np.arange(len(ticks.times) + 1))
    results: dict[str, Array] = {}
    done = 0
    with tqdm(
        None, "replay", len(ticks.times), False, unit=" ticks", unit_scale=True, disable=None
    ) as bar:
        for found in blocks:
            count = len(found["state"]) if found else 1
            rows = slice(answered[done], answered[done + count])
            for name, values in found.items():
                if name not in results:
                    results[name] = np.empty((len(ticks.of_row), *values.shape[1:]))
                results[name][rows] = values[ticks.of_row[rows] - done]
            done += count
            bar.update(count)
    return results


def _tick_by_tick(
    estimator: Estimator,
    setup: Setup,
    channels: tuple[Channel, ...],
    streams: Streams,
    ticks: LogTicks,
    ctrl: Array,
    report: Callable[[Setup, Any, Estimate], dict[str, Array]],
) -> Iterator[dict[str, Array]]:
    """Each tick's `report`, or nothing where it answers no row."""
    starts = {name: (times[0], values[0]) for name, (times, values) in streams.items()}
    online = OnlineEstimator(estimator, setup, channels, starts, ticks.times[0])
    due = {name: ticks.samples_by(times) for name, (times, _) in streams.items()}
    answers = np.bincount(ticks.of_row, minlength=len(ticks.times))
    for k, now in enumerate(ticks.times):
        if k:
            for name, (times, values) in streams.items():
                for i in range(due[name][k - 1], due[name][k]):
                    online.add(name, (times[i], values[i]))
            online.tick(now, ticks.known_at[k], ctrl[k - 1 : k])
        yield report(online.setup, online.state, online.estimate) if answers[k] else {}


def admitted(model: mujoco.MjModel, channel: Channel, time: Array, readings: ArrayLike) -> Array:
    """A sensor's table as its `Intake` lets it through, with NaN in rows that have no sample."""
    raw = _table(f"readings[{channel.name!r}]", readings, len(time), channel.space.size)
    table = np.full(raw.shape, np.nan)
    intake = Intake(model, channel)
    rows = np.flatnonzero(np.isfinite(raw).all(axis=1))
    if past := intake.admit_all(time[rows], raw[rows]):
        table[rows] = raw[rows]
        rows = rows[:0]
    for row in rows.tolist():
        try:
            past, value = intake.admit(past, time[row], raw[row])
        except ValueError as error:
            raise ValueError(f"Row {row}, at time {time[row]:.12g}: {error}") from None
        if value is not None:
            table[row] = value
    if past is None:
        raise ValueError(f"readings[{channel.name!r}] has no complete row.")
    intake.check_unit(past)
    if past.skipped:
        warnings.warn(
            f"Skipped {past.skipped} impossible samples of {channel.name!r}. In the last, "
            f"{past.fault}.",
            stacklevel=3,
        )
    return table


def _check_gyros(
    model: mujoco.MjModel, channels: tuple[Channel, ...], time: Array, tables: dict[str, Array]
) -> None:
    forces = {c.target: tables[c.name] for c in channels if c.kind == "accelerometer"}
    for channel in channels:
        if channel.kind == "gyro" and channel.target in forces and model.opt.gravity.any():
            check_gyro_unit(time, tables[channel.name], forces[channel.target], channel.name)


def _commands(estimator: Estimator, setup: Setup, actions: ArrayLike | None, rows: int) -> Array:
    model = setup.model
    if actions is None:
        if model.nu and estimator.needs_commands:
            raise ValueError(
                f"{type(estimator).__name__} predicts with the commands, and the log has none. "
                f"Give actions of shape ({rows}, {model.nu}), or name their columns, as in "
                "--columns ctrl=a,b."
            )
        return np.tile(setup.neutral, (rows, 1))
    ctrl = _table("actions", actions, rows, model.nu, gaps=False)
    check_commands(model, ctrl)
    return ctrl


def check_commands(model: mujoco.MjModel, ctrl: Array) -> None:
    low, high = ctrl_bounds(model)
    beyond = (ctrl < low - 2 * (high - low)) | (ctrl > high + 2 * (high - low))
    if (often := beyond.mean(axis=0) > 0.25).any():
        k = often.argmax()
        actuator = int(actuator_of_ctrl(model)[k])
        raise ValueError(
            f"The command of actuator {model.actuator(actuator).name or actuator!r} reaches "
            f"{ctrl[abs(ctrl[:, k]).argmax(), k]:.6g}, and is often far outside of its ctrlrange, "
            f"{low[k]:g} to {high[k]:g}. Give the commands as ctrl, or a file's unit as in "
            "--units ctrl=deg."
        )


def checked_spacing(time: Array) -> float:
    spacing = float(np.median(np.diff(np.unique(time)))) if np.ptp(time) else 0.0
    if not SPACING[0] <= spacing < SPACING[1]:
        raise ValueError(
            f"The rows are {spacing:g} s apart, outside the limits of {SPACING[0]:g} to "
            f"{SPACING[1]:g} s. Time must be in seconds. In a file, a heading such as 'time (ms)' "
            "gives another unit, and so does --units time=ms."
        )
    return spacing


def _channels(
    model: mujoco.MjModel,
    readings: Mapping[str, ArrayLike],
    sensors: Sequence[Sensor],
    delay: float,
    time: Array,
) -> tuple[Channel, ...]:
    if not isinstance(readings, Mapping) or not readings:
        raise ValueError("readings must be a dict of arrays by sensor name, such as {'qpos': q}.")
    described = {str(sensor.name): sensor for sensor in sensors}
    for name in described:
        checks.choose("reading for the sensor", name, readings)
    channels = []
    for name in readings:
        checks.choose(
            "reading", name, dict.fromkeys([*described, "qpos", "qvel", *named_sensors(model)])
        )
        channel = bind(model, described.get(name, Sensor(name)).degraded(delay))
        # The log's own times stand for the sensor's timing.
        table = _table(f"readings[{name!r}]", readings[name], len(time), channel.space.size)
        sampled = np.unique(time[np.isfinite(table).all(axis=1)])
        spacing = float(np.median(np.diff(sampled if len(sampled) > 1 else np.unique(time))))
        changes: dict[str, Any] = {
            "rate_hz": 1 / spacing,
            "delay": channel.sensor.delays[1],
            "jitter": 0,
        }
        if channel.kind in ("gyro", "accelerometer") and channel.sensor.bandwidth_hz is None:
            # A real one filters before it samples, which makes it about one sample late.
            changes["bandwidth_hz"] = 1 / (2 * math.pi * spacing)
        if channel.kind == "gyro" and not np.any(channel.sensor.scale_error):
            changes["scale_error"] = GYRO_SCALE_ERROR
        channels.append(
            dataclasses.replace(channel, sensor=dataclasses.replace(channel.sensor, **changes))
        )
    return tuple(channels)


def _checked_time(given: ArrayLike) -> np.ndarray:
    time = np.asarray(given, float)
    if time.ndim != 1 or not np.isfinite(time).all() or len(np.unique(time)) < 2:
        raise ValueError(
            "time must be finite seconds of shape (rows,), with two or more instants; it has "
            f"shape {time.shape}."
        )
    if (backwards := np.flatnonzero(np.diff(time) < 0)).size:
        k = backwards[0] + 1
        raise ValueError(
            f"time goes backwards at row {k}, from {time[k - 1]} to {time[k]}. Sort the rows, or "
            "split the log there."
        )
    return time


def _table(what: str, values: ArrayLike, rows: int, size: int, gaps: bool = True) -> np.ndarray:
    table = np.asarray(values, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.shape != (rows, size):
        raise ValueError(f"{what} has shape {np.shape(values)}, and must have ({rows}, {size}).")
    if (bad := np.isinf(table) if gaps else ~np.isfinite(table)).any():
        raise ValueError(
            f"{what} is {table[bad][0]} in row {bad.nonzero()[0][0]}, and must be finite."
        )
    return table
