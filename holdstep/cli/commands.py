"""The `holdstep` command."""

import argparse
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import holdstep
from holdstep.cli.arguments import parse, read_keywords, read_pairs, read_value
from holdstep.envs.registration import holdstep_ids, load_task, registered_keywords
from holdstep.envs.session import Session
from holdstep.estimators.predictor import Predictor
from holdstep.estimators.registry import get_estimator
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.describe import describe, hardware, table
from holdstep.physics.model_check import check_model
from holdstep.signals.profile import Profile, profile_of
from holdstep.storage.files import to_json
from holdstep.storage.runs import read_manifest
from holdstep.storage.setups import EnvSetup, decode_keywords


def main(argv: Sequence[str] | None = None) -> int:
    args, rest = parse(sys.argv[1:] if argv is None else argv)
    if "" not in sys.path:  # a user's "module:name" is most often in the working folder
        sys.path.append("")
    try:
        _COMMANDS[args.command](args, decode_keywords(read_keywords(rest)))
    except (ValueError, OSError, gym.error.Error) as error:
        print(f"holdstep: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _list(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    modules = {
        name: inspect.getmodule(load_task(registered_keywords(name)["task"]))
        for name in holdstep_ids()
    }
    print(
        table(
            [
                [name, str(inspect.getdoc(module)).splitlines()[0]]
                for name, module in modules.items()
            ]
        )
    )


def _describe(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    print(describe(Session(EnvSetup(args.id, keywords).config(), 1).tick))


def _check(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    print(check_model(args.model))


def _train(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    from holdstep.train.training import train

    if args.hosts:
        import jax

        jax.distributed.initialize(args.hosts[0], int(args.hosts[1]), int(args.hosts[2]))
    settings = {name: read_value(value) for name, value in read_pairs(args.set, "--set").items()}
    if "num_envs" in keywords:
        settings["num_envs"] = keywords.pop("num_envs")
    run = train(
        args.id,
        args.out,
        args.algo,
        args.steps,
        args.seed,
        args.resume,
        settings,
        args.until,
        args.checkpoint_seconds,
        **keywords,
    )
    print(f"The run is in {run.folder}.")


def _evaluate(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    report = holdstep.evaluate(
        args.policy,
        args.env,
        args.episodes,
        args.seed,
        video=args.video,
        normalizer=args.normalizer,
        **keywords,
    )
    print(to_json(report.to_dict()).rstrip() if args.json else report)


def _audit(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    estimators = args.estimators and [
        decode_keywords({"estimator": read_value(name)})["estimator"] for name in args.estimators
    ]
    result = holdstep.audit(
        args.policy,
        args.env,
        estimators,
        args.delays,
        args.noises,
        args.episodes,
        args.seed,
        args.out,
        args.normalizer,
        **keywords,
    )
    print(to_json(result.to_dict()).rstrip() if args.json else result)
    if args.out and not args.json:
        print(f"The picture and the reports are in {args.out}: audit.png, .html, .csv and .json.")


def _replay(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    from holdstep.estimators.replaying import replay
    from holdstep.logs.csv_log import read_log
    from holdstep.logs.replay_files import write_replay
    from holdstep.physics.model import load_model

    given = decode_keywords(
        {"sensors": read_value(args.sensors or "null"), "estimator": read_value(args.estimator)}
    )
    model, estimator = load_model(args.model), get_estimator(given["estimator"])
    if given["sensors"] in ("ideal", "realistic"):
        raise ValueError("A log has no task, so give --sensors as a TOML profile.")
    profile = Profile(()) if given["sensors"] is None else profile_of(given["sensors"])
    columns = {
        name: value.split(",") for name, value in read_pairs(args.columns, "--columns").items()
    }
    log = read_log(args.log, model, profile.sensors, columns)
    if log.actions is None and model.nu and isinstance(estimator, Predictor):
        raise ValueError(
            f"{args.log} has no columns for the commands. Name them, as in --columns ctrl=a,b."
        )
    sensors = [
        s.degraded(noise=args.sensor_noise)
        for s in profile.sensors or map(holdstep.Sensor, log.readings)
    ]
    hardware = Profile(tuple(sensors), profile.commands)
    result = replay(
        estimator,
        model,
        log.time,
        log.readings,
        log.actions,
        hardware,
        args.sensor_delay,
        args.action_delay,
    )
    logged = (
        log.readings["qpos"]
        if "qpos" in log.readings and log.readings["qpos"].shape == result.qpos.shape
        else None
    )
    print(f"{len(log.time)} rows over {log.time[-1] - log.time[0]:.6g} s")
    print(table([[name, ", ".join(headings)] for name, headings in log.columns.items()]))
    if logged is not None:
        errors = np.sqrt(np.nanmean((result.qpos - logged) ** 2, axis=0))
        print(f"estimate minus logged qpos, RMS: {' '.join(f'{e:.4g}' for e in errors)}")
    if args.out:
        write_replay(result, model, logged, args.out)
    print(
        f"The estimates and the plot are in {args.out}."
        if args.out
        else "Give --out DIR for the estimates and a plot."
    )


def _export(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    from holdstep.exporting.exports import export

    folder = export(args.policy, args.out, args.env, args.normalizer, **keywords)
    manifest, setup = read_manifest(folder / "export.json", "an export")
    print(hardware(Blueprint(setup.config())))
    names = [
        manifest["env"]["id"],
        manifest["env"]["keywords"]["estimator"]["name"],
        *setup.keywords.values(),
    ]
    if modules := {
        name.partition(":")[0]
        for name in names
        if isinstance(name, str) and re.fullmatch(r"[\w.]+:[\w./-]+", name)
    }:
        print(f"Copy these modules of yours to the robot too: {', '.join(sorted(modules))}.")
    print(f"The export is in {folder}. Run it with holdstep.Runtime({os.fspath(folder)!r}).")


_COMMANDS = {
    run.__name__[1:]: run
    for run in (_list, _describe, _check, _train, _evaluate, _audit, _replay, _export)
}
