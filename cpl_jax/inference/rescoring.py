"""Scoring a saved model again, on the test data that is at hand."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from cpl_jax import storage
from cpl_jax.config.schema import HARMLESS_KEYS
from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.opening import open_stream
from cpl_jax.data.stream import Stream
from cpl_jax.errors import UserError, some
from cpl_jax.evaluation.results import results
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.inference.opening import OpenRun, open_run
from cpl_jax.migrations.content_ids import bind_content_ids
from cpl_jax.training import media

_log = logging.getLogger(__name__)
_SAME_MATRIX = HARMLESS_KEYS | {"eval.adapt", "eval.adapt_steps", "eval.adapt_rate"}


def evaluate(path: str | os.PathLike[str], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what `results.json` holds, with the last row of each matrix computed anew.

    The rows before are the run's own, if the data and the settings are; their models are gone.
    """
    opened = open_run(path, overrides)
    config, saved, evaluator = opened.config, opened.saved, opened.parts.evaluator
    with scored_data(opened) as stream:
        comparable = opened.changed <= _SAME_MATRIX and not stream.altered
        scores = saved.scores if comparable else opened.parts.no_scores
        scores = scores.replace(kept=saved.scores.kept)
        score = functools.partial(evaluator.score, saved.predictor, saved.learned)
        scores = scores.with_row(saved.learned - 1, media.score_all(stream, score, "scoring"))
        if config.eval.adapt and isinstance(evaluator, VideoEvaluator):
            adapted = functools.partial(
                evaluator.score, saved.predictor, saved.learned, adapting=True
            )
            scores = scores.with_adapted(media.score_all(stream, adapted, "adapting to"))
    seconds = saved.train_seconds
    return results(config, opened.manifest, stream.unscored, scores, saved.learned, seconds)


@contextlib.contextmanager
def scored_data(opened: OpenRun) -> Iterator[Stream[Any, Any, Any]]:
    """Yields a run's test data, decoded outside the run, and then deletes it."""
    config, manifest = opened.config, opened.manifest
    if "eval.split" in opened.changed and config.eval.split == "validation":
        raise UserError(f"{opened.run.path} has learned from its validation data")
    if (
        "data.cache_dir" not in opened.changed
        and not storage.located(config.data.cache_dir).exists()
    ):
        # Whoever deleted the run's cache wants no frames there.
        config = dataclasses.replace(config, data=dataclasses.replace(config.data, cache_dir=""))
    with tempfile.TemporaryDirectory(prefix="cpl-jax-") as cache:
        stream = open_stream(config, epath.Path(cache), manifest, ContentIndex(opened.run.path))
        bind_content_ids(stream, is_rescoring=True)
        stream.prepare(len(manifest.tasks), opened.changed)
        if len(stream.unscored) == len(manifest.tasks):
            raise UserError("no task has test data at hand; --config.data.path says where it is")
        known = zip(manifest.task_manifests, stream.manifest.task_manifests, strict=True)
        for old, new in known:  # A migration may have removed leaked episodes from a test set.
            if len(new.get_entries("test")) != len(old.get_entries("test")):
                stream.altered.add(new.name)
        if altered := [
            t.name for t in manifest.task_manifests if t.name in stream.altered and t.episodes
        ]:
            _log.warning("scoring other test data than the run had: %s", some(altered))
        yield stream
