"""Classifying image files."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from etils import epath
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding, files
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.data.formats import array_files
from cpl_jax.data.images import class_directories
from cpl_jax.data.preprocessing import preprocess_image
from cpl_jax.errors import some
from cpl_jax.inference.images import ImageModel, Labels

_IMAGES_AT_ONCE = 256


def classify_files(
    model: ImageModel, source: epath.Path, task: str | None
) -> tuple[list[str], Labels]:
    """Returns the names and the classes of an image, of a folder's, or of an array's."""
    names, labels, problems = [], Labels([], [], []), []

    config = model.task_manifests[-1].get_data_config(model.config.data)

    def decode_images() -> Iterator[np.ndarray]:
        for name, decode in _list_images(source):
            try:
                with decoding.report_read_errors(name):
                    pixels = preprocess_image(decode(), config)
                yield pixels
            except UnreadableFileError as error:
                problems.append(str(error))
            names.append(name)

    pixels = decode_images()
    while batch := list(itertools.islice(pixels, _IMAGES_AT_ONCE)):
        part = model.predict(np.stack(batch), task)
        labels.labels.extend(part.labels)
        labels.task.extend(part.task)
        labels.errors.extend(part.errors)
    if problems or not names:
        raise UnreadableFileError(some(problems, "\n", 100) or f"{source}: holds no image")
    return names, labels


def _list_images(source: epath.Path) -> Iterator[tuple[str, Callable[[], Image.Image]]]:
    if source.is_dir():
        for path in files.walk_files(source):
            if path.suffix.lower() in class_directories.SUFFIXES:
                yield (
                    path.relative_to(source).as_posix(),
                    functools.partial(decoding.read_image, path),
                )
    elif source.suffix.lower() in arrays.SUFFIXES:
        with decoding.report_read_errors(source):
            _, array = array_files.select_frames(arrays.open_arrays(source), DataConfig())
        for row, image in enumerate(array_files.read_frames(source, array)):
            yield str(row), functools.partial(Image.Image.copy, image)
    else:
        yield source.name, functools.partial(decoding.read_image, source)
