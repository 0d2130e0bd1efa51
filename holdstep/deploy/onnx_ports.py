"""What each input and output of an ONNX policy is for, from its name and its shape."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

_OBSERVATIONS = {"obs", "observation", "observations", "actorobs", "policyobs"}
_ACTIONS = {"action", "actions", "continuousactions", "deterministicaction", "actionmean"}
_TICK_COUNTS = {"timestep", "step", "tick", "stepcount"}
_AFFIXES = {"in", "input", "out", "output", "next", "new", "prev", "last", "init", "initial", "0"}
_MEMORIES = {
    "h",
    "c",
    "hx",
    "cx",
    "hidden",
    "cell",
    "state",
    "states",
    "mem",
    "memory",
    "carry",
    "rnn",
    "lstm",
    "gru",
}


class Ports(NamedTuple):
    """Names of inputs and outputs."""

    observation: dict[str | None, str]  # by part of a Dict observation; None for the flat whole
    action: str
    memory: dict[str, str]  # each input, and the output that is its next value
    tick_count: list[str]


def match_ports(inputs: Sequence[Any], outputs: Sequence[Any], parts: Collection[str]) -> Ports:
    """Raise a ValueError for an input that has no clear meaning. `parts` are a Dict's keys."""
    if not inputs:
        raise ValueError("It has no input")
    observation: dict[str | None, str] = {p.name: p.name for p in inputs if p.name in parts}
    observation = observation or {None: _named(inputs, _OBSERVATIONS)}
    action = _named(outputs, _ACTIONS)
    rest = [port for port in inputs if port.name not in observation.values()]
    tick_count = [port.name for port in rest if "".join(_words(port.name)) in _TICK_COUNTS]
    rest = [port for port in rest if port.name not in tick_count]
    free = [port for port in outputs if port.name != action]
    memory = {}
    for port in rest:
        fitting = [other for other in free if _fits(port, other)]
        found = [other for other in fitting if _stem(other.name) == _stem(port.name)]
        if not found and _MEMORIES & set(_words(port.name)):
            # The only output that could be it, unless a name says that it is something else.
            alone = sum(_fits(port, other) for other in rest) == 1
            found = [o for o in fitting if alone and set(_stem(o.name)) <= _MEMORIES]
        if len(found) != 1:
            raise ValueError(
                f"Its input {port.name!r} {port.shape} is not the observation, a time_step or a "
                "memory. A memory needs one output of its shape with a matching name, as h_out is "
                f"to h_in. The outputs are: {', '.join(f'{p.name} {p.shape}' for p in outputs)}"
            )
        memory[port.name] = found[0].name
        free.remove(found[0])
    return Ports(observation, action, memory, tick_count)


def _named(ports: Sequence[Any], names: set[str]) -> str:
    """The first port that has one of these names, or else the first of all."""
    return next((p for p in ports if "".join(_words(p.name)) in names), ports[0]).name


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)]


def _stem(name: str) -> list[str]:
    """Without what marks a memory's old or new value, as in h_in and h_out, or h0 and hn."""
    words = [{"hn": "h", "cn": "c"}.get(word, word) for word in _words(name)]
    return [word for word in words if word not in _AFFIXES and word != "n"]


def _fits(port: Any, other: Any) -> bool:
    sizes = zip(port.shape, other.shape, strict=False)
    fixed = [a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int)]
    return len(port.shape) == len(other.shape) and all(fixed)
