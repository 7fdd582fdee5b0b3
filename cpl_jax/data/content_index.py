"""A cache of content IDs by fingerprint, so that an unchanged file is read only once."""

import contextlib
import json
from collections.abc import Iterable, Sequence

from etils import epath

from cpl_jax import processes, storage
from cpl_jax.data.decoding import report_read_errors
from cpl_jax.data.episode import Identifiable, UnreadableFileError
from cpl_jax.data.manifest import format_content_id

FILE_NAME = "content_ids.json"


class ContentIndex:
    """Losing its file costs time, and changes no result."""

    def __init__(self, directory: epath.Path | None = None) -> None:
        self._path = None if directory is None else directory / FILE_NAME
        self._content_ids: dict[str, str] = processes.from_lead(self._read)
        self._is_modified = False

    def get_content_ids(self, episodes: Sequence[Identifiable]) -> list[str]:
        """Returns each episode's content ID, which is empty if it cannot be read."""
        if missing := [e for e in episodes if e.fingerprint not in self._content_ids]:
            self.add(missing, processes.share(compute_content_id, missing, "hashing episodes"))
        return [self._content_ids.get(episode.fingerprint, "") for episode in episodes]

    def add(self, episodes: Iterable[Identifiable], content_ids: Iterable[str]) -> None:
        """Records content IDs that were computed elsewhere, as during decoding."""
        for episode, content_id in zip(episodes, content_ids, strict=True):
            if content_id and self._content_ids.get(episode.fingerprint) != content_id:
                self._content_ids[episode.fingerprint], self._is_modified = content_id, True

    @processes.lead_only
    def save(self) -> None:
        """Writes the file, if there are new content IDs."""
        if self._path is not None and self._is_modified:
            storage.write_json(self._path, self._content_ids)
            self._is_modified = False

    def _read(self) -> dict[str, str]:
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            return dict(json.loads(self._path.read_bytes())) if self._path else {}
        return {}


def compute_content_id(episode: Identifiable) -> str:
    """Reads an episode's stored bytes, and returns its content ID; empty if they are unreadable."""
    try:
        with report_read_errors(episode.name):
            return format_content_id(episode.compute_content())
    except UnreadableFileError:
        return ""
