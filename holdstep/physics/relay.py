"""`cpu` or `simd` as seen from a trace: the code around them is compiled, and calls out to them."""

import functools
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from holdstep.compiler.graph import Unsupported
from holdstep.compiler.staging import on_host
from holdstep.physics.arrays import Array, Flow, Tree
from holdstep.physics.device_flow import DeviceFlow
from holdstep.physics.dynamics import Dynamics
from holdstep.physics.engine import Advance, Engine, Fields
from holdstep.physics.serial_batch import has_hidden_state


class StagedFlow(DeviceFlow):
    """It has no loop and no branch, so that a trace can be cut at any call of an engine."""

    scan = Flow.scan
    compile = Flow.compile

    def __init__(self) -> None:
        """XLA compiles none of it, so its cache is left alone."""

    def masked(self, mask: Array, compute: Callable[[Any], Tree], inputs: Any, old: Tree) -> Tree:
        return self.merge(mask, compute(inputs), old)


def relayed(dynamics: Dynamics) -> Dynamics:
    """The same `Dynamics`, for use in a trace."""
    twin = object.__new__(Dynamics)
    vars(twin).update(vars(dynamics), engine=Relay(dynamics.engine), _compiled={})
    return twin


class Relay(Engine):
    """It has `advance`, `derive`, `qderiv` and `parameters`, which `engine` computes."""

    flow = StagedFlow()

    def __init__(self, engine: Engine) -> None:
        if has_hidden_state(engine.model):
            raise Unsupported("the model keeps state that MuJoCo does not hand out")
        super().__init__(engine.model, engine.keyframe)
        self.backend = engine.backend
        self._engine = engine

    def variant(self, model: mujoco.MjModel) -> Engine:
        return Relay(self._engine.variant(model))

    def _call(self, function: Any, results: list[np.ndarray], params: Any, *arrays: Any) -> Any:
        """`function(params, *arrays)`, which gives a list like `results`."""
        names = list(params or ())
        count = len(arrays)

        def with_params(*given: Array) -> Any:
            return function(dict(zip(names, given[count:], strict=True)), *given[:count])

        flat = with_params if names else functools.partial(function, None)
        arrays = (*arrays, *(params[name] for name in names))
        return on_host(flat, results, *map(self.xp.asarray, arrays))

    def _fields(self, n: int, needs: tuple[str, ...]) -> list[np.ndarray]:
        data = mujoco.MjData(self.model)
        return [np.empty((n, *getattr(data, name).shape)) for name in needs]

    def parameters(self, fields: Fields) -> Fields:
        nominal = {name: getattr(self.model, name)[None] for name in fields}
        added = {k: v for k, v in self._engine.parameters(nominal).items() if k not in fields}
        if not added:
            return fields

        def constants(fields: Fields) -> list[Array]:
            return [*map(self._engine.parameters(fields).get, added)]

        results = self._call(constants, list(added.values()), fields)
        return fields | dict(zip(added, results, strict=True))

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
        advance = self._engine.advance

        def flat(params: Any, sim: Array, ctrl: Array, skip: Array | None = None) -> list[Any]:
            run = advance(
                sim,
                ctrl,
                substeps,
                params,
                skip=skip,
                needs=needs,
                states=states,
                sensordata=sensordata,
            )
            traces = [trace for trace in run[3:] if trace is not None]
            return [run.sim, run.diverged, *map(run.derived.get, needs), *traces]

        n = len(sim)
        shapes = [np.empty(sim.shape), np.empty(n, bool), *self._fields(n, needs)]
        shapes += [np.empty((n, substeps, self.space.size))] * states
        shapes += [np.empty((n, substeps + 1, self.model.nsensordata))] * sensordata
        results = iter(self._call(flat, shapes, params, sim, ctrl, *[skip] * (skip is not None)))
        return Advance(
            next(results),
            next(results),
            {name: next(results) for name in needs},
            next(results) if states else None,
            next(results) if sensordata else None,
        )

    def derive(self, sim: Array, needs: tuple[str, ...], params: Fields | None = None) -> Fields:
        def flat(params: Any, sim: Array) -> list[Any]:
            return [*map(self._engine.derive(sim, needs, params).get, needs)]

        results = self._call(flat, self._fields(len(sim), needs), params, sim) if needs else []
        return dict(zip(needs, results, strict=True))

    def qderiv(self, sim: Array, params: Fields | None = None, bias: bool = True) -> Array:
        def flat(params: Any, sim: Array) -> list[Array]:
            return [self._engine.qderiv(sim, params, bias)]

        shape = np.empty((len(sim), self.model.nv, self.model.nv))
        return self._call(flat, [shape], params, sim)[0]

    def _refuse(self, *_: Any, **__: Any) -> Array:
        raise Unsupported("it asks the engine for a Jacobian or for inverse dynamics")

    inverse = force_residual = jacobian = _refuse
