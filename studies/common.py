"""A study's configuration, figure and numbers, in the files beside it."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from matplotlib.figure import Figure

_NUMBERS = "## Numbers\n"


class Study:
    def __init__(self, script: str) -> None:
        self._script = Path(script)
        self._tables = []
        self.config = SimpleNamespace(
            **tomllib.loads(self._script.with_suffix(".toml").read_text())
        )
        self.figure = Figure(figsize=(9, 3.6), layout="constrained")

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        lines = [
            header,
            ["---"] * len(header),
            *([cell if isinstance(cell, str) else f"{cell:.3g}" for cell in row] for row in rows),
        ]
        self._tables.append(
            f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
        )
        print(self._tables[-1], flush=True)

    def write(self) -> None:
        for axes in self.figure.axes:
            axes.grid(alpha=0.3)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize="small")
        self.figure.savefig(self._script.with_suffix(".png"), dpi=90)
        page = self._script.with_suffix(".md")
        prose = page.read_text(encoding="utf-8").partition(_NUMBERS)[0]
        page.write_text("\n".join([prose + _NUMBERS, *self._tables]), encoding="utf-8")


def plain_mujoco(model: mujoco.MjModel, qpos: Any, qvel: Any, ctrl: Any, steps: int) -> np.ndarray:
    """`qpos` after a plain `mj_step` loop."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    data.ctrl = ctrl
    mujoco.mj_step(model, data, steps)
    return data.qpos.copy()
