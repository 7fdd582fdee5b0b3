"""What a finished run shows of each task: clips, or a method's captions, images and clusters."""

import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import jax

from cpl_jax import report, storage
from cpl_jax.config import Config
from cpl_jax.data.stream import Stream
from cpl_jax.errors import is_transient_error
from cpl_jax.evaluation import previews
from cpl_jax.evaluation.previews import Preview
from cpl_jax.evaluation.video import VideoEvaluator
from cpl_jax.report.output import remove_preview_output
from cpl_jax.training.devices import Devices, Moment
from cpl_jax.training.media import Parts
from cpl_jax.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)
_MOST_REPLAYED = 8  # On one host.
# The second alternative is the temporary file that a kill during `storage.write_whole` leaves.
_FILE_NAME = re.compile(r"arrays\.npz|\d+-[\w-]*\.gif|\..+\.[0-9a-f]{32}\.partial")


def write(
    config: Config,
    run: RunDirectory,
    stream: Stream[Any, Any, Any],
    parts: Parts,
    devices: Devices,
    state: Any,
) -> None:
    """Writes `previews/` from the method's last state, with no help from other processes.

    A task whose test data is gone keeps its earlier preview, marked as outdated.
    """
    tasks, state = stream.manifest.tasks, devices.localise(state)
    try:
        if isinstance(parts.evaluator, VideoEvaluator):
            shown = list(_clips(config, stream, parts, parts.evaluator, devices, state))
        else:
            method: Any = parts.method
            shown = [method.exhibit(state, task, stream) for task in range(len(tasks))]
        shown = _merge_earlier_previews(shown, _read_previews(run))
        for task, (name, preview) in enumerate(zip(tasks, shown, strict=True)):
            _write_gifs(run, previews.get_gif_name(task, name), preview)
        if any(shown):
            storage.write_whole(run.previews / previews.ARRAYS, previews.pack(shown))
    except Exception as error:  # The scores matter more than the pictures.
        if is_transient_error(error):
            raise
        _log.warning("the run ends without some of its previews: %r", error)


def remove_previews(run: RunDirectory) -> None:
    """Deletes a run's previews, also from `report.html` and `report_files/`.

    The page is written again without them. A user's files are kept. The call is idempotent, and
    only the process that holds the run's lease may make it.
    """
    for directory in (run.previews / "replay", run.previews):
        for path in storage.children(directory):
            if _FILE_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)
        if not storage.children(directory) and directory.exists() and not os.path.islink(directory):
            directory.rmtree(missing_ok=True)
    if remove_preview_output(run.report):
        try:
            report.write(run.path, files=False)
        except Exception as error:  # The frames are deleted, and the run is valid without a page.
            _log.warning("%s was deleted and could not be written again: %r", run.report, error)


def _read_previews(run: RunDirectory) -> list[Preview]:
    path = run.previews / previews.ARRAYS
    try:
        return previews.unpack(path.read_bytes()) if path.exists() else []
    except previews.UNPACK_ERRORS as error:
        _log.warning("%s is corrupt, so the earlier previews are not kept: %r", path, error)
        return []


def _merge_earlier_previews(current: list[Preview], earlier: list[Preview]) -> list[Preview]:
    """Adds to each current preview the arrays that only the earlier one has."""
    merged = list(current)
    for task_index, (old, new) in enumerate(zip(earlier, current, strict=False)):
        if old.keys() - new.keys() - {"trained_task_count"}:
            # Previews are written when a run finishes, so their count is that of the trained tasks.
            is_outdated = len(earlier) < len(current)
            merged[task_index] = (
                previews.mark_outdated(old, len(earlier)) if is_outdated else old
            ) | new
    return merged


def _clips(
    config: Config,
    stream: Stream[Any, Any, Any],
    parts: Parts,
    evaluator: VideoEvaluator,
    devices: Devices,
    state: Any,
) -> Iterator[Preview]:
    model, sampler = parts.method.predictor(state), parts.method.replay_sampler()
    learned, size = len(stream.manifest.tasks), min(config.train.batch_size, _MOST_REPLAYED)
    moment = Moment((config.seed, learned, 0, 0, 0), 1, size)
    for task in range(learned):
        preview: Preview = {}
        # Validation clips are training data, of which a finished run holds no frame.
        if config.eval.split == "test" and (clips := stream.scored(task)):
            preview |= evaluator.preview(model, learned, clips)
        if sampler is not None:
            replayed = jax.device_get(devices.local.generate(sampler, state, task, moment))
            preview["replay"] = replayed.frames[: previews.CLIPS]
        yield preview


def _write_gifs(run: RunDirectory, name: str, preview: Preview) -> None:
    if "truth" in preview:
        label = previews.format_label("prediction", preview)
        columns = [("truth", preview["truth"]), (label, previews.continued(preview))]
        storage.write_whole(run.previews / name, previews.gif(columns, previews.context(preview)))
    if "replay" in preview:
        replayed = previews.gif([("replay", preview["replay"])], context=0)
        storage.write_whole(run.previews / "replay" / name, replayed)
