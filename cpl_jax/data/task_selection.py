"""Deciding which tasks a launch adds, and refusing data that it would ignore."""

import logging
from collections.abc import Sequence
from typing import Any

from cpl_jax.config import DataConfig
from cpl_jax.data.discovery import Catalog, matches_pattern
from cpl_jax.data.inventory import Inventory
from cpl_jax.data.manifest import StreamManifest, TaskManifest
from cpl_jax.errors import UserError, folded, some

_log = logging.getLogger(__name__)


def check_task_order(config: DataConfig, known_names: Sequence[str]) -> None:
    """Raises an error unless `data.tasks` is empty or starts with the run's own tasks."""

    def normalize(task_name: str) -> list[str]:
        return [folded(part.strip()) for part in task_name.split("+")]

    requested, known = config.task_names, list(map(normalize, known_names))
    if requested and list(map(normalize, requested[: len(known)])) != known:
        new_names = [name for name in requested if normalize(name) not in known]
        raise UserError(
            f"data.tasks={config.tasks} does not start with the run's own tasks. Name them first, "
            f"even if their data is gone: data.tasks={','.join([*known_names, *new_names])}"
        )


def check_known_tasks(
    config: DataConfig, tasks: Sequence[TaskManifest], inventory: Inventory[Any]
) -> None:
    """Raises an error if a task has new or changed episodes. Deleted and moved ones are allowed."""
    if names := [name for task in tasks for name in inventory.find_unknown_episodes(task)]:
        raise UserError(
            f"{config.path} holds episodes that this run did not start with: {some(names)}. "
            "To train on them, make them a task of their own, or choose another --workdir."
        )


def check_empty_directories(
    config: DataConfig, manifest: StreamManifest, catalog: Catalog[Any]
) -> None:
    """Raises an error if a directory that was added since the last task holds no episode."""
    if manifest.empty_directories is None or config.skip_bad:
        return
    known_names = {*manifest.empty_directories, *manifest.tasks}
    known_names.update(name for task in manifest.task_manifests for name in task.classes)
    if names := [n for n in catalog.empty_directories if n.rpartition("/")[2] not in known_names]:
        reasons = [
            f"{file.name} ({file.reason})"
            for file in catalog.list_skipped_files(manifest.task_manifests)
            if any(f"/{name}/" in f"/{file.name}" for name in names)
        ]
        raise UserError(
            f"{some([f'{config.path}/{name}' for name in names])}: this new directory holds no "
            f"episode that can be read, so nothing was trained. It has {some(reasons)}. Convert "
            "the files, move them away, or name the tasks in data.tasks."
        )


def select_new_tasks(
    config: DataConfig, catalog: Catalog[Any], inventory: Inventory[Any]
) -> list[TaskManifest]:
    """Returns the tasks to add. A directory that holds only known content is none."""
    renamed = inventory.find_renamed_tasks()
    tasks = catalog.select_new_tasks(excluded_names=renamed)
    requested = {name for task in tasks for name in task.classes or [task.name]}
    for name, original in renamed.items():
        message = f"{name} holds the same data as task {original!r}, which the run already has"
        if name in requested:
            raise UserError(f"{message}; remove it from data.tasks={config.tasks}")
        _log.warning("%s; it is not trained again", message)
    if config.test_pattern:
        episodes = [episode for task in tasks for episode in catalog.get_episodes(task)]
        if episodes and not any(matches_pattern(e, config.test_pattern) for e in episodes):
            raise UserError(
                f"data.test_pattern={config.test_pattern!r} matches no episode; their paths are "
                f"like {min(e.name for e in episodes)!r}. Set it to nothing to hold out a share "
                "of each task."
            )
    return tasks
