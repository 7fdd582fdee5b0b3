"""Data parallelism, written once: the state is replicated and the batch is split.

Functions run as `jit(shard_map(...))`, which is what `jax.pmap` itself runs on. One device is a
mesh of one. A batch that the devices do not divide is padded with examples of weight 0.
Steps run on the devices of all processes. All else runs on a process's own, with no collective.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Int

from cpl_jax import processes
from cpl_jax.methods.interface import DEVICE_AXIS, Metrics, Step
from cpl_jax.training.in_place import InPlace, changes

_REPLICATED, _SPLIT = P(), P(DEVICE_AXIS)


class Moment(NamedTuple):
    """Where a step is in the run. `path` alone decides its random keys."""

    path: tuple[int, ...]
    progress: float
    batch_size: int

    def arrays(self) -> tuple[np.ndarray, np.float32, np.int32]:
        """Returns it as a jitted step takes it."""
        return np.array(self.path, np.uint32), np.float32(self.progress), np.int32(self.batch_size)


class Devices:
    """Runs functions on a mesh. Each function is compiled once."""

    def __init__(self, devices: list[jax.Device] | None = None) -> None:
        # In this order, a process's share of a batch is in one piece.
        ordered = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self._mesh = Mesh(np.array(ordered), (DEVICE_AXIS,))
        self.count: int = self._mesh.size
        self.replicated = NamedSharding(self._mesh, _REPLICATED)
        own = self._mesh.local_devices
        self.local: Devices = self if len(own) == self.count else Devices(own)
        """Those of this process."""
        self._first = ordered.index(own[0])
        self.jitted = functools.cache(self._compile_step)
        """Returns a step as a function of the state, the batch and a moment's arrays.

        One that `updates` returns the `changes` to the state, and its metrics.
        """
        self._updates: dict[Callable[..., Any], InPlace] = {}
        self._broadcast = jax.jit(self._shard(_first_copy, _REPLICATED, _REPLICATED))

    def padded(self, batch_size: int) -> int:
        """Returns the next size that the devices divide."""
        return -(-batch_size // self.count) * self.count

    def rows(self, batch_size: int) -> Int[np.ndarray, " share"]:
        """Returns this process's places in a batch, which is padded by repeating examples."""
        each = self.padded(batch_size) // self.count
        return np.arange(self._first * each, (self._first + self.local.count) * each) % batch_size

    def replicate[Tree](self, tree: Tree) -> Tree:
        """Returns the first process's values on every device, in new memory that can be donated."""
        copies = _placed(jax.tree.map(np.array, tree), self.replicated)
        if self.local is self:
            return copies
        processes.gather(None)  # A collective gives up on a process that comes very late.
        return self._broadcast(copies)

    def localise[Tree](self, tree: Tree) -> Tree:
        """Returns replicated arrays as this process's own, without a copy."""

        def own(x: jax.Array) -> jax.Array:
            shards = [shard.data for shard in x.addressable_shards]
            return jax.make_array_from_single_device_arrays(x.shape, self.local.replicated, shards)

        return tree if self.local is self else jax.tree.map(own, tree)

    def assemble[Tree](self, share: Tree) -> Tree:
        """Returns a batch that is split over the devices, given this process's `rows` of it."""
        return _placed(share, NamedSharding(self._mesh, _SPLIT))

    def split[Tree](self, batch: Tree) -> Tree:
        """Gives each device its share of a whole batch."""
        return self.assemble(jax.tree.map(lambda x: x[self.rows(len(x))], batch))

    def update[Tree](
        self,
        function: Callable[[Tree, Any, Step], tuple[Tree, Metrics]],
        state: Tree,
        batch: Any,
        moment: Moment,
    ) -> tuple[Tree, Metrics]:
        """Runs a step that returns a new state. The old one is donated."""
        arguments = (state, batch, *moment.arrays())
        if function not in self._updates:
            self._updates[function] = InPlace(self.jitted(function, updates=True), *arguments)
        return self._updates[function](*arguments)

    def generate[Tree](
        self, function: Callable[[Any, Any, Step], Tree], state: Any, task: int, moment: Moment
    ) -> Tree:
        """Runs a step that returns a batch of `task`, which stays split over the devices."""
        tasks = self.split(np.full(moment.batch_size, task, np.int32))
        return self.jitted(function, updates=False)(state, tasks, *moment.arrays())

    def distribute[Tree](self, function: Callable[[Any, Any], Tree]) -> Callable[[Any, Any], Tree]:
        """Spreads `function(shared, batch)` over the local devices, from host to host."""
        if self.local is not self:
            return self.local.distribute(function)
        compiled = jax.jit(self._shard(function, (_REPLICATED, _SPLIT), _SPLIT))

        def run(shared: Any, batch: Any) -> Tree:
            size = len(jax.tree.leaves(batch)[0])
            results = jax.device_get(compiled(shared, self.split(batch)))
            return jax.tree.map(lambda x: x[:size], results)

        return run

    def _shard(self, function: Callable[..., Any], inputs: Any, outputs: P) -> Callable[..., Any]:
        # Without the check, a gradient stays on its device until the step's one `pmean`.
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def _compile_step(self, function: Callable[..., Any], updates: bool) -> Any:
        def on_device(state: Any, batch: Any, path: Any, progress: Any, batch_size: Any) -> Any:
            share = len(jax.tree.leaves(batch)[0])
            places = jax.lax.axis_index(DEVICE_AXIS) * share + jnp.arange(share)
            key = functools.reduce(jax.random.fold_in, path[1:], jax.random.key(path[0]))
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places)
            weights = (places < batch_size) * self.count / batch_size
            result = function(state, batch, Step(progress, keys, weights))
            return (changes(state, result[0]), result[1]) if updates else result

        inputs = (_REPLICATED, _SPLIT, _REPLICATED, _REPLICATED, _REPLICATED)
        return jax.jit(self._shard(on_device, inputs, _REPLICATED if updates else _SPLIT))


def _placed[Tree](tree: Tree, sharding: NamedSharding) -> Tree:
    return jax.make_array_from_process_local_data(sharding, tree)


def _first_copy[Tree](tree: Tree) -> Tree:
    """Hosts can round differently, and replicas that once differ never meet again."""

    def first(x: jax.Array) -> jax.Array:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.int32))
        only = jnp.where(jax.lax.axis_index(DEVICE_AXIS) == 0, wide, 0)
        return jax.lax.psum(only, DEVICE_AXIS).astype(x.dtype)

    return jax.tree.map(first, tree)
