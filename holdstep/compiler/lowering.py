"""Running a jaxpr on tensors of graph values, which expands it into scalar operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from holdstep.compiler import algebra, indexing
from holdstep.compiler.elementwise import PARAMETERS, RULES
from holdstep.compiler.graph import BITS, Graph, HostCall, Loop, Node, Unsupported, Value, constant
from holdstep.compiler.tensors import Tensor, each, filled, inputs, kind_of, tensor

Tensors = list[Tensor]
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_SCATTERS = {"scatter": None} | {f"scatter-{op}": op for op in ("add", "sub", "mul", "min", "max")}
_LARGEST_UNROLLED = 500  # equations in the body of a scan


def traced(function: Callable[..., Any], examples: Sequence[Any], wide: bool) -> Any:
    """A jaxpr in which JAX has expanded its composite primitives, such as `einsum`."""
    with jax.enable_x64(wide):
        return jax.jit(function).trace(*examples).lojax.jaxpr


def call(graph: Graph, closed: Any, arguments: Sequence[Tensor]) -> Tensors:
    """The results of a closed jaxpr."""
    jaxpr = closed.jaxpr
    given = [*map(tensor, closed.consts), *arguments]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Tensor:
        if isinstance(variable, core.Literal):
            return tensor(np.asarray(variable.val, variable.aval.dtype))
        return known[variable]

    for equation in jaxpr.eqns:
        results = _equation(graph, equation, [read(variable) for variable in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _equation(graph: Graph, equation: Any, xs: Tensors) -> Any:
    name = equation.primitive.name
    params = equation.params
    if name in indexing.MOVES:
        return indexing.MOVES[name](*xs, **params)
    if name in _CALLS:
        return call(graph, params[_CALLS[name]], xs)
    kinds = [kind_of(variable) for variable in equation.invars]
    results = [kind_of(variable) for variable in equation.outvars]
    if name in RULES:
        options = {PARAMETERS[name]: params[PARAMETERS[name]]} if name in PARAMETERS else {}
        if name == "pow":  # its exponent may be an integer
            xs = [each(graph.unary, "convert", results[0])(x) for x in xs]
        kind = results[0] if name in ("select_n", "pow") else kinds[0]
        return each(functools.partial(RULES[name], graph, kind, **options))(*xs)
    if name == "on_host":
        made = [inputs(graph, variable) for variable in equation.outvars]
        typed = (list(zip(*pair, strict=True)) for pair in ((kinds, xs), (results, made)))
        graph.calls.append(HostCall(params["bind"], *typed))
        return made
    if name == "dot_general" and kinds != results * 2:
        xs = [each(graph.unary, "convert", results[0])(x) for x in xs]
        kinds = results
    if name in algebra.RULES_OF_ARRAYS:
        return algebra.RULES_OF_ARRAYS[name](graph, kinds[0], *xs, **params)
    if name in _SCATTERS:
        op = _SCATTERS[name]
        combine = each(functools.partial(RULES[op], graph, kinds[0])) if op else _replace
        return indexing.scatter(graph, kinds[0], combine, *xs, **params)
    match name:
        case "convert_element_type":
            return each(graph.unary, "convert", results[0])(xs[0])
        case "bitcast_convert_type" if BITS[kinds[0]] == BITS[results[0]]:
            return each(graph.bitcast, kinds[0], results[0])(xs[0])
        case "gather":
            return indexing.gather(graph, kinds[0], xs[0], xs[1], **params)
        case "dynamic_slice":
            starts = [x.item() for x in xs[1:]]
            return indexing.window(graph, kinds[0], xs[0], starts, params["slice_sizes"])
        case "dynamic_update_slice":
            changed = xs[0].copy()
            starts = [x.item() for x in xs[2:]]
            indexing.write_window(graph, kinds[0], changed, starts, xs[1], _replace, clip=True)
            return changed
        case "sort" if params["num_keys"] == 1:
            return algebra.sort(graph, kinds, xs, params["dimension"], "lt")
        case "top_k":
            axis = params.get("axis", -1)
            places = tensor(np.indices(xs[0].shape)[axis])
            ranked = algebra.sort(graph, results, [xs[0], places], axis, "gt")
            return [x.take(range(params["k"]), axis) for x in ranked]
        case "platform_index":
            return tensor([not p or "cpu" in p for p in params["platforms"]].index(True))
        case "cond":
            return _cond(graph, results, xs[0].item(), params["branches"], xs[1:])
        case "while":
            return _while(graph, results, xs, **params)
        case "scan":
            return _scan(graph, kinds, results, xs, **params)
    raise Unsupported(f"the compiler lacks the operation {name}")


def _replace(_: Tensor, update: Tensor) -> Tensor:
    return update


def _cond(graph: Graph, kinds: list[str], index: Value, branches: Any, xs: Tensors) -> Tensors:
    """Lanes may differ, so every branch runs. A loop within one runs for its own lanes only."""
    if not isinstance(index, Node):
        return call(graph, branches[int(index)], xs)
    outer = graph.active
    chosen: Tensors = []
    for k, branch in enumerate(branches):
        taken = graph.binary("eq", "b", index, k)
        graph.active = graph.binary("and", "b", outer, taken)
        results = call(graph, branch, xs)
        chosen = [
            each(graph.select, kind)(taken, new, old)
            for kind, new, old in zip(kinds, results, chosen or results, strict=True)
        ]
    graph.active = outer
    return chosen


def _loop(
    graph: Graph,
    kinds: list[str],
    first: Tensors,
    goes_on: Callable[[Tensors], Value],
    body: Callable[[Tensors], Tensors],
) -> Tensors:
    outer = graph.loop
    reached = graph.active
    loop = graph.loop = Loop(outer)
    carried = []
    for kind, x in zip(kinds, first, strict=True):
        variables = [graph.new("variable", kind, (), loop) for _ in range(x.size)]
        loop.first.update(zip(variables, x.flat, strict=True))
        carried.append(filled(variables, x.shape))
    loop.mask = graph.active = graph.binary("and", "b", reached, goes_on(carried))
    for old, new in zip(carried, body(carried), strict=True):
        for variable, value in zip(old.flat, new.flat, strict=True):
            # A node of its own, so that no variable is read after it has been replaced.
            loop.next[variable] = graph.new(
                "select", variable.kind, (loop.mask, value, variable), loop
            )
    graph.loop = outer
    graph.active = reached
    whole = graph.new("loop", "b", (), outer)
    whole.inner = loop
    return [each(lambda v: graph.new("result", v.kind, (whole, v), outer))(x) for x in carried]


def _while(
    graph: Graph, kinds: list[str], xs: Tensors, cond_nconsts: int, body_nconsts: int, **jaxprs: Any
) -> Tensors:
    fixed = cond_nconsts + body_nconsts

    def goes_on(carried: Tensors) -> Value:
        return call(graph, jaxprs["cond_jaxpr"], [*xs[:cond_nconsts], *carried])[0].item()

    def body(carried: Tensors) -> Tensors:
        return call(graph, jaxprs["body_jaxpr"], [*xs[cond_nconsts:fixed], *carried])

    return _loop(graph, kinds, xs[fixed:], goes_on, body)


def _scan(
    graph: Graph,
    kinds: list[str],
    results: list[str],
    xs: Tensors,
    jaxpr: Any,
    length: int,
    ft_in: Any,
    reverse: bool,
    **unused: Any,
) -> Tensors:
    """A large body that has no stacked results becomes a loop. Any other is unrolled."""
    num_consts, num_carry, _ = (len(list(group)) for group in ft_in.unpack())
    split = num_consts + num_carry
    order = slice(None, None, -1 if reverse else 1)

    def step(k: Value, carried: Tensors) -> Tensors:
        rows = [
            indexing.window(graph, kind, x[order], [k] + [0] * (x.ndim - 1), (1, *x.shape[1:]))[
                0, ...
            ]
            for kind, x in zip(kinds[split:], xs[split:], strict=True)
        ]
        return call(graph, jaxpr, [*xs[:num_consts], *carried, *rows])

    carried = xs[num_consts:split]
    if len(results) == num_carry and length > 1 and _size(jaxpr.jaxpr) > _LARGEST_UNROLLED:
        return _loop(
            graph,
            ["i", *results],
            [tensor(constant(0, "i")), *carried],
            lambda state: graph.binary("lt", "b", state[0].item(), length),
            lambda state: [
                each(graph.binary, "add", "i")(state[0], 1),
                *step(state[0].item(), state[1:]),
            ],
        )[1:]
    stacked = [np.empty((length, *aval.shape), object) for aval in jaxpr.out_avals[num_carry:]]
    for k in range(length):
        outputs = step(k, carried)
        carried = outputs[:num_carry]
        for stack, row in zip(stacked, outputs[num_carry:], strict=True):
            stack[order][k, ...] = row
    return [*carried, *stacked]


def _size(jaxpr: Any) -> int:
    inner = (sub for equation in jaxpr.eqns for sub in core.jaxprs_in_params(equation.params))
    return len(jaxpr.eqns) + sum(map(_size, inner))
