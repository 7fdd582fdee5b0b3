"""The part of the migration from version 1 that needs the data.

Version 1 knew an episode by a mark: a hash of its path, and a hash of its file sizes. Whenever
the files of a mark are found, its entry gets their name and content ID.
"""

import dataclasses
import json
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cpl_jax import processes
from cpl_jax.data import video
from cpl_jax.data.cache.layout import INDEX, TRAIN
from cpl_jax.data.discovery import Catalog
from cpl_jax.data.episode import Episode
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.images.item import ImageItem
from cpl_jax.data.manifest import EpisodeEntry, TaskManifest, parse_content_id
from cpl_jax.data.stream import Stream
from cpl_jax.errors import UserError, some
from cpl_jax.migrations import MARK_PREFIX

_log = logging.getLogger(__name__)
_NAME_DIGITS, _SIZE_DIGITS = 12, 6


def bind_content_ids(stream: Stream[Any, Any, Any], is_rescoring: bool = False) -> None:
    """Completes the manifest of a stream that has read nothing yet.

    With `is_rescoring`, a file that may be a moved or changed training episode counts as one.
    """
    tasks = []
    for task in stream.manifest.task_manifests:
        if stream.has_data and any(entry.reason.startswith(MARK_PREFIX) for entry in task.episodes):
            task = _bind_task(task, stream, is_rescoring)
        if task.reader_version == 1 and task.actions.widths and not task.actions.mean:
            task = _add_cached_statistics(task, stream)
        tasks.append(task)
    stream.manifest = dataclasses.replace(stream.manifest, task_manifests=tasks)


def hash_marks(catalog: Catalog[Any], tasks: Sequence[TaskManifest]) -> str:
    """Returns the hash by which a study of version 1 knows its data."""
    marks = [sorted(_compute_mark(e, catalog) for e in catalog.get_episodes(t)) for t in tasks]
    return hash_json([(t.name, " ".join(own)) for t, own in zip(tasks, marks, strict=True)])


def _compute_mark(episode: Episode | ImageItem, catalog: Catalog[Any]) -> str:
    sizes = [stat.size for stat in catalog.get_file_stats(episode)]
    facts = (episode.label, *sizes) if isinstance(episode, ImageItem) else (episode.detail, sizes)
    return hash_json(episode.name)[:_NAME_DIGITS] + hash_json(facts)[:_SIZE_DIGITS]


def _compute_file_mark(episode: Episode | ImageItem, catalog: Catalog[Any]) -> str:
    """Returns the mark of the one file that an episode is in, or `""` if it has several."""
    if isinstance(episode, ImageItem) or len(episode.files) != 1:
        return ""
    name = "".join(episode.name.partition(episode.files[0].name)[:2])
    return _compute_mark(dataclasses.replace(episode, name=name, detail=""), catalog)


def _find_renamed_task(
    task: TaskManifest, marks: Collection[str], catalog: Catalog[Any]
) -> list[tuple[Episode, str]]:
    """Returns the episodes and marks of a directory that has a task's files under another name.

    Only sizes that differ from one video to the next are evidence: arrays of any content can have
    equal sizes.
    """
    for candidate in () if task.classes else catalog.list_candidates():
        try:
            episodes = catalog.get_episodes(dataclasses.replace(task, name=candidate.name))
        except UserError:  # It lacks the task's camera.
            continue
        names = (task.name + e.name.removeprefix(candidate.name) for e in episodes)
        marked = [
            (episode, _compute_mark(dataclasses.replace(episode, name=name), catalog))
            for episode, name in zip(episodes, names, strict=True)
        ]
        sizes = {
            mark[_NAME_DIGITS:]
            for episode, mark in marked
            if mark in marks
            and any(path.suffix.lower() in video.SUFFIXES for path in episode.files)
        }
        if len(sizes) > 1 and all(mark in marks for _, mark in marked):
            return marked
    return []


def _bind_task(
    task: TaskManifest, stream: Stream[Any, Any, Any], is_rescoring: bool
) -> TaskManifest:
    catalog, bound = stream.catalog, {entry.name: entry for entry in task.episodes if entry.name}
    unbound = {e.reason.removeprefix(MARK_PREFIX): e for e in task.episodes if not e.name}
    marked = [(e, _compute_mark(e, catalog)) for e in catalog.get_episodes(task)]
    marked = marked or _find_renamed_task(task, unbound, catalog)
    splits = {e.name: unbound.pop(mark).split for e, mark in marked if mark in unbound}
    # Version 1 skipped these files as unreadable, and knew each as one episode.
    file_marks = {e.name: _compute_file_mark(e, catalog) for e, _ in marked if e.name not in splits}
    splits |= {name: "skipped" for name, mark in file_marks.items() if mark in unbound}
    for mark in file_marks.values():
        unbound.pop(mark, None)
    if is_rescoring:
        missing = [mark for mark, entry in unbound.items() if entry.split != "test"]
        halves = {half for mark in missing for half in (mark[:_NAME_DIGITS], mark[_NAME_DIGITS:])}
        for episode, mark in marked:
            if episode.name not in bound and halves & {mark[:_NAME_DIGITS], mark[_NAME_DIGITS:]}:
                splits.setdefault(episode.name, "unassigned")
    episodes = [episode for episode, _ in marked if episode.name in splits]
    content_ids = stream.content_index.get_content_ids(episodes)
    for episode, content_id in zip(episodes, content_ids, strict=True):
        bound[episode.name] = EpisodeEntry(episode.name, splits[episode.name], content_id)
    ordered = [bound.pop(episode.name) for episode, _ in marked if episode.name in bound]
    entries = [*ordered, *bound.values(), *unbound.values()]
    return _remove_leaked_episodes(dataclasses.replace(task, episodes=entries))


def _remove_leaked_episodes(task: TaskManifest) -> TaskManifest:
    """Version 1 could put copies of one recording on both sides."""
    trained = {
        tuple(parse_content_id(e.content_id).recordings) for e in task.get_entries("unassigned")
    }
    leaked = {
        entry: entry._replace(split="duplicate", reason="a duplicate of a training episode")
        for entry in task.get_entries("test")
        if entry.content_id and tuple(parse_content_id(entry.content_id).recordings) in trained
    }
    if not leaked:
        return task
    names = [entry.name for entry in leaked]
    _log.warning("no longer scored, as copies of them were trained on: %s", some(names))
    has_test = len(leaked) < len(task.get_entries("test"))
    return dataclasses.replace(
        task,
        episodes=[leaked.get(entry, entry) for entry in task.episodes],
        unscored_reason="" if has_test else "its test episodes are copies of training episodes",
    )


def _add_cached_statistics(task: TaskManifest, stream: Stream[Any, Any, Any]) -> TaskManifest:
    """Version 1 kept the action statistics in the cache, which only an untrained task needs."""
    if not stream.layout.has_parts(task, [TRAIN]):
        return task
    path = stream.layout.get_part_directory(task, TRAIN) / INDEX
    index = processes.from_lead(lambda: json.loads(path.read_bytes()))
    mean, square = np.array(index["action_sums"]) / max(index["action_count"], 1)
    variance = square - mean**2
    std = np.sqrt(np.where(variance > 1e-10 * square, variance, 0))
    actions = dataclasses.replace(task.actions, mean=mean.tolist(), std=std.tolist())
    return dataclasses.replace(task, actions=actions)
