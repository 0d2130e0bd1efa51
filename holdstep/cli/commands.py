"""The `holdstep` command."""

import argparse
import inspect
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

import holdstep
from holdstep.cli.arguments import parse, read_keywords, read_pairs, read_value
from holdstep.cli.replaying import replay_command
from holdstep.envs.registration import holdstep_ids, registered_keywords
from holdstep.envs.session import Session
from holdstep.estimators.registry import ESTIMATORS
from holdstep.loop.describe import describe, hardware, table
from holdstep.loop.plain import as_estimator
from holdstep.physics.model_check import check_model
from holdstep.storage.env_tables import modules_named
from holdstep.storage.files import to_json
from holdstep.storage.manifests import read_manifest
from holdstep.storage.setups import EnvSetup
from holdstep.tasks.base import load_task


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args, rest = parse(sys.argv[1:] if argv is None else argv)
    if "" not in sys.path:  # a user's "module:name" is most often in the working folder
        sys.path.append("")
    try:
        _COMMANDS[args.command](args, read_keywords(rest))
        sys.stdout.flush()
    except BrokenPipeError:  # as `| head` causes. Python would meet it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, gym.error.Error) as error:
        print(f"holdstep: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def run() -> int:
    """`main` as a program: a warning is one line, and a scheduler's SIGTERM acts as Ctrl-C."""
    warnings.formatwarning = lambda message, *_, **__: f"holdstep: warning: {message}\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return main()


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
    for line in check_model(args.model, args.keyframe):
        print(line, flush=True)


def _train(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    from holdstep.train.training import train

    if (args.id is None) == (args.env is None):
        raise ValueError("Name the env once, as in: holdstep train CartPole --out RUN")
    if args.hosts:
        import jax

        jax.distributed.initialize(args.hosts[0], int(args.hosts[1]), int(args.hosts[2]))
    settings = {name: read_value(value) for name, value in read_pairs(args.set, "--set").items()}
    if "num_envs" in keywords:
        settings["num_envs"] = keywords.pop("num_envs")
    run = train(
        args.id or args.env,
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
    if rows := run.progress():
        last = rows[-1]
        print(f"At {last['steps']:,} steps, training episodes returned {last['return']:.1f}.")
    print(f"The run is in {run.folder}.")


def _evaluate(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    report = holdstep.evaluate(
        args.policy,
        args.env,
        args.episodes,
        args.seed,
        video=args.video,
        **_trained_behind(args),
        **keywords,
    )
    print(to_json(report.to_dict()).rstrip() if args.json else report)


def _audit(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    estimators = args.estimators and [
        name if name in ESTIMATORS else as_estimator(read_value(name)) for name in args.estimators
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
        sweep=args.sweep,
        exact_model=args.exact_model,
        **_trained_behind(args),
        **keywords,
    )
    print(to_json(result.to_dict()).rstrip() if args.json else result)
    if args.out and not args.json:
        print(f"The picture and the reports are in {args.out}: audit.png, .html, .csv and .json.")


def _compare(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    print(holdstep.compare(args.runs, args.episodes, args.seed, args.out, **keywords))
    if args.out:
        print(f"The picture and the scores are in {args.out}: compare.png and .csv.")


def _export(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    folder = holdstep.export(args.policy, args.out, args.env, **_trained_behind(args), **keywords)
    manifest, setup = read_manifest(folder / "export.json", "an export")
    print(hardware(setup.blueprint()))
    print(f"The robot needs: {', '.join(manifest['requires'])}.")
    if modules := modules_named(manifest["env"]):
        print(f"Copy these modules of yours to the robot too: {', '.join(sorted(modules))}.")
    print(f"The export is in {folder}. Run it with holdstep.Runtime({os.fspath(folder)!r}).")


def _identify(args: argparse.Namespace, keywords: dict[str, Any]) -> None:
    result = holdstep.identify(
        args.logs,
        args.model,
        args.out,
        masses=args.masses,
        payload=args.payload,
        columns=read_pairs(args.columns, "--columns"),
        units=read_pairs(args.units, "--units"),
        keyframe=args.keyframe,
        backend=args.backend,
        on_mapping=lambda rows: print(table(rows), end="\n\n", flush=True),
    )
    print(result)
    model, profile = (Path(args.out, name) for name in ("model.xml", "profile.toml"))
    print(f"\nThe report is in {args.out}. Go on with: --model {model} --sensors {profile}")


def _trained_behind(args: argparse.Namespace) -> dict[str, Any]:
    names = "normalizer", "frame_stack", "rescale_actions", "inference_time"
    given = {name: value for name, value in vars(args).items() if name in names}
    if str(args.normalizer).lower() == "false":
        given["normalizer"] = False
    return given


_COMMANDS = {
    "list": _list,
    "describe": _describe,
    "check": _check,
    "train": _train,
    "evaluate": _evaluate,
    "audit": _audit,
    "compare": _compare,
    "identify": _identify,
    "replay": replay_command,
    "export": _export,
}
