"""An identification's folder: the model, the profile, and the report as JSON, picture and page."""

import base64
from pathlib import Path

import jinja2
import tomli_w
from matplotlib.figure import Figure

from holdstep.identification.findings import Identification
from holdstep.storage.files import to_json, write_atomically, write_figure
from holdstep.storage.model_copies import copy_model

_MOST_PLOTS = 12
_SECONDS_SHOWN = 6
_PREAMBLE = "# From holdstep identify. The ranges are about the model.xml beside this file.\n"


def write_folder(result: Identification, folder: Path) -> None:
    copy_model(result.spec, folder)
    write_atomically(folder / "profile.toml", _PREAMBLE + tomli_w.dumps(result.profile.to_dict()))
    write_atomically(folder / "report.json", to_json(result.to_dict()))
    write_figure(folder / "report.png", draw(result))
    picture = base64.b64encode((folder / "report.png").read_bytes()).decode()
    page = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(page, autoescape=True)
    write_atomically(folder / "report.html", template.render(result=result, picture=picture))


def draw(result: Identification) -> Figure:
    """Of the joints with the largest errors: the log, and each model's gap to it."""
    worst = sorted(result.held_out, key=lambda row: -row.after)[:_MOST_PLOTS]
    rows = [row for row in result.held_out if any(row is other for other in worst)]
    figure = Figure(figsize=(10, 1 + 1.4 * len(rows)), layout="constrained")
    plots = figure.subplots(len(rows), 2, sharex=True, squeeze=False)
    for (motion, gaps), row in zip(plots, rows, strict=True):
        time, logged, before, after = row.curves[:, ~(row.curves[0] > _SECONDS_SHOWN)]
        motion.plot(time, logged, ".", color="black", markersize=2, label="logged")
        for curve, error, name, colour in (
            (before, row.before, "before", "C1"),
            (after, row.after, "after", "C0"),
        ):
            motion.plot(time, curve, color=colour, linewidth=1, label=name)
            gaps.plot(
                time,
                1000 * (curve - logged),
                color=colour,
                linewidth=1,
                label=f"{1000 * error:.3g}",
            )
        motion.set_ylabel(f"{row.joint}\n{row.unit}", parse_math=False)
        gaps.set_ylabel(f"m{row.unit}")
        gaps.legend(title="RMS", loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    plots[0, 0].legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    plots[0, 1].set_title("simulated minus logged", fontsize="medium")
    figure.supxlabel("held-out stretches, end to end (s)", fontsize="medium")
    return figure
