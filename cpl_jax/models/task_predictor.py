"""The two layers that say which task an image belongs to."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class TaskPredictor(nn.Module):
    """The last layer starts at zero, so nothing depends on how many tasks are still to come."""

    hidden: int
    tasks: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch features"], learned: Int[Array, ""]
    ) -> Float[Array, "batch tasks"]:
        """Returns logits, which rule out all but the first `learned` tasks."""
        x = nn.relu(nn.Dense(self.hidden)(features))
        logits = nn.Dense(self.tasks, kernel_init=nn.initializers.zeros)(x)
        return jnp.where(jnp.arange(self.tasks) < learned, logits, jnp.finfo(logits.dtype).min)
