"""A classifier, for a program to call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cpl_jax.inference.arguments import checking, preprocessed
from cpl_jax.inference.opening import OpenRun
from cpl_jax.methods.batching import in_batches

_BATCH = 32


class Labels(NamedTuple):
    """Each image's class and task."""

    labels: list[str]
    task: list[str]
    errors: list[dict[str, float]]
    """How badly each learned task fits; unless a task is named, the least one wins."""


class ImageModel:
    """Classifies images independently of one another. Only the first call compiles."""

    def __init__(self, opened: OpenRun) -> None:
        self.config, self.tasks = opened.config, opened.tasks
        self.task_manifests = task_manifests = opened.manifest.task_manifests[: len(self.tasks)]
        self.classes = {
            task_manifest.name: list(task_manifest.classes) for task_manifest in task_manifests
        }
        """Each task's classes."""
        self._opened, distribute = opened, opened.devices.distribute
        self._method: Any = opened.parts.method
        self._route = distribute(lambda both, batch: self._method.route(both[0], batch, both[1]))
        self._label = distribute(lambda both, batch: self._method.label(both[0], batch, both[1]))

    def predict(self, images: ArrayLike, task: str | Sequence[str] | None = None) -> Labels:
        """Returns the class of each of `images`, uint8 `[B, H, W, C]` of any size.

        `task` is a name, or one for each image. Without, each image's task is inferred.
        """
        with checking("images"):
            pixels = np.asarray(images)
            if pixels.ndim not in (3, 4) or 0 in pixels.shape:
                raise ValueError(
                    f"their shape is {pixels.shape}; expected [batch, height, width, colours]"
                )
            pixels = preprocessed(pixels, self.config.data)
        named, saved = self._opened.places(task, len(pixels)), self._opened.saved
        inputs = self._method.inputs(pixels)
        errors = in_batches(self._route, (saved.predictor, np.int32(saved.learned)), inputs, _BATCH)
        tasks, places = np.where(named >= 0, named, errors.argmin(axis=1)), np.zeros_like(named)
        for index in np.unique(tasks):
            own = tuple(part[tasks == index] for part in inputs)
            shared = (saved.predictor, np.int32(index))
            places[tasks == index] = in_batches(self._label, shared, own, _BATCH)
        names = [self.tasks[index] for index in tasks]
        return Labels(
            [self.classes[name][place] for name, place in zip(names, places, strict=True)],
            names,
            [dict(zip(self.tasks, row.tolist(), strict=False)) for row in errors],
        )
