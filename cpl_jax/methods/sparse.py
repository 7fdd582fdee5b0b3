"""Inside `jit`, doing only those jobs of a fixed list that are needed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Index = Int[Array, ""]


def each(function: Callable[[Any], Any], xs: Any) -> Any:
    """A CPU runs one job at a time, from its cache. An accelerator runs all at once."""
    return jax.lax.map(function, xs, batch_size=None if jax.default_backend() == "cpu" else 0)


def weighted[Tree](
    job: Callable[[Index, Index], Tree], weights: Float[Array, "rows columns"], axis: str | None
) -> Tree:
    """Returns each row's weighted sum of `job(row, column)`. A CPU skips jobs of weight 0.

    Where all devices of a mesh `axis` have the same jobs, they share them out.
    """
    (rows, columns), job = weights.shape, jax.jit(job)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(job, jnp.int32(0), jnp.int32(0)))

    def term(index: Index) -> Tree:
        weight = weights.ravel().at[index].get(mode="fill", fill_value=0)
        result = jax.lax.cond(weight > 0, job, lambda *_: zeros, *divmod(index, columns))
        return jax.tree.map(lambda x: weight * x, result)

    own = jnp.arange(weights.size)
    if axis:  # Neighbours go to different devices, since the heavy weights tend to come first.
        own = own[:: jax.lax.axis_size(axis)] + jax.lax.axis_index(axis)
    sums = jax.tree.map(lambda x: jax.ops.segment_sum(x, own // columns, rows), each(term, own))
    return jax.lax.psum(sums, axis) if axis else sums
