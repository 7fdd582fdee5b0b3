"""What a method tells the loop: its state, the phases of a task, and how to predict."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from flax import struct
from grain.sources import RandomAccessDataSource
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cpl_jax.data.stream import Stream
from cpl_jax.models.pretrained.hub import Source

DEVICE_AXIS = "devices"

Metrics = dict[str, Float[Array, ""]]

# Takes `function(shared, batch)`, and returns the same function run on a share of the batch by
# each device of this process, with results on the host.
Distribute = Callable[[Callable[[Any, Any], Any]], Callable[[Any, Any], Any]]


class Step(struct.PyTreeNode):
    """What a jitted step knows besides its batch, as one device sees it."""

    progress: Float[Array, ""]
    """The share of the phase that is done."""
    keys: PRNGKeyArray
    """One for each example, from its place in the global batch."""
    weights: Float[Array, " batch"]
    """0 for padding. A weighted sum, averaged over the devices, is the global batch's mean."""

    def split(self) -> tuple[Self, Self]:
        """Returns two copies with independent keys."""
        keys = jax.vmap(jax.random.split)(self.keys)
        return self.replace(keys=keys[:, 0]), self.replace(keys=keys[:, 1])

    def mean(self, values: Float[Array, "batch ..."]) -> Float[Array, "..."]:
        """Returns the mean over the global batch."""
        return jax.lax.pmean((self.weights * values.T).sum(axis=-1).T, DEVICE_AXIS)

    def gradient(
        self,
        terms: Callable[[Any, Any], dict[str, Float[Array, " batch"]]],
        params: Any,
        batch: Any,
        microbatch: int = 0,
    ) -> tuple[Any, Metrics]:
        """Returns the gradient of the term `loss`, and every term, as global batch means.

        `terms(params, examples)` gets at most `microbatch` of `batch` at a time, unless that is 0.
        """

        def sums(examples: Any, weights: Array) -> tuple[Any, Metrics]:
            def loss(params: Any) -> tuple[Float[Array, ""], Metrics]:
                means = {k: (weights * term).sum() for k, term in terms(params, examples).items()}
                return means["loss"], means

            return jax.grad(loss, has_aux=True)(params)

        share = len(self.weights)
        if not 0 < microbatch < share:
            return jax.lax.pmean(sums(batch, self.weights), DEVICE_AXIS)

        def add(total: Any, rows: Int[Array, " microbatch"]) -> tuple[Any, None]:
            examples, weights = jax.tree.map(lambda x: x[rows % share], (batch, self.weights))
            return jax.tree.map(jnp.add, total, sums(examples, weights * (rows < share))), None

        turns = -(-share // microbatch)
        rows = jnp.arange(turns * -(-share // turns)).reshape(turns, -1)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums, batch, self.weights))
        return jax.lax.pmean(jax.lax.scan(add, zeros, rows)[0], DEVICE_AXIS)


class Generated(NamedTuple):
    """A batch that `make(state, task, step)` produces on the devices; `task` is per example."""

    name: str
    make: Callable[[Any, Int[Array, " batch"], Step], Any]
    task: int


@dataclasses.dataclass(frozen=True)
class StepPhase[State]:
    """`steps` jitted updates, each on a batch of `examples`, and then on the step's `extra` ones.

    `update` is compiled once for all phases that share it. Its metrics include a `loss`.
    `examples` may be a function of the state, but not of any part that the phase changes.
    """

    name: str
    update: Callable[[State, Any, Step], tuple[State, Metrics]]
    examples: RandomAccessDataSource[Any] | Callable[[State], RandomAccessDataSource[Any]]
    steps: int
    batch_size: int
    extra: Callable[[int], Sequence[Generated]] = lambda _: ()


@dataclasses.dataclass(frozen=True)
class HostPhase[State]:
    """One call of plain Python. A resumed run may repeat it, unless it is `costly`."""

    name: str
    run: Callable[[State], State]
    costly: bool = False


type Phase[State] = StepPhase[State] | HostPhase[State]


class Kept(NamedTuple):
    """The bytes that a method carries from task to task, besides one model and its optimiser."""

    models: int = 0
    """Further networks. A copy of the one model, which can be made anew, does not count."""
    buffer: int = 0
    """What is stored of single examples: actions or captions."""
    statistics: int = 0


def size_of(tree: Any) -> int:
    """Returns the bytes in a pytree's arrays."""
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


class Method[State, Data: Stream[Any, Any, Any]](Protocol):
    """A way to learn tasks one after another. It holds no state of its own."""

    tasks_at_once: int = 1
    """How many tasks one list of `phases` learns."""

    def initial_state(self, key: PRNGKeyArray) -> State:
        """Returns a pytree of arrays, whose shapes stay the same until a task is added.

        More tasks or wider actions may only add leaves, and entries at the ends of axes. What
        they add must not change, or change anything else, until their task begins.
        """

    def prepare(self) -> None:
        """Loads what training needs from outside, so that a lack shows before the first step."""
        return None

    def pretrained(self) -> Sequence[Source]:
        """Returns the models from outside that prediction needs, of which a run keeps a copy."""
        return ()

    def confirm(self, state: State) -> None:
        """Refuses a state that was made with other pretrained weights."""
        return None

    def phases(self, task: int, stream: Data) -> Sequence[Phase[State]]:
        """Returns what it takes to learn a task, in order."""

    def predictor(self, state: State) -> Any:
        """Returns the part of the state that prediction needs."""

    def kept(self, state: State) -> Kept:
        """Returns what it takes to remember the tasks, once all are learned."""
        return Kept()

    def replay_sampler(self) -> Callable[[State, Int[Array, " batch"], Step], Any] | None:
        """Returns what generates the examples that stand in for old tasks, if anything does."""
        return None
