"""K-Means on a task's points, and the table from clusters to classes."""

import logging
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int
from scipy.cluster import vq

from cpl_jax.config import Config
from cpl_jax.data.images.stream import Images
from cpl_jax.errors import some

_log = logging.getLogger(__name__)
_ROUNDS = 20
_POINTS_FOR_A_CLUSTER = 8


class Partition(NamedTuple):
    """`members` says which centroid is each point's."""

    centroids: Float[np.ndarray, "clusters width"]
    members: Int[np.ndarray, " points"]


def k_means(
    points: Float[np.ndarray, "points width"], classes: int, most: int, seed: list[int]
) -> Partition:
    """Returns up to `most` clusters. None is of a single point, which it would then keep."""
    distinct = np.unique(points, axis=0, return_index=True)[1]
    count = min(most, len(distinct), max(2 * classes, len(points) // _POINTS_FOR_A_CLUSTER))
    rng = np.random.default_rng(seed)
    centroids, _ = vq.kmeans2(points, count, iter=1, minit="++", rng=rng)
    for _ in range(_ROUNDS):
        sizes = np.bincount(vq.vq(points, centroids)[0][distinct])
        kept = np.flatnonzero(sizes > 1) if sizes.max() > 1 else [0]
        members, _ = vq.vq(points, centroids[kept])
        centroids = np.stack([points[members == c].mean(axis=0) for c in range(len(kept))])
    return Partition(centroids, members)


def name(
    partition: Partition, points: Float[np.ndarray, "points width"], images: Images
) -> Int[np.ndarray, " clusters"]:
    """Returns each cluster's class: a labelled member has one vote, and the nearest a half more."""
    votes = np.zeros((len(partition.centroids), len(images.classes)))
    np.add.at(votes, (partition.members[images.labelled], images.labels), 1)
    nearest, _ = vq.vq(partition.centroids, points[images.labelled])
    votes[np.arange(len(votes)), images.labels[nearest]] += 0.5
    named = votes.argmax(axis=1)
    if lost := [name for label, name in enumerate(images.classes) if label not in named]:
        _log.warning(
            "no cluster is named %s, which can then never be predicted; it takes more images, "
            "a larger clts.labelled or fewer classes in a task",
            some(lost),
        )
    return named


def find(
    points: Float[np.ndarray, "points width"], images: Images, config: Config
) -> tuple[Partition, Int[np.ndarray, " clusters"]]:
    """Returns the clusters of a task's points, and their classes."""
    seed = [config.seed, images.task, 1]
    partition = k_means(points, len(images.classes), config.clts.clusters, seed)
    return partition, name(partition, points, images)


class Clusters(struct.PyTreeNode):
    """Every task's centroids, and the class of each, which is -1 where a place is not used."""

    centroids: Float[Array, "tasks clusters width"]
    classes: Int[Array, "tasks clusters"]

    @classmethod
    def empty(cls, tasks: int, clusters: int, width: int) -> Self:
        """Returns the clusters of a run that has learned nothing."""
        return cls(jnp.zeros((tasks, clusters, width)), jnp.full((tasks, clusters), -1, jnp.int32))

    @property
    def used(self) -> Bool[Array, "tasks clusters"]:
        return self.classes >= 0

    def with_task(
        self,
        task: int,
        centroids: Float[np.ndarray, "used width"],
        classes: Int[np.ndarray, " used"],
    ) -> Self:
        """Replaces one task's clusters."""
        all_centroids, all_classes = np.array(self.centroids), np.array(self.classes)
        all_centroids[task], all_classes[task] = 0, -1
        all_centroids[task, : len(classes)], all_classes[task, : len(classes)] = centroids, classes
        return self.replace(centroids=all_centroids, classes=all_classes)

    def distances(
        self, points: Float[Array, "batch width"], task: Int[Array, ""]
    ) -> Float[Array, "batch clusters"]:
        """Returns squared distances to a task's centroids, infinite where there is none."""
        squares = jnp.square(points[:, None] - self.centroids[task]).sum(axis=-1)
        return jnp.where(self.used[task], squares, jnp.inf)

    def label(
        self, points: Float[Array, "batch width"], task: Int[Array, ""]
    ) -> Int[Array, " batch"]:
        """Returns the class of the task's nearest centroid."""
        return self.classes[task, self.distances(points, task).argmin(axis=1)]
