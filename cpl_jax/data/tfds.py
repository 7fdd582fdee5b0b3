"""A prepared TensorFlow Datasets directory, in TFRecord or ArrayRecord, read without TensorFlow."""

import functools
import io
import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from etils import epath
from jaxtyping import Shaped
from PIL import Image

from cpl_jax.data import arrays, decoding, files, limits
from cpl_jax.data.episode import SkippedFile
from cpl_jax.errors import UserError, is_transient_error

INFO = "dataset_info.json"
METADATA_SUFFIXES = (".json", ".txt")
_FEATURES = "tensorflow_datasets.core.features"
# A TFRecord is its length, the length's checksum, its content, and the content's checksum.
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")


class Example(NamedTuple):
    """A record's values. A sequence has one key, with the values of all its steps in a row."""

    dataset: "Dataset"
    stored: Any

    def get_values(self, key: str) -> Sequence[Any]:
        """Returns a feature as it is stored: bytes, integers or floats."""
        if key not in self.stored:
            raise ValueError(f"a record lacks the feature {key!r}")
        kind = self.stored[key].WhichOneof("kind")
        return getattr(self.stored[key], kind).value if kind else []

    def get_numbers(self, key: str) -> Shaped[np.ndarray, "steps width"]:
        """Returns a tensor with a row for each step."""
        feature, values = self.dataset.features[key], self.get_values(key)
        if (encoding := feature.to_json_content().encoding) in ("bytes", "zlib"):
            parts = map(zlib.decompress, values) if encoding == "zlib" else values
            flat = np.frombuffer(b"".join(parts), feature.np_dtype)
        else:
            flat = np.array(values, feature.np_dtype)
        return flat.reshape(-1, math.prod(size for size in feature.shape if size is not None))

    def decode_images(self, key: str, source: str) -> Iterator[Image.Image]:
        """Yields a sequence of images, which may be stored as tensors."""
        feature = self.dataset.features[key]
        with decoding.report_read_errors(source):
            if self.dataset.is_image(key):
                yield from (decoding.decode_image(io.BytesIO(v)) for v in self.get_values(key))
            else:
                frames = self.get_numbers(key).reshape(-1, *feature.shape)
                yield from arrays.convert_to_images(frames, frames.shape, 1)


class Record(NamedTuple):
    """The location of one example: row `row` of the `row_count` that the metadata gives a file."""

    dataset: "Dataset"
    path: epath.Path
    row: int
    row_count: int

    def read_bytes(self) -> bytes:
        """Returns the serialized example."""
        with decoding.report_read_errors(self.path):
            shard = self.dataset.open_shard(self.path)
            if len(shard) != self.row_count:
                raise ValueError(f"the file has {len(shard)} of its {self.row_count} examples")
            try:
                return shard[self.row]
            except RuntimeError as error:
                raise ValueError(f"record {self.row} is damaged: {error}") from error

    def read_example(self) -> Example:
        """Returns the parsed example."""
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        with decoding.report_read_errors(self.path):
            try:
                example = tf_example_pb2.Example.FromString(self.read_bytes())
            except DecodeError as error:
                raise ValueError(f"record {self.row} is damaged: {error}") from error
        return Example(self.dataset, example.features.feature)


