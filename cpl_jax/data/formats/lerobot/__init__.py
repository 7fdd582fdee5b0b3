"""LeRobot data sets. Version 2 has files for each episode, and version 3 packs many into each."""

import contextlib
import functools
import io
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, Int
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, files, video
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import (
    TIMESTAMP,
    Content,
    Episode,
    ScanResult,
    SkippedFile,
    TableLayout,
    UnreadableFileError,
    View,
)
from cpl_jax.data.formats.lerobot import parquet
from cpl_jax.data.formats.lerobot.metadata import INFO, Metadata, Row
from cpl_jax.data.formats.rlds import UNUSED_VALIDATION
from cpl_jax.data.hashing import hash_buffers, hash_file

__all__ = ["INFO", "find_episodes"]


def find_episodes(root: epath.Path, config: DataConfig) -> ScanResult:
    """Returns the episodes that the metadata lists, and the files that it does not."""
    with decoding.report_read_errors(root / INFO):
        metadata = Metadata(root, config)
        test, unused = metadata.get_held_out_ranges() if config.reader_version > 1 else ([], [])
    rows, errors = metadata.read_rows()
    paths = list(files.walk_files(root))
    reader = _Reader(metadata, paths, config)
    episodes, skipped_files, used_paths = [], [], set[epath.Path]()
    with decoding.report_read_errors(root / INFO):
        for row in rows:
            index = row[parquet.EPISODE_INDEX]
            episode = reader.create_episode(row, is_test=any(index in part for part in test))
            used_paths.update(episode.files)
            if any(index in part for part in unused):
                skipped_files.append(SkippedFile(episode.name, UNUSED_VALIDATION))
            else:
                episodes.append(episode)
    episodes += [
        Episode(path.relative_to(root).as_posix(), (path,), list).with_error(error)
        for path, error in errors.items()
    ]
    skipped_files += _list_unused_files(metadata, [p for p in paths if p not in used_paths])
    return ScanResult({"": episodes}, skipped_files)


def _list_unused_files(metadata: Metadata, paths: Collection[epath.Path]) -> list[SkippedFile]:
    skipped_files, other_cameras = {}, set(metadata.cameras) - {metadata.camera}
    for path in paths:
        name = path.relative_to(metadata.root)
        if camera := next((part for part in name.parts if part in other_cameras), None):
            skipped_files[camera] = "a camera that data.camera does not select"
        elif name.parts[0] != "meta":
            skipped_files[name.as_posix()] = "not listed in the data set's metadata"
    return [SkippedFile(*item) for item in skipped_files.items()]


class _Reader:
    def __init__(
        self, metadata: Metadata, paths: Collection[epath.Path], config: DataConfig
    ) -> None:
        self._metadata, self._config = metadata, config
        self._read_table = functools.lru_cache(8)(self._read_action_columns)
        self._tables_by_episode: dict[int, list[epath.Path]] = {}
        if metadata.is_packed and config.reader_version > 1:
            for path in paths:
                if path.suffix == ".parquet" and path.relative_to(metadata.root).parts[0] != "meta":
                    self._index_table(path)

    def create_episode(self, row: Row, is_test: bool) -> Episode:
        metadata, index, length = self._metadata, row[parquet.EPISODE_INDEX], row["length"]
        table = metadata.get_path("data_path", "data", row)
        # Some writers leave `data/file_index` at the previous file's number.
        if table not in (actual_tables := self._tables_by_episode.get(index, [table])):
            table = actual_tables[0]
        prefix, rate = f"videos/{metadata.camera}", metadata.frame_rate
        frames_path = metadata.get_path("video_path", prefix, row) if metadata.has_videos else table
        start = row.get(f"{prefix}/from_timestamp", 0)
        packed_index = index if metadata.is_packed else None

        def read_frames() -> Iterator[Image.Image]:
            images: Iterator[Image.Image]
            if not metadata.has_videos:
                cells = parquet.read_cells(table, metadata.camera, packed_index)
                images = (self._decode_cell(cell, table) for cell in cells)
            elif metadata.is_packed:
                images = video.read_segment(frames_path, start, length, rate, self._config)
            else:
                images = video.read_frames(frames_path, self._config)
            for frame_index, image in enumerate(images):
                image.info[TIMESTAMP] = frame_index / rate
                yield image

        def read_views() -> list[View]:
            source = f"{frames_path} with {table}, episode {index}"
            actions = self._read_actions(table, index) if metadata.action_keys else None
            names = metadata.action_names
            has_names = actions is not None and actions.shape[1] == len(names)
            layout = TableLayout(len(names), names) if has_names else None
            camera = metadata.camera
            return [View(read_frames(), actions, layout=layout, camera=camera, source=source)]

        def hash_content() -> Content:
            if not metadata.has_videos:
                cells = parquet.read_cells(table, metadata.camera, packed_index)
                recording = hash_buffers(map(self._read_cell, cells))
            elif metadata.is_packed:
                recording = video.hash_segment(frames_path, start, length, rate)
            else:
                recording = hash_file(frames_path)
            if not metadata.action_keys:
                return Content([recording])
            return Content([recording], hash_buffers([self._read_actions(table, index).tobytes()]))

        return Episode(
            f"episode_{index:06}",
            (table, frames_path),
            read_views,
            has_actions=bool(metadata.action_keys),
            split="test" if is_test else "",
            detail=f"{metadata.camera} {start} {length}",
            hash_content=hash_content,
        )

    def _index_table(self, path: epath.Path) -> None:
        with contextlib.suppress(UnreadableFileError):  # Its episodes report that.
            (column,) = parquet.read_columns(path, [parquet.EPISODE_INDEX]).columns
            for index in np.unique(parquet.convert_to_matrix(column)).tolist():
                self._tables_by_episode.setdefault(index, []).append(path)

    def _read_action_columns(
        self, path: epath.Path
    ) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, "rows action"]]:
        table = parquet.read_columns(path, [parquet.EPISODE_INDEX, *self._metadata.action_keys])
        with decoding.report_read_errors(path):
            indices, *parts = map(parquet.convert_to_matrix, table.columns)
        return indices[:, 0], np.hstack(parts)

    def _read_actions(self, path: epath.Path, index: int) -> Float[np.ndarray, "steps action"]:
        indices, table = self._read_table(path)
        with decoding.report_read_errors(f"{path}, episode {index}"):
            rows = table[indices == index] if self._metadata.is_packed else table
            return tables.validate_actions(rows)

    def _read_cell(self, cell: Mapping[str, Any]) -> bytes:
        return cell["bytes"] or (self._metadata.root / cell["path"]).read_bytes()

    def _decode_cell(self, cell: Mapping[str, Any], table: epath.Path) -> Image.Image:
        with decoding.report_read_errors(table if cell["bytes"] else cell["path"]):
            return decoding.decode_image(io.BytesIO(self._read_cell(cell)))
