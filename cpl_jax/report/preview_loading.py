"""Loads the previews of a run, and marks those that are not from its final model."""

import json
import logging

import numpy as np

from cpl_jax import migrations, storage
from cpl_jax.evaluation import previews
from cpl_jax.evaluation.previews import Preview
from cpl_jax.report.comparison import Cell

_log = logging.getLogger(__name__)


def load_previews(cell: Cell) -> list[Preview]:
    """Returns a preview for each task of a cell, or an empty list if the cell has none.

    A task whose clips exist only in its GIF gets the bytes of that file under the key `gif`.
    """
    tasks = cell.get("tasks")
    try:
        if not _should_show_previews(cell):
            return []
        path = cell.run / "previews" / previews.ARRAYS
        loaded = previews.unpack(path.read_bytes()) if path.exists() else []
    except (FileNotFoundError, *previews.UNPACK_ERRORS) as error:
        _log.warning("the report omits the corrupt previews of %s: %r", cell.run, error)
        return []
    if len(loaded) > len(tasks):  # The run has more tasks than the cell's results.
        return []
    if len(loaded) < len(tasks):  # Tasks were added, and the run has not written previews since.
        loaded = [previews.mark_outdated(preview, len(loaded)) for preview in loaded]
        loaded += [{} for _ in tasks[len(loaded) :]]
    loaded = [
        preview if "truth" in preview else preview | _load_gif(cell, task_index)
        for task_index, preview in enumerate(loaded)
    ]
    return loaded if any(loaded) else []


def _should_show_previews(cell: Cell) -> bool:
    if not (cell.run / "previews").exists():
        return False
    config = migrations.read_run_manifest(cell.run / storage.MANIFEST)["config"]
    # Of the rows that share a run, some predict in other ways than its previews show.
    run_results = json.loads((cell.run / "results.json").read_bytes())
    return config.get("eval.previews", True) and cell.scored_as(run_results)


def _load_gif(cell: Cell, task_index: int) -> Preview:
    """cpl-jax 0.1.0 dropped the clips of a task without test data from `arrays.npz`."""
    path = cell.run / "previews" / previews.get_gif_name(task_index, cell.get("tasks")[task_index])
    matrix = next(iter(cell.results["metrics"].values()))["matrix"]
    periods = [index + 1 for index, row in enumerate(matrix) if row[task_index] is not None]
    if not periods or periods[-1] == len(matrix) or not path.exists():
        return {}
    # The GIF was written by the last launch that had the test data, and so scored the task.
    return previews.mark_outdated({"gif": np.frombuffer(path.read_bytes(), np.uint8)}, periods[-1])
