"""Reading LeRobot's Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath
from jaxtyping import Shaped

from cpl_jax.data import decoding

EPISODE_INDEX = "episode_index"


def read_columns(path: epath.Path, columns: Sequence[str]) -> pa.Table:
    """Returns these columns of a file, in this order."""
    with decoding.report_read_errors(path), path.open("rb") as file:
        table = pq.ParquetFile(file)
        if missing := [name for name in columns if name not in table.schema_arrow.names]:
            raise ValueError(f"the column {missing[0]!r} is missing")
        return table.read(columns).select(columns)


def read_cells(path: epath.Path, column: str, episode_index: int | None) -> Iterator[Any]:
    """Yields a column's cells, or those of one episode. Row groups without it are not read."""
    with decoding.report_read_errors(path), path.open("rb") as file:
        table = pq.ParquetFile(file)
        leaf = [field.path for field in table.schema].index(EPISODE_INDEX)
        groups = []
        for group in range(table.num_row_groups):
            chunk = table.metadata.row_group(group).column(leaf)
            has_range = chunk.is_stats_set and chunk.statistics.has_min_max
            if (
                episode_index is None
                or not has_range
                or chunk.statistics.min <= episode_index <= chunk.statistics.max
            ):
                groups.append(group)
        for batch in table.iter_batches(64, groups, [EPISODE_INDEX, column]):
            for row in batch.to_pylist():
                if episode_index in (None, row[EPISODE_INDEX]):
                    yield row[column]


def convert_to_matrix(column: pa.ChunkedArray) -> Shaped[np.ndarray, "rows width"]:
    """Returns a column of numbers, or of lists of numbers, as a matrix."""
    values = column.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while pa.types.is_nested(values.type):
        lengths = values.value_lengths()
        if lengths.null_count or len(lengths.unique()) > 1:
            raise ValueError("the actions differ in length from row to row")
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)
