"""Looking up content and takes among the episodes of a run's tasks."""

import collections
from collections.abc import Hashable, Sequence

from cpl_jax.data import naming
from cpl_jax.data.manifest import (
    USED_SPLITS,
    EpisodeEntry,
    Split,
    TaskManifest,
    parse_content_id,
)


class KnownContent:
    """Manifest entries by the hashes of their recordings and actions, and by their names."""

    def __init__(self, tasks: Sequence[TaskManifest] = ()) -> None:
        # By recording and annotation, where "" stands for any. The first used entry stays.
        self._originals: dict[tuple[str, str], EpisodeEntry] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._by_recording: dict[str, dict[Split, EpisodeEntry]] = collections.defaultdict(dict)
        self._by_actions: dict[str, list[EpisodeEntry]] = collections.defaultdict(list)
        self._by_name_key: dict[Hashable, list[EpisodeEntry]] = collections.defaultdict(list)
        self._unindexed_names: list[EpisodeEntry] = []
        for task in tasks:
            self.add_task(task)

    def add_task(self, task: TaskManifest) -> None:
        """Adds a task's entries."""
        for entry in task.episodes:
            is_used = entry.split in USED_SPLITS
            for recordings, annotation in map(parse_content_id, (entry.content_id, entry.pixel_id)):
                self._counts.update(recordings)
                for recording in recordings:
                    for key in ((recording, annotation), (recording, "")):
                        first = self._originals.setdefault(key, entry)
                        if is_used and first.split not in USED_SPLITS:
                            self._originals[key] = entry
                    if is_used:
                        self._by_recording[recording].setdefault(entry.split, entry)
            if is_used and entry.name and not task.classes:
                self._by_actions[parse_content_id(entry.pixel_id).annotation].append(entry)
                self._unindexed_names.append(entry)

    def find_original(
        self, content_id: str, ignore_annotation: bool = False
    ) -> EpisodeEntry | None:
        """Returns an entry that an episode copies, if it has no new recording and no new actions.

        `content_id` may be a pixel ID. A used entry takes precedence over a skipped one.
        """
        recordings, annotation = parse_content_id(content_id)
        annotation = "" if ignore_annotation else annotation
        if not recordings or any((r, annotation) not in self._originals for r in recordings):
            return None
        return self._originals[min(recordings, key=self._counts.__getitem__), annotation]

    def find_sharing_entries(self, content_id: str, pixel_id: str) -> list[EpisodeEntry]:
        """Returns a used entry of each split that has one of an episode's recordings.

        Among several cameras a static one identifies no take, and only `pixel_id` omits those.
        """
        stored = parse_content_id(content_id).recordings
        recordings = [*parse_content_id(pixel_id).recordings, *(stored if len(stored) == 1 else ())]
        return [entry for r in recordings for entry in self._by_recording.get(r, {}).values()]

    def find_possible_cameras(self, name: str, action_hash: str) -> list[EpisodeEntry]:
        """Returns the used entries that may be other cameras of an episode's take.

        Args:
            name: the episode's name, or `""` if a user did not choose it.
            action_hash: the hash of its action values, or `""` if it has none.
        """
        same_actions = self._by_actions.get(action_hash, []) if action_hash else []
        matches = list(same_actions) if len(same_actions) == 1 else []
        if not name:
            return matches
        while self._unindexed_names:
            entry = self._unindexed_names.pop()
            for key in (naming.get_take_name(entry.name), *naming.get_probable_keys(entry.name)):
                self._by_name_key[key].append(entry)
        groups = (self._by_name_key.get(key, []) for key in naming.get_probable_keys(name))
        named = [entry for group in groups if len(group) <= naming.MAX_CAMERAS for entry in group]
        return matches + [
            entry
            for entry in (*self._by_name_key.get(naming.get_take_name(name), ()), *named)
            if parse_content_id(entry.pixel_id).annotation in ("", action_hash) or not action_hash
        ]
