"""Matching the actions that a caller gives to the columns and units of each task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cpl_jax.data.actions.columns import select_columns
from cpl_jax.data.episode import TableLayout
from cpl_jax.data.manifest import ActionSpec, StreamManifest

_RANGE_MARGIN = 2.0  # A value is far outside the trained range beyond this many times its width.
_MIN_OUTLIERS = 3


class MatchedActions(NamedTuple):
    """Given actions, and for each task either its columns among them or why it has none."""

    values: Float[np.ndarray, "batch rows given"]
    columns: Sequence[Sequence[int] | str]

    def get_task_mask(self) -> list[bool]:
        """Returns whether each task takes these actions."""
        return [not isinstance(columns, str) for columns in self.columns]


def match_columns(layout: TableLayout, spec: ActionSpec, frame_rate: float) -> Sequence[int] | str:
    """Returns a task's columns in a table, or why the task cannot take it. Width 0 is no table."""
    if not layout.width:
        return "needs actions, and none are given" if spec.widths else []
    if not spec.widths:
        return "takes no actions"
    try:
        return select_columns(layout, spec, frame_rate)
    except ValueError as error:
        return f"takes other actions: {error}"


def create_column_table(
    matched: MatchedActions, manifest: StreamManifest, stride: int
) -> tuple[Float[np.ndarray, "batch rows extended"], Int[np.ndarray, "tasks stacked"]]:
    """Returns the actions with columns for padding, and each task's indices after stacking.

    A task that cannot take the actions gets padding alone.
    """
    width = manifest.action_width
    zero_index = max(width, matched.values.shape[-1])
    extended = np.zeros((*matched.values.shape[:2], zero_index + 2), np.float32)
    extended[..., : matched.values.shape[-1]], extended[..., -1] = matched.values, np.nan
    table = np.full((len(manifest.tasks), width), zero_index + 1, np.int32)
    for index, columns in enumerate(matched.columns):
        table[index, : manifest.get_zero_width(index)] = zero_index
        if not isinstance(columns, str):
            table[index, : len(columns)] = columns
    stacked = table[..., None] * stride + np.arange(stride, dtype=np.int32)
    return extended, stacked.reshape(len(table), width * stride)


def describe_wrong_units(values: Float[np.ndarray, "rows action"], spec: ActionSpec) -> str:
    """Names the columns in which most values are far outside the trained range, if any are.

    Zeros are left aside, because they are the same in any unit.
    """
    descriptions = []
    for index, (column, low, high, std) in enumerate(
        zip(values.T, spec.low, spec.high, spec.std, strict=False)
    ):
        nonzero, margin = column[column != 0], _RANGE_MARGIN * (high - low)
        outlier_count = np.count_nonzero((nonzero < low - margin) | (nonzero > high + margin))
        if std and outlier_count >= max(len(nonzero) // 2 + 1, min(_MIN_OUTLIERS, len(column))):
            descriptions.append(
                f"column {spec.get_column_name(index)} ranges from {column.min():.6g} to "
                f"{column.max():.6g}, and was trained on {low:.6g} to {high:.6g}"
            )
    return "; ".join(descriptions)
