"""The directories of a cache."""

import dataclasses
from collections.abc import Sequence

from etils import epath

from cpl_jax import output_files, processes, storage
from cpl_jax.config import Config
from cpl_jax.data.hashing import hash_json
from cpl_jax.data.manifest import TaskManifest

TRAIN, SCORED = "train", "scored"
INDEX = "index.json"
"""It is written last, and marks a part as complete."""
_DECODED = "decoded"
_PART_VERSION, _DECODED_VERSION = 3, 1  # A part of version 3 may belong to a released run.


@dataclasses.dataclass(frozen=True)
class CacheLayout:
    """`decoded/` has a task's episodes before the split, and `train/` and `scored/` its parts."""

    root: epath.Path
    config: Config

    def get_decoded_directory(self, task: TaskManifest, fingerprints: Sequence[str]) -> epath.Path:
        """Returns the directory that is specific to these files and to how they are decoded."""
        data = task.get_data_config(self.config.data)
        reading = (data.format, data.camera, data.reader_version, data.actions, data.skip_bad)
        key = [_DECODED_VERSION, reading, data.image_shape, data.resize, data.span, fingerprints]
        return self._get_decoded_parent(task) / hash_json(key)

    def get_part_directory(self, task: TaskManifest, part: str) -> epath.Path:
        """Returns the directory of a task's `TRAIN` or `SCORED` examples."""
        data = self.config.data
        decoding = (data.format, data.image_shape, data.span, data.actions, self.config.eval.split)
        key = hash_json([_PART_VERSION, task.cache_key, decoding])
        return self.root / part / f"{storage.file_name(task.name)}-{key}"

    def has_parts(self, task: TaskManifest, parts: Sequence[str]) -> bool:
        """Returns whether these parts are complete."""
        indices = [self.get_part_directory(task, part) / INDEX for part in parts]
        return bool(task.cache_key) and processes.from_lead(
            lambda: all(p.exists() for p in indices)
        )

    @processes.lead_only
    def mark_as_output(self) -> None:
        """Hides the cache from discovery, unless its directory also holds a user's files."""
        names = {path.name for path in storage.children(self.root)}
        if names <= {_DECODED, TRAIN, SCORED}:
            storage.write_whole(self.root / output_files.DIRECTORY_MARKER, b"")

    @processes.lead_only
    def delete_training_data(self, pending_tasks: Sequence[TaskManifest]) -> None:
        """Deletes every training frame that does not belong to one of `pending_tasks`."""
        needed = {self.get_part_directory(task, TRAIN) for task in pending_tasks}
        needed |= set(map(self._get_decoded_parent, pending_tasks))
        for name in (TRAIN, _DECODED):
            for directory in storage.children(self.root / name):
                if directory not in needed:
                    directory.rmtree()

    def _get_decoded_parent(self, task: TaskManifest) -> epath.Path:
        return self.root / _DECODED / f"{storage.file_name(task.name)}-{hash_json(task.name)[:8]}"
