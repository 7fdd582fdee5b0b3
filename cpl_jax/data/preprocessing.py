"""Converting a decoded image to the model's frame."""

import functools

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data.decoding import NARROW_RANGE


def preprocess_image(
    image: Image.Image, config: DataConfig
) -> UInt8[np.ndarray, "height width channels"]:
    """Returns `image` in `config.channels`, stretched to the config's size by `config.resize`."""
    if NARROW_RANGE in image.info and config.reader_version > 1:
        low, high = image.info[NARROW_RANGE]
        raise ValueError(
            f"the 16-bit pixels range from {low} to {high}, as a depth map's do, which is "
            f"{low >> 8} to {high >> 8} in 8 bits; rescale the values to 8-bit images"
        )
    if image.mode != (mode := "L" if config.channels == 1 else "RGB"):
        image = image.convert(mode)
    if config.resize == "linear":
        return _resize_linear(np.atleast_3d(np.asarray(image)), config.height, config.width)
    image = image.resize((config.width, config.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def _resize_linear(
    pixels: UInt8[np.ndarray, "rows columns channels"], height: int, width: int
) -> UInt8[np.ndarray, "height width channels"]:
    """Interpolates between the four nearest pixels, as OpenCV's `INTER_LINEAR` does on floats."""
    top, bottom, weight = _get_neighbors(pixels.shape[0], height)
    upper = pixels.take(top, axis=0).astype(np.float32)
    rows = upper + (pixels.take(bottom, axis=0) - upper) * weight[:, None]
    left, right, weight = _get_neighbors(pixels.shape[1], width)
    first = rows.take(left, axis=1)
    return np.rint(first + (rows.take(right, axis=1) - first) * weight).astype(np.uint8)


@functools.lru_cache(64)
def _get_neighbors(
    source_size: int, size: int
) -> tuple[Int[np.ndarray, " size"], Int[np.ndarray, " size"], Float[np.ndarray, "size 1"]]:
    """Returns the two source indices of each output index, and the weight of the second."""
    centers = ((np.arange(size) + 0.5) * source_size / size - 0.5).clip(0, source_size - 1)
    lower = centers.astype(int)
    return lower, np.minimum(lower + 1, source_size - 1), np.float32(centers - lower)[:, None]
