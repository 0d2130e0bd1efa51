"""The command line's grammar: each command's options, and env keywords among them."""

import argparse
import ast
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import holdstep
from holdstep.loop.config import COMMON_KEYWORDS
from holdstep.train.settings import ALGORITHMS

_KEYWORD_HELP = (
    "Any keyword of gym.make is an option too, with a Python or JSON value: "
    + ", ".join(
        f"--{name.replace('_', '-')}"
        for name in COMMON_KEYWORDS
        if not name.startswith(("render", "camera"))
    )
    + ", and the task's own, such as --model robot.xml. Times are in seconds."
)
_POLICY_HELP = "a run folder, an export, an SB3 .zip, an .onnx file, lqr, ilqr or mppi"


def parse(words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """A command's own arguments, and the words of the env's keywords, which may stand anywhere."""
    parser, own_options = _parser()
    own = list[str]()
    rest = list[str]()
    options = own_options.get(words[0]) if words else None
    room = 0
    for word in words:
        if options is not None and word.startswith("--"):
            name, equals, _ = word.partition("=")
            room = 0 if name in options else 1 if equals else 2
            (rest if room else own).append(word)
        elif room == 2 or (room and isinstance(read_value(word), int | float)):
            rest.append(word)  # a keyword takes one word, and then any further numbers
            room = 1
        else:
            own.append(word)
            room = 0
    return parser.parse_args(own), rest


def read_value(text: str) -> Any:
    for read in (json.loads, ast.literal_eval, float):
        with contextlib.suppress(ValueError, SyntaxError):
            return read(text)
    return text


def read_keywords(words: list[str]) -> dict[str, Any]:
    """`--some-name value` as some_name=value. Several values are a list, and none is True."""
    given: dict[str, list[Any]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = given[name.replace("-", "_")] = [read_value(value)] if equals else []
        else:
            values.append(read_value(word))
    for name in given.keys() & {"env", "policy", "out", "settings", "task", "id", "frame_stack"}:
        raise ValueError(f"--{name} is no option of this command. See its --help.")
    return {
        name: values[0] if len(values) == 1 else values or True for name, values in given.items()
    }


def read_pairs(words: Sequence[str], option: str) -> dict[str, str]:
    if bad := [word for word in words if "=" not in word]:
        raise ValueError(f"{option} takes NAME=VALUE, not {bad[0]!r}.")
    return dict(word.split("=", 1) for word in words)


def read_lists(words: Sequence[str], option: str) -> dict[str, list[str]]:
    return {name: text.split(",") for name, text in read_pairs(words, option).items()}


def _parser() -> tuple[argparse.ArgumentParser, dict[str, set[str]]]:
    """The parser, and the own options of each command that takes env keywords too."""
    parser = argparse.ArgumentParser(
        prog="holdstep", description="Train on what the robot will actually see."
    )
    parser.add_argument("--version", action="version", version=holdstep.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    own_options: dict[str, set[str]] = {}

    def command(name: str, summary: str, keywords: bool = True, policy: str = "") -> Any:
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=_KEYWORD_HELP if keywords else None,
            allow_abbrev=False,
        )
        sub.set_defaults(command=name)
        names = {"--help"}
        if keywords:
            own_options[name] = names

        def option(flag: str, **details: Any) -> None:
            names.add(flag)
            sub.add_argument(flag, **details)

        if policy:
            option("policy", help=policy)
            option(
                "--env",
                metavar="ID",
                help="an id or a module:factory, unless the policy's folder names it",
            )
            option(
                "--normalizer",
                metavar="FILE",
                help="the VecNormalize file of an SB3 model, or false",
            )
            option(
                "--rescale-actions", action="store_true", help="it was trained behind RescaleAction"
            )
            option(
                "--inference-time",
                type=float,
                metavar="SECONDS",
                help="what the policy takes for an action or a chunk",
            )
        return option

    def scoring(option: Any, episodes: int) -> None:
        option("--episodes", type=int, default=episodes, help=f"default {episodes}")
        option("--seed", type=int, default=0, help="episode k is seeded with this plus k")
        option("--frame-stack", type=int, metavar="K", help="it was trained behind VecFrameStack")
        option("--json", action="store_true", help="print JSON")

    command("list", "list the envs", keywords=False)
    command("describe", "show an env's rates, actions, sensors and observation")("id")

    def keyframe(option: Any) -> None:
        option("--keyframe", type=read_value, metavar="NAME", help="of the nominal state, or false")

    option = command("check", "step a model on each backend, and compare", keywords=False)
    option("model")
    keyframe(option)

    option = command("train", "train a policy into a run folder")
    option("id", nargs="?", help="such as CartPole, or module:lab/Task-v0 for your own")
    option("--env", metavar="ID", help="the same, as the other commands take it")
    option("--out", required=True, metavar="RUN", help="a new folder")
    option("--algo", choices=ALGORITHMS, help="default ppo")
    option("--steps", type=read_value, help="env steps in all; the default depends on the task")
    option("--seed", type=int, help="default 0")
    option("--resume", action="store_true", help="go on from the run's last checkpoint")
    option(
        "--until",
        type=float,
        metavar="RETURN",
        help="stop at this mean return of training episodes",
    )
    option(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="hyperparameters, such as num_envs=64",
    )
    option("--checkpoint-seconds", type=float, default=30.0, metavar="S", help="default 30")
    option(
        "--hosts",
        nargs=3,
        metavar=("ADDRESS:PORT", "COUNT", "INDEX"),
        help="join a multi-host ppo-jax run",
    )

    option = command("evaluate", "score a policy", policy=_POLICY_HELP)
    scoring(option, 64)
    option("--video", metavar="FILE", help="film the first episode, as .mp4")

    option = command(
        "audit", "find where a policy breaks, and which estimator saves it", policy=_POLICY_HELP
    )
    scoring(option, 32)
    option("--estimators", nargs="+", metavar="NAME", help="default: those that suit the sensors")
    option("--delays", nargs="+", type=float, metavar="SECONDS", help="default: 0 to 16 ticks")
    option(
        "--noises",
        nargs="+",
        type=float,
        metavar="STD",
        help="default: 0.001, or 0 for described sensors",
    )
    option(
        "--sweep",
        default="sensor_delay",
        metavar="DELAY",
        help="or action_delay, inference_time, untold_delay or overstated_delay",
    )
    option(
        "--exact-model", action="store_true", help="robots that are just as the estimator is told"
    )
    option("--out", metavar="DIR", help="where to write the picture, HTML, CSV and JSON")

    option = command("compare", "score runs, in groups that differ only by their seeds")
    option("runs", nargs="+", metavar="RUN")
    option("--episodes", type=int, default=64, help="default 64")
    option("--seed", type=int, default=0, help="episode k is seeded with this plus k")
    option("--out", metavar="DIR", help="where to write compare.png and compare.csv")

    def logs(option: Any) -> None:
        option("logs", nargs="+", metavar="LOG", help="CSV, Parquet, a bag or MCAP, or a folder")
        option("--model", required=True, metavar="MODEL.xml")
        for flag, form, meaning in (
            ("--columns", "NAME=A,B", "the headings, file or topic of time, ctrl or a sensor"),
            ("--units", "NAME=UNIT", "such as qpos=deg, or qpos=-100..100 for a joint's range"),
        ):
            option(flag, nargs="+", action="extend", default=[], metavar=form, help=meaning)
        keyframe(option)

    option = command("identify", "find a robot's figures and delays from its logs", keywords=False)
    logs(option)
    option("--out", required=True, metavar="DIR", help="a new folder")
    option("--masses", action="store_true", help="fit the bodies' masses, and hold the gains")
    option("--payload", metavar="BODY", help="fit a mass that this body carries")
    option("--backend", default="auto", choices=("auto", "cpu", "simd"))

    option = command("replay", "run an estimator over a log", keywords=False)
    logs(option)
    option("--episode", type=int, metavar="K", help="of several in a data set, from 0")
    option("--estimator", help="default: the profile's, or else ekf")
    option("--sensors", metavar="PROFILE.toml", help="describes the hardware to the estimator")
    option(
        "--sensor-delay", type=float, default=0.0, metavar="SECONDS", help="use only rows this old"
    )
    option(
        "--sensor-noise",
        type=float,
        default=0.0,
        metavar="STD",
        help="the readings' noise; none is added",
    )
    option("--action-delay", type=float, default=0.0, metavar="SECONDS")
    option("--out", type=Path, metavar="DIR", help="where to write replay.csv and replay.png")

    option = command(
        "export",
        "write a policy as ONNX, with its estimator's setup",
        policy="a run folder, an export, an SB3 .zip or an .onnx file",
    )
    option("--out", required=True, metavar="DIR", help="a new folder")
    return parser, own_options
