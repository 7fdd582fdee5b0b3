"""Stride-1 convolution as matrix products, by Winograd's minimal filtering.

A 4x4 tile of outputs takes 64 products for a 5x5 kernel, against 400 directly, and 36 for a 3x3
kernel, against 144. Maps are transformed along one axis at a time.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TILE = 4
KERNEL_SIZES = (3, 5)
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5)

# The transforms amplify rounding, so accelerators must not drop to their faster, coarser products.
_matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class _Transforms(NamedTuple):
    input: Float[np.ndarray, "span span"]
    kernel: Float[np.ndarray, "span size"]
    output: Float[np.ndarray, "4 span"]


@functools.cache
def _transforms(size: int) -> _Transforms:
    """Toom-Cook: evaluates polynomials at a few points and infinity, and interpolates."""
    span = TILE + size - 1

    def evaluation(coefficients: int) -> Float[np.ndarray, "span coefficients"]:
        finite = np.vander(_POINTS[: span - 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    matrices = np.linalg.inv(evaluation(span)).T.round(12), evaluation(size), evaluation(TILE).T
    return _Transforms(*(matrix.astype(np.float32) for matrix in matrices))


def transform_kernel(
    kernel: Float[Array, "size size inputs outputs"],
) -> Float[Array, "points inputs outputs"]:
    """Returns the kernel in the form that `convolve` takes."""
    size, _, inputs, outputs = kernel.shape
    matrix = _transforms(size).kernel
    return _matmul(np.kron(matrix, matrix), kernel.reshape(size**2, -1)).reshape(
        -1, inputs, outputs
    )


@functools.partial(jax.jit, static_argnames="size")
def convolve(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "points inputs outputs"],
    size: int,
) -> Float[Array, "batch height width outputs"]:
    """Returns the zero-padded cross-correlation of `x` with a transformed kernel."""
    batch, height, width, _ = x.shape
    points, inputs, outputs = kernel.shape
    rows, columns = -(-height // TILE), -(-width // TILE)
    margin, (spread, _, gather) = size // 2, _transforms(size)
    below, right = rows * TILE - height + margin, columns * TILE - width + margin

    x = jnp.pad(x, ((0, 0), (margin, below), (margin, right), (0, 0))).transpose(2, 1, 0, 3)
    # Without the barrier, XLA computes the input, or its gradient, anew for each of its uses.
    x = jax.lax.optimization_barrier(x)
    tiles = _tiles(spread, _tiles(spread, x, 0), 1)
    y = _matmul(tiles.reshape(points, -1, inputs), kernel).reshape(len(spread), len(spread), -1)
    y = _matmul(jnp.broadcast_to(gather, (len(y), *gather.shape)), y)
    y = _matmul(gather, y.reshape(len(y), -1)).reshape(TILE, TILE, columns, rows, batch, outputs)
    y = y.transpose(4, 3, 0, 2, 1, 5).reshape(batch, rows * TILE, columns * TILE, outputs)
    return y[:, :height, :width]


def _tiles(matrix: Float[np.ndarray, "span span"], x: Array, place: int) -> Array:
    """Transforms the overlapping tiles along axis 1, and puts their points on a new axis.

    Sums of slices skip the matrix's zeros, and need no copy of the tiles.
    """
    starts = x.shape[1] - len(matrix) + 1
    parts = [x[:, offset : offset + starts : TILE] for offset in range(len(matrix))]
    sums = [sum(c * part for c, part in zip(row, parts, strict=True) if c) for row in matrix]
    return jnp.stack(sums, place)
