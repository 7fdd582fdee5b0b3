"""Marking this program's output files, so that it overwrites no others and trains on none."""

import os
import struct

from etils import epath

from cpl_jax import storage
from cpl_jax.errors import UserError

DIRECTORY_MARKER = ".cpl-jax-output"
"""The file that marks a whole directory as output."""
_TEXT = b"written by cpl-jax"
# A complete `free` box in MP4. Readers of GIF, PNG and NPY ignore bytes after the data.
_TRAILER = struct.pack(">I4s", 8 + len(_TEXT), b"free") + _TEXT
CSV_HEADER = b"image,label,task,error "
"""The start of a table of predicted classes. A CSV file has no room for a trailer."""


def is_own_output(path: epath.Path) -> bool:
    """Returns whether `write_output` wrote a file."""
    if not path.exists() or path.is_dir() or path.stat().length < len(_TRAILER):
        return False
    with path.open("rb") as file:
        if path.suffix.lower() == ".csv":
            return file.read(len(CSV_HEADER)) == CSV_HEADER
        file.seek(-len(_TRAILER), os.SEEK_END)
        return file.read() == _TRAILER


def require_writable(path: epath.Path) -> None:
    """Raises an error if `path` exists and is neither empty nor this program's output."""
    if path.exists() and (path.is_dir() or path.stat().length) and not is_own_output(path):
        raise UserError(
            f"--output={path} exists and is not marked as an output of cpl-jax; "
            "delete it, or choose another --output"
        )


def write_output(path: epath.Path, content: bytes) -> None:
    """Writes a CSV, GIF, MP4, NPY or PNG file atomically, marked as output."""
    require_writable(path)
    storage.write_whole(path, content if path.suffix.lower() == ".csv" else content + _TRAILER)
