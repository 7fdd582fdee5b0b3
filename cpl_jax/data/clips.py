"""Windows over a shard, as a source that Grain can index."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from jaxtyping import Float, Int, UInt8

from cpl_jax.data.actions.tables import pad_actions, stack_actions_by_stride
from cpl_jax.data.cache.shards import Segment, Shard
from cpl_jax.data.manifest import ActionSpec


class Clip(NamedTuple):
    """A clip or a batch, in NumPy or JAX. Action `t` leads from frame `t` to frame `t + 1`.

    Actions are in the user's units. A column that the clip does not have is NaN.
    """

    frames: UInt8[Any, "*batch time height width channels"]
    actions: Float[Any, "*batch steps action"]
    task: Int[Any, "*batch"]


@dataclasses.dataclass(frozen=True)
class ClipDataSource:
    """The clips of one task: windows of `window` frames, `stride` apart, inside each segment.

    A window takes every `frame_stride`-th frame. A shard has all, so it can start at any of them.
    `action_width` and `zero_width` are the arguments of `pad_actions`, and `earlier_action_width`
    is the width of the widest action of an earlier task.
    """

    shard: Shard
    task: int
    window: int
    stride: int
    frame_stride: int
    actions: ActionSpec
    action_width: int
    zero_width: int = 0
    earlier_action_width: int = 0
    prefix_length: int | None = None

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: SupportsIndex) -> Clip:
        if not 0 <= int(index) < len(self):
            raise IndexError(index)
        segment_index = int(np.searchsorted(self._ends, int(index), side="right")) - 1
        first_row, _, columns = self.shard.index.segments[segment_index]
        offset = (int(index) - int(self._ends[segment_index])) * self.stride
        span = self._get_span(self.prefix_length or self.window)
        frames, stored = self.shard.read_rows(first_row + offset, span)
        actions = stored[:-1] if columns is None else stored[:-1, columns]
        actions = pad_actions(actions, self.action_width, self.zero_width)
        actions = stack_actions_by_stride(actions, self.frame_stride)
        return Clip(frames[:: self.frame_stride], actions, np.array(self.task, np.int32))

    def truncate(self, step_count: int) -> Self:
        """Returns the same clips, cut to their first steps."""
        return dataclasses.replace(self, prefix_length=step_count + 1)

    def get_action_statistics(self) -> Float[np.ndarray, "2 action"]:
        """Returns the mean and the standard deviation of each stacked column; NaN where absent."""
        moments = np.array([self.actions.mean, self.actions.std])
        return pad_actions(moments, self.action_width).repeat(self.frame_stride, axis=1)

    def _get_span(self, frame_count: int) -> int:
        return (frame_count - 1) * self.frame_stride + 1

    @functools.cached_property
    def _ends(self) -> Int[np.ndarray, " segments"]:
        span = self._get_span(self.window)
        return np.cumsum([0, *count_clips(self.shard.index.segments, span, self.stride)])


def count_clips(segments: Sequence[Segment], span: int, stride: int) -> list[int]:
    """Returns the number of windows of `span` rows, `stride` apart, in each segment."""
    return [(segment.row_count - span) // stride + 1 for segment in segments]


def get_evenly_spaced_indices(total: int, count: int) -> Int[np.ndarray, " chosen"]:
    """Returns `count` evenly spaced indices below `total`, or all of them if there are no more."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)
