"""RLDS episodes, as in Open X-Embodiment: a TFDS data set with a sequence of `steps`."""

import functools
from typing import Any

import numpy as np

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, tfds
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import Content, Episode, ScanResult, SkippedFile, View
from cpl_jax.data.formats import cameras
from cpl_jax.data.hashing import hash_buffers

UNUSED_VALIDATION = "a validation split beside a test split"
_OBSERVATION = "steps/observation"
_HELD_OUT_SPLITS = ("test", "val", "validation")  # In order of preference.


def find_tfds_episodes(dataset: tfds.Dataset, config: DataConfig) -> ScanResult:
    """Returns the episodes of all splits. The parts of an action are joined in order of name."""
    features = dataset.features
    names = [key for key, f in features.items() if key.startswith(_OBSERVATION) and _is_camera(f)]
    if config.reader_version == 1:
        names.sort(key=lambda k: (k != f"{_OBSERVATION}/image", "wrist" in k or "hand" in k))
    else:  # TFDS keeps no order of features.
        names.sort(key=lambda key: (features[key].shape[-1] == 1, *cameras.rank_camera(key)))
    camera = cameras.choose_camera(names, config, dataset.directory)
    action_keys = [
        key
        for key, feature in features.items()
        if f"{key}/".startswith("steps/action/") and np.dtype(feature.np_dtype).kind in "biuf"
        if config.actions
    ]

    def read_views(record: tfds.Record) -> list[View]:
        with decoding.report_read_errors(source := f"{record.path}, record {record.row}"):
            example, table = record.read_example(), None
            if action_keys:
                table = np.hstack([example.get_numbers(key) for key in action_keys])
                # RLDS leaves the last step's action undefined.
                table = tables.validate_actions(table[:-1])
        frames = example.decode_images(camera, source)
        action_source = ", ".join(action_keys)
        return [View(frames, table, camera=camera, source=source, action_source=action_source)]

    def hash_content(record: tfds.Record) -> Content:
        return Content([hash_buffers([record.read_bytes()])], "actions" * bool(action_keys))

    held_out = [split for split in _HELD_OUT_SPLITS if split in dataset.splits]
    unused_splits = held_out[1:] if config.reader_version > 1 else []
    episodes = [
        Episode(
            f"{split}/episode_{index:06}",
            (record.path,),
            functools.partial(read_views, record),
            has_actions=bool(action_keys),
            split="test" if split in held_out[:1] else "",
            detail=camera,
            hash_content=functools.partial(hash_content, record),
        )
        for split in dataset.splits
        if split not in unused_splits
        for index, record in enumerate(dataset.list_records(split))
    ]
    skipped_files = [SkippedFile(split, UNUSED_VALIDATION) for split in unused_splits]
    return ScanResult({"": episodes}, skipped_files + dataset.find_unlisted_files())


def _is_camera(feature: Any) -> bool:
    shape: tuple[int, ...] = getattr(feature, "shape", ())
    return len(shape) == 3 and shape[-1] in (1, 3, 4) and feature.np_dtype == np.uint8
