"""The metadata of a LeRobot data set: its features, splits and list of episodes."""

import json
import math
from collections.abc import Mapping
from typing import Any

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, files, naming
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.data.formats import cameras
from cpl_jax.data.formats.lerobot import parquet

INFO = "meta/info.json"

type Row = Mapping[str, Any]


class Metadata:
    """`meta/info.json`, with the camera and the actions that a config selects."""

    def __init__(self, root: epath.Path, config: DataConfig) -> None:
        self.root, self._info = root, json.loads((root / INFO).read_bytes())
        version = str(self._get("codebase_version")).lstrip("v")
        if version[:2] not in ("2.", "3."):
            raise ValueError(f"the data set has LeRobot version {version}; expected 2 or 3")
        self.is_packed = version.startswith("3.")
        """Whether files hold many episodes each."""
        features = self._get("features")
        self.cameras = [key for key, f in features.items() if f["dtype"] in ("video", "image")]
        self.cameras.sort(key=lambda key: _is_depth_map(features[key]))
        self.camera = cameras.choose_camera(self.cameras, config, root)
        self.has_videos = features[self.camera]["dtype"] == "video"
        self.frame_rate = float(self._get("fps"))
        whole = [key for key in reversed(tables.ARRAY_NAMES) if key in features][:1]
        parts = whole or [key for key in features if key.startswith(("action.", "actions."))]
        self.action_keys = parts if config.actions else []
        self.action_names = _get_action_names({key: features[key] for key in self.action_keys})

    def get_split_ranges(self, names: frozenset[str]) -> list[range]:
        """Returns the episode indices of the splits with any of these names."""
        splits = self._info.get("splits") or {}
        bounds = [str(value).split(":") for key, value in splits.items() if key.lower() in names]
        if any(len(pair) != 2 or not all(map(str.isdigit, pair)) for pair in bounds):
            raise ValueError(f"`splits` is {splits}; expected ranges such as '0:40'")
        return [range(int(start), int(stop)) for start, stop in bounds]

    def get_held_out_ranges(self) -> tuple[list[range], list[range]]:
        """Returns the test set, and the validation split that is unused because of it."""
        test, validation = map(self.get_split_ranges, (naming.TEST_NAMES, naming.VALIDATION_NAMES))
        return (test, validation) if any(test) else (validation, [])

    def read_rows(self) -> tuple[list[Row], dict[epath.Path, str]]:
        """Returns each episode's row, and the error of each metadata file that is damaged."""
        rows: list[Row] = []
        errors = {}
        for path in self._list_row_files():
            try:
                self._append_rows(path, rows)
            except UnreadableFileError as error:
                errors[path] = str(error)
        return rows, errors

    def get_path(self, template_key: str, column_prefix: str, row: Row) -> epath.Path:
        """Returns the file of an episode that the template under `template_key` names."""
        index = row[parquet.EPISODE_INDEX]
        if self.is_packed:
            chunk, file = row[f"{column_prefix}/chunk_index"], row[f"{column_prefix}/file_index"]
        else:
            chunk, file = index // self._get("chunks_size"), index
        return self.root / self._get(template_key).format(
            episode_chunk=chunk,
            chunk_index=chunk,
            file_index=file,
            episode_index=index,
            video_key=self.camera,
        )

    def _list_row_files(self) -> list[epath.Path]:
        if not self.is_packed:
            return [self.root / "meta/episodes.jsonl"]
        with decoding.report_read_errors(directory := self.root / "meta/episodes"):
            return [path for path in files.walk_files(directory) if path.suffix == ".parquet"]

    def _append_rows(self, path: epath.Path, rows: list[Row]) -> None:
        """Appends the rows before any damage."""
        if not self.is_packed:
            with decoding.report_read_errors(path):
                rows.extend(map(json.loads, filter(bytes.strip, path.read_bytes().splitlines())))
            return
        columns = [parquet.EPISODE_INDEX, "length", "data/chunk_index", "data/file_index"]
        if self.has_videos:
            fields = ("chunk_index", "file_index", "from_timestamp")
            columns += [f"videos/{self.camera}/{field}" for field in fields]
        rows += parquet.read_columns(path, columns).to_pylist()

    def _get(self, key: str) -> Any:
        if self._info.get(key) is None:
            raise ValueError(f"the key `{key}` is missing")
        return self._info[key]


def _is_depth_map(feature: Mapping[str, Any]) -> bool:
    details = feature.get("info") or feature.get("video_info") or {}
    return bool(details.get("video.is_depth_map") or details.get("is_depth_map"))


def _get_action_names(features: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Returns a name for each action column, or none if any feature lacks them."""
    all_names: list[str] = []
    for key, feature in features.items():
        names, width = _flatten_names(feature.get("names")), math.prod(feature.get("shape") or ())
        if len(features) > 1:
            names = [f"{key}.{name}" for name in names] or [key]
        if len(names) != width:
            return []
        all_names += names
    return all_names


def _flatten_names(names: Any) -> list[str]:
    """`names` is a list, a list of lists, `{"motors": [...]}`, or a dict from name to index."""
    if isinstance(names, Mapping):
        is_indexed = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if is_indexed else list(names.values())
    if isinstance(names, list):
        return [name for item in names for name in _flatten_names(item)]
    return [names] if isinstance(names, str) else []
