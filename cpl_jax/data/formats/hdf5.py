"""HDF5 files of robomimic and LIBERO, with a group for each episode, and of ALOHA, with one."""

import contextlib
import functools
import io
import os
import posixpath
import re
from collections.abc import Iterator

import h5py
import numpy as np
from etils import epath
from PIL import Image

from cpl_jax import storage
from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding, naming
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import Content, DeclaredSplit, Episode, View
from cpl_jax.data.formats import cameras, robonet
from cpl_jax.data.hashing import hash_buffers


def find_episodes(path: epath.Path, config: DataConfig) -> list[Episode]:
    """Returns a file's episodes, named after it. Raises an error if its layout is unknown."""
    with _open_file(path) as file:
        if robonet.is_trajectory(file):
            return [robonet.create_trajectory(path, path.name, config)]
        if not isinstance(file.get("data"), h5py.Group):
            return [_create_episode(path, path.name, file, "", config)]
        mask_names = sorted(naming.TEST_NAMES) + sorted(naming.VALIDATION_NAMES)
        mask = next((file[f"mask/{name}"] for name in mask_names if f"mask/{name}" in file), ())
        test_names = {os.fsdecode(name) for name in mask}
        groups = {name: g for name, g in file["data"].items() if isinstance(g, h5py.Group)}
        if not groups:
            raise ValueError("the group `data` has no episode")
        return [
            _create_episode(
                path, f"{path.name}/{name}", group, "test" if name in test_names else "", config
            )
            for name, group in groups.items()
        ]


@contextlib.contextmanager
def _open_file(path: epath.Path) -> Iterator[h5py.File]:
    with decoding.report_read_errors(path), contextlib.ExitStack() as stack:
        if storage.in_bucket(path):
            yield stack.enter_context(h5py.File(stack.enter_context(path.open("rb"))))
        else:  # Read-only and network file systems may refuse a lock.
            yield stack.enter_context(h5py.File(os.fspath(path), locking=False))


def _create_episode(
    path: epath.Path, name: str, group: h5py.Group, split: DeclaredSplit, config: DataConfig
) -> Episode:
    names: list[str] = []
    group.visititems(lambda key, item: names.append(key) if _is_camera(key, item) else None)
    if not names:
        raise ValueError(
            f"{group.name} has no frames; expected RoboNet's layout, or a data set of shape "
            "[frames, height, width, channels], as in robomimic, LIBERO and ALOHA"
        )
    camera = cameras.choose_camera(sorted(names, key=cameras.rank_camera), config, path)
    frames_key = posixpath.join(group.name, camera)
    table = tables.find_action_array(group) if config.actions else None
    if isinstance(table, h5py.Group):
        raise ValueError(f"{table.name} is a group; expected one table of actions")
    actions_key = None if table is None else table.name
    source = f"{path}:{group.name}" if group.name != "/" else str(path)

    def read_actions() -> np.ndarray | None:
        with _open_file(path) as file, decoding.report_read_errors(source):
            return actions_key and tables.validate_actions(file[actions_key][()])

    def read_views() -> list[View]:
        frames = _read_frames(path, frames_key, source)
        return [View(frames, read_actions(), camera=camera, source=source)]

    def hash_content() -> Content:
        with _open_file(path) as file:
            recording = hash_buffers(map(np.ascontiguousarray, file[frames_key]))
            annotation = hash_buffers([file[actions_key][()].tobytes()]) if actions_key else ""
        return Content([recording], annotation)

    return Episode(name, (path,), read_views, bool(actions_key), split, camera, hash_content)


def _is_camera(key: str, item: h5py.HLObject) -> bool:
    if not isinstance(item, h5py.Dataset) or key.startswith("next_obs/"):
        return False
    is_encoded = item.ndim <= 2 and re.search(r"(^|/)images/", key)
    return bool(is_encoded or (item.ndim == 4 and min(item.shape[1:]) <= 4 < max(item.shape[1:])))


def _read_frames(path: epath.Path, key: str, source: str) -> Iterator[Image.Image]:
    with _open_file(path) as file, decoding.report_read_errors(source):
        dataset = file[key]
        if dataset.ndim == 4:
            read_rows = functools.partial(iter, dataset)
            yield from arrays.decode_frames(read_rows, dataset.shape, dataset.dtype)
        else:  # ALOHA passes RGB arrays to OpenCV's encoder, which takes them for BGR.
            images = (decoding.decode_image(io.BytesIO(bytes(row))) for row in dataset)
            yield from map(robonet.reverse_channels, images)
