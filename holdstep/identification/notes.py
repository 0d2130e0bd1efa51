"""What the logs cannot tell, in words, and what to record."""

from collections.abc import Iterator

import numpy as np

from holdstep.identification.figures import LONGEST_DELAY, Figures
from holdstep.identification.findings import Finding, HeldOut
from holdstep.identification.fitting import Fit
from holdstep.identification.sensors import Traits
from holdstep.identification.verdicts import Verdict

_ADVICE = {
    "gain": "Record it lifting its load against gravity, or a known weight.",
    "damping": "Record it at several speeds.",
    "friction": "Record slow sweeps in both directions.",
    "armature": "Record quick reversals.",
    "force_limit": "Record large steps, which saturate it.",
    "encoder_offset": "Only gravity shows it, so record poses in which that loads the joint.",
    "servo_damping": "Only its sum with the joint's damping shows, so trust that sum alone.",
    "mass": "Neighbouring bodies' masses act alike. Weigh them.",
    "payload": "Record poses that hold it far out.",
}
_VAGUE_DELAY = 0.004  # the width of an interval
_POOR = 0.25  # of the motion: an error that the figures leave unexplained


def notes_on(
    figures: Figures, fit: Fit, delay: Finding, traits: list[Traits], held_out: list[HeldOut]
) -> Iterator[str]:
    rig = figures.rig
    yield from rig.notes
    yield from _on_delay(delay, traits)
    if figures.are("mass").any():
        yield "Masses and gains share a scale, so the gains are held as the model has them."
    else:
        yield "Masses and gains share a scale, so the masses are held as the model has them."
    if (figures.are("zero_error") & (fit.verdicts == Verdict.FITTED)).any():
        yield (
            "Each log starts at zero, so the encoders seem to be zeroed anew for each. The errors "
            "of those zeros are not in the model, and the profile has a range for them."
        )
    if still := [rig.names[joint] for joint in figures.still]:
        yield (
            f"These joints barely moved, and keep their figures: {', '.join(still)}. Record each "
            "through a third of its range or more, with slow sweeps and quick steps."
        )
    if unread := [name for j, name in enumerate(rig.names) if j not in rig.measured]:
        yield f"These joints have no encoder, and keep their figures: {', '.join(unread)}."
    vague = (fit.spread > figures.prior / 2) & (fit.verdicts != Verdict.STILL)
    for kind, advice in _ADVICE.items():
        if owners := [figures.all[k].owner for k in np.flatnonzero(vague & figures.are(kind))]:
            figure = kind.replace("_", " ")
            yield f"The logs tell little of the {figure} of {', '.join(owners)}. {advice}"
    undone = np.flatnonzero(fit.verdicts == Verdict.NO_BETTER)
    if owners := list(dict.fromkeys(figures.all[k].owner for k in undone)):
        yield f"The fit was no better on held-out data, and is undone, for: {', '.join(owners)}."
    moving = (row for row in held_out if row.joint not in still)
    if poor := [row.joint for row in moving if row.after > _POOR * np.nanstd(row.curves[1])]:
        yield (
            f"The model explains little of the motion of {', '.join(poor)}. Check the mapping, the "
            "signs and the units, and that nothing touched the robot."
        )


def _on_delay(delay: Finding, traits: list[Traits]) -> Iterator[str]:
    yield (
        "One clock cannot tell a command's delay from a sensor's. The profile counts it as the "
        "commands', which leaves the time from a command to its reading right."
    )
    if delay.high - delay.low > _VAGUE_DELAY:
        yield "The delay is hard to tell from a servo's own lag. Record small, sharp steps."
    if delay.high > 0.95 * LONGEST_DELAY:
        yield f"The delay is at the limit of {LONGEST_DELAY:g} s. Check that all is on one clock."
    if untold := [t.series.channel.name for t in traits if t.lag is None]:
        yield f"The logs do not tell the delay of {', '.join(untold)}. It is set to the encoders'."
