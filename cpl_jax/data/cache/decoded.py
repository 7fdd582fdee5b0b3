"""Decoding a task's episodes into the cache, and hashing and measuring them in the same pass.

Episodes are decoded in batches, each with a result file that marks it as complete. Processes
therefore share the work, and a killed run loses little of it.
"""

import array
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath
from jaxtyping import Float

from cpl_jax import processes, storage
from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, timing
from cpl_jax.data.actions.columns import get_counter_indices
from cpl_jax.data.actions.statistics import ColumnStatistics, compute_statistics
from cpl_jax.data.cache.shards import ChunkWriter, Shard, ShardIndex
from cpl_jax.data.content_index import compute_content_id
from cpl_jax.data.episode import (
    TIMESTAMP,
    Content,
    Episode,
    FrameRanges,
    TableLayout,
    UnreadableFileError,
    View,
)
from cpl_jax.data.frame_summary import FrameSummary
from cpl_jax.data.hashing import hash_buffers
from cpl_jax.data.manifest import format_content_id
from cpl_jax.data.preprocessing import preprocess_image

MAX_DECODE_JOBS = 64
_NO_ACTION = np.zeros(0, np.float32)


class DecodedView(NamedTuple):
    """One camera's rows, and what validation and the split need to know about them."""

    first_row: int
    row_count: int
    ranges: FrameRanges
    """Relative to `first_row`. Each is long enough for a clip."""
    camera: str
    frame_rate: float
    source_size: Sequence[int]
    pixel_hash: str
    is_static: bool
    is_blank: bool
    layout: TableLayout | None
    action_source: str
    action_hash: str
    statistics: Sequence[ColumnStatistics]

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Self:
        """Restores the types that JSON does not keep."""
        view = cls(*fields)
        statistics = [ColumnStatistics(*column) for column in view.statistics]
        layout = TableLayout(*view.layout) if view.layout else None
        return view._replace(layout=layout, statistics=statistics)


class DecodedEpisode(NamedTuple):
    """The result of decoding an episode. One with an `error` has no views."""

    content_id: str
    error: str
    warnings: Sequence[str]
    views: Sequence[DecodedView]

    @property
    def action_hash(self) -> str:
        """The hash of its action values, or `""` if it has none."""
        return next((view.action_hash for view in self.views if view.layout), "")

    @property
    def recordings(self) -> set[str]:
        """The pixel hashes that identify its take. A static camera can be the same in any two."""
        moving = [view for view in self.views if not view.is_static]
        return {view.pixel_hash for view in moving or self.views}

    @property
    def pixel_id(self) -> str:
        """Its `EpisodeEntry.pixel_id`."""
        return (
            format_content_id(Content([*self.recordings], self.action_hash)) if self.views else ""
        )


class DecodedTask(NamedTuple):
    """A result for each episode, and a shard with the rows of all."""

    episodes: list[DecodedEpisode]
    shard: Shard


def decode_episodes(
    episodes: Sequence[Episode], directory: epath.Path, config: DataConfig, label: str
) -> DecodedTask:
    """Decodes the batches that `directory`, three levels below the cache's root, does not have."""
    size = len(episodes) // (MAX_DECODE_JOBS + 1) + 1
    batches = processes.share(
        lambda start: _decode_batch(episodes[start : start + size], directory, start, config),
        range(0, len(episodes), size),
        label,
    )
    index, results = ShardIndex.create_empty(config), []
    prefix = "/".join(directory.parts[-3:])
    for batch in batches:
        offset = len(index.chunks) * index.chunk_rows
        index.chunks += [(f"{prefix}/{name}", width) for name, width in batch["chunks"]]
        for *fields, views in batch["episodes"]:
            views = map(DecodedView.from_json, views)
            views = [view._replace(first_row=offset + view.first_row) for view in views]
            results.append(DecodedEpisode._make([*fields, views]))
    return DecodedTask(results, Shard(directory.parent, index))


