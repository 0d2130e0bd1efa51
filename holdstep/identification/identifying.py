"""`identify`: a robot's figures, delays and sensors from its logs."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import mujoco
import numpy as np
from tqdm import tqdm

from holdstep import checks
from holdstep.identification.figures import UNLIMITED, Figures
from holdstep.identification.findings import Finding, HeldOut, Identification, StreamFinding
from holdstep.identification.fitted_model import with_figures
from holdstep.identification.fitted_profile import Z, profile_of_findings, transport
from holdstep.identification.fitting import Fit, fit
from holdstep.identification.notes import notes_on
from holdstep.identification.record import Record
from holdstep.identification.rig import Rig
from holdstep.identification.rollouts import Rollouts
from holdstep.identification.scoring import Score, borne_out
from holdstep.identification.sensors import Traits, traits_of
from holdstep.identification.statistics import timing_of
from holdstep.identification.stretches import HELD_OUT, Stretches, cut, steps_in_a_stretch
from holdstep.identification.verdicts import Verdict
from holdstep.identification.wiring import check_servos_are_followed
from holdstep.logs.files import Paths, read_logs
from holdstep.logs.streams import Request
from holdstep.physics.backends import suits_simd
from holdstep.physics.keyframes import Keyframe
from holdstep.physics.manifold import SLIDE
from holdstep.physics.model import load_model, quiet_console, read_spec
from holdstep.storage.files import new_folder

SIMD_WORK = 200_000  # physics steps in one Jacobian, from which compiling pays
Names = Mapping[str, str | Sequence[str]]


def identify(
    logs: Paths,
    model: str | os.PathLike[str] | mujoco.MjSpec,
    out: str | os.PathLike[str] | None = None,
    *,
    masses: bool = False,
    payload: str | None = None,
    columns: Names | None = None,
    units: Names | None = None,
    keyframe: Keyframe = None,
    backend: str = "auto",
    on_mapping: Callable[[list[list[str]]], object] | None = None,
) -> Identification:
    """Fit `model` to the logs of a fixed-base robot, or of one that hangs in the air.

    `logs` are files or folders. `out` is a new folder for model.xml, profile.toml and the report.
    `masses` fits the bodies' masses in place of the gains, and `payload` a mass on the body of
    that name. `columns` and `units` are by "time", "ctrl" or a sensor's name, for logs that need
    them. `on_mapping` is told where each entry was read, before the fit begins.
    """
    checks.choose("backend", backend, ["auto", "cpu", "simd"])
    if not isinstance(model, str | os.PathLike | mujoco.MjSpec):
        raise ValueError("identify writes the model back, so give it as a file or as an MjSpec.")
    spec = model.copy() if isinstance(model, mujoco.MjSpec) else read_spec(model)
    own = load_model(spec)
    if not own.nu:
        raise ValueError("The model has no actuator, so no command can explain its motion.")
    with (
        contextlib.nullcontext() if out is None else new_folder(Path(out), "Choose another --out.")
    ):
        read = read_logs(logs, Request(own, (), _lists(columns), _lists(units), takes_all=True))
        mapping = read[0].mapping(own)
        if on_mapping:
            on_mapping(mapping)
        record = Record(read, own)
        rig = Rig(spec, own, record, keyframe)
        stretches = cut(record, rig)
        check_servos_are_followed(record, rig)
        rig.leave_out_idle_contacts(stretches.guess[:, : rig.model.nq])
        figures = Figures(rig, stretches, masses, payload)
        result = _identified(spec, record, figures, stretches, backend, mapping)
        if out is not None:
            from holdstep.identification.report import write_folder

            write_folder(result, Path(out))
    return result


def _lists(given: Names | None) -> dict[str, list[str]]:
    return {k: v.split(",") if isinstance(v, str) else list(v) for k, v in (given or {}).items()}


def _identified(
    spec: mujoco.MjSpec,
    record: Record,
    figures: Figures,
    stretches: Stretches,
    backend: str,
    mapping: list[list[str]],
) -> Identification:
    rig = figures.rig
    if len(figures.still) == len(rig.measured):
        raise ValueError(
            "No joint moves in the logs by much more than its noise. Record each through a third "
            "of its range or more, with slow sweeps and quick steps."
        )
    steps = steps_in_a_stretch(rig)
    if backend == "auto":
        pays = len(stretches.begin) * steps * len(figures.all) > SIMD_WORK
        backend = "simd" if pays and suits_simd(figures.able_model()) else "cpu"
    held = np.arange(len(stretches.begin)) % HELD_OUT == 1
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(
            tqdm(None, "identify", leave=False, unit=" stretches", unit_scale=True, disable=None)
        )
        stack.enter_context(quiet_console())  # some trial figures are bound to diverge
        rollouts, exact = (Rollouts(record, figures, name, bar.update) for name in (backend, "cpu"))
        for each in (rollouts, exact):
            stack.callback(each.engine.close)
        found, problem = fit(rollouts, stretches.only(~held))
        traits = traits_of(problem, found.x, found.spread, exact)
        found, before, after = borne_out(rollouts, stretches.only(held), found)
    findings = list(_findings(figures, found))
    profile = profile_of_findings(record, figures, found, findings[0], traits)
    latency, jitter = transport(rig.encoders[0].series, record)
    findings[0] = _later(findings[0], latency + jitter / 2)
    errors = list(_held_out(before, after))
    seconds = steps * rig.model.opt.timestep
    return Identification(
        with_figures(spec, figures, found.x),
        profile,
        findings,
        list(_streams(record, traits)),
        errors,
        list(notes_on(figures, found, findings[0], traits, errors)),
        mapping,
        [Path(name).name for name in record.names],
        (float((~held).sum() * seconds), float(held.sum() * seconds)),
    )


def _findings(figures: Figures, fit: Fit) -> Iterator[Finding]:
    ends = np.clip(fit.centre + Z * np.outer([-1, 1], fit.spread), figures.low, figures.high)
    low, value, high = figures.values(
        np.array([np.minimum(ends[0], fit.x), fit.x, np.maximum(ends[1], fit.x)])
    )
    for k, figure in enumerate(figures.all):
        fitted = figure.nominal if fit.x[k] == figures.nominal[k] else value[k]
        numbers = np.array([figure.nominal, fitted, low[k], high[k]])
        if figure.kind == "force_limit":
            numbers[numbers > 0.99 * UNLIMITED] = math.inf
        is_idle = figure.kind == "creep" and fit.verdicts[k] != Verdict.FITTED
        if not is_idle and figure.kind not in ("sensor_delay", "stamp_jitter"):  # of the streams
            names = figure.kind, figure.owner, figure.unit
            yield Finding._make([*names, *numbers.tolist(), str(Verdict(fit.verdicts[k]))])


def _later(delay: Finding, seconds: float) -> Finding:
    return delay._replace(
        value=delay.value + seconds, low=delay.low + seconds, high=delay.high + seconds
    )


def _streams(record: Record, traits: list[Traits]) -> Iterator[StreamFinding]:
    timing = timing_of(record.sent)
    yield StreamFinding("ctrl", 1 / timing.period, timing.jitter, timing.dropout)
    for series, noise, bias, lag, spread, _ in traits:
        timing = series.timing
        yield StreamFinding(
            series.channel.name,
            1 / timing.period,
            math.hypot(timing.jitter, transport(series, record)[1]),
            timing.dropout,
            lag,
            None if lag is None else (lag - Z * spread, lag + Z * spread),
            tuple(noise.tolist()),
            tuple(series.resolution.tolist()),
            () if bias is None else tuple(bias.tolist()),
        )


def _held_out(before: Score, after: Score) -> Iterator[HeldOut]:
    """The curves lay the stretches end to end, with a NaN between them."""
    problem = after.problem
    rollouts = problem.rollouts
    rig = rollouts.rig
    times = np.hstack([s.time.repeat(s.values.shape[2], axis=1) for s in problem.stretches.samples])
    times += rollouts.steps * rollouts.timestep * np.arange(len(times))[:, None]
    logged = problem.logged
    curves = np.array([times, logged, logged + before.gaps, logged + after.gaps])
    for joint in rig.measured:
        own = np.pad(
            curves[..., problem.joints == joint], ((0, 0), (0, 0), (0, 1)), constant_values=np.nan
        )
        unit = "m" if rig.model.jnt_type[joint] == SLIDE else "rad"
        errors = float(before.errors[joint]), float(after.errors[joint])
        yield HeldOut(rig.names[joint], unit, *errors, own.reshape(4, -1))
