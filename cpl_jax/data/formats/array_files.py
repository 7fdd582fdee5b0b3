"""Episodes in `.npy` and `.npz` files: one to a file, or many in a video prediction benchmark."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from etils import epath
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, decoding, naming
from cpl_jax.data.arrays import LazyArray
from cpl_jax.data.episode import Content, DeclaredSplit, Episode, FrameRanges, View
from cpl_jax.data.formats import cameras
from cpl_jax.data.hashing import hash_buffers, hash_file

_PREDRNN_FRAMES, _PREDRNN_CLIPS = "input_raw_data", "clips"
_MOVING_MNIST = "mnist_test_seq"  # The published file, whose axes are [time, episode, y, x].


def find_episodes(path: epath.Path, config: DataConfig) -> list[Episode]:
    """Returns a file's episodes, named after it. Raises an error if its headers are unreadable."""
    with decoding.report_read_errors(path):
        named_arrays = arrays.open_arrays(path)
        if {_PREDRNN_FRAMES, _PREDRNN_CLIPS} <= named_arrays.keys():
            return _find_predrnn_episodes(path, named_arrays)
    if path.stem.lower() == _MOVING_MNIST and "" in named_arrays:
        array = named_arrays[""]
        if len(array.shape) == 4 and array.shape[-1] == array.shape[-2]:
            frame_count, episode_count = array.shape[:2]
            rows = range(frame_count * episode_count)
            return [
                _create_part(path, index, array, rows[index::episode_count], array.shape[2:])
                for index in range(episode_count)
            ]

    def read_views() -> list[View]:
        with decoding.report_read_errors(path):
            camera, array = select_frames(named_arrays, config)
        return [View(read_frames(path, array), camera=camera, source=str(path))]

    content = lambda: Content([hash_file(path)])  # noqa: E731
    return [Episode(path.name, (path,), read_views, hash_content=content, is_user_named=True)]


def select_frames(
    named_arrays: Mapping[str, LazyArray], config: DataConfig
) -> tuple[str, LazyArray]:
    """Returns the array that `data.camera` names, or `frames`, or the only one that can be."""
    names = [name for name, array in named_arrays.items() if len(array.shape) >= 3 or not name]
    if config.reader_version > 1 and (camera := cameras.find_requested_camera(names, config)):
        names = [camera]
    elif "frames" in named_arrays:
        names = ["frames"]
    if len(names) != 1:
        raise ValueError(
            f"the file does not say which array holds the frames; set data.camera to one of "
            f"its arrays: {', '.join(names or named_arrays) or 'none has numbers'}"
        )
    return names[0], named_arrays[names[0]]


def read_frames(path: epath.Path, array: LazyArray) -> Iterator[Image.Image]:
    """Yields the frames of one of the arrays in `path`."""
    with decoding.report_read_errors(path):
        yield from arrays.decode_frames(lambda: array, array.shape, array.dtype)


def _find_predrnn_episodes(
    path: epath.Path, named_arrays: Mapping[str, LazyArray]
) -> list[Episode]:
    """`clips[0, i]` is the first row and the length of sequence i's input; `[1, i]`, its target."""
    array, clips = named_arrays[_PREDRNN_FRAMES], named_arrays[_PREDRNN_CLIPS].read_all()
    if clips.ndim != 3 or clips.shape[::2] != (2, 2) or clips.dtype.kind not in "iu":
        raise ValueError(f"`clips` is {clips.dtype} {clips.shape}; expected integers (2, N, 2)")
    starts, stops = clips[0, :, 0], clips[1].sum(axis=1)
    if (clips[0].sum(axis=1) != clips[1, :, 0]).any():
        raise ValueError("in `clips`, each target has to start where its input ends")
    # Sequences that share frames are one episode, so that they are on one side of the split.
    groups: list[list[tuple[int, int]]] = []
    end = 0
    for start, stop in sorted(np.column_stack([starts, stops]).tolist()):
        if not groups or start >= end:
            groups.append([])
        groups[-1].append((start, stop))
        end = max(end, stop)
    is_test = naming.split_words(path.stem) & (naming.TEST_NAMES | naming.VALIDATION_NAMES)
    split: DeclaredSplit = "test" if is_test else ""
    episodes = []
    for index, group in enumerate(groups):
        rows = range(group[0][0], max(stop for _, stop in group))
        ranges = [(start - rows.start, stop - rows.start) for start, stop in group]
        episode = _create_part(path, index, array, rows, array.shape[1:], ranges)
        episodes.append(dataclasses.replace(episode, split=split))
    return episodes


def _create_part(
    path: epath.Path,
    index: int,
    array: LazyArray,
    rows: range,
    frame_shape: Sequence[int],
    ranges: FrameRanges = (),
) -> Episode:
    read_rows = functools.partial(array.read_rows, rows, tuple(frame_shape))
    source = f"{path}, episode {index}"

    def decode() -> Iterator[Image.Image]:
        with decoding.report_read_errors(source):
            yield from arrays.decode_frames(read_rows, (len(rows), *frame_shape), array.dtype)

    return Episode(
        f"{path.name}/episode_{index:06}",
        (path,),
        lambda: [View(decode(), ranges=ranges or [(0, len(rows))], source=source)],
        hash_content=lambda: Content([hash_buffers(read_rows())]),
    )
