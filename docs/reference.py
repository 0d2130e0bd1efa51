"""Writes docs/api.md from the docstrings: python docs/reference.py."""

import annotationlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import holdstep
from holdstep import estimators, parts, wrappers
from holdstep.envs.base import EnvBase
from holdstep.evaluation.audit_result import Audit
from holdstep.evaluation.report import Report
from holdstep.identification.findings import Identification
from holdstep.train.progress import Status
from holdstep.train.training import train

PAGE = Path(__file__).with_name("api.md")
# Its module imports RSL-RL, which is not installed with holdstep.
NEEDS_ANOTHER_LIBRARY = {"make_rsl_rl"}


def _parameters(thing: Any) -> str:
    """Without types, which an editor shows better."""
    signature = inspect.signature(thing, annotation_format=annotationlib.Format.STRING)
    bare = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
    ]
    return re.sub(r"<[^>]*>", "...", str(inspect.Signature(bare)))


def _entry(name: str, thing: Any, is_made_by_users: bool = True) -> Iterator[str]:
    parameters = _parameters(thing) if is_made_by_users else ""
    yield f"### `{name}{parameters}`\n\n{inspect.getdoc(thing)}\n"
    for key, member in vars(thing).items() if inspect.isclass(thing) else ():
        is_method = inspect.isfunction(member)
        if (is_method or isinstance(member, property)) and key[0] != "_" and member.__doc__:
            text = " ".join(member.__doc__.split())
            yield f"- `{key}{_parameters(member) if is_method else ''}`: {text}"
    yield ""


def _lines() -> Iterator[str]:
    yield "# API reference\n\n`python docs/reference.py` writes this from the docstrings.\n"
    for module in (holdstep, estimators, wrappers):
        yield f"## {module.__name__}\n"
        for name in sorted(set(module.__all__) - NEEDS_ANOTHER_LIBRARY, key=str.lower):
            if callable(thing := getattr(module, name)) and thing.__doc__:
                yield from _entry(name, thing, name not in ("Rng", "View"))
    yield "## holdstep.parts\n"
    for name, part in parts.PARTS.items():
        yield from _entry(name, part)
    yield "## holdstep.train.training\n"
    yield from _entry("train", train)
    yield "## What you are given\n"
    for kind in (Report, Audit, Identification, Status):
        yield from _entry(kind.__name__, kind, False)
    yield from _entry("env.unwrapped", EnvBase, False)


def reference() -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_lines()))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
