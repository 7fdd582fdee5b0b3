"""An array on storage that is written chunk by chunk, so that a killed run keeps its chunks."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import SupportsIndex, TypeVar

import numpy as np
from etils import epath
from jaxtyping import Shaped

from cpl_jax import processes, storage
from cpl_jax.data import decoding
from cpl_jax.progress import Progress

_CHUNK_ROWS = 256


@dataclasses.dataclass(frozen=True)
class ChunkedArray:
    """`length` rows of one `shape`. The directory's name must determine their values."""

    directory: epath.Path
    length: int
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int = _CHUNK_ROWS
    ranges: storage.Ranges = dataclasses.field(default_factory=storage.Ranges, compare=False)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: SupportsIndex) -> Shaped[np.ndarray, "..."]:
        if not 0 <= int(index) < self.length:
            raise IndexError(index)
        return self._read(int(index), 1)[0]

    def take(self, rows: Iterable[SupportsIndex]) -> Shaped[np.ndarray, "rows ..."]:
        """Returns rows that may lie far apart."""
        return np.stack([self[row] for row in rows])

    def get_spans(self) -> list[range]:
        """Returns the rows of each chunk."""
        starts = range(0, self.length, self.chunk_rows)
        return [range(start, min(start + self.chunk_rows, self.length)) for start in starts]

    def read(self, span: range | None = None) -> Shaped[np.ndarray, "rows ..."]:
        """Returns consecutive rows, or all."""
        span, size = span or range(self.length), self.chunk_rows
        cuts = [span.start, *range((span.start // size + 1) * size, span.stop, size), span.stop]
        return np.concatenate([self._read(a, b - a) for a, b in itertools.pairwise(cuts)])

    def fill(self, make: Callable[[range], Shaped[np.ndarray, "rows ..."]], label: str) -> None:
        """Makes the chunks that are not there yet, shared out among the processes."""
        self.write(make, processes.own(self.get_spans()), label)
        processes.gather(None)

    def write(
        self,
        make: Callable[[range], Shaped[np.ndarray, "rows ..."]],
        spans: Sequence[range],
        label: str,
    ) -> None:
        """Makes those of these chunks that are not there yet."""
        missing = [
            span for span in spans if not epath.Path(self._get_chunk_path(span.start)).exists()
        ]
        if not missing:
            return
        total = sum(map(len, spans))
        with Progress(label, total, total - sum(map(len, missing)), transient=True) as progress:
            for span in missing:
                rows = np.asarray(make(span), self.dtype).reshape(len(span), *self.shape)
                storage.write_whole(epath.Path(self._get_chunk_path(span.start)), rows.tobytes())
                progress.advance(len(span))

    def _read(self, first: int, count: int) -> Shaped[np.ndarray, "rows ..."]:
        """Returns rows that lie in one chunk."""
        row = np.dtype((self.dtype, self.shape))
        extent = (first % self.chunk_rows * row.itemsize, count * row.itemsize)
        with decoding.report_read_errors(path := self._get_chunk_path(first)):
            return np.frombuffer(self.ranges.read(path, *extent), row, count)

    def _get_chunk_path(self, row: int) -> str:
        return f"{self._prefix}/{row // self.chunk_rows:06}.rows"

    @functools.cached_property
    def _prefix(self) -> str:
        return os.fspath(self.directory)


Table = TypeVar("Table", ChunkedArray, np.ndarray)
"""Rows on storage, or in memory."""
