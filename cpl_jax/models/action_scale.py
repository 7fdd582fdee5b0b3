"""Statistics that take actions from the user's units to zero mean and unit variance."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float

from cpl_jax.models.backbone import Actions, Tasks

_LINEAR_RANGE = 4.0  # In standard deviations; beyond it, values grow logarithmically.


class ActionScale(struct.PyTreeNode):
    """A row for each task, or one for all where the model is not told the task.

    A column that has never varied has a gain of 0, so the model ignores it. An absent action,
    which is NaN, becomes 0 whatever the statistics are.
    """

    mean: Float[Array, "rows action"]
    gain: Float[Array, "rows action"]

    def __call__(self, actions: Actions, task: Tasks) -> Actions:
        row = jnp.minimum(task, len(self.mean) - 1)
        scaled = (actions - self.mean[row, None]) * self.gain[row, None]
        scaled = jnp.where(jnp.isnan(actions), 0, scaled)
        # Under another task's statistics, actions in other units would be huge and swamp the rest.
        excess = scaled - scaled.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
        return scaled - excess + jnp.sign(excess) * jnp.log1p(jnp.abs(excess))

    def is_used(self, task: Tasks) -> Bool[Array, " batch"]:
        """Says whether a task has actions that vary."""
        return self.gain[jnp.minimum(task, len(self.mean) - 1)].any(axis=-1)

    def fitted(
        self,
        task: int,
        mean: Float[ArrayLike, " action"],
        std: Float[ArrayLike, " action"],
        earlier_width: int = 0,
    ) -> Self:
        """Sets the task's row, without changing what any earlier task's actions become.

        Args:
            task: the task's index.
            mean: the mean of each of its columns, or NaN where it has none.
            std: their standard deviation.
            earlier_width: the number of columns that earlier tasks have. In a shared row these
                keep their mean, also if they have been constant so far.
        """
        row, mean = min(task, len(self.mean) - 1), jnp.asarray(mean)
        is_unset = (self.gain[row] == 0) & ~jnp.isnan(mean)
        is_new = jnp.arange(len(mean)) >= (earlier_width if len(self.mean) == 1 else 0)
        center = jnp.where(is_unset & is_new, mean, self.mean[row])
        varies = (jnp.asarray(std) > 0) | ~jnp.isclose(mean, center)
        gain = jnp.where(is_unset & varies, 1 / jnp.hypot(std, mean - center), self.gain[row])
        return self.replace(mean=self.mean.at[row].set(center), gain=self.gain.at[row].set(gain))
