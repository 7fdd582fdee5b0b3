"""Reading, validating and reshaping action tables."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float, Shaped

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding, limits
from cpl_jax.data.actions import columns, text
from cpl_jax.data.episode import TableLayout

TEXT_SUFFIXES = frozenset({".csv", ".tsv"})
ARRAY_NAMES = ("actions", "action")
# The names of the columns that are dropped whatever their values, by `data.reader_version`.
_IGNORED_NAMES = {
    1: re.compile(
        r"|unnamed: 0|index|frame|frame_index|step|(t|time|timestamp)([\W_]+(sec|[mnuµμ]?s)\W*)?"
    ),
    2: re.compile(r"|unnamed: 0"),
}


class ActionTable(NamedTuple):
    """A file's values, which have a batch axis if its array has one, and its columns."""

    values: Float[np.ndarray, "*batch rows columns"]
    layout: TableLayout


def read_table(path: epath.Path, config: DataConfig, allow_batch: bool = False) -> ActionTable:
    """Returns the table in a text or NumPy file."""
    with decoding.report_read_errors(path):
        if path.suffix.lower() not in arrays.SUFFIXES:
            return _read_text_table(path, config)
        named_arrays = arrays.open_arrays(path)
        if (array := find_action_array(named_arrays)) is None and len(named_arrays) != 1:
            raise ValueError("the file has no array named `actions`")
        stored = (array or next(iter(named_arrays.values()))).read_all()
        if allow_batch and stored.ndim == 3:
            values = np.stack([validate_actions(table) for table in stored])
        else:
            values = validate_actions(stored)
        return ActionTable(values, TableLayout(values.shape[-1]))


def _read_text_table(path: epath.Path, config: DataConfig) -> ActionTable:
    limits.check_byte_count(path.stat().length)
    ignored = _IGNORED_NAMES[config.reader_version]
    content = path.read_bytes().decode("utf-8-sig", "replace")
    values, names = text.parse_table(
        content, lambda name: bool(ignored.fullmatch(name)), config.reader_version > 1
    )
    values = validate_actions(values)
    counters = columns.find_counters(values, names) if config.reader_version > 1 else ()
    return ActionTable(values, TableLayout(values.shape[1], names, counters))


def find_action_array[Array](named_arrays: Mapping[str, Array]) -> Array | None:
    """Returns the array that has one of `ARRAY_NAMES`."""
    return next((named_arrays[name] for name in ARRAY_NAMES if name in named_arrays), None)


def validate_actions(values: Shaped[np.ndarray, "rows ..."]) -> Float[np.ndarray, "rows columns"]:
    """Returns a float64 table that is finite in float32. A single column needs no axis."""
    table = values[:, None] if values.ndim == 1 else values
    if table.ndim != 2 or table.dtype.kind not in "biuf":
        raise ValueError(
            f"the actions are {table.dtype.name} of shape {table.shape}; "
            "expected numbers, with a row for each step"
        )
    if table.shape[1] > limits.MAX_ACTION_WIDTH:
        raise ValueError(
            f"{table.shape[1]:,} action columns exceed the limit of {limits.MAX_ACTION_WIDTH}"
        )
    with np.errstate(over="ignore"):
        single = table.astype(np.float32)
    if len(invalid := np.argwhere(~np.isfinite(single))):
        row, column = invalid[0]
        raise ValueError(
            f"the actions are not all finite: action {row + 1} has {single[row, column]} "
            f"in column {column + 1}"
        )
    return table.astype(np.float64)


def pad_actions(
    actions: Float[np.ndarray, "*rows columns"], width: int, zero_width: int = 0
) -> Float[np.ndarray, "*rows width"]:
    """Pads the last axis to `width` with NaN, which marks an absent action.

    Padding below `zero_width` is 0, as the tasks of `data.reader_version=1` were trained.
    """
    padded = np.full((*actions.shape[:-1], width), np.nan, np.float32)
    padded[..., :zero_width] = 0
    padded[..., : actions.shape[-1]] = actions
    return padded


def stack_actions_by_stride(
    actions: Float[np.ndarray, "*batch rows action"], stride: int
) -> Float[np.ndarray, "*batch steps stacked"]:
    """Stacks the `stride` actions between two frames of a clip into one, column by column.

    In that order, a wider action only adds columns at the end.
    """
    *batch, row_count, width = actions.shape
    grouped = actions.reshape(*batch, row_count // stride, stride, width)
    return grouped.swapaxes(-1, -2).reshape(*batch, row_count // stride, width * stride)
