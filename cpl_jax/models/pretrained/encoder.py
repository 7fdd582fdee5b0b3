"""A frozen network that turns images into features."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, UInt8

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class Encoder(struct.PyTreeNode):
    """`network` maps normalised squares of `side` pixels to `width` features."""

    network: nn.Module = struct.field(pytree_node=False)
    side: int = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    fingerprint: bytes = struct.field(pytree_node=False)
    params: Any

    def __call__(
        self, pixels: UInt8[Array, "batch height width channels"]
    ) -> Float[Array, "batch features"]:
        """Returns the features of grey or colour images of any size."""
        shape = (len(pixels), self.side, self.side, pixels.shape[-1])
        images = jnp.clip(jax.image.resize(pixels / 255, shape, "cubic"), 0, 1)
        normalised = (images - _IMAGENET_MEAN) / _IMAGENET_STD
        return jnp.asarray(self.network.apply({"params": self.params}, normalised))
