"""CLTS on frozen DINOv2 features, routed by statistics: no replay, and no gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped, UInt8

from cpl_jax.config import Config
from cpl_jax.data.cache.chunked_array import Table
from cpl_jax.data.images.stream import Images, ImageStream
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.methods.clts import clusters
from cpl_jax.methods.clts.clusters import Clusters
from cpl_jax.methods.clts.exhibits import cluster_map
from cpl_jax.methods.clts.features import Features
from cpl_jax.methods.clts.interface import ImageMethod
from cpl_jax.methods.interface import Distribute, HostPhase, Kept, Phase, size_of
from cpl_jax.models.pretrained import dinov2
from cpl_jax.models.pretrained.hub import Source

_SHRINKAGE = 0.1  # Of the mean variance, added to each: a small task cannot fill the covariance.


class Statistics(struct.PyTreeNode):
    """`scatter` sums, over all images so far, the outer product of the offset from the centroid."""

    clusters: Clusters
    scatter: Float[Array, "width width"]
    encoder: UInt8[Array, " 32"]


class OnFeatures(ImageMethod[Statistics]):
    """A specialist is a task's clusters. All share one covariance, which the router measures by."""

    def __init__(self, config: Config, manifest: StreamManifest, distribute: Distribute) -> None:
        self._config, self._tasks = config, manifest.tasks
        self._source = source = Source("clts.encoder", config.clts.encoder, dinov2.FILES)
        self._features = Features(dinov2.load(source, config.clts.encoder_side), distribute)

    def initial_state(self, key: PRNGKeyArray) -> Statistics:
        width = self._features.width
        none = Clusters.empty(len(self._tasks), self._config.clts.clusters, width)
        return Statistics(none, jnp.zeros((width, width)), jnp.asarray(self._features.fingerprint))

    def phases(self, task: int, stream: ImageStream) -> list[Phase[Statistics]]:
        images = stream.train(task)
        # Runs share the feature cache, so it is filled outside the phase, which is timed.
        self._features(images.pixels, f"{self._tasks[task]}: encoding")
        return [HostPhase("clusters", functools.partial(self._learn, images))]

    def pretrained(self) -> list[Source]:
        return [self._source]

    def confirm(self, state: Statistics) -> None:
        self._features.confirm(np.asarray(state.encoder), "clts.encoder")

    def predictor(self, state: Statistics) -> Statistics:
        return state

    def exhibit(
        self, state: Statistics, task: int, stream: ImageStream
    ) -> dict[str, Shaped[np.ndarray, "..."]]:
        images, cached = stream.scored(task), self._features.cached
        return cluster_map(state.clusters, images, lambda pixels, rows: cached(pixels).take(rows))

    def kept(self, state: Statistics) -> Kept:
        return Kept(statistics=size_of((state.clusters, state.scatter)))

    def inputs(self, pixels: Table) -> tuple[Table]:
        return (self._features(pixels),)

    @jax.default_matmul_precision("highest")  # Its terms cancel, which bfloat16 does not survive.
    def route(
        self, predictor: Statistics, inputs: tuple[Array, ...], learned: Int[Array, ""]
    ) -> Float[Array, "batch tasks"]:
        """The squared Mahalanobis distance to a task's nearest centroid, by the scatter."""
        (points,), scatter = inputs, predictor.scatter
        centroids = predictor.clusters.centroids
        ridge = _SHRINKAGE * jnp.trace(scatter) / len(scatter) + 1e-6
        precision = jnp.linalg.inv(scatter + ridge * jnp.eye(len(scatter)))
        weights, own = centroids @ precision, (points @ precision * points).sum(axis=1)
        distances = (weights * centroids).sum(-1) - 2 * jnp.einsum("bw,tcw->btc", points, weights)
        known = predictor.clusters.used & (jnp.arange(len(centroids)) < learned)[:, None]
        return jnp.where(known, distances, jnp.inf).min(axis=2) + own[:, None]

    def label(
        self, predictor: Statistics, inputs: tuple[Array, ...], task: Int[Array, ""]
    ) -> Int[Array, " batch"]:
        return predictor.clusters.label(inputs[0], task)

    def _learn(self, images: Images, state: Statistics) -> Statistics:
        points = self._features.cached(images.pixels).read()
        partition, classes = clusters.find(points, images, self._config)
        offsets = points - partition.centroids[partition.members]
        return state.replace(
            clusters=state.clusters.with_task(images.task, partition.centroids, classes),
            scatter=np.asarray(state.scatter) + offsets.T @ offsets,
        )
