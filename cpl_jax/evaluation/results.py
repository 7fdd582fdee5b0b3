"""The contents of `results.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cpl_jax.config import Config
from cpl_jax.data.manifest import StreamManifest
from cpl_jax.evaluation.scores import Scores


def results(
    config: Config,
    manifest: StreamManifest,
    unscored: Mapping[str, str],
    scores: Scores,
    learned: int,
    train_seconds: float,
) -> dict[str, Any]:
    """Returns the scores after `learned` tasks, with a reason for each null."""
    missing = np.isnan(next(iter(scores.metrics.values())).matrix[:learned])
    gaps = {}
    for index, task in enumerate(manifest.task_manifests):
        if not missing[:, index].any() or task.name in unscored:
            continue
        if config.method == "joint":
            gaps[task.name] = "all tasks were learned at once"
        elif (count := task.added_after_task_count) and not missing[count:, index].any():
            gaps[task.name] = f"it was added to the run after {count} of the tasks were learned"
        else:
            gaps[task.name] = "it was not scored then, or not on this data with these settings"
    return {
        "tasks": manifest.tasks,
        "split": config.eval.split,
        "task_choice": config.eval.task,
        "train_seconds": train_seconds,
        "train_seconds_exclude_encoding": True,
        "unscored": dict(unscored),
        "gaps": gaps,
    } | scores.summary(learned)