class Dataset:
    """`features` has the innermost features, under keys such as `steps/observation/image`."""

    def __init__(self, directory: epath.Path) -> None:
        import tensorflow_datasets as tfds  # It takes a second, which other layouts are spared.

        self.directory, self.kinds = directory, tfds.features
        try:
            info = tfds.core.dataset_info.read_from_json(directory / INFO)
            layout = json.loads(
                (directory / "features.json").read_bytes(), object_hook=_replace_video_feature
            )
            features = tfds.features.FeatureConnector.from_json(layout)
            features.load_metadata(directory, None)  # The names of classes have files of their own.
        except Exception as error:  # TFDS passes on whatever its parsers raise.
            if is_transient_error(error):
                raise
            raise UserError(
                f"{directory}: {INFO} or features.json cannot be read: {str(error)[:300]}"
            ) from error
        self.features: Mapping[str, Any] = dict(self._flatten_features(features, ""))
        self.name, self._format = info.name, info.file_format or "tfrecord"
        names = tfds.core.ShardedFileTemplate(
            directory, dataset_name=info.name, filetype_suffix=self._format
        )
        self.splits: Mapping[str, Any] = tfds.core.SplitDict.from_proto(info.splits, names)
        self.open_shard = functools.lru_cache(64)(self._open)

    def is_image(self, key: str) -> bool:
        """Says whether a feature is stored as an encoded picture."""
        return isinstance(self.features[key], self.kinds.Image)

    def list_records(self, split: str) -> list[Record]:
        """Returns the locations of a split's examples, in order, and reads none of them."""
        info = self.splits[split]
        return [
            Record(self, self.directory / name, row, rows)
            for name, rows in zip(info.filenames, info.shard_lengths, strict=True)
            for row in range(rows)
        ]

    def find_unlisted_files(self) -> list[SkippedFile]:
        """Returns the files that are neither a shard of a split nor TFDS's own metadata."""
        shards = {name for info in self.splits.values() for name in info.filenames}
        names = (path.relative_to(self.directory) for path in files.walk_files(self.directory))
        return [
            SkippedFile(name.as_posix(), "not listed in the data set's metadata")
            for name in names
            if name.as_posix() not in shards and name.suffix not in METADATA_SUFFIXES
        ]

    def _flatten_features(self, feature: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(feature, self.kinds.Sequence):
            yield from self._flatten_features(feature.feature, key)
        elif isinstance(feature, self.kinds.FeaturesDict):
            for name, inner in sorted(feature.items()):
                yield from self._flatten_features(inner, f"{key}/{name}" if key else name)
        else:
            yield key, feature

    def _open(self, path: epath.Path) -> Any:
        import grain

        if self._format == "tfrecord":
            return _TFRecords(path)
        if self._format != "array_record":
            raise ValueError(f"the format is {self._format}; expected tfrecord or array_record")
        try:
            source = grain.sources.ArrayRecordDataSource(str(path))
        except RuntimeError as error:
            raise ValueError(str(error)) from error
        return source


def _replace_video_feature(node: dict[str, Any]) -> dict[str, Any]:
    """TFDS's `Video` needs TensorFlow. It is stored as the sequence of images that it is."""
    if not str(node.get("pythonClassName", node.get("type"))).endswith(".Video"):
        return node
    image = {"shape": {"dimensions": [-1, -1, 3]}, "dtype": "uint8"}
    return {"pythonClassName": f"{_FEATURES}.image_feature.Image", "image": image}


class _TFRecords:
    """Records by their number. Grain reads these only in order, and checks no checksum."""

    def __init__(self, path: epath.Path) -> None:
        self._path, self._spans = path, []
        size, start = path.stat().length, 0
        with path.open("rb") as file:
            while start + _HEADER.size <= size:
                file.seek(start)
                length, checksum = _HEADER.unpack(header := file.read(_HEADER.size))
                if _compute_masked_crc(header[:8]) != checksum:
                    raise ValueError(f"the file is damaged at byte {start}")
                start += _HEADER.size + length + _CHECKSUM.size
                if start <= size:
                    self._spans.append((start - length - _CHECKSUM.size, length))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, row: int) -> bytes:
        start, length = self._spans[row]
        limits.check_byte_count(length)
        with self._path.open("rb") as file:
            file.seek(start)
            content, checksum = file.read(length), file.read(_CHECKSUM.size)
        if _CHECKSUM.pack(_compute_masked_crc(content)) != checksum:
            raise ValueError(f"record {row} is damaged")
        return content


def _compute_masked_crc(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
