"""Continuing a recording that is in a file."""

import collections
import dataclasses
import itertools
import logging
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import UInt8

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding, timing
from cpl_jax.data.actions import tables
from cpl_jax.data.actions.tables import ActionTable
from cpl_jax.data.episode import TIMESTAMP, Episode, TableLayout, UnreadableFileError, View
from cpl_jax.data.formats import array_files, cameras
from cpl_jax.data.frame_summary import FrameSummary
from cpl_jax.data.preprocessing import preprocess_image
from cpl_jax.errors import UserError, resolve
from cpl_jax.inference.action_matching import MatchedActions, match_columns
from cpl_jax.inference.episodes import find_action_file, find_episode
from cpl_jax.inference.video import Forecast, VideoModel

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """How much of a recording to read, and then the arguments of `VideoModel.predict`."""

    observed: int | None
    horizon: int
    task: str | None
    seed: int
    samples: int
    adapt: bool


class Observation(NamedTuple):
    """The last observed frames of each clip, after `skipped_count` that no model reads."""

    frames: UInt8[np.ndarray, "batch time height width channels"]
    skipped_count: int
    is_batch: bool
    frame_rate: float


def predict_recording(
    model: VideoModel, source: epath.Path, table_path: epath.Path | None, request: Request
) -> tuple[Forecast, bool]:
    """Returns what follows a recording, and whether the input was a batch of them."""
    config = _get_reader_config(model, source, request.task)
    episode = find_episode(source, config)
    observation = _observe_episode(episode, source, config, request.observed)
    actions, has_actions = None, model.action_widths.values()
    if table_path is None and any(has_actions) and not episode.has_actions:
        table_path = find_action_file(source, episode)
        if table_path is None and all(has_actions):
            raise UserError(f"this run needs actions, and {source} has none; pass --actions")
    if table_path or (episode.has_actions and any(has_actions)):
        actions = _read_actions(model, source, table_path, config, observation, request)
    try:
        result = model.predict(observation.frames, actions, *request[1:])
    except UserError as error:
        raise UserError(
            f"{source}{f' with {table_path}' if table_path else ''}: {error}"
        ) from error
    for task in model.task_manifests:
        if task.name in result.task and not timing.is_same_rate(
            observation.frame_rate, task.frame_rate
        ):
            _log.warning(
                "%s has %.4g frames a second, and task %r was trained on %.4g",
                *(source, observation.frame_rate, task.name, task.frame_rate),
            )
    return result, observation.is_batch


def _get_reader_config(model: VideoModel, source: epath.Path, task_name: str | None) -> DataConfig:
    """Returns the settings of the named task, of the task in `source`, or of the latest task."""
    name = task_name or next((part for part in source.parts[::-1] if part in model.tasks), None)
    index = model.tasks.index(resolve("task", name, model.tasks)) if name else -1
    config = model.task_manifests[index].get_data_config(given := model.config.data)
    if "data.camera" in model.changed_keys:
        config = dataclasses.replace(config, camera=given.camera)
    return config


def _observe_episode(
    episode: Episode, source: epath.Path, config: DataConfig, observed: int | None
) -> Observation:
    """Reads the camera that `data.camera` names, or else the best one that is not blank."""
    views = {view.camera: view for view in episode.read_views()}
    names = sorted(views, key=cameras.rank_camera)
    names = [cameras.choose_camera(names, config, source)] if config.camera else names
    for name in names:
        observation = _observe_view(episode, views[name], source, config, observed)
        summary = FrameSummary()
        for frame in observation.frames[0]:
            summary.add(frame)
        if not summary.is_blank:
            break
    if name:
        _log.info("camera: %s", name)
    return observation


