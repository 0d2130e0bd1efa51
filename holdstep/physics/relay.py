"""`cpu` or `simd` as seen from a trace: the code around them is compiled, and calls out to them."""

import functools
from collections.abc import Callable, Collection
from typing import Any, cast

import jax.numpy as jnp
import mujoco
import numpy as np

from holdstep.compiler.graph import Unsupported
from holdstep.compiler.kernel import Kernel
from holdstep.compiler.program import Bind, Run, copying
from holdstep.compiler.staging import on_host
from holdstep.physics.arrays import Array, Flow
from holdstep.physics.cpu import CpuEngine
from holdstep.physics.device_flow import DeviceFlow
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.serial_batch import has_hidden_state
from holdstep.physics.simd import SimdEngine


class StagedFlow(DeviceFlow):
    """It has no loop and no branch, so that a trace can be cut at any call of an engine."""

    scan = Flow.scan
    compile = Flow.compile

    def __init__(self) -> None:
        """XLA compiles none of it, so its cache is left alone."""

    def masked[Tree](
        self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree
    ) -> Tree:
        return self.merge(mask, compute(inputs), old)


def relayed(dynamics: Dynamics) -> Dynamics:
    """The same `Dynamics`, for use in a trace."""
    twin = object.__new__(Dynamics)
    vars(twin).update(vars(dynamics), engine=relay(dynamics.engine), _compiled={})
    return twin


def relay(engine: Engine) -> Engine:
    """It has `advance`, `derive`, `qderiv` and `parameters`, which `engine` computes."""
    if has_hidden_state(engine.model):
        raise Unsupported("the model keeps state that MuJoCo does not hand out")
    return (_SimdRelay if engine.backend == "simd" else _CpuRelay)(engine)


def _call(bind: Bind, results: list[np.ndarray], *arrays: Array) -> list[Array]:
    return list(on_host(bind, results, *map(jnp.asarray, arrays)))


def _general(function: Callable[..., list[Any]], params: Fields | None) -> Bind:
    """For `function(params, *arrays)`, where the call's last arguments are the params' values."""
    names = list(params or ())
    if not names:
        return copying(functools.partial(function, None))
    count = len(names)
    return copying(lambda *a: function(dict(zip(names, a[-count:], strict=True)), *a[:-count]))


def _values(params: Fields | None) -> list[Array]:
    return list((params or {}).values())


class _Relay(Engine):
    flow: Flow = StagedFlow()

    def __init__(self, engine: Any) -> None:
        Engine.__init__(self, engine.model, engine.keyframe)
        self.backend = engine.backend
        self._engine = engine

    def variant(self, model: mujoco.MjModel) -> Engine:
        return relay(self._engine.variant(model))

    def parameters(self, fields: Fields) -> Fields:
        nominal = {name: getattr(self.model, name)[None] for name in fields}
        added = {k: v for k, v in self._engine.parameters(nominal).items() if k not in fields}
        if not added:
            return fields

        def constants(fields: Fields) -> list[Any]:
            return [*map(self._engine.parameters(fields).get, added)]

        results = _call(_general(constants, fields), list(added.values()), *fields.values())
        return fields | dict(zip(added, results, strict=True))

    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        bind = _general(lambda params, sim: [self._engine.qderiv(sim, params, bias)], params)
        shape = np.empty((len(sim), self.model.nv, self.model.nv))
        return _call(bind, [shape], sim, *_values(params))[0]

    def _refuse(self, *_: Any, **__: Any) -> Array:
        raise Unsupported("it asks the engine for a Jacobian or for inverse dynamics")

    inverse = force_residual = jacobian = _refuse


class _SimdRelay(_Relay, SimdEngine):
    """Its kernels work right on the arrays of the code around them."""

    def _kernel(self, name: str, params: Fields, *options: Any) -> Kernel:
        return cast(Kernel, self._engine._kernel(name, params, *options))

    def _run(
        self, kernel: Kernel, given: list[Array], steps: int = 1, unwanted: Collection[int] = ()
    ) -> list[Array]:
        bind = functools.partial(kernel.bound, steps=steps, threads=self._engine.threads)
        results = kernel.results(len(given[0]), steps, unwanted)
        return _call(bind, results, *(jnp.asarray(array, float) for array in given))


class _CpuRelay(_Relay):
    def advance(
        self,
        sim: Array,
        ctrl: Array,
        substeps: int,
        params: Fields | None = None,
        *,
        skip: Array | None = None,
        needs: tuple[str, ...] = (),
        states: bool = False,
        sensordata: bool = False,
    ) -> Advance:
        engine: CpuEngine = self._engine
        within = needs if sensordata else ()  # the last sensors need a forward pass anyway
        options: dict[str, Any] = {"needs": within, "states": states, "sensordata": sensordata}

        def flat(params: Any, sim: Array, ctrl: Array, skip: Array | None = None) -> list[Any]:
            run = engine.advance(sim, ctrl, substeps, params, skip=skip, **options)
            traces = [trace for trace in run[3:] if trace is not None]
            return [run.sim, run.diverged, *traces, *map(run.derived.get, within)]

        def bind(takes: list[Array], gives: list[Array]) -> Run:
            general = _general(flat, params)(takes, gives)
            if sensordata:
                return general
            count = len(takes) - len(params or ())
            fields = dict(zip(params or (), takes[count:], strict=True))
            return engine.plain_advance(takes[:count], fields, gives, substeps, general)

        n = len(sim)
        shapes = [np.empty(sim.shape), np.empty(n, bool)]
        shapes += [np.empty((n, substeps, self.space.size))] * states
        shapes += [np.empty((n, substeps + 1, self.model.nsensordata))] * sensordata
        held = self.flow.assign(sim, (self.command_columns(ctrl), ctrl)) if ctrl.ndim == 2 else sim
        given = [held, ctrl, *([] if skip is None else [skip]), *_values(params)]
        after, diverged, *rest = _call(bind, shapes + self._fields(n, within), *given)
        traces = [rest.pop(0) if wanted else None for wanted in (states, sensordata)]
        run = Advance(after, diverged, dict(zip(within, rest, strict=True)), *traces)
        run = self._rolled_back(sim, run)
        return run if sensordata else self._with_derived(run, needs, params)

    def _fields(self, n: int, needs: tuple[str, ...]) -> list[np.ndarray]:
        data = mujoco.MjData(self.model)
        return [np.empty((n, *getattr(data, name).shape)) for name in needs]

    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        if not needs:
            return {}
        bind = _general(lambda p, sim: [*self._engine.derive(sim, needs, p).values()], params)
        unique = tuple(dict.fromkeys(needs))
        results = _call(bind, self._fields(len(sim), unique), sim, *_values(params))
        return dict(zip(unique, results, strict=True))
