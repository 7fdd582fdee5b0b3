"""PSNR and SSIM of 8-bit frames, one value for each frame."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

Images = UInt8[Array, "*batch height width channels"]

_PSNR_CAP = 60.0  # Real videos repeat frames, which would score infinity.
_WINDOW = 7
_FRAME_AXES = (-3, -2, -1)


def psnr(predicted: Images, true: Images) -> Float[Array, "*batch"]:
    """Returns the peak signal-to-noise ratio in dB, capped at 60."""
    error = jnp.square(predicted.astype(jnp.float32) - true).mean(axis=_FRAME_AXES)
    return jnp.minimum(10 * jnp.log10(255**2 / error), _PSNR_CAP)


def ssim(predicted: Images, true: Images) -> Float[Array, "*batch"]:
    """Returns scikit-image's default SSIM: uniform 7x7 windows and sample covariances."""
    x, y, n = predicted.astype(jnp.int32), true.astype(jnp.int32), _WINDOW**2
    # In integers the variances are exact; in float32 they would cancel badly in flat regions.
    sum_x, sum_y = _window_sums(x), _window_sums(y)
    products, squares = sum_x * sum_y, sum_x**2 + sum_y**2
    covariance = (n * _window_sums(x * y) - products) / (n * (n - 1))
    variances = (n * _window_sums(x * x + y * y) - squares) / (n * (n - 1))
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    luminance = (2 * products / n**2 + c1) / (squares / n**2 + c1)
    return (luminance * (2 * covariance + c2) / (variances + c2)).mean(axis=_FRAME_AXES)


def _window_sums(x: Int[Array, "*batch height width colours"]) -> Int[Array, "*batch h w colours"]:
    for axis in (x.ndim - 3, x.ndim - 2):
        length = x.shape[axis] - _WINDOW + 1
        x = sum(
            (jax.lax.slice_in_dim(x, i, i + length, axis=axis) for i in range(_WINDOW)),
            jnp.int32(0),
        )
    return x


METRICS = {"psnr": psnr, "ssim": ssim}