def _observe_view(
    episode: Episode, view: View, source: epath.Path, config: DataConfig, observed: int | None
) -> Observation:
    """Reads a recording, or an array of several, up to its first `observed` frames."""
    clips, is_batch = [view.frames], False
    if (
        episode.is_user_named
        and episode.files[0] == source
        and source.suffix.lower() in arrays.SUFFIXES
    ):
        with decoding.report_read_errors(source):
            _, array = array_files.select_frames(arrays.open_arrays(source), config)
            if is_batch := len(array.shape) == 5:
                scale = arrays.infer_pixel_scale(array, array.dtype, shape := array.shape[1:])
                clips = [arrays.convert_to_images(clip, shape, scale) for clip in array.read_all()]
    length, contexts, count = (config.context - 1) * config.frame_stride + 1, [], 0
    with decoding.report_read_errors(source):
        for clip in clips:
            last = collections.deque(enumerate(itertools.islice(clip, observed), 1), length)
            count, images = last[-1][0] if last else 0, [image for _, image in last]
            contexts.append([preprocess_image(image, config) for image in images])
    if count < (minimum := max(observed or 0, config.frame_stride + 1)):
        raise UnreadableFileError(f"{source} has {count} frames; expected at least {minimum}")
    skipped_count = count - len(images)
    period, gaps = timing.analyze_timestamps(
        [i.info[TIMESTAMP] for i in images if TIMESTAMP in i.info]
    )
    starts = [skipped_count + gap for gap in gaps] + [start for start, _ in view.ranges]
    if config.reader_version > 1 and (cuts := [s for s in starts if skipped_count < s < count]):
        raise UnreadableFileError(
            f"{source}: the last {len(images)} observed frames span a gap after frame {cuts[0]}; "
            f"pass --observed={cuts[0]}, or another number"
        )
    return Observation(np.array(contexts), skipped_count, is_batch, 1 / period if period else 0.0)


def _read_actions(
    model: VideoModel,
    source: epath.Path,
    table_path: epath.Path | None,
    config: DataConfig,
    observation: Observation,
    request: Request,
) -> MatchedActions:
    """Returns the actions from the first frame that is read to the last that is predicted."""

    def read_table(reader_version: int) -> ActionTable:
        own_config = dataclasses.replace(config, reader_version=reader_version)
        if table_path:
            return tables.read_table(table_path, own_config, allow_batch=True)
        view = next(iter(find_episode(source, own_config, is_quiet=True).read_views()))
        values = np.asarray(view.actions)
        return ActionTable(values, view.layout or TableLayout(values.shape[-1]))

    # The readers of two versions can take other columns from one file. They are concatenated.
    versions = sorted({task.reader_version for task in model.task_manifests})
    by_version, columns = {version: read_table(version) for version in versions}, []
    for task in model.task_manifests:
        layout, frame_rate = by_version[task.reader_version].layout, observation.frame_rate
        indices = match_columns(layout, task.actions, frame_rate or task.frame_rate)
        offset = sum(by_version[v].layout.width for v in versions if v < task.reader_version)
        columns.append(indices if isinstance(indices, str) else [offset + i for i in indices])
    values = np.concatenate([table.values for table in by_version.values()], axis=-1)
    values, name = values if values.ndim == 3 else values[None], table_path or source

    stride, (clip_count, length, *_) = config.frame_stride, observation.frames.shape
    frame_count, future_count = observation.skipped_count + length, request.horizon * stride
    expected, row_count = frame_count - 1 + future_count, values.shape[1]
    if len(values) != clip_count:
        raise UnreadableFileError(
            f"{name}: has actions for {len(values)} clips; expected {clip_count}"
        )
    # With --observed, the table may continue as far as the recording does.
    if row_count < expected or (row_count > expected + 1 and request.observed is None):
        fitting = min(row_count + 1, frame_count) - future_count
        is_short = row_count < expected and fitting > stride
        advice = f"; to predict from within the recording, pass --observed={fitting} or less"
        raise UnreadableFileError(
            f"{name}: has {row_count} actions, but {frame_count} frames and a horizon of "
            f"{request.horizon} take {expected}{advice if is_short else ''}"
        )
    return MatchedActions(values[:, observation.skipped_count : expected], columns)
