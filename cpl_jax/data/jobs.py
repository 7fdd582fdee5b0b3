"""Choosing the episodes that a launch has to decode for each task."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from cpl_jax.config import Config
from cpl_jax.data.cache.layout import SCORED, TRAIN, CacheLayout
from cpl_jax.data.discovery import Catalog, matches_pattern
from cpl_jax.data.episode import Episode, Identifiable
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.inventory import Inventory
from cpl_jax.data.manifest import ASSIGNED_SPLITS, EpisodeEntry, TaskManifest
from cpl_jax.errors import UserError, some


class Job[Item](NamedTuple):
    """The episodes that have to be decoded to write a task's `parts`.

    Attributes:
        task: unless `needs_split`, it has an entry for each episode, in the same order.
        parts: `TRAIN`, `SCORED`, or both.
        episodes: what to decode.
        needs_split: whether the episodes have no split yet.
        is_test: their declared test set, or None if there is none.
        unused_entries: the episodes that exceed `data.max_episodes`.
    """

    task: TaskManifest
    parts: Sequence[str]
    episodes: Sequence[Item]
    needs_split: bool = False
    is_test: Sequence[bool] | None = None
    unused_entries: Sequence[EpisodeEntry] = ()


@dataclasses.dataclass(frozen=True)
class JobPlanner[Item: Identifiable]:
    """It asks for the catalog and the inventory only if the cache lacks something."""

    config: Config
    layout: CacheLayout
    get_catalog: Callable[[], Catalog[Item]]
    get_inventory: Callable[[], Inventory[Item]]

    def plan_training(self, task: TaskManifest) -> Job[Item] | None:
        """Returns the job for a task that is not trained yet, or None if it is cached."""
        parts = (TRAIN, SCORED)
        if self.layout.has_parts(task, parts):
            return None
        if task.get_entries("unassigned"):
            return self._plan_migrated_split(task, parts)
        if task.episodes:
            return self._plan_entries(task, parts, task.get_entries(*ASSIGNED_SPLITS))
        episodes, unused_entries = self._apply_limit(task, self.get_catalog().get_episodes(task))
        if pattern := self.config.data.test_pattern:
            is_test = [matches_pattern(episode, pattern) for episode in episodes]
        else:
            is_test = [episode.split == "test" for episode in episodes]
        is_declared = bool(pattern) or any(is_test)
        return Job(task, parts, episodes, True, is_test if is_declared else None, unused_entries)

    def plan_scoring(
        self, task: TaskManifest, changed_keys: Collection[str] | None
    ) -> Job[Item] | None:
        """Returns the job for a trained task, or None if it is cached or has nothing to score."""
        is_cached = self.layout.has_parts(task, [SCORED])
        is_validation = self.config.eval.split == "validation"
        lacks_split = task.get_entries("unassigned") and (
            is_validation or not (task.get_entries("test") or task.unscored_reason)
        )
        if changed_keys is not None and not is_validation and not lacks_split:
            try:
                return self._plan_rescoring(task, changed_keys)
            except UserError:
                if not is_cached or {"data.camera", "data.test_pattern"} & set(changed_keys):
                    raise
        if is_cached or task.unscored_reason:
            return None
        if lacks_split:
            return self._plan_migrated_split(task, [SCORED])
        # A task without validation episodes is scored on the ends of its training episodes.
        entries = task.get_entries(self.config.eval.split) or task.get_entries("train")
        return self._plan_entries(task, [SCORED], entries)

    def _plan_entries(
        self, task: TaskManifest, parts: Sequence[str], entries: Sequence[EpisodeEntry]
    ) -> Job[Item]:
        episodes = self._locate_all(task, entries)
        return Job(dataclasses.replace(task, episodes=entries), parts, episodes)

    def _plan_rescoring(
        self, task: TaskManifest, changed_keys: Collection[str]
    ) -> Job[Item] | None:
        """Takes the test episodes that are left, and any that the run has not seen."""
        inventory, data, entries = self.get_inventory(), self.config.data, task.get_entries("test")
        located = zip(inventory.locate(task, entries), entries, strict=True)
        pairs = [(episode, entry) for episode, entry in located if episode]
        if "data.test_pattern" in changed_keys:
            pairs = [pair for pair in pairs if matches_pattern(pair[0], data.test_pattern)]
        pairs += inventory.find_unseen_episodes(task, data.test_pattern)
        if not pairs and task.unscored_reason:
            return None
        if not pairs:
            raise UserError(
                f"{data.path} holds none of its {len(entries)} test episodes, and no other that "
                f"was not trained on and matches data.test_pattern={data.test_pattern!r}"
            )
        episodes, selected = [episode for episode, _ in pairs], [entry for _, entry in pairs]
        if "data.camera" in changed_keys:
            task = dataclasses.replace(task, camera=data.camera)
            by_name = {episode.name: episode for episode in self.get_catalog().get_episodes(task)}
            episodes = [by_name.get(episode.name, episode) for episode in episodes]
        if selected != entries or "data.camera" in changed_keys:
            key = hash_json([task.cache_key, task.camera, [e.content_id for e in selected]])
            task = dataclasses.replace(task, cache_key=key)
        task = dataclasses.replace(task, episodes=selected, unscored_reason="")
        return Job(task, [SCORED], episodes)

    def _plan_migrated_split(self, task: TaskManifest, parts: Sequence[str]) -> Job[Item]:
        """Repeats the split that the task's first launch made, which takes all of its episodes."""
        entries = task.get_entries("unassigned", "test")
        episodes, unused_entries = self._apply_limit(task, self._locate_all(task, entries))
        is_test = [entry.split == "test" for entry in entries[: len(episodes)]]
        is_declared = any(is_test) or bool(task.unscored_reason or self.config.data.test_pattern)
        return Job(task, parts, episodes, True, is_test if is_declared else None, unused_entries)

    def _locate_all(self, task: TaskManifest, entries: Sequence[EpisodeEntry]) -> list[Item]:
        episodes = self.get_inventory().locate(task, entries)
        if missing := [e for e, episode in zip(entries, episodes, strict=True) if not episode]:
            names = [entry.name for entry in missing if entry.name]
            raise UserError(
                f"{len(missing)} of the {len(entries)} episodes that task {task.name!r} needs are "
                f"gone from {self.config.data.path}, or changed{': ' * bool(names)}{some(names)}"
            )
        return [episode for episode in episodes if episode]

    def _apply_limit(
        self, task: TaskManifest, episodes: Sequence[Item]
    ) -> tuple[Sequence[Item], list[EpisodeEntry]]:
        """Returns the first `data.max_episodes` of a task of videos, and entries for the rest."""
        limit = (not task.classes and self.config.data.max_episodes) or len(episodes)
        reason = f"beyond data.max_episodes={limit}"
        unused_entries = [  # Simulated episodes have no files, so there is nothing to report.
            EpisodeEntry(e.name, "unused", reason=reason * bool(isinstance(e, Episode) and e.files))
            for e in episodes[limit:]
        ]
        return episodes[:limit], unused_entries
