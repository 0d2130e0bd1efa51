"""`holdstep replay`."""

import argparse
from typing import Any

import mujoco
import numpy as np

from holdstep.cli.arguments import read_lists, read_value
from holdstep.estimators.base import Estimator, Setup
from holdstep.estimators.coverage import unused_sensors
from holdstep.estimators.replaying import Replay, replay
from holdstep.logs.files import read_log
from holdstep.logs.log import Log
from holdstep.loop.describe import table
from holdstep.loop.plain import as_estimator
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.model import load_model
from holdstep.signals.channel import bind
from holdstep.signals.profile import Profile, profile_of
from holdstep.signals.sensor import Sensor
from holdstep.storage.files import refuse_overwriting


def replay_command(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    from holdstep.logs.replay_files import FILES, write_replay

    if args.out:
        refuse_overwriting([args.out / name for name in FILES], args.logs)
    if args.sensors in ("ideal", "realistic"):
        raise ValueError("A log has no task, so give --sensors as a TOML profile.")
    model = load_model(args.model)
    profile = Profile(()) if args.sensors is None else profile_of(read_value(args.sensors))
    estimator = as_estimator(read_value(args.estimator or profile.estimator or "ekf"))
    columns = read_lists(args.columns, "--columns")
    units = read_lists(args.units, "--units")
    log = read_log(args.logs, model, profile.sensors, columns, units, args.episode)
    # Columns that were merely found are left out if they are of no use. Those asked for are not.
    unused = [] if profile.sensors else _unused(estimator, model, log)
    unused = [name for name in unused if name not in columns]
    sensors = [s.degraded(noise=args.sensor_noise) for s in log.sensors if s.name not in unused]
    result = replay(
        estimator,
        model,
        log.time,
        {name: values for name, values in log.readings.items() if name not in unused},
        log.actions,
        Profile(tuple(sensors), profile.commands),
        args.sensor_delay,
        args.action_delay,
        keyframe=args.keyframe,
    )
    print(f"{len(log.time)} rows over {log.time[-1] - log.time[0]:.6g} s")
    remarks = dict.fromkeys(unused, "(not used by this estimator)")
    print(table([[*row, remarks.get(row[0], "")] for row in log.mapping(model)]))
    logged = _logged_qpos(model, sensors, result)
    if (measured := np.isfinite(logged).any(axis=0)).any():
        errors = np.sqrt(np.nanmean((result.qpos - logged)[:, measured] ** 2, axis=0))
        print(f"estimate minus logged qpos, RMS: {' '.join(f'{e:.4g}' for e in errors)}")
    if args.out:
        write_replay(result, model, logged, args.out)
        print(f"The estimates and the plot are in {args.out}.")
    else:
        print("Give --out DIR for the estimates and a plot.")


def _unused(estimator: Estimator, model: mujoco.MjModel, log: Log) -> list[str]:
    setup = Setup.of_model(Dynamics(model), tuple(bind(model, sensor) for sensor in log.sensors))
    estimator.check(setup)
    return [channel.name for channel in unused_sensors(estimator, setup)]


def _logged_qpos(model: mujoco.MjModel, sensors: list[Sensor], result: Replay) -> np.ndarray:
    logged = np.full(result.qpos.shape, np.nan)
    for channel in (bind(model, sensor) for sensor in sensors):
        if channel.kind == "qpos":
            logged[:, channel.columns] = result.readings[channel.name]
    return logged
