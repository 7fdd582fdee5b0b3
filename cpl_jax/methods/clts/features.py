"""A frozen encoder's features, which are cached beside the pixels and deleted with them."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Float, UInt8

from cpl_jax.data.cache.chunked_array import ChunkedArray, Table
from cpl_jax.data.hashing import hash_json
from cpl_jax.errors import UserError
from cpl_jax.methods.batching import in_batches
from cpl_jax.methods.interface import Distribute
from cpl_jax.models.pretrained.encoder import Encoder

_CPU_SHARE, _ACCELERATOR_SHARE = 4, 32  # Images for each device; a CPU's have to fit its cache.


class Features:
    """Encodes each image once."""

    def __init__(self, encoder: Encoder, distribute: Distribute) -> None:
        self.width = encoder.width
        self.fingerprint = np.frombuffer(encoder.fingerprint, np.uint8)
        """The weights are too large for a checkpoint, which keeps this instead."""
        self._encoder = encoder
        self._encode = distribute(Encoder.__call__)
        self._name = f"features-{hash_json([encoder.fingerprint.hex(), encoder.side])}"

    def __call__(self, pixels: Table, label: str = "encoding images") -> Table:
        """Returns the features of these images. Those of images in the cache are cached too."""
        if isinstance(pixels, np.ndarray):
            return self._encoded(pixels)
        features = self.cached(pixels)
        features.fill(lambda span: self._encoded(pixels.read(span)), label)
        return features

    def cached(self, pixels: ChunkedArray) -> ChunkedArray:
        """Returns the features of images that have been encoded."""
        directory = pixels.directory / self._name
        return dataclasses.replace(pixels, directory=directory, shape=(self.width,), dtype="<f4")

    def confirm(self, fingerprint: UInt8[np.ndarray, " 32"], key: str) -> None:
        """Refuses weights other than those that a run began with."""
        if not np.array_equal(fingerprint, self.fingerprint):
            raise UserError(
                f"the weights of {key} are not those that this run began with; "
                "put those back, or choose another --workdir"
            )

    @functools.cached_property
    def _on_devices(self) -> Encoder:
        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), ("all",))
        return jax.device_put(self._encoder, jax.NamedSharding(mesh, jax.P()))

    def _encoded(
        self, pixels: UInt8[np.ndarray, "images ..."]
    ) -> Float[np.ndarray, "images width"]:
        share = _CPU_SHARE if jax.default_backend() == "cpu" else _ACCELERATOR_SHARE
        return in_batches(self._encode, self._on_devices, pixels, share * jax.local_device_count())
