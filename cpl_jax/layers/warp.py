"""Moving the pixels of a frame, and the image gradients that show how they moved."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cpl_jax.layers.conv import Map

Flow = Float[Array, "batch height width 2"]
Whole = Int[Array, "batch height width"]
Rest = Float[Array, "batch height width"]

_MOST_MULTIPLIED = 128 * 128  # Pixels. The products take memory by the cube of the side.


def warp(frame: Map, flow: Flow) -> Map:
    """Returns the frame read bilinearly at each pixel's place plus its flow, as (down, right).

    A place outside the frame reads the nearest edge.
    """
    _, height, width, _ = frame.shape
    y = jnp.clip(jnp.arange(height)[:, None] + flow[..., 0], 0, height - 1)
    x = jnp.clip(jnp.arange(width) + flow[..., 1], 0, width - 1)
    row, column = jnp.minimum(y.astype(int), height - 2), jnp.minimum(x.astype(int), width - 2)
    multiplies = jax.default_backend() == "tpu" and height * width <= _MOST_MULTIPLIED
    return (_multiplied if multiplies else _gathered)(frame, row, y - row, column, x - column)


def _gathered(frame: Map, row: Whole, down: Rest, column: Whole, right: Rest) -> Map:
    batch, height, width, channels = frame.shape
    index = (jnp.arange(batch)[:, None, None] * height + row) * width + column
    pixels = frame.reshape(-1, channels)

    def along_row(start: Array) -> Map:
        first, second = (jnp.take(pixels, start + i, axis=0, mode="clip") for i in (0, 1))
        return first + right[..., None] * (second - first)

    upper, lower = along_row(index), along_row(index + width)
    return upper + down[..., None] * (lower - upper)


def _multiplied(frame: Map, row: Whole, down: Rest, column: Whole, right: Rest) -> Map:
    """A TPU gathers slowly, so each pixel takes a weighted sum of all rows, and then of columns."""

    def weights(whole: Whole, rest: Rest, size: int) -> Float[Array, "batch height width size"]:
        near, far = jax.nn.one_hot(whole, size), jax.nn.one_hot(whole + 1, size)
        return near + rest[..., None] * (far - near)

    _, height, width, _ = frame.shape
    lines = jnp.einsum("bhwi,bijc->bhwcj", weights(row, down, height), frame, precision="highest")
    return (lines * weights(column, right, width)[..., None, :]).sum(axis=-1)


def normal_flow(frame: Map, previous: Map) -> Flow:
    """Returns the flow that warps `previous` into `frame` across edges, damped to at most 1.

    It depends on how things move and hardly on how they look, so it carries over to new scenes.
    """
    grey = jnp.pad(_grey(frame + previous) / 2, ((0, 0), (1, 1), (1, 1)), "edge")
    down = (grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]) / 2
    right = (grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]) / 2
    change = _grey(frame - previous)
    # The constant keeps a camera's noise from looking like motion.
    length = change / (down**2 + right**2 + change**2 / 4 + 3e-4)
    # Fused into a consumer that moves pixels, the arithmetic would not be vectorised.
    return jnp.stack(jax.lax.optimization_barrier((down * length, right * length)), axis=-1)


def _grey(frame: Map) -> Float[Array, "batch height width"]:
    """The mean of the colours. A reduction over so short an axis is slow on a CPU."""
    return functools.reduce(jnp.add, jnp.unstack(frame, axis=-1)) / frame.shape[-1]
