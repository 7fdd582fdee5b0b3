"""Decoding image files, and converting any decoder's exception to an error that names the file."""

import contextlib
import csv
import lzma
import os
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import av
import numpy as np
from etils import epath
from jaxtyping import Integer
from PIL import ExifTags, Image, UnidentifiedImageError

from cpl_jax import stopping
from cpl_jax.data import limits
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.errors import is_transient_error

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif"}
    | {".tiff", ".webp"}
)
NARROW_RANGE = "narrow_range"
"""The key in `Image.info` of a 16-bit image's value range, if its top 8 bits lose the signal."""
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODE_ERRORS = (
    *(OSError, EOFError, LookupError, ValueError, av.FFmpegError, pickle.UnpicklingError),
    *(SyntaxError, Image.DecompressionBombError),  # Pillow raises the first for a damaged PNG.
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, csv.Error),
)
_PLACEHOLDER_PREFIXES = {
    b"version https://git-lfs": "the file is a Git LFS pointer, not the data; run `git lfs pull`",
    b"<!doctype html": "the file is an HTML page, not the data; download it again",
    b"<html": "the file is an HTML page, not the data; download it again",
    b"<?xml": "the file is an XML page, not the data; download it again",
}
_MAX_UINT16 = 65535
_MIN_PEAK, _MIN_SPAN = 64 << 8, 16 << 8  # Of a 16-bit image that 8 bits can represent.


@contextlib.contextmanager
def report_read_errors(source: object) -> Iterator[None]:
    """Converts a decoder's exception to an `UnreadableFileError` that names `source`."""
    stopping.poll()
    try:
        yield
    except _DECODE_ERRORS as error:
        if is_transient_error(error):
            raise
        cause = _detect_placeholder_at(source) or getattr(error, "strerror", None) or error
        message = f"{source}: cannot be read: {' '.join(str(cause).split())}"
        raise UnreadableFileError(message) from error


def _detect_placeholder_at(source: object) -> str | None:
    if not isinstance(source, os.PathLike):
        return None
    try:
        with epath.Path(source).open("rb") as file:
            return _detect_placeholder(file.read(256))
    except OSError as error:
        if is_transient_error(error):
            raise
        return None


def _detect_placeholder(prefix: bytes) -> str | None:
    """Describes a file that starts with `prefix`, if a failed download typically leaves such."""
    text = prefix.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    causes = (cause for start, cause in _PLACEHOLDER_PREFIXES.items() if text.startswith(start))
    return next(causes, None) if prefix else "the file is empty"


def read_image(path: epath.Path) -> Image.Image:
    """Returns an image file's pixels."""
    with report_read_errors(path), path.open("rb") as file:
        return decode_image(file)


def decode_image(file: IO[bytes]) -> Image.Image:
    """Returns an image as a viewer shows it: upright, in 8-bit RGB, composited on white."""
    try:
        image: Image.Image = Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        cause = _detect_placeholder(file.read(256))
        raise ValueError(cause or "the file is in no image format that Pillow reads") from None
    limits.check_frame_size(image.height, image.width)
    # `ImageOps.exif_transpose` also rewrites the tags, and fails on those that a camera mistyped.
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if (transpose := _EXIF_TRANSPOSES.get(orientation)) is not None:
        image = image.transpose(transpose)
    if image.mode == "F":
        raise ValueError("the range of float pixels is ambiguous; save the image in 8 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        pixels = np.asarray(image).clip(0, _MAX_UINT16)
        image = Image.fromarray((pixels >> 8).astype(np.uint8))
        mark_narrow_range(image, pixels)
    return convert_to_rgb(image)


def mark_narrow_range(image: Image.Image, pixels: Integer[np.ndarray, "height width"]) -> None:
    """Sets `NARROW_RANGE` on the 8-bit `image` of 16-bit `pixels` such as depth in millimetres."""
    valid = pixels[(pixels > 0) & (pixels < _MAX_UINT16)]  # Sensors mark holes with either end.
    if (valid % 257).any() and (valid % 256).any():  # Otherwise it was widened from 8 bits.
        low, high = int(valid.min()), int(valid.max())
        if high < _MIN_PEAK or 0 < high - low < _MIN_SPAN:
            image.info[NARROW_RANGE] = low, high


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Returns an image in RGB, composited on white where it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
