"""What the benchmarks share: sections chosen on the command line, timing and tables."""

import argparse
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from holdstep.physics.pool import cores


def run_sections(
    doc: str | None, sections: Sequence[Callable[[argparse.Namespace], None]], **options: Any
) -> None:
    """Run the sections that the command line names, or all of them. `options` are its defaults."""
    parser = argparse.ArgumentParser(description=doc)
    named = {section.__name__: section for section in sections}
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(named))
    for name, default in options.items():
        many = isinstance(default, list)
        parser.add_argument(
            f"--{name}",
            default=default,
            type=type(next(iter(default), "") if many else default),
            nargs="+" if many else None,
        )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(named):
        parser.error(f"unknown section {unknown.pop()!r}; valid: {', '.join(named)}")
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("mujoco", "gymnasium", "numpy", "jax")
    )
    print(f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    for name in args.sections or named:
        print(f"\n## {name}: {named[name].__doc__}\n", flush=True)
        named[name](args)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def race(
    steppers: dict[str, Callable[[], float]], seconds: float, rounds: int = 5
) -> dict[str, float]:
    """Each stepper's median work per second. They take turns, so that drift hits all alike."""
    rates: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(rounds + 1):
        for name, step in steppers.items():
            began = time.perf_counter()
            work = 0.0
            while (elapsed := time.perf_counter() - began) < seconds / rounds or not work:
                work += step()
            rates[name].append(work / elapsed)
    return {name: float(np.median(rate[1:])) for name, rate in rates.items()}


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def thousands(rate: float) -> str:
    return f"{rate / 1000:.3g}k" if rate < 999_500 else f"{rate / 1e6:.3g}M"


def rounded(value: float) -> str:
    return f"{value:.{int(abs(value) < 100)}f}"


def with_interval(mean: float, interval: tuple[float, float]) -> str:
    digits = int(abs(mean) < 100)
    return f"{mean:.{digits}f} ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})"


def in_processes(function: Callable[..., Any], cases: Sequence[Sequence[Any]]) -> Iterator[Any]:
    """`function(*case)` for each, in order. A fresh process on each core shares the work."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # so that they can share a GPU
    with ProcessPoolExecutor(cores(), max_tasks_per_child=1) as pool:
        yield from pool.map(function, *zip(*cases, strict=True))
