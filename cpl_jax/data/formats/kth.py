"""KTH: a video or a directory of frames for each recording, and the published frame ranges."""

import bisect
import functools
import re
from collections.abc import Iterator, Sequence

from etils import epath
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, files, timing, video
from cpl_jax.data.episode import (
    TIMESTAMP,
    Content,
    Episode,
    Format,
    FrameRanges,
    ScanResult,
    SkippedFile,
    Strides,
    UnreadableFileError,
    View,
)
from cpl_jax.data.formats import frame_directories
from cpl_jax.data.hashing import hash_file, hash_json
from cpl_jax.errors import NoDataError, UserError

_USAGE_HINT = """Download the six zip files and 00sequences.txt from https://www.csc.kth.se/cvap/actions/
into one directory, unpack them, and pass --config.data.path=DIRECTORY"""
_RECORDING = re.compile(r"person\d\d_([a-z]+)_d\d", re.IGNORECASE)
_FRAME_RATE = 25
ANNOTATIONS = "00sequences.txt"


def find_episodes(root: epath.Path, config: DataConfig) -> ScanResult:
    """Returns the recordings in or under a directory, by action."""
    all_paths = list(files.walk_files(root))
    annotation_path = next((p for p in all_paths if p.name.lower() == ANNOTATIONS), None)
    if annotation_path is None:
        raise NoDataError(f"{root} has no {ANNOTATIONS}, which lists the clips.\n{_USAGE_HINT}")
    annotations = _read_annotations(annotation_path)

    sources = {path: [path] for path in all_paths if path.suffix.lower() in video.SUFFIXES}
    for path in all_paths:
        if path.suffix.lower() in decoding.IMAGE_SUFFIXES and re.search(r"\d", path.stem):
            sources.setdefault(path.parent, []).append(path)
    used_paths = {annotation_path, *(path for paths in sources.values() for path in paths)}
    sources |= {path: [] for path in all_paths if path not in used_paths}

    tasks: dict[str, dict[str, Episode]] = {}
    skipped_files = []
    for source, paths in sources.items():
        name = source.relative_to(root).as_posix()
        if not (paths and (recording := _RECORDING.match(source.name.lower()))):
            skipped_files.append(SkippedFile(name, "not a KTH recording"))
        elif (ranges := annotations.get(recording[0])) == []:
            skipped_files.append(SkippedFile(name, f"marked as missing in {ANNOTATIONS}"))
        elif original := tasks.setdefault(recording[1], {}).get(recording[0]):
            skipped_files.append(SkippedFile(name, f"a duplicate of {original.name}"))
        else:
            tasks[recording[1]][recording[0]] = Episode(
                name,
                (*paths, annotation_path),
                functools.partial(_read_views, paths, ranges, config),
                hash_content=functools.partial(_hash_content, paths, ranges),
            )
    return ScanResult({task: list(group.values()) for task, group in tasks.items()}, skipped_files)


def _read_annotations(path: epath.Path) -> dict[str, FrameRanges]:
    """Returns each recording's half-open ranges, counted from 0; none if it is marked missing."""
    annotations: dict[str, FrameRanges] = {}
    for number, line in enumerate(path.read_bytes().decode("utf-8-sig", "replace").splitlines(), 1):
        if not (recording := _RECORDING.match(line := line.strip().lower())):
            continue
        rest = line[recording.end() :]
        ranges = [
            (int(first) - 1, int(last)) for first, last in re.findall(r"(\d+)\s*-\s*(\d+)", rest)
        ]
        is_well_formed = re.fullmatch(r"\s+frames(\s*,?\s*\d+\s*-\s*\d+)+[\s,]*", rest)
        if "missing" not in rest and not (is_well_formed and all(0 <= a < b for a, b in ranges)):
            raise UserError(f"{path}, line {number}: expected 'frames 1-95, 96-185', not {line!r}")
        annotations[recording[0]] = ranges
    if not annotations:
        raise UserError(f"{path}: lists no recording; expected the published file, in UTF-8")
    return annotations


def _hash_content(paths: Sequence[epath.Path], ranges: FrameRanges | None) -> Content:
    is_video = paths[0].suffix.lower() in video.SUFFIXES
    recording = hash_file(paths[0]) if is_video else frame_directories.hash_frames(paths)
    return Content([recording], hash_json(ranges))


def _read_views(
    paths: Sequence[epath.Path], ranges: FrameRanges | None, config: DataConfig
) -> list[View]:
    is_video = paths[0].suffix.lower() in video.SUFFIXES
    source = str(paths[0] if is_video else paths[0].parent)
    if ranges is None:
        raise UnreadableFileError(f"{source}: is not in {ANNOTATIONS}")
    if is_video:
        warnings: list[str] = []
        frames = _read_until_damage(paths[0], warnings, config)
        return [View(frames, ranges=ranges, source=source, warnings=warnings)]
    by_number = {int(re.findall(r"\d+", path.stem)[-1]): path for path in paths}
    if len(by_number) < len(paths):
        raise UnreadableFileError(f"{source}: two images have the same frame number")
    numbers = sorted(by_number)
    first = min(numbers[0], 1)  # Tools count from 0 or from 1.
    indices = [number - first for number in numbers]
    gaps = [i for i in range(1, len(indices)) if indices[i] != indices[i - 1] + 1]
    positions = [
        (bisect.bisect_left(indices, a), bisect.bisect_left(indices, b)) for a, b in ranges
    ]
    frames = (decoding.read_image(by_number[number]) for number in numbers)
    return [View(frames, ranges=timing.split_ranges(positions, gaps), source=source)]


def _read_until_damage(
    path: epath.Path, warnings: list[str], config: DataConfig
) -> Iterator[Image.Image]:
    """Yields the frames before any damage: the official `person01_boxing_d4` is truncated."""
    frame_count = 0
    try:
        for image in video.read_frames(path, config):
            image.info[TIMESTAMP] = frame_count / _FRAME_RATE  # The ranges count decoded frames.
            frame_count += 1
            yield image
    except UnreadableFileError as error:
        if not frame_count or config.reader_version == 1:
            raise
        warnings.append(f"{error}; the {frame_count} frames before the cut are kept")


def _get_strides(task: str) -> Strides:
    """The benchmark's rule: the two fast actions have short ranges, so their clips overlap."""
    return Strides(3, 3) if task in ("jogging", "running") else Strides(20, 20)


FORMAT = Format(
    lambda config: find_episodes(files.get_data_root(config, _USAGE_HINT), config),
    _USAGE_HINT,
    get_strides=_get_strides,
)
