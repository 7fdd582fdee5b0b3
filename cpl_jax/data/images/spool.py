"""Decoding images in the order of their files, to be read back in another order."""

import hashlib
import tempfile
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.data.images.item import ImageItem
from cpl_jax.data.manifest import format_content_id
from cpl_jax.data.preprocessing import preprocess_image
from cpl_jax.progress import Progress


class DecodedImage(NamedTuple):
    """`pixel_hash` is independent of the label, the file name and the file format."""

    content_id: str
    pixel_hash: str = ""
    error: str = ""


class Spool:
    """Keeps decoded images in an unnamed temporary file, so that memory does not grow with them."""

    def __init__(self, config: DataConfig) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as `self`.
        weakref.finalize(self, self._file.close)
        self._row_dtype = np.dtype(("u1", config.image_shape))
        self._offsets: dict[int, int] = {}
        self.results: dict[int, DecodedImage] = {}
        """By the item's position."""

    def add(self, items: Sequence[tuple[ImageItem, DataConfig]]) -> None:
        """Decodes the items that it does not have yet, in one pass: an archive is slow to seek."""
        missing = [pair for pair in items if pair[0].position not in self.results]
        with Progress("decoding images", len(missing), hidden=not missing) as progress:
            for item, config in sorted(missing, key=lambda pair: pair[0].position):
                self.results[item.position] = self._decode(item, config)
                progress.advance()

    def read(self, items: Sequence[ImageItem]) -> UInt8[np.ndarray, "images height width channels"]:
        """Returns the pixels of items that have been added."""
        rows = []
        for item in items:
            if error := self.results[item.position].error:
                raise UnreadableFileError(error)
            self._file.seek(self._offsets[item.position])
            rows.append(self._file.read(self._row_dtype.itemsize))
        return np.frombuffer(b"".join(rows), self._row_dtype)

    def _decode(self, item: ImageItem, config: DataConfig) -> DecodedImage:
        content_id = ""
        try:
            with decoding.report_read_errors(f"{config.path}: {item.name}"):
                content_id = format_content_id(item.compute_content(stored := item.read()))
                pixels = preprocess_image(item.decode(stored), config).tobytes()
        except UnreadableFileError as error:
            return DecodedImage(content_id, error=str(error))
        self._offsets[item.position] = self._file.seek(len(self._offsets) * len(pixels))
        self._file.write(pixels)
        return DecodedImage(content_id, hashlib.sha256(pixels).hexdigest()[:16])
