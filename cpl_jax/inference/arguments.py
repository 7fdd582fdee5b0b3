"""Checks of what a program hands to `predict`."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays
from cpl_jax.data.preprocessing import preprocess_image
from cpl_jax.errors import UserError


@contextlib.contextmanager
def checking(name: str) -> Iterator[None]:
    """Turns a complaint about an argument into an error that names it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UserError(f"{name}: {error}") from error


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Returns a whole number from `low` to `high`."""
    with checking(name):
        if not low <= (number := operator.index(value)) <= high:
            raise ValueError(f"{number} is out of range; expected {low} to {high}")
    return number


def preprocessed(
    images: np.ndarray, config: DataConfig
) -> UInt8[np.ndarray, "count height width channels"]:
    """Returns an array of images of any size as the training data was prepared."""
    if images.dtype.kind not in "biuf":
        raise ValueError(f"it holds {images.dtype.name} values, not pixels")
    if images.dtype == np.uint8 and images.shape[1:] == config.image_shape:
        return images
    frames = arrays.decode_frames(lambda: images, images.shape, images.dtype)
    return np.stack([preprocess_image(frame, config) for frame in frames])
