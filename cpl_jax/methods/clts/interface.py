"""What a method for images tells its evaluator."""

from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from cpl_jax.data.cache.chunked_array import Table
from cpl_jax.data.images.stream import ImageStream
from cpl_jax.methods.interface import Method


class ImageMethod[State](Method[State, ImageStream], Protocol):
    """Classifies in two moves: `route` ranks the tasks, and `label` picks a class of one.

    Both take what `predictor` returned, and a batch of each of the `inputs`.
    """

    def exhibit(
        self, state: State, task: int, stream: ImageStream
    ) -> dict[str, Shaped[np.ndarray, "..."]]:
        """Returns what a report shows of a learned task; no real image. One process calls it."""
        return {}

    def inputs(self, pixels: Table) -> tuple[Table, ...]:
        """Returns what is read of these images: their pixels, or features that are made once."""

    def route(
        self, predictor: Any, inputs: tuple[Array, ...], learned: Int[Array, ""]
    ) -> Float[Array, "batch tasks"]:
        """Returns how badly each task fits an image; infinitely, after the first `learned`."""

    def label(
        self, predictor: Any, inputs: tuple[Array, ...], task: Int[Array, ""]
    ) -> Int[Array, " batch"]:
        """Returns each image's class, as a place among those of `task`."""
