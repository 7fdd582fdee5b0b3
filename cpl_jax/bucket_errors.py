"""Prevents libraries from suppressing a bucket's transient failures.

gcsfs raises an `OSError` for HTTP 502, timeouts and connection resets. Its own `isdir` then returns
False, and `tarfile`, `zipfile` and Pillow conclude that the file has another format or is damaged.
"""

import functools
import os
from typing import IO, Any

from etils import epath

from cpl_jax.errors import is_transient_error

_BACKEND: Any = epath.backend.fsspec_backend


class TransientReadError(Exception):
    """A read failed transiently. It is not an `OSError`, so that decoders do not catch it."""


def patch_epath_backend() -> None:
    """Makes `is_dir()` and reads of every bucket path, Orbax's too, raise transient failures."""
    _BACKEND.isdir, _BACKEND.open = _is_directory, _open_file


def _is_directory(path: str | os.PathLike[str]) -> bool:
    try:
        return _BACKEND.fs(path).info(path)["type"] == "directory"
    except OSError as error:
        if is_transient_error(error):
            raise
        return False


def _open_file(path: str | os.PathLike[str], mode: str) -> IO[Any]:
    file = type(_BACKEND).open(_BACKEND, path, mode)
    if mode != "rb":
        return file
    original_read = file.read

    @functools.wraps(original_read)
    def read(*args: Any, **kwargs: Any) -> bytes:
        try:
            return original_read(*args, **kwargs)
        except OSError as error:
            if is_transient_error(error):
                raise TransientReadError(f"{path}: {error!r}") from error
            raise

    file.read = read  # fsspec's `readinto` and `readline` call it too.
    return file
