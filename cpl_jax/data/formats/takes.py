"""Combining the recordings of one directory into takes: their cameras, and their actions."""

import posixpath
from collections.abc import Iterator, Sequence

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, naming
from cpl_jax.data.episode import Content, Episode, SkippedFile, View
from cpl_jax.data.formats import cameras
from cpl_jax.data.formats.sidecars import Sidecars, attach_actions


def assemble_takes(
    recordings: Sequence[Episode], sidecars: Sidecars, directory_name: str, config: DataConfig
) -> tuple[list[Episode], list[SkippedFile]]:
    """Returns a directory's episodes, and the cameras that are not read.

    Recordings without a table of their own are cameras of one take if they share a table, if
    their names differ only in words that name a camera, or if the directory is named like a take.
    """
    if config.reader_version == 1 and not config.actions:
        return list(recordings), []
    episodes: list[Episode] = []
    unmatched: list[Episode] = []
    for recording in recordings:
        if paths := sidecars.find_tables(recording):
            recording = attach_actions(recording, paths, config) if config.actions else recording
        (episodes if paths or recording.has_actions else unmatched).append(recording)
    skipped_files: list[SkippedFile] = []
    for name, group in _group_cameras(unmatched, sidecars, directory_name, config):
        take = group[0]
        if len(group) > 1:
            selected = _select_cameras(group, config)
            reason = "a depth camera, or one that data.camera does not name"
            skipped_files += [SkippedFile(e.name, reason) for e in group if e not in selected]
            take = _merge_cameras(name, selected, config)
        paths = sidecars.shared or (sidecars.find_tables(take) if len(group) > 1 else [])
        episodes.append(attach_actions(take, paths, config) if paths and config.actions else take)
    return episodes, skipped_files


def _group_cameras(
    recordings: Sequence[Episode], sidecars: Sidecars, directory_name: str, config: DataConfig
) -> list[tuple[str, Sequence[Episode]]]:
    """Returns each take's name, which is empty if it is the directory, and its cameras."""
    if recordings and sidecars.shared:
        return [("", recordings)]
    if config.reader_version == 1:
        return [(recording.name, [recording]) for recording in recordings]
    if (
        naming.find_take_number(directory_name)
        and 0 < len(recordings) <= naming.MAX_CAMERAS
        and all(e.is_user_named and not naming.is_take_name(e.name) for e in recordings)
    ):
        return [("", recordings)]
    groups: dict[tuple[str, bool], list[Episode]] = {}
    for recording in recordings:
        is_camera = recording.is_user_named and naming.has_camera_word(recording.name)
        name = naming.remove_camera_words(recording.name) if is_camera else recording.name
        groups.setdefault((name, is_camera), []).append(recording)
    return [(name, group) for (name, _), group in groups.items()]


def _select_cameras(group: Sequence[Episode], config: DataConfig) -> Sequence[Episode]:
    if config.reader_version == 1:
        return group
    by_camera = {_get_camera_name(episode): episode for episode in group}
    if (requested := cameras.find_requested_camera(list(by_camera), config)) is not None:
        return [by_camera[requested]]
    words = [naming.split_words(episode.name) for episode in group]
    shared_words = set.intersection(*words)
    pairs = zip(group, words, strict=True)
    return [episode for episode, own in pairs if "depth" not in own - shared_words]


def _get_camera_name(episode: Episode) -> str:
    is_directory = episode.files[0].suffix.lower() in decoding.IMAGE_SUFFIXES
    return episode.name if is_directory else posixpath.splitext(episode.name)[0]


def _merge_cameras(name: str, group: Sequence[Episode], config: DataConfig) -> Episode:
    camera_names, warnings = [_get_camera_name(episode) for episode in group], []
    if config.camera and cameras.find_requested_camera(camera_names, config) is None:
        listed = ", ".join(camera_names)
        warnings.append(f"data.camera={config.camera} names none of {listed}, so all are read")

    def read_views() -> Iterator[View]:
        for episode in group:
            for view in episode.read_views():
                camera = view.camera or _get_camera_name(episode)
                yield view._replace(camera=camera, warnings=[*warnings, *view.warnings])

    def hash_content() -> Content:
        return Content([r for episode in group for r in episode.compute_content().recordings])

    paths = tuple(path for episode in group for path in episode.files)
    names = [episode.name for episode in group]
    return Episode(
        name, paths, read_views, hash_content=hash_content, is_user_named=True, camera_names=names
    )
