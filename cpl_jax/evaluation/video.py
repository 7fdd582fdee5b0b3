"""Scoring a world model on clips."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cpl_jax import processes
from cpl_jax.config import Config
from cpl_jax.data.clips import Clip, ClipDataSource, get_evenly_spaced_indices
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.evaluation import previews
from cpl_jax.evaluation.metrics import METRICS
from cpl_jax.evaluation.scores import TaskScore
from cpl_jax.methods.batching import in_batches
from cpl_jax.methods.interface import Distribute
from cpl_jax.methods.prediction import Prediction, Predictor, Query
from cpl_jax.progress import Progress


class _Outcome(NamedTuple):
    prediction: Prediction
    metrics: dict[str, Float[Array, "batch steps"]]
    floor: dict[str, Float[Array, "batch steps"]]


class VideoEvaluator:
    """Predicts each clip once, from its context, and compares the result with the rest."""

    metrics: tuple[str, ...] = tuple(METRICS)

    def __init__(self, config: Config, manifest: StreamManifest, distribute: Distribute) -> None:
        self._config, self._manifest = config, manifest
        self._run = {
            adapting: distribute(functools.partial(self._outcome, adapting=adapting))
            for adapting in (False, True)
        }

    def score(
        self,
        model: Predictor,
        learned: int,
        clips: ClipDataSource,
        label: str,
        adapting: bool = False,
    ) -> TaskScore:
        """Returns the means over the clips, or `eval.max_clips` of them. Processes share those."""
        indices = get_evenly_spaced_indices(len(clips), self._config.eval.max_clips or len(clips))
        own, batches = processes.own(indices.tolist()), []
        with Progress(label, len(own), clips=1, transient=True) as progress:
            for _, (prediction, *scores) in self._outcomes(model, learned, clips, own, adapting):
                batches.append((*scores, prediction.novelty, prediction.task))
                progress.advance(len(prediction.task))
        *values, chosen = jax.tree.map(
            lambda *parts: np.concatenate(parts), *itertools.chain(*processes.gather(batches))
        )
        metrics, floor, novelty = jax.tree.map(lambda x: x.mean(axis=0, dtype=float), values)
        return TaskScore(metrics, floor, len(indices), chosen if model.uses_task else None, novelty)

    def preview(self, model: Predictor, learned: int, clips: ClipDataSource) -> previews.Preview:
        """Returns a few clips and their predictions."""
        indices = get_evenly_spaced_indices(len(clips), previews.CLIPS).tolist()
        pairs = list(self._outcomes(model, learned, clips, indices, adapting=False))
        return {
            "truth": np.concatenate([batch.frames for batch, _ in pairs]),
            "prediction": np.concatenate([outcome.prediction.frames for _, outcome in pairs]),
        }

    def _outcomes(
        self,
        model: Predictor,
        learned: int,
        clips: ClipDataSource,
        indices: Sequence[int],
        adapting: bool,
    ) -> Iterator[tuple[Clip, _Outcome]]:
        if not indices:
            return
        # Adaptation takes one clip at a time, so there padding would cost as much as a clip.
        size = jax.local_device_count() if adapting else self._config.eval.batch_size
        chosen = grain.MapDataset.source(indices).map(clips.__getitem__)
        for batch in chosen.batch(size).to_iter_dataset(grain.ReadOptions(1, 2)):
            yield batch, in_batches(self._run[adapting], (model, np.int32(learned)), batch, size)

    def _outcome(self, shared: tuple[Predictor, Array], clip: Clip, adapting: bool) -> _Outcome:
        (model, learned), config = shared, self._config
        context, future = jnp.split(clip.frames, [config.data.context], axis=1)
        key, candidates = jax.random.key(config.seed), self._find_candidates(clip)
        query = Query(context, clip.actions, clip.task, learned, key, candidates=candidates)
        prediction = model.predict(config, query, adapting)
        metrics, floor = (
            {name: metric(frames, future) for name, metric in METRICS.items()}
            for frames in (prediction.frames, jnp.broadcast_to(context[:, -1:], future.shape))
        )
        return _Outcome(prediction, metrics, floor)

    def _find_candidates(self, clip: Clip) -> Bool[Array, "batch tasks"]:
        """Returns the tasks that take actions of each clip's width."""
        tasks, widths = self._manifest.task_manifests, range(self._manifest.action_width + 1)
        by_width = jnp.array([[task.actions.accepts_width(w) for task in tasks] for w in widths])
        width = (~jnp.isnan(clip.actions[:, 0])).sum(axis=-1) // self._config.data.frame_stride
        # Padding with zeros hides the width, so these tasks are scored against all others.
        is_zero_padded = jnp.array([task.reader_version == 1 for task in tasks])
        return by_width[width] | is_zero_padded[clip.task, None]
