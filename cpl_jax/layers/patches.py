"""Frames to coarse maps and back, without losing a pixel."""

from jaxtyping import Array, Float


def to_patches(
    frames: Float[Array, "*batch height width channels"], patch: int
) -> Float[Array, "*batch rows columns patch*patch*channels"]:
    """Moves each square of pixels into the channels, as (row, column, colour)."""
    *batch, height, width, _ = frames.shape
    rows, columns = height // patch, width // patch
    x = frames.reshape(*batch, rows, patch, columns, -1)
    return x.swapaxes(-3, -2).reshape(*batch, rows, columns, -1)


def from_patches(
    patches: Float[Array, "*batch rows columns patch*patch*channels"], patch: int
) -> Float[Array, "*batch height width channels"]:
    """Undoes `to_patches`."""
    *batch, rows, columns, _ = patches.shape
    x = patches.reshape(*batch, rows, columns, patch, -1)
    return x.swapaxes(-3, -2).reshape(*batch, rows * patch, columns * patch, -1)
