"""Matching action tables to recordings by their file names."""

import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence

from etils import epath

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import Content, Episode, UnreadableFileError, View
from cpl_jax.data.hashing import hash_file
from cpl_jax.errors import folded, some

_ACTIONS_STEM = re.compile(r"(?:(.*)[._ -])?actions?")


def is_table(path: epath.Path) -> bool:
    """Returns whether a file may hold actions, and no frames."""
    if path.suffix.lower() not in arrays.SUFFIXES:
        return path.suffix.lower() in tables.TEXT_SUFFIXES
    if _ACTIONS_STEM.fullmatch(folded(path.stem)):
        return True
    headers = _try_open_arrays(path).values()
    return bool(headers) and all(len(array.shape) <= 2 for array in headers)


class Sidecars:
    """One directory's action tables."""

    def __init__(self, paths: Sequence[epath.Path]) -> None:
        self._by_owner: dict[str, list[epath.Path]] = {}
        for path in paths:
            match = _ACTIONS_STEM.fullmatch(stem := folded(path.stem))
            self._by_owner.setdefault((match[1] or "") if match else stem, []).append(path)
        self.shared = self._by_owner.get("", [])
        """Those named just `actions`, which belong to all recordings without a table."""

    def find_tables(self, episode: Episode) -> list[epath.Path]:
        """Returns the tables that are named after an episode, and its own file if that has one."""
        name, first = folded(episode.name), episode.files[0]
        owners = filter(None, dict.fromkeys([name, posixpath.splitext(name)[0]]))
        named = [path for owner in owners for path in self._by_owner.get(owner, [])]
        is_npz = first.suffix.lower() == ".npz" and not episode.has_actions
        has_table = is_npz and tables.find_action_array(_try_open_arrays(first)) is not None
        return [first] * has_table + named


def attach_actions(episode: Episode, paths: Sequence[epath.Path], config: DataConfig) -> Episode:
    """Returns the episode with the table in `paths`. With several, reading it fails."""

    def read_views() -> Iterator[View]:
        values, layout = tables.read_table(paths[0], config)
        for view in episode.read_views():
            source = f"{view.source} with {paths[0].name}"
            yield view._replace(actions=values, layout=layout, source=source)

    def hash_content() -> Content:
        recordings = episode.compute_content().recordings
        is_same_file = episode.files == (paths[0],)
        return Content(recordings, recordings[0] if is_same_file else hash_file(paths[0]))

    result = dataclasses.replace(
        episode,
        files=(*episode.files, *paths),
        read_views=read_views,
        has_actions=True,
        hash_content=hash_content,
    )
    if len(paths) > 1 or episode.has_actions:
        first = episode.files[0]
        source = first.parent if first.suffix.lower() in decoding.IMAGE_SUFFIXES else first
        names = some([path.name for path in paths])
        return result.with_error(f"{source}: has more than one set of actions; see {names}")
    return result


def _try_open_arrays(path: epath.Path) -> dict[str, arrays.LazyArray]:
    """Returns no arrays for an unreadable file, which decoding reports."""
    with contextlib.suppress(UnreadableFileError), decoding.report_read_errors(path):
        return arrays.open_arrays(path)
    return {}
