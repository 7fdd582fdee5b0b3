import tempfile

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.data.cache.chunked_array import ChunkedArray
from cpl_jax.data.episode import UnreadableFileError

TABLE = np.random.default_rng(0).normal(size=(11, 2, 3)).astype("<f4")


def stored(folder, chunk_rows):
    rows = ChunkedArray(epath.Path(folder), len(TABLE), TABLE.shape[1:], "<f4", chunk_rows)
    rows.fill(lambda span: TABLE[span], "")
    return rows


@given(st.integers(1, 12), st.integers(0, 10), st.integers(1, 11))
def test_rows_read_as_the_array_does_whatever_the_chunks(chunk_rows, start, count):
    with tempfile.TemporaryDirectory() as folder:
        rows, span = stored(folder, chunk_rows), range(start, min(start + count, len(TABLE)))
        np.testing.assert_array_equal(rows.read(span), TABLE[span])
        np.testing.assert_array_equal(rows.take(span[::-1]), TABLE[span[::-1]])


@pytest.mark.parametrize("left", [0, 30])
def test_a_chunk_that_was_cut_short_is_named(tmp_path, left):
    rows, chunk = stored(tmp_path, 4), tmp_path / "000001.rows"
    chunk.write_bytes(chunk.read_bytes()[:left])
    with pytest.raises(
        UnreadableFileError, match=r"000001\.rows: cannot be read: it has been cut short"
    ):
        rows[5]
