"""Decoded frames on storage. Neither writing nor reading holds more than one chunk in memory.

A chunk is a file of rows, each a frame and then the action that follows it. An index lists chunks,
and the segments of consecutive rows that are examples.
"""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from etils import epath
from jaxtyping import Float, UInt8

from cpl_jax import processes, stopping, storage
from cpl_jax.config import DataConfig
from cpl_jax.data import decoding
from cpl_jax.data.cache.layout import INDEX

_CHUNK_BYTES = 16 << 20


class Segment(NamedTuple):
    """Consecutive rows. `columns` selects the task's actions among the stored ones; None is all."""

    first_row: int
    row_count: int
    columns: Sequence[int] | None = None


@dataclasses.dataclass
class ShardIndex:
    """Rows are numbered as if every chunk were full."""

    frame_shape: tuple[int, int, int]
    chunk_rows: int
    chunks: list[tuple[str, int]] = dataclasses.field(default_factory=list)
    """Each chunk's action width and file: a name beside the index, or a path in the cache."""
    segments: list[Segment] = dataclasses.field(default_factory=list)

    @classmethod
    def create_empty(cls, config: DataConfig) -> Self:
        """Returns the index of no rows."""
        return cls(config.image_shape, _CHUNK_BYTES // int(np.prod(config.image_shape)))

    @classmethod
    def read(cls, directory: epath.Path) -> Self:
        """Inverts `write`."""
        fields = json.loads((directory / INDEX).read_bytes())
        segments = [Segment(*segment) for segment in fields["segments"]]
        return cls(fields["frame_shape"], fields["chunk_rows"], fields["chunks"], segments)

    def write(self, directory: epath.Path) -> None:
        """Marks the shard in `directory` as complete."""
        storage.write_whole(directory / INDEX, json.dumps(vars(self)).encode())

    def get_row_dtype(self, action_width: int) -> np.dtype:
        """Returns the layout of a row."""
        frame = ("frame", "u1", tuple(self.frame_shape))
        return np.dtype([frame, ("action", "<f4", (action_width,))])


class Shard:
    """Reads the rows of an index. `directory` is two levels below the cache's root."""

    def __init__(self, directory: epath.Path, index: ShardIndex | None = None) -> None:
        self.index, self._reader = index or ShardIndex.read(directory), storage.Ranges()
        self._directory, self._root = os.fspath(directory), os.fspath(directory.parent.parent)
        self._width = max((width for _, width in self.index.chunks), default=0)

    def read_rows(
        self, first_row: int, row_count: int
    ) -> tuple[UInt8[np.ndarray, "rows height width channels"], Float[np.ndarray, "rows stored"]]:
        """Returns consecutive frames and actions. Narrow actions are padded with zeros."""
        frames = np.empty((row_count, *self.index.frame_shape), np.uint8)
        actions = np.zeros((row_count, self._width), np.float32)
        done = 0
        while done < row_count:
            chunk, offset = divmod(first_row + done, self.index.chunk_rows)
            count = min(row_count - done, self.index.chunk_rows - offset)
            name, width = self.index.chunks[chunk]
            path = f"{self._root if '/' in name else self._directory}/{name}"
            dtype = self.index.get_row_dtype(width)
            with decoding.report_read_errors(path):
                content = self._reader.read(path, offset * dtype.itemsize, count * dtype.itemsize)
                rows = np.frombuffer(content, dtype, count)
            frames[done : done + count] = rows["frame"]
            actions[done : done + count, :width] = rows["action"]
            done += count
        return frames, actions


class ChunkWriter:
    """Appends rows to chunks named `PREFIX-NUMBER.rows`, and lists them in `index`."""

    def __init__(self, directory: epath.Path, prefix: str, config: DataConfig) -> None:
        self._directory, self._prefix = directory, prefix
        self.index, self.row_count = ShardIndex.create_empty(config), 0
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []

    def append(
        self, frame: UInt8[np.ndarray, "height width channels"], action: Float[np.ndarray, " width"]
    ) -> None:
        """Adds a row, and writes the chunk if that fills it."""
        self._pending.append((frame, action))
        self.row_count += 1
        if len(self._pending) == self.index.chunk_rows:
            self.flush()

    def flush(self) -> None:
        """Writes the pending rows. Only the last chunk may be short."""
        stopping.poll()
        if not self._pending:
            return
        width = max(len(action) for _, action in self._pending)
        rows = np.zeros(len(self._pending), self.index.get_row_dtype(width))
        for row, (frame, action) in enumerate(self._pending):
            rows["frame"][row], rows["action"][row, : len(action)] = frame, action
        name = f"{self._prefix}-{len(self.index.chunks):06}.rows"
        storage.write_whole(self._directory / name, rows.tobytes())
        self.index.chunks.append((name, width))
        self._pending = []


def copy_segments(source: Shard, segments: Sequence[Segment], directory: epath.Path) -> None:
    """Writes a shard that has only these rows, and so can outlive the others."""
    index = dataclasses.replace(source.index, chunks=[], segments=[])
    spans_by_chunk: dict[int, list[tuple[int, int]]] = {}
    row = 0
    for segment in segments:
        index.segments.append(segment._replace(first_row=row))
        first_row, remaining = segment[:2]
        while remaining:
            count = min(remaining, index.chunk_rows - row % index.chunk_rows)
            spans_by_chunk.setdefault(row // index.chunk_rows, []).append((first_row, count))
            row, first_row, remaining = row + count, first_row + count, remaining - count

    def write_chunk(chunk: int) -> tuple[str, int]:
        parts = (source.read_rows(*span) for span in spans_by_chunk[chunk])
        frames, actions = map(np.concatenate, zip(*parts, strict=True))
        rows = np.empty(len(frames), index.get_row_dtype(actions.shape[1]))
        rows["frame"], rows["action"] = frames, actions
        storage.write_whole(directory / (name := f"{chunk:06}.rows"), rows.tobytes())
        return name, actions.shape[1]

    index.chunks = processes.share(write_chunk, list(spans_by_chunk))
    processes.from_lead(lambda: index.write(directory))
