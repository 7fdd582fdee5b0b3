"""Making a task's manifest from its decoded episodes: validation, duplicates and the split."""

import collections
import dataclasses
import posixpath
import statistics
from collections.abc import Hashable, Sequence

from cpl_jax.config import Config
from cpl_jax.data import duplicates, naming, splits, timing
from cpl_jax.data.actions.columns import infer_action_spec, select_columns
from cpl_jax.data.actions.statistics import add_statistics
from cpl_jax.data.cache.decoded import DecodedEpisode, DecodedTask, DecodedView
from cpl_jax.data.episode import Episode
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import ASSIGNED_SPLITS, ActionSpec, EpisodeEntry, Split, TaskManifest


def split_video_task(
    task: TaskManifest,
    episodes: Sequence[Episode],
    decoded: DecodedTask,
    is_test: Sequence[bool] | None,
    earlier: KnownContent,
    config: Config,
) -> TaskManifest:
    """Returns `task` with an entry for each episode, its frame rate and its actions.

    Args:
        task: the task, of which the name and the reader settings count.
        episodes: its episodes, in pseudo-random order.
        decoded: their decoded form.
        is_test: the declared test set, or None to hold out `data.test_fraction`.
        earlier: the episodes of the tasks before it.
        config: the run's config.

    Raises:
        ValueError: if the action tables do not fit together.
    """
    results, originals = decoded.episodes, {}
    if task.reader_version > 1:
        originals = _find_originals(episodes, results, is_test or [False] * len(episodes), earlier)
    indices = [index for index in range(len(episodes)) if index not in originals]
    task = _infer_settings(task, {episodes[i].name: results[i] for i in indices})
    errors = {i: validate_episode(task, episodes[i].name, results[i]) for i in indices}

    # A duplicate is part of its take too: its name may link its original to other cameras.
    inputs, take_keys = [], _get_take_keys(episodes, results, indices)
    for index, (episode, result) in enumerate(zip(episodes, results, strict=True)):
        is_used = index not in originals
        has_clip = is_used and not errors[index] and bool(get_usable_views(task, result))
        is_declared = bool(is_used and is_test and is_test[index])
        inputs.append(splits.SplitInput(has_clip, is_declared, is_duplicate=not is_used))
        if task.reader_version > 1:
            inputs[-1] = inputs[-1]._replace(
                recording_keys=[*result.recordings],
                name_keys=take_keys[index][0],
                weak_keys=take_keys[index][1],
                inherited_split=_inherit_split(episode, result, earlier, is_test),
            )
    fraction = config.data.test_fraction if is_test is None else None
    entries = []
    for index, split in enumerate(
        splits.assign_splits(inputs, fraction, config.eval.split == "validation")
    ):
        if index in originals:
            split, reason = "duplicate", f"a duplicate of {originals[index]}"
        elif reason := errors[index]:
            split = "skipped"
        name, result = episodes[index].name, results[index]
        entries.append(EpisodeEntry(name, split, result.content_id, reason, result.pixel_id))

    tables = [
        [view.statistics[column] for column in get_action_columns(task, view)]
        for index in indices
        if entries[index].split == "train"
        for view in get_usable_views(task, results[index])
        if view.statistics
    ]
    return dataclasses.replace(task, actions=add_statistics(task.actions, tables), episodes=entries)


def validate_episode(task: TaskManifest, name: str, result: DecodedEpisode) -> str:
    """Returns why an episode cannot be part of a task, or `""`."""
    for view in result.views:
        if task.actions.widths and not view.layout:
            # Zeros in place of a forgotten table would teach that actions have no effect.
            return (
                f"{name}: has no actions, though other episodes of task {task.name!r} have; "
                "add them, or set data.actions=False"
            )
        if not timing.is_same_rate(view.frame_rate, task.frame_rate):
            return (
                f"{name}: has {view.frame_rate:.4g} frames a second, and task {task.name!r} has "
                f"{task.frame_rate:.4g}; convert it to that rate, or move it to a task of its own"
            )
        try:
            get_action_columns(task, view)
        except ValueError as error:
            return f"{name}: {error}"
    return result.error


def get_usable_views(task: TaskManifest, result: DecodedEpisode) -> list[DecodedView]:
    """Returns the views that have a clip. A blank one counts only if all are blank."""
    views = [view for view in result.views if view.ranges]
    return [view for view in views if not view.is_blank or task.reader_version == 1] or views


