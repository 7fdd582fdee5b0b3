"""`model.safetensors` as named arrays, with checksums of itself and of `results.json`."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from cpl_jax import storage
from cpl_jax.data.hashing import hash_buffers
from cpl_jax.errors import UserError
from cpl_jax.training.run_directory import RunDirectory

_LENGTH_BYTES = 8  # The file starts with the length of its JSON header.


class ModelFile(NamedTuple):
    """A file that has been verified."""

    content: bytes
    arrays: dict[str, np.ndarray]
    metadata: Mapping[str, str]


def write_model_file(run: RunDirectory, arrays: dict[str, np.ndarray], results: bytes) -> None:
    """Replaces the file atomically. `results` is the `results.json` that belongs to it."""
    metadata = {"checksums": f"{_hash_arrays(arrays)} {hash_buffers([results])}"}
    storage.write_whole(run.model, safetensors.numpy.save(arrays, metadata))


def read_model_file(run: RunDirectory) -> ModelFile:
    """Returns the file, or raises an error if it is truncated or altered."""
    content = run.model.read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError is for a foreign dtype.
        raise _create_damage_error(run, str(error)) from error
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    metadata = json.loads(content[_LENGTH_BYTES:header_end]).get("__metadata__") or {}
    has_checksum = "checksums" in metadata or run.created_format_version > 1
    if has_checksum and not metadata.get("checksums", "").startswith(_hash_arrays(arrays)):
        raise _create_damage_error(run, "its values do not match their checksum")
    return ModelFile(content, arrays, metadata)


def are_outputs_intact(run: RunDirectory) -> bool:
    """Returns whether the model and `results.json` exist, and are as the run wrote them."""
    try:
        checksums = read_model_file(run).metadata.get("checksums")
        json.loads(results := run.results.read_bytes())
    except UserError, FileNotFoundError, ValueError:
        return False
    return not checksums or checksums.endswith(hash_buffers([results]))


def _hash_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    return hash_buffers(
        part
        for name, array in sorted(arrays.items())
        for part in (f"{name} {array.dtype.name} {array.shape}".encode(), array.tobytes())
    )


def _create_damage_error(run: RunDirectory, cause: str) -> UserError:
    remedy = (
        "give the run's `cpl-jax train` command again, which rebuilds it from the checkpoint"
        if run.checkpoints.exists()
        else "export or import it again"
    )
    return UserError(f"{run.model} is damaged, truncated or altered ({cause}); {remedy}")
