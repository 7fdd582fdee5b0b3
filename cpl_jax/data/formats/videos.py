"""A user's own data: each subdirectory of `data.path` is a task."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import files, naming, tfds
from cpl_jax.data.episode import Episode, Format, ScanResult, SkippedFile
from cpl_jax.data.formats import directories, recordings, sidecars
from cpl_jax.data.formats.directories import DirectoryScan
from cpl_jax.errors import folded

_USAGE_HINT = """Put each task's videos, arrays, HDF5 files, directories of frames, or LeRobot or
TFDS data set in a subdirectory, as in DATA/kitchen/take1.mp4, and pass --config.data.path=DATA"""
_NUMBERED_DIRECTORY = re.compile(r"(run|rec|recording|seq|sequence|clip)?[\W_]?\d+", re.IGNORECASE)


def _find_tasks(config: DataConfig) -> ScanResult:
    path = files.get_data_root(config, _USAGE_HINT)
    name = files.normalize_unicode(os.path.basename(os.path.abspath(path)))
    if (path / tfds.INFO).exists():  # The directory is named after its version.
        name = tfds.Dataset(path).name
    subdirectories, loose_paths = files.list_directory(path)
    if not subdirectories or directories.is_dataset(path):
        return _create_single_task(name, directories.scan_directory(path, config))

    requested_names = set(map(folded, config.task_names))
    if requested := [p for p in subdirectories if folded(p.name) in requested_names]:
        # The other subdirectories are not scanned, and appear as tasks without episodes.
        scans = directories.scan_subdirectories(requested, config)
        result = _Root(path, name, scans, loose_paths, config).group_tasks(None)
        names = [files.normalize_unicode(p.name) for p in subdirectories]
        return result._replace(tasks={name: result.tasks.get(name, []) for name in names})

    scans = directories.scan_subdirectories(subdirectories, config)
    root = _Root(path, name, scans, loose_paths, config)
    by_subdirectory = root.group_tasks(None)
    if config.reader_version == 1:
        return by_subdirectory
    part_names, is_default = root.find_parts()
    with_root_task = root.group_tasks(part_names)
    if is_default:
        return with_root_task._replace(alternative=by_subdirectory)
    return by_subdirectory._replace(alternative=with_root_task)


@dataclasses.dataclass(frozen=True)
class _Root:
    """`data.path`, with the scan of each subdirectory and its own files."""

    path: epath.Path
    name: str
    scans: Mapping[str, DirectoryScan]
    loose_paths: Sequence[epath.Path]
    config: DataConfig

    def find_parts(self) -> tuple[list[str], bool]:
        """Returns the subdirectories that are splits or episodes, and whether that is the default.

        Beside other tasks, a lone `test/` or a directory of one episode is a task by default.
        """
        names = [name for name, scan in self.scans.items() if scan.episodes]
        words = naming.TRAIN_NAMES | naming.TEST_NAMES | naming.VALIDATION_NAMES
        splits = naming.find_split_directories(names, words)
        if len({naming.remove_split_words(name) for name in splits}) > 1:
            splits = []  # As in arm_train, arm_test, cart_train and cart_test.
        episodes = [n for n in names if _is_part_of_task(self.path / n, self.scans[n].episodes)]
        parts = list(dict.fromkeys([*splits, *episodes]))
        has_train = any(name.lower() in naming.TRAIN_NAMES for name in splits)
        if len(parts) < len(names) and has_train and len(splits) > 1:
            return splits, True
        return parts, len(parts) == len(names)

    def group_tasks(self, part_names: Collection[str] | None) -> ScanResult:
        """Makes each subdirectory a task, except the parts, which count with the loose files."""
        if part_names is None:
            paths = [path for path in self.loose_paths if not recordings.is_own_output(path)]
            own = ScanResult(
                {}, [SkippedFile(p.name, "not in a task's subdirectory") for p in paths]
            )
        else:
            parts = {name: self.scans[name] for name in part_names}
            scan = directories.combine_scans(self.path, parts, self.loose_paths, self.config)
            own = self._group_under_splits(scan) or _create_single_task(self.name, scan)
        others = {n: scan for n, scan in self.scans.items() if n not in (part_names or ())}
        tasks = {name: list(episodes) for name, episodes in own.tasks.items()}
        for name, scan in others.items():
            if scan.episodes:
                tasks.setdefault(name, []).extend(scan.episodes)
        return ScanResult(
            tasks,
            [*own.skipped_files, *(f for scan in others.values() for f in scan.skipped_files)],
            [name for name, scan in others.items() if scan.skipped_files and not scan.episodes],
        )

    def _group_under_splits(self, scan: DirectoryScan) -> ScanResult | None:
        """Returns the tasks in `train/TASK/...` and `test/TASK/...`, if that is the layout."""
        groups: dict[tuple[str, str], list[Episode]] = {}
        for episode in scan.episodes:
            split_name, task, *rest = *episode.name.split("/"), ""
            if naming.remove_split_words(split_name) == folded(split_name) or not rest:
                return None
            groups.setdefault((split_name, task), []).append(episode)
        paths = {key: self.path.joinpath(*key) for key in groups}
        if not all(path.is_dir() for path in paths.values()):
            return None
        if all(_is_part_of_task(paths[key], episodes) for key, episodes in groups.items()):
            return None
        tasks: dict[str, list[Episode]] = {}
        for (_, task), episodes in sorted(groups.items(), key=lambda item: item[0][::-1]):
            tasks.setdefault(task, []).extend(episodes)
        return ScanResult(tasks, scan.skipped_files)


def _create_single_task(name: str, scan: DirectoryScan) -> ScanResult:
    episodes, skipped_files = scan.add_prefix(name)
    return ScanResult({name: episodes} if episodes else {}, skipped_files)


def _is_part_of_task(directory: epath.Path, episodes: Sequence[Episode]) -> bool:
    """Returns whether a directory is one take or one version of a data set, and so no task."""
    if len(episodes) > naming.MAX_CAMERAS or directories.is_dataset(directory):
        return directories.is_tfds_version(directory)
    name = files.normalize_unicode(directory.name)
    inner_names = [f"/{e.name}/".partition(f"/{name}/")[2].removesuffix("/") for e in episodes]
    if not any(map(naming.get_take_name, inner_names)):  # It holds frames, or cameras.
        return True
    tables = sidecars.Sidecars([path for path in episodes[0].files if path.parent == directory])
    is_numbered = _NUMBERED_DIRECTORY.fullmatch(name) or naming.find_take_number(name)
    return len(episodes) == 1 and "/" not in inner_names[0] and bool(tables.shared or is_numbered)


FORMAT = Format(_find_tasks, _USAGE_HINT, has_actions=True)
