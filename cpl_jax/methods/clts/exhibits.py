"""A task's clusters as a map, for the report."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int, Shaped

from cpl_jax.data.cache.chunked_array import ChunkedArray
from cpl_jax.data.clips import get_evenly_spaced_indices
from cpl_jax.data.images.stream import Images
from cpl_jax.methods.clts.clusters import Clusters

_POINTS = 128


def cluster_map(
    clusters: Clusters,
    images: Images | None,
    encode: Callable[[ChunkedArray, Int[np.ndarray, " images"]], Float[np.ndarray, "images width"]],
) -> dict[str, Shaped[np.ndarray, "..."]]:
    """Returns some scored images and their task's centroids, on the two main axes of both."""
    if images is None:
        return {}
    rows = get_evenly_spaced_indices(len(images.pixels), _POINTS)
    points = np.asarray(encode(images.pixels, rows), np.float32)
    named = np.asarray(clusters.classes)[images.task]
    centroids = np.asarray(clusters.centroids)[images.task, named >= 0]
    both = np.concatenate([points, centroids])
    both -= both.mean(axis=0)
    flat = both @ np.linalg.svd(both, full_matrices=False).Vh[:2].T
    flat = np.pad(flat, [(0, 0), (0, 2 - flat.shape[1])])
    return {
        "classes": np.array(images.classes),
        "points": flat[: len(rows)],
        "point_classes": images.labels[rows],
        "centroids": flat[len(rows) :],
        "centroid_classes": named[named >= 0],
    }
