"""A few of each old task's action sequences: all that CPL keeps of the real data."""

import logging
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cpl_jax.config import Config
from cpl_jax.data import limits
from cpl_jax.data.clips import ClipDataSource, get_evenly_spaced_indices
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.errors import UserError
from cpl_jax.models.backbone import Actions, Tasks

_log = logging.getLogger(__name__)


class ActionBuffer(struct.PyTreeNode):
    """Sequences in the user's units. A task uses the first `counts[task]` of its slots."""

    sequences: Float[Array, "tasks capacity steps action"]
    counts: Int[Array, " tasks"]

    @classmethod
    def empty(cls, tasks: int, capacity: int, steps: int, width: int) -> Self:
        """Returns a buffer that holds nothing yet."""
        return cls(jnp.zeros((tasks, capacity, steps, width)), jnp.zeros(tasks, jnp.int32))

    def keeping(self, clips: ClipDataSource, fraction: float) -> Self:
        """Adds the actions of an evenly spaced share of a task's clips, and of at least one."""
        share, capacity = count_sequences(len(clips), fraction), self.sequences.shape[1]
        if share > capacity:
            _log.warning(
                "cpl.action_capacity=%d keeps %.2g%% of the action sequences, and not "
                "cpl.action_fraction=%g; set it to 0 for no limit",
                *(capacity, 100 * capacity / len(clips), fraction),
            )
        indices = get_evenly_spaced_indices(len(clips), count := min(share, capacity))
        kept = np.zeros(self.sequences.shape[1:], np.float32)
        kept[:count] = [clips[index].actions for index in indices]
        # Checkpoints stay finite. A column's mean has the same effect as its absence.
        kept = np.where(np.isnan(kept), np.nan_to_num(clips.get_action_statistics()[0]), kept)
        return self.replace(
            sequences=self.sequences.at[clips.task].set(kept),
            counts=self.counts.at[clips.task].set(count),
        )

    def sample(self, task: Tasks, widths: Int[Array, " tasks"], keys: PRNGKeyArray) -> Actions:
        """Draws one sequence for each entry of `task`. Columns beyond its width are absent."""
        slots = jax.vmap(lambda key, count: jax.random.randint(key, (), 0, count))
        actions = self.sequences[task, slots(keys, self.counts[task])]
        return jnp.where(jnp.arange(actions.shape[-1]) < widths[task, None, None], actions, jnp.nan)


def count_sequences(clip_count: int, fraction: float) -> int:
    """Returns how many action sequences are `fraction` of a task's clips; at least one."""
    return max(1, math.ceil(round(fraction * clip_count, 6)))


def compute_capacity(config: Config, manifest: StreamManifest) -> int:
    """Returns `cpl.action_capacity`, or if that is 0, what the largest task needs."""
    clip_count = max(task.train_clip_count for task in manifest.task_manifests)
    capacity = config.cpl.action_capacity or count_sequences(clip_count, config.cpl.action_fraction)
    values = (config.data.length - 1) * config.data.frame_stride * manifest.action_width
    if (byte_count := 4 * len(manifest.tasks) * capacity * values) > limits.MAX_BYTES:
        raise UserError(
            f"an action buffer of {capacity:,} sequences a task takes {byte_count:,} bytes, and "
            f"the limit is {limits.MAX_BYTES:,}; lower cpl.action_fraction or cpl.action_capacity"
        )
    return capacity
