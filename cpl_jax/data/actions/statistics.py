"""The statistics of action columns, in a form that merges without cancellation."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cpl_jax.data.manifest import ActionSpec

_MIN_RESOLVED_STEPS = 1.0  # A standard deviation below this many float32 steps is rounding noise.
_MAX_ROUNDING_NOISE = 1e-3  # Unless the range exceeds this, which only a large offset can hide.


class ColumnStatistics(NamedTuple):
    """The statistics of one column of one table."""

    row_count: int
    mean: float
    variance: float
    low: float
    high: float


def compute_statistics(table: Float[np.ndarray, "rows columns"]) -> list[ColumnStatistics]:
    """Returns the statistics of each column, or none if `table` has no rows."""
    if not len(table):
        return []
    values = np.stack([table.mean(0), table.var(0), table.min(0), table.max(0)], axis=1)
    return [ColumnStatistics(len(table), *column) for column in values.tolist()]


def add_statistics(spec: ActionSpec, tables: Sequence[Sequence[ColumnStatistics]]) -> ActionSpec:
    """Returns `spec` with the statistics of the training `tables`, which may differ in width.

    Raises `ValueError` if float32, in which models compute, cannot resolve a column's variation.
    """
    merged = []
    for index in range(spec.width):
        parts = [table[index] for table in tables if index < len(table)]
        counts, means, variances, lows, highs = np.array(
            parts or [ColumnStatistics(1, 0, 0, 0, 0)], float
        ).T
        mean, low, high = np.average(means, weights=counts), lows.min(), highs.max()
        std = np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))
        if std < _MIN_RESOLVED_STEPS * np.spacing(np.float32(abs(mean))):
            if high - low > _MAX_ROUNDING_NOISE:
                raise ValueError(
                    f"action column {spec.get_column_name(index)} ranges from {low:.12g} to "
                    f"{high:.12g}, which float32 cannot resolve; subtract a constant offset"
                )
            std = 0
        merged.append((mean, std, low, high))
    mean, std, low, high = np.reshape(merged, (-1, 4)).T.tolist()
    return dataclasses.replace(spec, mean=mean, std=std, low=low, high=high)
