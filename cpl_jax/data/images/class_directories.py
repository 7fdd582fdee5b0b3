"""A directory for each class, under `train/` and `test/` or on its own; and TinyImageNet."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from cpl_jax.data import decoding
from cpl_jax.data.episode import DeclaredSplit
from cpl_jax.data.images.containers import Container, Member
from cpl_jax.data.images.item import ImageDataset, ImageItem
from cpl_jax.data.naming import TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES, split_words
from cpl_jax.errors import UserError, some

_HELD_OUT_NAMES = TEST_NAMES | VALIDATION_NAMES
_ANNOTATIONS = "val_annotations.txt"
# Pillow cannot read a phone's HEIC, which must then be refused by name instead of skipped.
SUFFIXES = decoding.IMAGE_SUFFIXES | {".gif", ".heic", ".heif"}

type _Labelled = list[tuple[Member, str]]


def read(
    container: Container, has_explicit_layout: bool, known_classes: Sequence[str]
) -> ImageDataset:
    """Returns the images, each labelled by the directory that it is in or under.

    Args:
        container: the files.
        has_explicit_layout: whether the config names the classes or the test set. If not,
            directories that could as well be splits as classes are refused.
        known_classes: the run's classes, which may have only test images left.
    """
    images = [member for member in container.members if member.path.suffix.lower() in SUFFIXES]
    directory = _find_training_directory(images, container)
    if known_classes and not directory:
        directory = _find_deleted_training_directory(images, known_classes, container)
    training = _filter_under(directory, images) if directory else images
    class_parent = _find_common_directory(training)
    if known_classes and not _label_by_directory(training, class_parent):
        class_parent = class_parent.parent  # One class alone looks like a wrapping directory.
    train = _label_by_directory(training, class_parent)
    classes = _list_classes(train, container)
    classes += [name for name in known_classes if name not in classes]
    if directory:
        root, test = directory.parent, _find_test_set(directory, images, classes, container)
    else:
        root, test = class_parent, []
        if not has_explicit_layout:
            _refuse_ambiguous_splits(train, root, container)
    splits: dict[DeclaredSplit, _Labelled] = {"train": train, "test": test}
    labels = {i.path: (label, split) for split, group in splits.items() for i, label in group}
    items = [
        ImageItem(str(image.path.relative_to(root)), *labels[image.path], image, image.read)
        for image in images
        if image.path in labels
    ]
    others = [member for member in container.members if member.path not in labels]
    class_parent = class_parent if training or not directory else directory
    names = {
        name for _, name in _label_by_directory(_filter_under(class_parent, others), class_parent)
    }
    empty_directories = [str(class_parent / name) for name in sorted(names - set(classes))]
    return ImageDataset(classes, items, container.named(_ANNOTATIONS), empty_directories)


def _filter_under(directory: PurePosixPath, images: Sequence[Member]) -> list[Member]:
    return [image for image in images if image.path.is_relative_to(directory)]


def _find_training_directory(
    images: Sequence[Member], container: Container
) -> PurePosixPath | None:
    """Returns the shallowest `train/` with subdirectories. `my_train/` needs a `my_test/`."""
    parents = {image.path.parent for image in images}
    directories = {parent for holder in parents for parent in holder.parents}
    held_out = {f.parent for f in directories | parents if split_words(f.name) & _HELD_OUT_NAMES}
    named = [
        directory
        for directory in sorted(
            directories, key=lambda directory: (len(directory.parts), directory)
        )
        if directory.name.lower() in TRAIN_NAMES
        or (split_words(directory.name) & TRAIN_NAMES and directory.parent in held_out)
    ]
    if len(candidates := [str(f) for f in named if len(f.parts) == len(named[0].parts)]) > 1:
        raise UserError(f"{container.path} has several training sets: {some(candidates)}; keep one")
    return named[0] if named else None


def _find_deleted_training_directory(
    images: Sequence[Member], known_classes: Sequence[str], container: Container
) -> PurePosixPath | None:
    """Returns where `train/` was: beside held-out images of the run's classes.

    A directory such as `valid/` that has no such images under it is a class.
    """
    known, annotated = {name.casefold() for name in known_classes}, _read_annotations(container)
    held_out = {
        parent
        for path in {i.path if i.path in annotated else i.path.parent for i in images}
        for parent in path.parents
        if parent.name.lower() in _HELD_OUT_NAMES
        and (path in annotated or known & {p.casefold() for p in path.relative_to(parent).parts})
    }
    return min(held_out, key=lambda path: len(path.parts)).with_name("train") if held_out else None


def _find_common_directory(images: Sequence[Member]) -> PurePosixPath:
    """Returns the deepest directory that contains all images except loose ones above it."""
    common = PurePosixPath()
    parents = {image.path.parent.parts for image in images}
    while len(names := {h[len(common.parts)] for h in parents if len(h) > len(common.parts)}) == 1:
        common /= names.pop()
    return common


def _label_by_directory(images: Sequence[Member], directory: PurePosixPath) -> _Labelled:
    depth = len(directory.parts)
    return [(i, i.path.parts[depth]) for i in images if len(i.path.parts) > depth + 1]


def _find_test_set(
    train: PurePosixPath, images: Sequence[Member], classes: Sequence[str], container: Container
) -> _Labelled:
    """Returns the first held-out set with labels. TinyImageNet's `test/` has none."""
    class_names, annotated = (
        {name.casefold(): name for name in classes},
        _read_annotations(container),
    )
    depth, siblings = len(train.parts), _filter_under(train.parent, images)
    for words in (TEST_NAMES, VALIDATION_NAMES):
        held_out = [
            i
            for i in siblings
            if split_words(i.path.parts[depth - 1]) & words and not _filter_under(train, [i])
        ]
        if labelled := [
            (i, c) for i in held_out if (c := _find_label(i.path, depth, class_names, annotated))
        ]:
            return labelled
    return []