def _decode_batch(
    episodes: Sequence[Episode], directory: epath.Path, start: int, config: DataConfig
) -> dict[str, Any]:
    """Two processes that decode the same batch at once write the same bytes."""
    if (result_path := directory / f"{start:07}.json").exists():
        return json.loads(result_path.read_bytes())
    writer = ChunkWriter(directory, result_path.stem, config)
    results = [_decode_episode(episode, writer, config) for episode in episodes]
    writer.flush()
    batch = {"chunks": writer.index.chunks, "episodes": results}
    # The cause of an error may be temporary, as a lack of permission is.
    if config.skip_bad or not any(result.error for result in results):
        storage.write_whole(result_path, json.dumps(batch).encode())
    return batch


def _decode_episode(episode: Episode, writer: ChunkWriter, config: DataConfig) -> DecodedEpisode:
    """An episode that fails midway leaves rows behind, to which nothing refers."""
    content_id, views, warnings = compute_content_id(episode), [], list[str]()
    try:
        for view in episode.read_views():
            view = view._replace(source=view.source or episode.name)
            with decoding.report_read_errors(view.source):
                views.append(_decode_view(view, writer, config, warnings))
    except UnreadableFileError as error:
        return DecodedEpisode(content_id, str(error), [], [])
    if not content_id:
        return DecodedEpisode("", f"{episode.name}: cannot be read for hashing", [], [])
    return DecodedEpisode(content_id, "", warnings, views)


def _decode_view(
    view: View, writer: ChunkWriter, config: DataConfig, warnings: list[str]
) -> DecodedView:
    """Stores the frames that lie in a range."""
    actions = view.actions if view.actions is not None and config.actions else np.zeros((0, 0))
    first_row, frame_count, source_size = writer.row_count, 0, (0, 0)
    timestamps, summary = array.array("d"), FrameSummary()
    for index, image in enumerate(view.frames):
        frame_count, source_size = index + 1, image.size
        if TIMESTAMP in image.info:
            timestamps.append(image.info[TIMESTAMP])
        if any(start <= index < stop for start, stop in view.ranges):
            summary.add(frame := preprocess_image(image, config))
            writer.append(frame, actions[index] if index < len(actions) else _NO_ACTION)
    warnings += view.warnings
    if view.actions is not None:
        warnings += _check_action_count(len(view.actions), frame_count, view.source, config)

    has_timing = len(timestamps) == frame_count and config.reader_version > 1
    period, gaps = timing.analyze_timestamps(timestamps if has_timing else ())
    if gaps:
        warnings.append(
            f"{view.source}: the frame times have {len(gaps)} gap(s), which no clip spans; "
            f"the first is before frame {gaps[0] + 1}, at {timestamps[gaps[0]]:.3f} s"
        )
    is_stored = np.zeros(frame_count, bool)
    for start, stop in view.ranges:
        is_stored[start:stop] = True
    rows = np.concatenate([[0], np.cumsum(is_stored)])
    bounds = np.minimum(timing.split_ranges(view.ranges, gaps), frame_count).astype(int)
    stored_actions: Float[np.ndarray, "rows action"] = actions[:frame_count][
        is_stored[: len(actions)]
    ]
    frame_rate = 1 / period if period else 0.0
    counters = [*get_counter_indices(view.layout, frame_rate)] if view.layout else []
    return DecodedView(
        first_row=first_row,
        row_count=int(rows[-1]),
        ranges=[
            (start, stop) for start, stop in rows[bounds].tolist() if stop - start >= config.span
        ],
        camera=view.camera,
        frame_rate=frame_rate,
        source_size=source_size,
        pixel_hash=summary.hasher.hexdigest(),
        is_static=summary.is_static,
        is_blank=summary.is_blank,
        layout=(view.layout or TableLayout(actions.shape[1])) if actions.shape[1] else None,
        action_source=view.action_source,
        action_hash=hash_buffers([np.delete(np.float32(actions), counters, axis=1).tobytes()]),
        statistics=compute_statistics(stored_actions.astype(np.float64)),
    )


def _check_action_count(
    action_count: int, frame_count: int, source: str, config: DataConfig
) -> list[str]:
    """Returns a warning if one spare action is dropped. The last frame needs no action."""
    if action_count == frame_count + 1 and config.reader_version > 1:
        return [
            f"{source}: {frame_count} frames but {action_count} actions; the last row is dropped"
        ]
    if action_count not in (frame_count - 1, frame_count):
        raise UnreadableFileError(
            f"{source}: {frame_count} frames but {action_count} actions; "
            f"expected {frame_count - 1} or {frame_count}"
        )
    return []
