"""Arrays in `.npy` and `.npz` files, read row by row. Nothing is unpickled."""

import contextlib
import dataclasses
import functools
import math
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
from etils import epath
from jaxtyping import Shaped
from numpy.lib import format as npy
from PIL import Image

from cpl_jax.data import decoding, limits

SUFFIXES = frozenset({".npy", ".npz"})
_CHANNEL_COUNTS = (1, 3, 4)

type _Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


@dataclasses.dataclass(frozen=True)
class LazyArray:
    """An array of which only the header has been read."""

    open: _Opener
    shape: tuple[int, ...]
    dtype: np.dtype
    is_row_major: bool
    data_offset: int
    is_compressed: bool = False

    def read_all(self) -> Shaped[np.ndarray, "..."]:
        """Returns the whole array."""
        limits.check_byte_count(math.prod(self.shape) * self.dtype.itemsize)
        with self.open() as file:
            return npy.read_array(file, allow_pickle=False)

    def __iter__(self) -> Iterator[Shaped[np.ndarray, "..."]]:
        if not self.is_row_major:
            yield from self.read_all()
            return
        with self.open() as file:
            yield from self._read_rows(file, range(self.shape[0]), self.shape[1:])

    def read_rows(
        self, indices: range, row_shape: tuple[int, ...]
    ) -> Iterator[Shaped[np.ndarray, "..."]]:
        """Yields rows of `reshape(-1, *row_shape)`, in a time that is independent of the offset."""
        if not self.is_row_major:
            yield from self._contiguous_copy.reshape(-1, *row_shape)[indices]
        elif self.is_compressed:
            yield from self._read_rows(self._decompressed_file, indices, row_shape)
        else:
            with self.open() as file:
                yield from self._read_rows(file, indices, row_shape)

    def _read_rows(
        self, file: IO[bytes], indices: range, row_shape: tuple[int, ...]
    ) -> Iterator[Shaped[np.ndarray, "..."]]:
        limits.check_byte_count(size := math.prod(row_shape) * self.dtype.itemsize)
        for count, index in enumerate(indices):
            file.seek(self.data_offset + index * size)
            if len(content := file.read(size)) < size:
                raise ValueError(f"the array is truncated after {count} of {len(indices)} frames")
            yield np.frombuffer(content, self.dtype).reshape(row_shape)

    @functools.cached_property
    def _contiguous_copy(self) -> Shaped[np.ndarray, "..."]:
        return np.ascontiguousarray(self.read_all())

    @functools.cached_property
    def _decompressed_file(self) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as `self`.
        weakref.finalize(self, copy.close)
        with self.open() as file:
            shutil.copyfileobj(file, copy)
        return copy


def open_arrays(path: epath.Path) -> dict[str, LazyArray]:
    """Returns a file's numeric arrays by lower-case name. The array of a `.npy` is named `""`."""
    if path.suffix.lower() == ".npy":
        if (array := _read_header(lambda: path.open("rb"))).dtype.kind not in "biuf":
            raise ValueError(f"the array has dtype {array.dtype.name}; expected numbers")
        return {"": array}

    def open_member(info: zipfile.ZipInfo) -> LazyArray:
        @contextlib.contextmanager
        def open_file() -> Iterator[IO[bytes]]:
            with path.open("rb") as file, zipfile.ZipFile(file) as outer:
                yield outer.open(info.filename)

        is_compressed = info.compress_type != zipfile.ZIP_STORED
        return dataclasses.replace(_read_header(open_file), is_compressed=is_compressed)

    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
    arrays = {info.filename[:-4].lower(): open_member(info) for info in members}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}


def _read_header(open_file: _Opener) -> LazyArray:
    with open_file() as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_column_major, dtype = read(file)
        return LazyArray(open_file, shape, dtype, not is_column_major, file.tell())


def decode_frames(
    read_rows: Callable[[], Iterable[Shaped[np.ndarray, "..."]]],
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Iterator[Image.Image]:
    """Yields the rows of an array of `shape` as images. Float arrays are read twice."""
    yield from convert_to_images(read_rows(), shape, infer_pixel_scale(read_rows(), dtype, shape))


def infer_pixel_scale(
    rows: Iterable[Shaped[np.ndarray, "..."]], dtype: np.dtype, shape: tuple[int, ...]
) -> int:
    """Returns 1 for whole numbers from 0 to 255, and 255 for values from 0 to 1."""
    _find_channel_axis(shape)
    if dtype.kind == "b" or dtype == np.uint8:
        return 255 if dtype.kind == "b" else 1
    low, high, is_integral = math.inf, -math.inf, True
    for row in rows:
        if not np.isfinite(row).all():
            raise ValueError("some pixels are not finite")
        low, high = min(low, row.min()), max(high, row.max())
        is_integral = is_integral and bool((row == np.round(row)).all())
    if dtype.kind == "f" and low >= 0 and high <= 1 + 1e-3:
        return 255
    if is_integral and low >= 0 and high <= 255:
        return 1
    raise ValueError(
        f"the {dtype.name} pixels range from {low:.4g} to {high:.4g}, so their range is "
        "ambiguous; use uint8, or floats from 0 to 1"
    )


def convert_to_images(
    rows: Iterable[Shaped[np.ndarray, "..."]], shape: tuple[int, ...], scale: int
) -> Iterator[Image.Image]:
    """Yields each row as an image. The channel axis may be last, first, or absent."""
    axis = _find_channel_axis(shape)
    for row in rows:
        pixels = row[..., None] if axis is None else np.moveaxis(row, axis, -1)
        if pixels.dtype != np.uint8:
            pixels = np.round(np.float32(scale) * pixels).astype(np.uint8)
        is_grey = pixels.shape[-1] == 1
        yield decoding.convert_to_rgb(Image.fromarray(pixels[..., 0] if is_grey else pixels))


def _find_channel_axis(shape: tuple[int, ...]) -> int | None:
    """Returns a frame's channel axis, if it has one, and checks the size limits."""
    frame_shape, axis = list(shape[1:]), None
    if len(frame_shape) == 3:
        axis = next((axis for axis in (2, 0) if frame_shape[axis] in _CHANNEL_COUNTS), None)
    if axis is not None:
        del frame_shape[axis]
    if len(frame_shape) != 2 or 0 in shape or (axis is None and frame_shape[1] in _CHANNEL_COUNTS):
        ambiguity = (
            f". If it holds several episodes, its axes of {shape[0]} and {shape[1]} are ambiguous: "
            "either may be time. Save each episode as a file of its own"
            if len(frame_shape) > 2
            else ""
        )
        raise ValueError(
            f"the shape is {shape}; expected [frames, height, width, channels], "
            f"with 1, 3 or 4 channels{ambiguity}"
        )
    limits.check_frame_size(*frame_shape)
    limits.check_frame_count(shape[0])
    return axis
