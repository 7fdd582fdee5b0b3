"""The tasks and episodes that are under `data.path` now, before anything is decoded."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Collection, Sequence
from typing import Protocol

from cpl_jax import processes
from cpl_jax.config import DataConfig
from cpl_jax.data import files
from cpl_jax.data.episode import Episode, Identifiable, ScanResult, SkippedFile
from cpl_jax.data.files import FileStat
from cpl_jax.data.formats import FORMATS
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.manifest import TaskManifest
from cpl_jax.errors import NoDataError, UserError, folded, look_up, resolve, some


class Catalog[Item: Identifiable](Protocol):
    """A listing of `data.path`, given the tasks that a run already has."""

    empty_directories: Sequence[str]

    def list_candidates(self) -> list[TaskManifest]:
        """Returns each directory or class whose name the run does not know, as a task."""

    def select_new_tasks(self, excluded_names: Collection[str]) -> list[TaskManifest]:
        """Returns the tasks to add, in order. Unless `data.tasks` names them, some are excluded."""

    def get_episodes(self, task: TaskManifest) -> list[Item]:
        """Returns what the task's directory or classes hold, with fingerprints."""

    def get_file_stats(self, episode: Item) -> list[FileStat]:
        """Returns the metadata of an episode's files."""

    def list_skipped_files(self, tasks: Sequence[TaskManifest]) -> list[SkippedFile]:
        """Returns everything that is no episode of `tasks`."""


class VideoCatalog:
    """The `Catalog` of a format of videos."""

    def __init__(self, config: DataConfig, known_tasks: Sequence[TaskManifest] = ()) -> None:
        self._config, self._known_tasks = config, known_tasks
        self._format = look_up("data.format", config.format, FORMATS)
        if config.actions and not self._format.has_actions:
            raise UserError(f"data.actions is on, but the {config.format!r} format has no actions")
        self._find = functools.cache(self._find_tasks)
        self._get_stat = functools.cache(files.get_file_stat)  # Episodes may share files.
        self._get_episodes = functools.cache(self._fingerprint_episodes)
        self._result: ScanResult = self._find(config)
        self.empty_directories = self._result.empty_directories
        if not self._result.tasks and not (known_tasks and self.empty_directories):
            skipped = [f"{file.name} ({file.reason})" for file in self._result.skipped_files]
            found = f", only {some(skipped)}" if skipped else ""
            raise NoDataError(
                f"data.path={config.path} holds no episodes{found}.\n{self._format.usage_hint}"
            )

    def list_candidates(self) -> list[TaskManifest]:
        known_names = {folded(task.name) for task in self._known_tasks}
        tasks = self._result.tasks
        return [self._create_task(n) for n in tasks if tasks[n] and folded(n) not in known_names]

    def select_new_tasks(self, excluded_names: Collection[str]) -> list[TaskManifest]:
        known_names, tasks = [task.name for task in self._known_tasks], self._result.tasks
        if requested := self._config.task_names:
            names = [resolve("task", name, tasks) for name in requested[len(known_names) :]]
        else:
            names = [t.name for t in self.list_candidates() if t.name not in excluded_names]
        if repeated := sorted({name for name in names if [*known_names, *names].count(name) > 1}):
            raise UserError(f"data.tasks names {', '.join(repeated)} more than once")
        if empty := [name for name in names if not tasks[name]]:
            raise UserError(f"{self._config.path} holds no recording for {some(empty)}")
        return [self._create_task(name) for name in names]

    def get_episodes(self, task: TaskManifest) -> list[Episode]:
        """The order is that of a hash of the names, which no seed or listing order changes."""
        return self._get_episodes(task.name, task.get_data_config(self._config))

    def get_file_stats(self, episode: Episode) -> list[FileStat]:
        return [self._get_stat(path) for path in episode.files]

    def list_skipped_files(self, tasks: Sequence[TaskManifest]) -> list[SkippedFile]:
        names = {folded(task.name) for task in tasks}
        return [
            *self._result.skipped_files,
            *(
                SkippedFile(name, "not among the run's tasks")
                for name, episodes in self._result.tasks.items()
                if folded(name) not in names and all(episode.files for episode in episodes)
            ),
        ]

    def _find_tasks(self, config: DataConfig) -> ScanResult:
        """Of two groupings, takes the one with more of the run's tasks: a run's layout is fixed."""
        result, names = self._format.find(config), {task.name for task in self._known_tasks}
        groupings = filter(None, (result, result.alternative))
        return max(groupings, key=lambda grouping: len(names & grouping.tasks.keys()))

    def _create_task(self, name: str) -> TaskManifest:
        config = self._config
        return TaskManifest(name, camera=config.camera, reader_version=config.reader_version)

    def _fingerprint_episodes(self, name: str, config: DataConfig) -> list[Episode]:
        if config != self._config:  # Only the tasks that were added with these settings.
            settings = config.camera, config.reader_version
            names = [t.name for t in self._known_tasks if (t.camera, t.reader_version) == settings]
            config = dataclasses.replace(config, tasks=",".join(dict.fromkeys([*names, name])))
        tasks = self._find(config).tasks
        stored_name = (
            name if name in tasks else next((n for n in tasks if folded(n) == folded(name)), "")
        )
        episodes = sorted(
            tasks.get(stored_name, ()), key=lambda e: hashlib.sha256(os.fsencode(e.name)).digest()
        )
        keys = [(e.name, e.detail, self.get_file_stats(e)) for e in episodes]
        fingerprints = compute_fingerprints(name, keys)
        return [
            dataclasses.replace(episode, fingerprint=fingerprint)
            for episode, fingerprint in zip(episodes, fingerprints, strict=True)
        ]


def compute_fingerprints(
    task_name: str, keys: Sequence[tuple[str, str, Sequence[FileStat]]]
) -> list[str]:
    """Returns a hash of each episode's name, detail and file metadata.

    Hosts may each have a copy of the data, with timestamps of its own. The first host's count.
    """
    if processes.team.count > 1:
        sizes = [(name, detail, [stat.size for stat in stats]) for name, detail, stats in keys]
        processes.agree(f"the files of task {task_name!r}", hash_json(sizes))
    return processes.from_lead(lambda: [hash_json(key) for key in keys])


def matches_pattern(episode: Identifiable, pattern: str) -> bool:
    """Returns whether `pattern` matches the path of an episode or of one of its cameras."""
    names = [episode.name, *(episode.camera_names if isinstance(episode, Episode) else ())]
    return any(re.search(pattern, name) for name in names)
