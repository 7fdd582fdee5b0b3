"""The output of every reader of images."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image

from cpl_jax.data.decoding import decode_image
from cpl_jax.data.episode import Content, DeclaredSplit
from cpl_jax.data.hashing import hash_buffers
from cpl_jax.data.images.containers import Member


def _decode_file(content: bytes) -> Image.Image:
    return decode_image(io.BytesIO(content))


class ImageItem(NamedTuple):
    """One image, not yet read.

    Attributes:
        name: its path relative to `data.path`.
        label: its class.
        split: the split that the data set declares.
        file: the file that holds it.
        read: returns its stored bytes.
        decode: converts those to an image.
        position: its index in the order that is fastest to read; set by the catalog.
        fingerprint: set by the catalog.
    """

    name: str
    label: str
    split: DeclaredSplit
    file: Member
    read: Callable[[], bytes]
    decode: Callable[[bytes], Image.Image] = _decode_file
    position: int = 0
    fingerprint: str = ""

    def compute_content(self, stored: bytes | None = None) -> Content:
        """Hashes the stored bytes, which it reads unless they are given."""
        return Content([hash_buffers([self.read() if stored is None else stored])], self.label)


class ImageDataset(NamedTuple):
    """A data set's classes in their usual order, and its items in the fastest order to read.

    `metadata` are the files that describe it. `empty_directories` would be classes, but hold no
    image.
    """

    classes: list[str]
    items: list[ImageItem]
    metadata: Sequence[Member] = ()
    empty_directories: Sequence[str] = ()
