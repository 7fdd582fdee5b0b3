"""Scoring a classifier of images."""

from typing import Any

import numpy as np
from jaxtyping import Int

from cpl_jax import processes
from cpl_jax.config import Config
from cpl_jax.data.clips import get_evenly_spaced_indices
from cpl_jax.data.images.stream import Images
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.evaluation.scores import TaskScore
from cpl_jax.methods.batching import in_batches
from cpl_jax.methods.clts.interface import ImageMethod
from cpl_jax.methods.interface import Distribute

_BATCH = 128


class ImageEvaluator:
    """An image is right if it is routed to its own task, whose specialist then names its class."""

    metrics: tuple[str, ...] = ("accuracy", "accuracy_given_task")

    def __init__(
        self,
        config: Config,
        manifest: StreamManifest,
        method: ImageMethod[Any],
        distribute: Distribute,
    ) -> None:
        self._config, self._method = config, method
        self._classes = sum(len(task_manifest.classes) for task_manifest in manifest.task_manifests)
        self._route = distribute(lambda shared, batch: method.route(shared[0], batch, shared[1]))
        self._label = distribute(lambda shared, batch: method.label(shared[0], batch, shared[1]))

    def score(self, model: Any, learned: int, images: Images, label: str) -> TaskScore:
        """Returns the means over the images, or over `eval.max_clips` of them."""
        rows = get_evenly_spaced_indices(
            len(images.pixels), self._config.eval.max_clips or len(images.pixels)
        )
        tasks, routed = None, np.zeros(len(rows), bool)
        named = routed
        if images.task < learned:  # No class of a later task can be the answer.
            tasks, labels = self._answers(model, learned, images, rows)
            routed, named = tasks == images.task, labels == images.labels[rows]
        scores = (float(np.mean(routed & named)), float(named.mean()))
        within = 1 / len(images.classes)
        chance = (within if self._config.eval.task == "given" else 1 / self._classes, within)
        metrics, floor = (
            dict(zip(self.metrics, np.array(x), strict=True)) for x in (scores, chance)
        )
        return TaskScore(metrics, floor, len(rows), tasks)

    def _answers(
        self, model: Any, learned: int, images: Images, rows: Int[np.ndarray, " chosen"]
    ) -> tuple[Int[np.ndarray, " chosen"], Int[np.ndarray, " chosen"]]:
        """Returns each image's chosen task, and its class by the specialist of its true one."""
        config, sources = self._config, self._method.inputs(images.pixels)

        def answer(span: range) -> tuple[Int[np.ndarray, " some"], Int[np.ndarray, " some"]]:
            chosen = rows[(rows >= span.start) & (rows < span.stop)] - span.start
            inputs = tuple(source.read(span)[chosen] for source in sources)
            errors = in_batches(self._route, (model, np.int32(learned)), inputs, _BATCH)
            labels = in_batches(self._label, (model, np.int32(images.task)), inputs, _BATCH)
            return errors.argmin(axis=1), labels

        spans = images.pixels.get_spans()
        needed = [spans[chunk] for chunk in np.unique(rows // images.pixels.chunk_rows)]
        tasks, labels = zip(*processes.share(answer, needed), strict=True)
        rng = np.random.default_rng([config.seed, images.task, 3])
        choices = {
            "inferred": np.concatenate(tasks),
            "given": np.full(len(rows), images.task),
            "random": rng.integers(learned, size=len(images.pixels))[rows],
        }
        return choices[config.eval.task], np.concatenate(labels)
