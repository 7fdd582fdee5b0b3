"""Files on a disk or in a bucket. They are written whole or not at all, and never appended to."""

import importlib.util
import json
import os
import posixpath
import re
import tempfile
import threading
import uuid
from typing import IO, Any

from etils import epath

from cpl_jax.bucket_errors import patch_epath_backend
from cpl_jax.errors import UserError

patch_epath_backend()

MANIFEST = "run.json"
"""The file that marks a folder as a run."""

_listings: dict[epath.Path, dict[str, dict[str, Any]]] = {}


def in_bucket(path: str | os.PathLike[str]) -> bool:
    """Says whether a path leads to object storage, which has no rename and no folders."""
    return "://" in os.fspath(path)


def located(path: str | os.PathLike[str]) -> epath.Path:
    """Returns a user's path, ready to be opened."""
    expanded = epath.Path(path).expanduser()
    if os.fspath(expanded).startswith("gs://") and not importlib.util.find_spec("gcsfs"):
        raise UserError(f'{expanded} is in a bucket, which takes gcsfs: pip install ".[gcs]"')
    return expanded


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    """Returns a path that means the same in any working directory."""
    return located(path) if in_bucket(path) else epath.Path(os.path.abspath(located(path)))


def children(folder: epath.Path) -> list[epath.Path]:
    """Returns what a folder holds now, by name, if it exists."""
    try:
        return listed(folder)
    except FileNotFoundError:
        return []


def listed(folder: epath.Path) -> list[epath.Path]:
    """Returns what a folder holds now, by name."""
    if not in_bucket(folder):
        return sorted(folder.iterdir())
    files, name = epath.backend.fsspec_backend.fs(folder), os.fspath(folder)
    # Its cache would hide what others write, and it searches a listing anew for each file.
    files.invalidate_cache(name)
    found = files.ls(name, detail=True)
    files.invalidate_cache(name)
    # A folder that was made by hand lists its own placeholder.
    inner = (entry for entry in found if entry["name"].rstrip("/") != name.partition("://")[2])
    _listings[folder] = {posixpath.basename(entry["name"].rstrip("/")): entry for entry in inner}
    return sorted(folder / child for child in _listings[folder])


def as_listed(path: epath.Path) -> dict[str, Any] | None:
    """Returns the `type`, `size` and `mtime` that a bucket's last listing gave for a path."""
    return _listings.get(path.parent, {}).get(path.name)


def is_same(first: epath.Path, second: epath.Path) -> bool:
    """Says whether two paths lead to one file, as through a link."""
    return os.path.realpath(first) == os.path.realpath(second)


def write_whole(path: epath.Path, content: bytes) -> None:
    """Writes `path` so that a reader sees the old file or the new one, even after a kill."""
    if in_bucket(path):  # An object appears only once its upload is complete.
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    """Writes strict JSON, whole."""
    write_whole(path, encode_json(value))


def encode_json(value: Any) -> bytes:
    """Returns strict, indented JSON."""
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"


def file_name(text: str) -> str:
    """Returns a short form of a user's text that is safe as part of a file name."""
    return re.sub(r"[^\w-]+", "_", text)[:48]


class Ranges:
    """Reads parts of files that never change.

    A bucket is too slow for a request a clip, so its files are fetched whole, once. They go into a
    scratch file without a name, which neither this object nor the process outlives.
    """

    def __init__(self) -> None:
        self._scratch: IO[bytes] | None = None
        self._extents: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Returns `size` bytes."""
        if len(content := self._at_most(path, offset, size)) < size:
            raise EOFError("it has been cut short")
        return content

    def _at_most(self, path: str, offset: int, size: int) -> bytes:
        if not in_bucket(path):  # `epath` would double the time.
            with open(path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
        with self._lock:
            self._scratch = scratch = self._scratch or tempfile.TemporaryFile()  # noqa: SIM115
            if path not in self._extents:
                start = scratch.seek(0, os.SEEK_END)
                self._extents[path] = start, scratch.write(epath.Path(path).read_bytes())
            start, length = self._extents[path]
            scratch.seek(start + offset)
            return scratch.read(max(0, min(size, length - offset)))
