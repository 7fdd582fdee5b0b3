"""Normalisation that reads one example at a time, so that batch mates never matter."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float


class ExampleNorm(nn.Module):
    """Layer norm over all of an example's elements, with a scale and a bias for each."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch ..."]) -> Float[Array, "batch ..."]:
        scale = self.param("scale", nn.initializers.ones, x.shape[1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[1:])
        return jax.nn.standardize(x, axis=tuple(range(1, x.ndim))) * scale + bias


class GroupNorm(nn.Module):
    """Standardises each group of an example's channels, with a scale and a bias for a channel."""

    groups: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch *map channels"]) -> Float[Array, "batch ..."]:
        batch, channels = len(x), x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        rows = x.reshape(batch, -1, channels)

        def mean(rows: Float[Array, "batch places channels"]) -> Float[Array, "batch 1 channels"]:
            means = rows.mean(axis=1).reshape(batch, 1, self.groups, -1).mean(axis=-1)
            return means.repeat(channels // self.groups, axis=-1)

        rows -= mean(rows)
        return (rows * (scale * jax.lax.rsqrt(mean(rows**2) + 1e-5)) + bias).reshape(x.shape)
