"""Comparing what is under `data.path` now with a run's manifest, by content."""

import functools
from collections.abc import Sequence

from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.discovery import Catalog, matches_pattern
from cpl_jax.data.episode import Episode, Identifiable, SkippedFile
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import USED_SPLITS, EpisodeEntry, TaskManifest, parse_content_id
from cpl_jax.data.validation import ValidationReport

_PROBE_COUNT = 4  # The episodes of an unknown directory that are hashed to see if it is new.


class Inventory[Item: Identifiable]:
    """Finds a run's episodes wherever they are. Only files with new fingerprints are read."""

    def __init__(
        self,
        catalog: Catalog[Item],
        tasks: Sequence[TaskManifest],
        content_index: ContentIndex,
        report: ValidationReport,
    ) -> None:
        self._catalog, self._index, self._report = catalog, content_index, report
        self._known = KnownContent(tasks)
        self._task_names = {entry: task.name for task in tasks for entry in task.episodes}

    def find_unknown_episodes(self, task: TaskManifest) -> list[str]:
        """Returns the episodes of a task's directory that are new or changed. Reports the moved."""
        entries = {entry.name: entry for entry in task.episodes}
        unused_names = {entry.name for entry in task.get_entries("unused")}
        episodes = [e for e in self._catalog.get_episodes(task) if e.name not in unused_names]
        present_names, unknown_names = {episode.name for episode in episodes}, []
        for episode, content_id in self._identify(episodes):
            entry = entries.get(episode.name)
            if entry and entry.content_id == content_id:
                continue
            if original := self._known.find_original(content_id):
                if entry and entry != original:
                    self._report_changed_content(episode.name, original)
                elif not entry and original.name in present_names:
                    reason = f"a duplicate of {original.name}"
                    self._report.skipped_files.append(SkippedFile(episode.name, reason))
            elif all(any(stat) for stat in self._catalog.get_file_stats(episode)):  # Else deleted.
                unknown_names.append(f"{episode.name} ({'changed' if entry else 'new'})")
        return unknown_names

    def find_renamed_tasks(self) -> dict[str, str]:
        """Maps each directory or class that holds only known content to that content's task."""
        renamed = {}
        for candidate in self._related_candidates:
            originals = [
                self._known.find_original(content_id, bool(candidate.classes))
                for _, content_id in self._identify(self._catalog.get_episodes(candidate))
                if content_id
            ]
            used = [entry for entry in originals if entry and entry.split in USED_SPLITS]
            if used and all(originals):
                renamed[candidate.name] = self._task_names[used[0]]
        return renamed

    def locate(self, task: TaskManifest, entries: Sequence[EpisodeEntry]) -> list[Item | None]:
        """Returns the episode that has each entry's content, or None if there is none."""

        def get_key(content_id: str) -> str:  # An image's label is the name of its directory.
            return content_id.partition(":")[0] if task.classes else content_id

        names, own = {entry.name for entry in entries}, self._catalog.get_episodes(task)
        found = {get_key(i): e for e, i in self._identify([e for e in own if e.name in names]) if i}
        if any(get_key(entry.content_id) not in found for entry in entries):
            others = [e for c in self._related_candidates for e in self._catalog.get_episodes(c)]
            found = {get_key(i): e for e, i in self._identify([*others, *own]) if i} | found
        return [found.get(get_key(entry.content_id)) for entry in entries]

    def find_unseen_episodes(
        self, task: TaskManifest, test_pattern: str
    ) -> list[tuple[Item, EpisodeEntry]]:
        """Returns the episodes with new content, as test entries for `verify_entry` to confirm.

        They match `test_pattern`, or are in the declared test set if there is one.
        """
        episodes = self._catalog.get_episodes(task)
        if test_pattern:
            episodes = [e for e in episodes if matches_pattern(e, test_pattern)]
        else:
            episodes = [e for e in episodes if e.split == "test"] or episodes
        entries = {entry.name: entry for entry in task.episodes}
        unused_names = {entry.name for entry in task.get_entries("unused")}
        unseen: dict[str, tuple[Item, EpisodeEntry]] = {}
        for episode, content_id in self._identify(
            [e for e in episodes if test_pattern or e.name not in unused_names]
        ):
            entry = entries.get(episode.name)
            if original := self._known.find_original(content_id):
                if entry and entry.content_id != content_id and original != entry:
                    self._report_changed_content(episode.name, original)
            elif entry and entry.split in USED_SPLITS and entry.split != "test":
                reason = "a training episode whose content has changed"
                self._report.skipped_files.append(SkippedFile(episode.name, reason))
            elif content_id and not (task.actions.widths and _lacks_actions(episode)):
                if entry and entry.split == "test":
                    self._report.notes.append(f"the test episode {episode.name} has changed")
                key = parse_content_id(content_id).recordings[0]
                unseen.setdefault(key, (episode, EpisodeEntry(episode.name, "test", content_id)))
        return list(unseen.values())

    def verify_entry(self, episode: Item, entry: EpisodeEntry, pixel_id: str) -> EpisodeEntry:
        """Returns an unseen episode's entry, marked as a duplicate if it may be one."""
        if entry in self._task_names:
            return entry
        related = self._known.find_sharing_entries(entry.content_id, pixel_id)
        if isinstance(episode, Episode):
            name = episode.name if episode.is_user_named else ""
            related += self._known.find_possible_cameras(
                name, parse_content_id(pixel_id).annotation
            )
        if trained := next((other for other in related if other.split != "test"), None):
            reason = f"a copy or another camera of the training episode {trained.name}"
        elif original := self._known.find_original(pixel_id):
            reason = f"a duplicate of {original.name}"
        else:
            return entry
        return entry._replace(split="duplicate", reason=reason)

    @functools.cached_property
    def _related_candidates(self) -> list[TaskManifest]:
        """The unknown directories or classes in which a sample shows known content."""
        related = []
        for candidate in self._catalog.list_candidates() if self._task_names else ():
            sample = self._identify(self._catalog.get_episodes(candidate)[:_PROBE_COUNT])
            if any(self._known.find_original(i, ignore_annotation=True) for _, i in sample):
                related.append(candidate)
        return related

    def _identify(self, episodes: Sequence[Item]) -> list[tuple[Item, str]]:
        return list(zip(episodes, self._index.get_content_ids(episodes), strict=True))

    def _report_changed_content(self, name: str, original: EpisodeEntry) -> None:
        self._report.notes.append(
            f"{name} has changed: it has the content that {original.name} had, whose split is "
            f"{original.split}"
        )


def _lacks_actions(episode: Identifiable) -> bool:
    return isinstance(episode, Episode) and not episode.has_actions
