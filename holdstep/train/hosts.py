"""Arrays spread over all devices of all hosts, along the env axis."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import NamedSharding, PartitionSpec

AXIS = "envs"
SPLIT = PartitionSpec(AXIS)
WHOLE = PartitionSpec()


def device_mean[Tree](tree: Tree) -> Tree:
    """The mean of `tree` over all devices, in one exchange.

    Each exchange of a program must need the result of the last. XLA starts those that are ready
    in any order, so two hosts could each send another one, and abort.
    """
    if jax.device_count() == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, AXIS))


def on_first_host(action: Callable[[], object]) -> None:
    """Run `action` in process 0, while the others wait for it."""
    if jax.process_index() == 0:
        action()
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("on_first_host")


class Hosts:
    def __init__(self) -> None:
        self.mesh = jax.sharding.Mesh(np.array(jax.devices()), (AXIS,))
        self.is_first = jax.process_index() == 0

    def own_envs(self, num_envs: int) -> range:
        if num_envs % jax.device_count():
            raise ValueError(
                f"num_envs={num_envs} must be a multiple of the {jax.device_count()} devices."
            )
        each = num_envs // jax.process_count()
        return range(each * jax.process_index(), each * (jax.process_index() + 1))

    def spread(self, tree: Any, spec: PartitionSpec) -> Any:
        """Global arrays from this host's rows, or from its copy of the whole."""
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
        )

    def compile(self, function: Callable[..., Any], takes: Any, gives: Any) -> Callable[..., Any]:
        """`function` as one program that every device runs on its own envs."""
        return jax.jit(
            jax.shard_map(
                function, mesh=self.mesh, in_specs=takes, out_specs=gives, check_vma=False
            )
        )

    def local(self, tree: Any) -> Any:
        """This host's copy of replicated arrays."""
        return jax.tree.map(lambda x: np.asarray(x.addressable_data(0)), tree)

    def agree(self, going: bool) -> bool:
        """The first host's decision."""
        return (
            going if jax.process_count() == 1 else bool(multihost_utils.broadcast_one_to_all(going))
        )
