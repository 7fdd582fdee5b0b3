"""Diagonal Gaussians."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float


class Gaussian(NamedTuple):
    """A batch of Gaussians, independent along the last axis."""

    mean: Float[Array, "*batch latent"]
    log_variance: Float[Array, "*batch latent"]

    @classmethod
    def from_halves(cls, x: Float[Array, "*batch 2*latent"]) -> Self:
        """Reads the mean from the first half of the last axis."""
        return cls(*jnp.split(x, 2, axis=-1))

    def sample(self, noise: Float[Array, "*batch latent"]) -> Float[Array, "*batch latent"]:
        """Turns standard normal noise into a sample that gradients pass through."""
        return self.mean + jnp.exp(self.log_variance / 2) * noise

    def kl(self, other: Self) -> Float[Array, "*batch"]:
        """Returns KL(self || other) in nats."""
        log_ratio = self.log_variance - other.log_variance
        distance = jnp.square(self.mean - other.mean) * jnp.exp(-other.log_variance)
        return (jnp.exp(log_ratio) - log_ratio - 1 + distance).sum(axis=-1) / 2
