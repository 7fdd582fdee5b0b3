"""The hashes behind content IDs, fingerprints and cache keys."""

import functools
import hashlib
import json
from collections.abc import Buffer, Iterable

import xxhash
from etils import epath

from cpl_jax import stopping
from cpl_jax.data.files import FileStat, get_file_stat

_BLOCK_BYTES = 1 << 20


def hash_json(value: object) -> str:
    """Returns 16 hexadecimal digits for a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def hash_buffers(buffers: Iterable[Buffer]) -> str:
    """Returns 16 hexadecimal digits for the concatenation of `buffers`."""
    hasher = xxhash.xxh3_64()
    for buffer in buffers:
        stopping.poll()
        hasher.update(buffer)
    return hasher.hexdigest()


def hash_file(path: epath.Path) -> str:
    """Returns the hash of a file's bytes."""
    with path.open("rb") as file:
        return hash_buffers(iter(functools.partial(file.read, _BLOCK_BYTES), b""))


def hash_shared_file(path: epath.Path) -> str:
    """Returns `hash_file(path)`, and reads a file that many episodes share only once."""
    return _hash_file_version(path, get_file_stat(path))


@functools.cache
def _hash_file_version(path: epath.Path, _: FileStat) -> str:
    return hash_file(path)
