"""Directories of numbered images."""

import decimal
import re
from collections.abc import Iterable, Sequence

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, limits, timing
from cpl_jax.data.episode import MAX_FRAME_INDEX, Content, Episode, UnreadableFileError, View
from cpl_jax.data.hashing import hash_file, hash_json
from cpl_jax.errors import folded

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def find_frames(paths: Iterable[epath.Path]) -> list[epath.Path]:
    """Returns the images that have a number in their name, with 2 before 10."""
    images = [path for path in paths if path.suffix.lower() in decoding.IMAGE_SUFFIXES]
    return sorted(filter(_parse_numbers, images), key=_parse_numbers)


def create_episode(frames: Sequence[epath.Path], config: DataConfig) -> Episode:
    """Returns the episode of one directory's frames. Its name is empty: it is the directory."""
    return Episode(
        "",
        tuple(frames),
        lambda: [_open_view(frames, config)],
        hash_content=lambda: Content([hash_frames(frames)]),
        is_user_named=True,
    )


def hash_frames(frames: Sequence[epath.Path]) -> str:
    """Returns the hash of the files' bytes, in order."""
    return hash_json([hash_file(path) for path in frames])


def _open_view(frames: Sequence[epath.Path], config: DataConfig) -> View:
    directory = frames[0].parent
    with decoding.report_read_errors(directory):
        limits.check_frame_count(len(frames))
    by_number: dict[decimal.Decimal, epath.Path] = {}
    for path in frames:
        other = by_number.setdefault(_parse_numbers(path)[-1], path)
        if (other := other if _get_series(path) == _get_series(frames[0]) else frames[0]) != path:
            raise UnreadableFileError(
                f"{directory}: {other.name} and {path.name} are not frames of one series; "
                "give each recording a directory of its own, with its frames numbered once"
            )
    gaps = _find_gaps(frames) if config.reader_version > 1 else ()
    ranges = timing.split_ranges([(0, MAX_FRAME_INDEX)], gaps)
    warnings = [
        f"{directory}: the frame numbers have {len(gaps)} gap(s), which no clip spans; "
        f"the first is between {frames[gap - 1].name} and {frames[gap].name}"
        for gap in gaps[:1]
    ]
    images = map(decoding.read_image, frames)
    return View(images, ranges=ranges, source=str(directory), warnings=warnings)


def _find_gaps(frames: Sequence[epath.Path]) -> Sequence[int]:
    """Uses the first number in the names that varies, if it differs for every frame."""
    for numbers in zip(*map(_parse_numbers, frames), strict=True):
        if 1 < len(set(numbers)) < len(frames):  # As the seconds in SECONDS_NANOSECONDS.png.
            break
        if len(set(numbers)) == len(frames):
            return timing.analyze_timestamps([float(n - numbers[0]) for n in numbers]).gaps
    return ()


def _parse_numbers(path: epath.Path) -> list[decimal.Decimal]:
    return [decimal.Decimal(number) for number in _NUMBER.findall(path.stem)]


def _get_series(path: epath.Path) -> str:
    return _NUMBER.sub("#", folded(path.stem))
