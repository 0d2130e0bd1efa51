"""An audit as CSV, JSON, a picture and one self-contained page."""

import base64
import os
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from holdstep.evaluation.audit_result import KEEP, Audit, milliseconds
from holdstep.storage.files import to_csv, to_json, write_atomically, write_figure

_MARKERS = "os^DvP*X"


def write_audit(audit: Audit, out: str | os.PathLike[str]) -> None:
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    rows: list[list[object]] = [
        [
            "policy",
            "estimator",
            "delay",
            "noise",
            "mean",
            "mean_low",
            "mean_high",
            "kept",
            "kept_low",
            "kept_high",
            "success_rate",
            "divergences",
        ]
    ]
    for name, delay, noise, report in audit.cells:
        kept = [audit.kept(report), *audit.kept_interval(report)]
        rows.append(
            [
                audit.policy,
                name,
                delay,
                noise,
                report.mean,
                *report.interval,
                *kept,
                report.success_rate,
                report.divergences,
            ]
        )
    write_atomically(folder / "audit.csv", to_csv(rows))
    write_atomically(folder / "audit.json", to_json(audit.to_dict()))
    write_figure(folder / "audit.png", draw(audit))
    picture = base64.b64encode((folder / "audit.png").read_bytes()).decode()
    template = jinja2.Template(
        Path(__file__).with_name("audit.html").read_text(encoding="utf-8"), autoescape=True
    )
    write_atomically(
        folder / "audit.html",
        template.render(audit=audit, picture=picture, milliseconds=milliseconds, keep=KEEP),
    )


def draw(audit: Audit) -> Figure:
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    grid, effects = figure.subplots(1, 2, width_ratios=(5, 2))
    places = np.arange(len(audit.delays))
    several = len({noise for _, noise in audit.rows}) > 1
    for k, ((name, noise), cells) in enumerate(audit.rows.items()):
        label = f"{name}{f', noise {noise:g}' * several}: {audit.margin_text((name, noise))}"
        if audit.exact_model:
            label += f" ({audit.exact_model.margin_text((name, noise))})"
        beside = places + 0.04 * (k - (len(audit.rows) - 1) / 2)  # equal curves stay visible
        kept = [100 * audit.kept(cell.report) for cell in cells]
        (line,) = grid.plot(beside, kept, marker=_MARKERS[k % len(_MARKERS)], label=label)
        low, high = 100 * np.array([audit.kept_interval(cell.report) for cell in cells]).T
        grid.fill_between(beside, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    grid.axhline(100 * KEEP, color="grey", linestyle=":")
    grid.set_xticks(places, [f"{1000 * delay:g}" for delay in audit.delays])
    grid.set(xlabel=f"{audit.axis} (ms)", ylabel="% of the exact-state return")
    grid.set_ylim(bottom=min(0, grid.get_ylim()[0]))
    grid.set_title(f"{audit.policy} on {audit.env}", parse_math=False, fontsize="medium")
    title = "delay margin" + " (with the exact model)" * bool(audit.exact_model)
    legend = figure.legend(title=title, loc="outside lower center", ncols=3, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    effects.barh(
        list(audit.costs)[::-1], [100 * cost for cost in audit.costs.values()][::-1], color="grey"
    )
    effects.set_xlabel("% lost to each effect alone")
    effects.set_title(
        f"{audit.effects_at[0]}, {milliseconds(audit.effects_at[1])}",
        parse_math=False,
        fontsize="medium",
    )
    for axes in (grid, effects):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
