"""Where the task predictor's images come from, since no real one is kept."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from etils import epath
from jaxtyping import Array, Float, Shaped

from cpl_jax.data.cache.chunked_array import Table
from cpl_jax.data.images.stream import Images
from cpl_jax.methods.interface import Kept, size_of
from cpl_jax.models.network import Network
from cpl_jax.models.pretrained.hub import Source


class Replay(Protocol):
    """Keeps a `memory` of each task, and later turns it into examples of `width` features."""

    @property
    def width(self) -> int: ...

    def prepare(self) -> None:
        """Loads the models that only training needs."""
        return None

    def empty(self, tasks: int) -> Any:
        """Returns the memory of a run that has learned nothing."""

    def remember(
        self, memory: Any, images: Images, latents: Float[np.ndarray, "images latent"]
    ) -> Any:
        """Adds a task to the memory."""

    def recall(
        self, memory: Any, task: int, vae: Network, cache: epath.Path
    ) -> Float[np.ndarray, "examples width"]:
        """Returns the features of images that stand in for a task's; always the same ones."""

    def exhibit(
        self, memory: Any, task: int, vae: Network, cache: epath.Path
    ) -> dict[str, Shaped[np.ndarray, "..."]]:
        """Returns the first of those images, as `generated`, and any captions."""

    def kept(self, memory: Any) -> Kept:
        """Returns the memory's size."""
        return Kept(statistics=size_of(memory))

    def pretrained(self) -> Sequence[Source]:
        """Returns the models from outside that `inputs` needs."""
        return ()

    def confirm(self, memory: Any) -> None:
        """Refuses a memory that was made with other pretrained weights."""
        return None

    def inputs(self, pixels: Table) -> tuple[Table, ...]:
        """Returns the pixels, and whatever else `features` reads."""
        return (pixels,)

    def features(self, inputs: tuple[Array, ...]) -> Float[Array, "batch width"]:
        """Returns what the task predictor sees of real images."""
