"""Finding the episodes under a directory, in whichever layouts it mixes."""

import dataclasses
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, files, naming, tfds
from cpl_jax.data.episode import Episode, ScanResult, SkippedFile
from cpl_jax.data.formats import kth, lerobot, recordings, rlds, robonet, sidecars, takes

_VERSION = re.compile(r"\d+\.\d+\.\d+")


class DirectoryScan(NamedTuple):
    """A directory's episodes and skipped files, with names relative to it."""

    episodes: list[Episode]
    skipped_files: Sequence[SkippedFile] = ()

    def add_prefix(self, prefix: str) -> DirectoryScan:
        """Returns the scan with names relative to the directory above `prefix`."""

        def join(name: str) -> str:
            return files.normalize_unicode(posixpath.join(prefix, name).rstrip("/"))

        return DirectoryScan(
            [
                dataclasses.replace(e, name=join(e.name), camera_names=[*map(join, e.camera_names)])
                for e in self.episodes
            ],
            [file._replace(name=join(file.name)) for file in self.skipped_files],
        )


def is_dataset(directory: epath.Path) -> bool:
    """Returns whether a directory is the root of a LeRobot or TFDS data set."""
    return (directory / lerobot.INFO).exists() or (directory / tfds.INFO).exists()


def is_tfds_version(directory: epath.Path) -> bool:
    """Returns whether a directory is one version of a TFDS data set, named like `1.0.0`."""
    return bool(_VERSION.fullmatch(directory.name)) and (directory / tfds.INFO).exists()


def scan_directory(directory: epath.Path, config: DataConfig) -> DirectoryScan:
    """Returns everything in or under a directory."""
    if (directory / lerobot.INFO).exists():
        return _flatten(lerobot.find_episodes(directory, config))
    if (directory / tfds.INFO).exists():
        dataset = tfds.Dataset(directory)
        reader = robonet if robonet.is_prepared(dataset) else rlds
        return _flatten(reader.find_tfds_episodes(dataset, config))
    subdirectories, paths = files.list_directory(directory)
    if any(path.name.lower() == kth.ANNOTATIONS for path in paths):
        return _flatten(kth.find_episodes(directory, config))
    return combine_scans(directory, scan_subdirectories(subdirectories, config), paths, config)


def scan_subdirectories(
    subdirectories: Sequence[epath.Path], config: DataConfig
) -> dict[str, DirectoryScan]:
    """Returns the scan of each sibling directory by its name, with that name as the prefix."""
    versions = [path for path in subdirectories if is_tfds_version(path)]
    versions.sort(key=lambda path: [int(part) for part in path.name.split(".")])
    outdated = versions[:-1] if config.reader_version > 1 else []
    scans = {}
    for path in subdirectories:
        if path in outdated:
            scan = DirectoryScan([], [SkippedFile("", "an older version of its data set")])
        else:
            scan = scan_directory(path, config)
        scans[files.normalize_unicode(path.name)] = scan.add_prefix(path.name)
    return scans


def combine_scans(
    directory: epath.Path,
    scans: Mapping[str, DirectoryScan],
    paths: Sequence[epath.Path],
    config: DataConfig,
) -> DirectoryScan:
    """Returns a directory's scan, given those of its subdirectories and its own files."""
    scans = _declare_splits(scans) if config.reader_version > 1 else scans
    paths = [path for path in paths if not recordings.is_own_output(path)]
    tables = [path for path in paths if sidecars.is_table(path)]
    found = recordings.find_recordings(sorted(set(paths) - set(tables)), config)
    recorded_paths = {path for episode in found for path in episode.files}
    found += [episode for scan in scans.values() for episode in scan.episodes]
    # A subdirectory that is one recording, such as one of frames, may have its actions beside it.
    siblings = [episode for episode in found if "/" not in episode.name]
    episodes, skipped_files = takes.assemble_takes(
        siblings, sidecars.Sidecars(tables), directory.name, config
    )
    used_paths = recorded_paths | {path for episode in episodes for path in episode.files}
    skipped_files += [
        SkippedFile(path.name, _explain_skip(path, config))
        for path in paths
        if path not in used_paths
    ]
    return DirectoryScan(
        episodes + [episode for episode in found if "/" in episode.name],
        skipped_files + [file for scan in scans.values() for file in scan.skipped_files],
    )


def _declare_splits(scans: Mapping[str, DirectoryScan]) -> dict[str, DirectoryScan]:
    """Makes `test/` the test set, or `val/` if there is none."""
    result, has_test_set = dict(scans), False
    names = [name for name, scan in scans.items() if scan.episodes]
    for words in (naming.TEST_NAMES, naming.VALIDATION_NAMES):
        matches = naming.find_split_directories(names, words)
        for name in matches:
            if has_test_set:
                result[name] = DirectoryScan([], [SkippedFile(name, rlds.UNUSED_VALIDATION)])
            else:
                episodes = [dataclasses.replace(e, split="test") for e in scans[name].episodes]
                result[name] = scans[name]._replace(episodes=episodes)
        names, has_test_set = [name for name in names if name not in matches], bool(matches)
    return result


def _explain_skip(path: epath.Path, config: DataConfig) -> str:
    if sidecars.is_table(path):
        return "not named like a recording's actions" if config.actions else "data.actions is off"
    if path.suffix.lower() in decoding.IMAGE_SUFFIXES:
        return "not in a directory of numbered frames"
    return "not a video, an array, an HDF5 file or a frame"


def _flatten(result: ScanResult) -> DirectoryScan:
    episodes = [episode for group in result.tasks.values() for episode in group]
    return DirectoryScan(episodes, result.skipped_files)
