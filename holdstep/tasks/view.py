"""`View`: what a task's hooks are shown."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from holdstep.physics.arrays import Array, tree_map

_ABSENT = {
    "referee": "The referee sees the truth, so it is shown to reward, terminated, success, info "
    "and next_goal alone. An observation can know of it through the goal only.",
    "memory": "It is shown to observe, reward, terminated, success and info, and as `before` to "
    "update_referee.",
    "readings": "They are shown to observe and to the controller's memory. For the true value of "
    "a sensor, list 'sensordata' in needs.",
}


class View:
    """A batch of n states. Every array has one row for each env.

    In `observe` and the controller's memory it is of the estimate, and in every other hook of the
    truth. Of MjData's derived fields it has those that the task lists in `needs`.
    """

    xp: ModuleType  # numpy or jax.numpy: use it in place of either
    dt: float  # seconds in a tick
    time: Array  # (n,): seconds since the reset
    qpos: Array  # (n, nq)
    qvel: Array  # (n, nv)
    act: Array  # (n, na)
    memory: Any  # the controller's, as `init_memory` and `update_memory` return it
    referee: Any  # as `init_referee` and `update_referee` return it
    curriculum: Mapping[str, Array]  # (n, ...) by name
    readings: Mapping[str, Array]  # (n, size): each sensor's latest reading, by name

    xpos: Array  # (n, nbody, 3), like xipos, subtree_com, subtree_linvel and subtree_angmom
    xipos: Array
    subtree_com: Array
    subtree_linvel: Array
    subtree_angmom: Array
    xquat: Array  # (n, nbody, 4)
    xmat: Array  # (n, nbody, 9), like ximat
    ximat: Array
    cinert: Array  # (n, nbody, 10)
    cvel: Array  # (n, nbody, 6), like cacc, cfrc_int and cfrc_ext
    cacc: Array
    cfrc_int: Array
    cfrc_ext: Array
    xanchor: Array  # (n, njnt, 3), like xaxis
    xaxis: Array
    geom_xpos: Array  # (n, ngeom, 3)
    geom_xmat: Array  # (n, ngeom, 9)
    site_xpos: Array  # (n, nsite, 3)
    site_xmat: Array  # (n, nsite, 9)
    flexvert_xpos: Array  # (n, nflexvert, 3)
    cdof: Array  # (n, nv, 6)
    qacc: Array  # (n, nv), like the forces that follow
    qfrc_bias: Array
    qfrc_passive: Array
    qfrc_actuator: Array
    qfrc_smooth: Array
    qfrc_constraint: Array
    ten_length: Array  # (n, ntendon), like ten_velocity
    ten_velocity: Array
    actuator_length: Array  # (n, nactuator), like the next two
    actuator_velocity: Array
    actuator_force: Array
    act_dot: Array  # (n, na)
    sensordata: Array  # (n, nsensordata)

    def __init__(self, xp: ModuleType, dt: float, **fields: Any) -> None:
        self.xp = xp
        self.dt = dt
        self._results: dict[Any, Array] = {}
        self.__dict__.update(fields)

    def once(self, function: Callable[[View], Array]) -> Array:
        """`function(self)`, computed once, for what both `reward` and `terminated` use."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    def replace(self, **fields: Any) -> View:
        """This view with further fields. The two share what `once` has computed."""
        view = object.__new__(View)
        view.__dict__.update(self.__dict__, **fields)
        return view

    def __getattr__(self, name: str) -> Any:
        advice = _ABSENT.get(name, "If it is a derived field of MjData, list it in needs.")
        raise AttributeError(f"This view has no {name!r}. {advice}")


def private_copy(tree: Any) -> Any:
    """`tree` with its NumPy arrays copied. JAX's cannot be written to."""
    if isinstance(tree, np.ndarray):
        return tree.copy()
    return tree_map(private_copy, tree) if type(tree) is dict or isinstance(tree, tuple) else tree


class PrivateView(View):
    """One hook's own view. It copies a field at first use, so that a write reaches nothing else."""

    def __init__(self, view: View, read: set[str]) -> None:
        self._view = view
        self._read = read  # gains the names of the fields that are used

    def once(self, function: Callable[[View], Array]) -> Array:
        results = self._view._results
        if function not in results:
            results[function] = function(PrivateView(self._view, self._read))
        return private_copy(results[function])

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = private_copy(getattr(self._view, name))
        self._read.add(name)
        return value
