"""Labelled images in a prepared TensorFlow Datasets directory."""

import functools
from collections.abc import Iterator

from cpl_jax.data import decoding, tfds
from cpl_jax.data.episode import DeclaredSplit
from cpl_jax.data.images.containers import Container
from cpl_jax.data.images.item import ImageDataset, ImageItem
from cpl_jax.errors import UserError, look_up, some


def matches(container: Container) -> bool:
    """Says whether the files are a prepared data set's."""
    return bool(container.named(tfds.INFO) and container.named("features.json"))


def read(container: Container, label: str) -> ImageDataset:
    """Returns the `train` split, and the first of `test` and `validation` that has labels."""
    directories = [str(info.path.parent) for info in container.named(tfds.INFO)]
    if len(directories) > 1 or not container.path.is_dir():
        raise UserError(
            f"data.path={container.path} must be an unpacked directory with one TFDS data set; "
            f"it holds {some(directories)}"
        )
    dataset = tfds.Dataset(container.path / directories[0])
    image_features, labels = (
        {name: f for name, f in dataset.features.items() if isinstance(f, kind)}
        for kind in (dataset.kinds.Image, dataset.kinds.ClassLabel)
    )
    if not (image_features and labels and "train" in dataset.splits):
        raise UserError(f"{dataset.directory} lacks an image, a class label or a `train` split")
    image_key = "image" if "image" in image_features else min(image_features)
    label = label or (min(labels) if len(labels) == 1 else "label")
    classes = list(look_up("data.label", label, labels).names)
    members = {member.path.name: member for member in container.members}

    def read_image(record: tfds.Record) -> bytes:
        return record.read_example().get_values(image_key)[0]

    def list_items(split_name: str, split: DeclaredSplit) -> Iterator[ImageItem]:
        for record in dataset.list_records(split_name):
            with decoding.report_read_errors(record.path):
                index = record.read_example().get_values(label)[0]
            if index >= 0:  # -1 stands for a label that is withheld.
                name, read = record.path.name, functools.partial(read_image, record)
                yield ImageItem(f"{name}/{record.row}", classes[index], split, members[name], read)

    split_names = (name for name in ("test", "validation") if name in dataset.splits)
    held_out = (list(list_items(name, "test")) for name in split_names)
    items = [*list_items("train", "train"), *next(filter(None, held_out), [])]
    metadata = [m for m in container.members if m.path.suffix in tfds.METADATA_SUFFIXES]
    return ImageDataset(classes, items, metadata)
