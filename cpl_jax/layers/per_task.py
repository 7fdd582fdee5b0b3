"""Parameters that each task has to itself.

A row is initialised from the seed and its own index, so what is learned does not depend on how
many tasks, or how wide an action, the stream will bring later.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


def _rows(key: PRNGKeyArray, counts: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    if not counts:
        return jax.random.normal(key, shape)
    indices = jnp.arange(counts[0])
    return jax.vmap(lambda i: _rows(jax.random.fold_in(key, i), counts[1:], shape))(indices)


class TaskEmbedding(nn.Module):
    """A learned array for each task."""

    tasks: int
    shape: tuple[int, ...]
    std: float

    @nn.compact
    def __call__(self, task: Int[Array, " batch"]) -> Float[Array, "batch ..."]:
        table = self.param("table", lambda key: self.std * _rows(key, (self.tasks,), self.shape))
        return table[task]


class ActionProjection(nn.Module):
    """A linear map of actions for each task, since a column means another thing in another lab."""

    tasks: int
    features: int

    @nn.compact
    def __call__(
        self, actions: Float[Array, "batch *time action"], task: Int[Array, " batch"]
    ) -> Float[Array, "batch *time features"]:
        counts = (self.tasks, actions.shape[-1])
        table = self.param("table", lambda key: 0.5 * _rows(key, counts, (self.features,)))
        return jnp.einsum("b...a,baf->b...f", actions, table[task])
