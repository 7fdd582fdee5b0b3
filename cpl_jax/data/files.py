"""Listing a user's files, without system files and without this program's own output."""

import json
import os
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from etils import epath

from cpl_jax import output_files, storage
from cpl_jax.config import DataConfig
from cpl_jax.errors import NoDataError

_SYSTEM_FILES = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}
# The manifests of a run and of a study, each with a key that it has besides `format_version`.
_MANIFEST_KEYS = {storage.MANIFEST: "config", "study.json": "cells"}
_REPORT_TITLE_END = " \N{MIDDLE DOT} cpl-jax</title>".encode()


class FileStat(NamedTuple):
    """A file's size and timestamps, which are all 0 if it is missing."""

    size: int = 0
    modified: int = 0
    changed: int = 0
    """The status change time. Unlike `modified`, no copy or archive tool can preserve it."""


def get_data_root(config: DataConfig, usage_hint: str) -> epath.Path:
    """Returns `data.path`, or raises an error that ends with `usage_hint`."""
    if not config.path:
        raise NoDataError(f"data.path is not set.\n{usage_hint}")
    root = storage.located(config.path)
    if not root.is_dir():
        problem = "is not a directory" if root.exists() else "does not exist"
        raise NoDataError(f"data.path={config.path} {problem}.\n{usage_hint}")
    return root


def list_entries(directory: epath.Path) -> list[epath.Path]:
    """Returns a directory's entries in order of name, without system files."""
    return [path for path in storage.listed(directory) if not is_system_file(path.name)]


def list_directory(directory: epath.Path) -> tuple[list[epath.Path], list[epath.Path]]:
    """Returns the subdirectories that may hold data, and the files."""
    subdirectories, paths = [], []
    for path in list_entries(directory):
        if not _is_directory(path):
            paths.append(path)
        elif not _is_own_directory(path) and not _is_link_to_ancestor(path):
            subdirectories.append(path)
    return subdirectories, paths


def walk_files(directory: epath.Path) -> Iterator[epath.Path]:
    """Yields every file under a directory in order of name, following links."""
    subdirectories, paths = list_directory(directory)
    is_subdirectory = set(subdirectories).__contains__
    for path in sorted([*subdirectories, *paths]):
        yield from walk_files(path) if is_subdirectory(path) else [path]


def is_system_file(name: str) -> bool:
    """Returns whether a file or directory is hidden, or belongs to an operating system."""
    return name.startswith(".") or name in _SYSTEM_FILES


def normalize_unicode(name: str) -> str:
    """Returns a name in NFC. macOS stores names in NFD."""
    return unicodedata.normalize("NFC", name)


def get_file_stat(path: epath.Path) -> FileStat:
    """Returns a file's metadata. A missing file, such as a broken link, fails when it is read."""
    if entry := storage.as_listed(path):  # This saves a request for each file.
        return FileStat(entry["size"], round(entry["mtime"].timestamp() * 1e6))
    if not path.exists():
        return FileStat()
    if storage.in_bucket(path):
        return FileStat((stat := path.stat()).length, stat.mtime)
    # epath rounds the time to seconds, within which a file can be written twice.
    return FileStat((local := os.stat(path)).st_size, local.st_mtime_ns, local.st_ctime_ns)


def _is_directory(path: epath.Path) -> bool:
    entry = storage.as_listed(path)
    return entry["type"] == "directory" if entry else path.is_dir()


def _is_link_to_ancestor(path: epath.Path) -> bool:
    if not os.path.islink(path):
        return False
    return any(storage.is_same(path, ancestor) for ancestor in storage.absolute(path).parents)


def _is_own_directory(directory: epath.Path) -> bool:
    """Returns whether it is a run, a study, a cache or a report's files, which hold videos too."""
    if directory.name.endswith("_files"):  # Those of format version 1 have no marker.
        page = directory.with_name(f"{directory.name.removesuffix('_files')}.html")
        if page.exists() and _REPORT_TITLE_END in page.read_bytes():
            return True
    return (directory / output_files.DIRECTORY_MARKER).exists() or any(
        _is_manifest(directory / name, key) for name, key in _MANIFEST_KEYS.items()
    )


def _is_manifest(path: epath.Path, key: str) -> bool:
    if not path.exists():
        return False
    try:
        return {"format_version", key} <= set(json.loads(path.read_bytes()))
    except ValueError, TypeError:
        return (path.parent / "checkpoints").exists()
