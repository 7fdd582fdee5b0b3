"""Finding the frame period of a recording, and its gaps."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpl_jax.data.episode import FrameRanges

_INTERVAL_TOLERANCE = 0.5  # Of the period: more than jitter, and less than one dropped frame.
_RATE_TOLERANCE = 0.1  # 24 and 25 frames a second count as one rate; 25 and 30 do not.


class Timing(NamedTuple):
    """The mean frame interval, or 0 if unknown, and the index of each frame after a gap."""

    period: float = 0.0
    gaps: Sequence[int] = ()


def analyze_timestamps(timestamps: Sequence[float]) -> Timing:
    """Returns the timing of frames, given their times or their frame numbers."""
    # AVI gives B-frames their decoding times, which are the right values in another order.
    intervals = np.diff(np.sort(timestamps))
    if not len(intervals) or not (median := np.quantile(intervals, 0.5, method="lower")):
        return Timing()
    is_gap = np.abs(intervals - median) > _INTERVAL_TOLERANCE * median
    return Timing(float(intervals[~is_gap].mean()), (np.flatnonzero(is_gap) + 1).tolist())


def split_ranges(ranges: FrameRanges, gaps: Sequence[int]) -> FrameRanges:
    """Returns `ranges`, split before each frame index in `gaps`."""
    return [
        pair
        for start, stop in ranges
        for pair in itertools.pairwise([start, *(i for i in gaps if start < i < stop), stop])
    ]


def is_same_rate(first: float, second: float) -> bool:
    """Returns whether two frame rates are interchangeable. 0 stands for an unknown rate."""
    return not (first and second) or abs(first - second) <= _RATE_TOLERANCE * min(first, second)