def _find_label(
    path: PurePosixPath,
    depth: int,
    class_names: Mapping[str, str],
    annotated: Mapping[PurePosixPath, str],
) -> str | None:
    names = [annotated[path]] if path in annotated else path.parts[depth:-1]
    return next(
        (class_names[name.casefold()] for name in names if name.casefold() in class_names), None
    )


def _refuse_ambiguous_splits(images: _Labelled, root: PurePosixPath, container: Container) -> None:
    inside: dict[str, set[str]] = collections.defaultdict(set)
    for image, label in images:
        inside[label].update(image.path.parts[len(root.parts) + 1 : -1][:1])
    if len(inside) > 1 and len(shared := set.intersection(*inside.values())) > 1:
        raise UserError(
            f"{container.path}: {some(sorted(inside))} all hold {some(sorted(shared))}. If those "
            "are the classes, rename the outer directories train and test; if not, name the "
            "classes in data.tasks, or the test images in data.test_pattern"
        )


def _read_annotations(container: Container) -> dict[PurePosixPath, str]:
    """TinyImageNet keeps its validation images in one directory, and their classes in a table."""
    labels = {}
    for table in container.named(_ANNOTATIONS):
        with decoding.report_read_errors(container.path / str(table.path)):
            for line in table.read().decode("utf-8-sig").splitlines():
                if line.strip():
                    name, label, *_ = line.split()
                    labels[table.path.parent / "images" / name] = label
    return labels


def _list_classes(images: _Labelled, container: Container) -> list[str]:
    classes = sorted({label for _, label in images}, key=_get_natural_sort_key)
    counts = collections.Counter(name.casefold() for name in classes)
    if collisions := [name for name in classes if counts[name.casefold()] > 1]:
        raise UserError(
            f"{container.path} has classes that differ only in case: {some(collisions)}"
        )
    return classes


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
