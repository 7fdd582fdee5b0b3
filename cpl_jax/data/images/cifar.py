"""CIFAR-10 and CIFAR-100 as their authors publish them: for Python, in binary, or for MATLAB."""

import io
import pickle
import re
from typing import Any

import numpy as np
from PIL import Image

from cpl_jax.data import decoding
from cpl_jax.data.images.containers import Container, Member
from cpl_jax.data.images.item import ImageDataset, ImageItem
from cpl_jax.errors import UserError, look_up

_META = ("batches.meta", "batches.meta.txt", "batches.meta.mat", "meta", "meta.mat")
_BINARY_NAMES = ("coarse_label_names.txt", "fine_label_names.txt")
_BATCH = re.compile(r"(data_batch_\d|test_batch|train|test)(\.bin|\.mat)?", re.IGNORECASE)
_PIXELS = 3 * 32 * 32
# For each `data.label`, the files' own name for it, and its byte in a row of the binary version.
_TEN = {"label": ("label", 0)}
_HUNDRED = {"coarse_label": ("coarse_label", 0), "label": ("fine_label", 1)}


def matches(container: Container) -> bool:
    """Says whether the files are CIFAR's."""
    return bool(container.named(*_META, *_BINARY_NAMES) and _find_batches(container))


def read(container: Container, label: str) -> ImageDataset:
    """Returns the images. Batches are held in memory, which takes 180 MB."""
    batches = _find_batches(container)
    if len({batch.path.parent for batch in batches}) > 1:
        raise UserError(f"{container.path} holds several CIFAR sets; point data.path at one")
    labels = _TEN if "batch" in batches[0].path.name.lower() else _HUNDRED
    key, byte = look_up("data.label", label or "label", labels)
    expected = 6 if labels is _TEN else 2
    if len(batches) != expected:
        raise UserError(f"{container.path} has {len(batches)} of CIFAR's {expected} batch files")
    with decoding.report_read_errors(f"{container.path}: the list of classes"):
        classes = _read_classes(container, key)
    items = []
    for batch in batches:
        with decoding.report_read_errors(container.path / str(batch.path)):
            if batch.path.suffix.lower() == ".bin":
                rows = np.frombuffer(batch.read(), np.uint8).reshape(-1, len(labels) + _PIXELS)
                pixels, numbers = rows[:, -_PIXELS:], rows[:, byte]
            else:
                fields = _read_fields(batch)
                pixels, numbers = fields["data"], fields[f"{key}s"]
            items += [
                ImageItem(
                    f"{batch.path.name}/{row}",
                    classes[number],
                    "test" if batch.path.name.lower().startswith("test") else "train",
                    batch,
                    planes.tobytes,
                    _decode_planes,
                )
                for row, (planes, number) in enumerate(zip(pixels, numbers, strict=True))
            ]
    return ImageDataset(classes, items, container.named(*_META, *_BINARY_NAMES))


def _find_batches(container: Container) -> list[Member]:
    return [member for member in container.members if _BATCH.fullmatch(member.path.name)]


def _read_classes(container: Container, key: str) -> list[str]:
    (names, *_) = container.named(*_META, f"{key}_names.txt")
    if names.path.suffix.lower() == ".txt":
        return names.read().decode("utf-8-sig").split()
    return [str(name) for name in _read_fields(names)[f"{key}_names"]]


def _read_fields(member: Member) -> dict[str, Any]:
    file = io.BytesIO(member.read())
    if member.path.suffix.lower() == ".mat":
        import scipy.io  # It would add a fifth of a second to every command.

        return scipy.io.loadmat(file, squeeze_me=True)
    return _ArraysOnly(file, encoding="latin1").load()


def _decode_planes(planes: bytes) -> Image.Image:
    return Image.fromarray(np.frombuffer(planes, np.uint8).reshape(3, 32, 32).transpose(1, 2, 0))


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function, and this calls only those that rebuild an array."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy._core.multiarray._reconstruct")
        if f"{module}.{name}" not in allowed:
            raise ValueError(f"the pickle asks to run {module}.{name}, which CIFAR's files do not")
        return super().find_class(module, name)