def get_action_columns(task: TaskManifest, view: DecodedView) -> list[int]:
    """Returns the stored column of each of the task's actions, or raises `ValueError`."""
    if not (view.layout and task.actions.widths):
        return []
    if task.reader_version == 1 and view.layout.width <= task.actions.width:
        return list(range(view.layout.width))
    return select_columns(view.layout, task.actions, view.frame_rate)


def _find_originals(
    episodes: Sequence[Episode],
    results: Sequence[DecodedEpisode],
    is_test: Sequence[bool],
    earlier: KnownContent,
) -> dict[int, str]:
    """Returns the name of the original for each duplicate, in this task or in an earlier one."""
    originals = duplicates.find_duplicates(episodes, results, is_test)
    names = {index: episodes[original].name for index, original in originals.items()}
    for index, result in enumerate(results):
        matches = [earlier.find_original(result.content_id), earlier.find_original(result.pixel_id)]
        if is_test[index]:  # It must not be scored if its take was trained on, with any actions.
            sharing = earlier.find_sharing_entries(result.content_id, result.pixel_id)
            matches += [entry for entry in sharing if entry.split != "test"]
        if original := next((e for e in matches if e and e.split != "skipped"), None):
            names[index] = original.name
    return names


def _infer_settings(task: TaskManifest, results: dict[str, DecodedEpisode]) -> TaskManifest:
    """Returns `task` with the median frame rate of its episodes, and their action columns."""
    rates = [view.frame_rate for r in results.values() for view in r.views if view.frame_rate]
    frame_rate = statistics.median_low(rates or [0.0])
    layouts = {n: r.views[0].layout for n, r in results.items() if r.views and r.views[0].layout}
    if task.reader_version > 1:
        actions = infer_action_spec(layouts, frame_rate)
    else:
        names = next((layout.names for layout in layouts.values() if layout.names), ())
        actions = ActionSpec(sorted({layout.width for layout in layouts.values()}), names)
    return dataclasses.replace(task, frame_rate=frame_rate, actions=actions)


def _inherit_split(
    episode: Episode, result: DecodedEpisode, earlier: KnownContent, is_test: Sequence[bool] | None
) -> Split | None:
    """Returns the split that an earlier task has given the same take."""
    related = earlier.find_sharing_entries(result.content_id, result.pixel_id)
    if is_test is None:
        name = episode.name if episode.is_user_named else ""
        related += earlier.find_possible_cameras(name, result.action_hash)
    return next((e.split if e.split in ASSIGNED_SPLITS else "train" for e in related), None)


def _get_take_keys(
    episodes: Sequence[Episode], results: Sequence[DecodedEpisode], used_indices: Sequence[int]
) -> list[tuple[list[Hashable], list[Hashable]]]:
    """Returns each episode's `name_keys` and `weak_keys`.

    Unless their names leave no doubt, cameras have the same actions, and there are few of them.
    """
    directories = {posixpath.dirname(episode.name) for episode in episodes}
    sibling_counts = collections.Counter(map(posixpath.dirname, directories))
    actions_vary = len({results[index].action_hash for index in used_indices} - {""}) > 1
    certain_keys, probable_keys, possible_keys = [], [], []
    for episode, result in zip(episodes, results, strict=True):
        name, (directory, file_name) = episode.name, posixpath.split(episode.name)
        certain, probable = list[Hashable](), list[Hashable]()
        possible: list[Hashable] = ["actions"] if result.action_hash and actions_vary else []
        if episode.is_user_named:
            actions = "" if naming.find_take_number(name) else result.action_hash
            certain.append((naming.get_take_name(name), actions))
            probable += naming.get_probable_keys(name)
            possible += naming.get_possible_keys(name)
            # As in job1/a and job1/b. Files are takes if they are the only numbered level.
            has_siblings = sibling_counts[posixpath.dirname(directory)] > 1
            is_job = naming.is_numbered(posixpath.basename(directory))
            is_take = naming.is_take_name(file_name) if is_job else naming.is_numbered(file_name)
            probable += [directory] * (has_siblings and not is_take)
        certain_keys.append(certain)
        probable_keys.append([(key, result.action_hash) for key in probable])
        possible_keys.append([(key, result.action_hash) for key in possible])
    counts: collections.Counter[Hashable] = collections.Counter(
        key for index in used_indices for key in (*probable_keys[index], *possible_keys[index])
    )

    def drop_frequent(keys: Sequence[Hashable]) -> list[Hashable]:
        return [key for key in keys if counts[key] <= naming.MAX_CAMERAS]

    all_keys = zip(certain_keys, probable_keys, possible_keys, strict=True)
    return [(a + drop_frequent(b), drop_frequent(c)) for a, b, c in all_keys]
