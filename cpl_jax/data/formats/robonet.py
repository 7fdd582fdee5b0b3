"""RoboNet: an HDF5 file for each trajectory, whose name starts with its lab; or its TFDS form."""

import functools
import io
import os
from collections.abc import Iterator

import h5py
import numpy as np
from etils import epath
from jaxtyping import Float
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import decoding, files, limits, tfds, video
from cpl_jax.data.actions import tables
from cpl_jax.data.episode import (
    Content,
    Episode,
    Format,
    ScanResult,
    SkippedFile,
    UnreadableFileError,
    View,
)
from cpl_jax.data.hashing import hash_buffers, hash_file
from cpl_jax.errors import UserError, some

_USAGE_HINT = """Download RoboNet from https://github.com/SudeepDasari/RoboNet/wiki/Getting-Started,
unpack it, and pass --config.data.path=DATA, the directory with the .hdf5 files in or under it.
To try the program without data: cpl-jax train --config=demo"""
SUFFIXES = frozenset({".hdf5", ".h5"})
# TFDS drops the attribute that gives the channel order. This lab's files say BGR.
_BGR_LABS = frozenset({"google"})


def is_trajectory(file: h5py.File) -> bool:
    """Returns whether an HDF5 file has RoboNet's layout."""
    return {"env", "policy"} <= set(file)


def create_trajectory(path: epath.Path, name: str, config: DataConfig) -> Episode:
    """Returns the episode in an HDF5 file."""
    return Episode(
        name,
        (path,),
        functools.partial(_read_views, path, config),
        has_actions=True,
        hash_content=lambda: Content([hash_file(path)]),
    )


def reverse_channels(image: Image.Image) -> Image.Image:
    """Converts between BGR and RGB."""
    return Image.merge("RGB", image.split()[::-1])


def _read_views(path: epath.Path, config: DataConfig) -> Iterator[View]:
    with decoding.report_read_errors(path):
        limits.check_byte_count(path.stat().length)
        file = h5py.File(io.BytesIO(path.read_bytes()))
        if not is_trajectory(file):
            raise ValueError("the file lacks `env` or `policy`, so it is no RoboNet trajectory")
        table, env = tables.validate_actions(np.asarray(file["policy/actions"])), file["env"]
        if config.reader_version > 1:
            table = _append_gripper_action(file, table)
        for index in range(env.attrs["n_cams"]):
            frames = _read_frames(env, index, path, config)
            yield View(frames, table, camera=f"cam{index}", source=str(path))


def _append_gripper_action(
    file: h5py.File, table: Float[np.ndarray, "steps action"]
) -> Float[np.ndarray, "steps appended"]:
    """Appends the action that RoboNet's loader derives for the `autograsp` primitive.

    It is the gripper's upper bound where its next state is above the midpoint, else the lower.
    """
    metadata = file["metadata"].attrs if "metadata" in file else {}
    if os.fsdecode(metadata.get("primitives", "")) != "autograsp":
        return table
    states = file["env/state"][()]
    if states.shape[1] != table.shape[1] + 1:
        return table
    low, high = (
        metadata[key][-1] if key in metadata else file["env"][key][0, -1]
        for key in ("low_bound", "high_bound")
    )
    next_states = states[np.minimum(np.arange(len(table)) + 1, len(states) - 1), -1]
    gripper = np.where(next_states > (low + high) / 2, high, low)
    return tables.validate_actions(np.column_stack([table, gripper]))


def _read_frames(
    env: h5py.Group, index: int, path: epath.Path, config: DataConfig
) -> Iterator[Image.Image]:
    with decoding.report_read_errors(source := str(path)):
        # Some files give the channel order for their first camera only.
        camera, first = env[f"cam{index}_video"], env["cam0_video"]
        encoding = os.fsdecode(env.attrs["cam_encoding"])
        if encoding == "mp4":
            images = video.decode_frames(io.BytesIO(camera["frames"][:].tobytes()), source, config)
            is_bgr = os.fsdecode(first["frames"].attrs["image_format"]) == "BGR"
        elif encoding == "jpg":
            encoded = (camera[f"frame{t}"][:].tobytes() for t in range(len(camera)))
            images = (decoding.decode_image(io.BytesIO(frame)) for frame in encoded)
            # OpenCV wrote these, and it takes every array for BGR: that is one reversal already.
            is_bgr = os.fsdecode(first["frame0"].attrs["image_format"]) == "RGB"
        else:
            raise UnreadableFileError(
                f"{source}: cam_encoding is {encoding!r}; expected 'mp4' or 'jpg'"
            )
        for image in images:
            image.info.clear()  # The frames are control steps, whatever the container's rate.
            yield reverse_channels(image) if is_bgr else image


def is_prepared(dataset: tfds.Dataset) -> bool:
    """Returns whether a TFDS data set has the features of `robonet`."""
    return {"video", "actions", "filename"} <= dataset.features.keys()


def find_tfds_episodes(dataset: tfds.Dataset, _: DataConfig) -> ScanResult:
    """Returns the trajectories, named like their HDF5 files. That takes a pass over the records."""

    def read_views(record: tfds.Record, name: str) -> list[View]:
        with decoding.report_read_errors(source := f"{record.path}: {name}"):
            example = record.read_example()
            table = tables.validate_actions(example.get_numbers("actions"))
        images = example.decode_images("video", source)
        frames = map(reverse_channels, images) if _get_lab(name) in _BGR_LABS else images
        return [View(frames, table, camera="cam0", source=source)]

    def create_episode(record: tfds.Record) -> Episode:
        with decoding.report_read_errors(record.path):
            name = record.read_example().get_values("filename")[0].decode()
        return Episode(
            name,
            (record.path,),
            functools.partial(read_views, record, name),
            has_actions=True,
            hash_content=lambda: Content([hash_buffers([record.read_bytes()])]),
        )

    episodes = [create_episode(record) for record in dataset.list_records("train")]
    return ScanResult({"": episodes}, dataset.find_unlisted_files())


def _get_lab(name: str) -> str:
    return epath.Path(name).stem.lower().split("_")[0]


def _find(config: DataConfig) -> ScanResult:
    root = files.get_data_root(config, _USAGE_HINT)
    paths = {path.relative_to(root).as_posix(): path for path in files.walk_files(root)}
    episodes = [
        create_trajectory(path, name, config)
        for name, path in paths.items()
        if path.suffix.lower() in SUFFIXES
    ]
    others = {name: path for name, path in paths.items() if path.suffix.lower() not in SUFFIXES}
    skipped_files = []
    if not episodes and (datasets := [p.parent for p in paths.values() if p.name == tfds.INFO]):
        if len(datasets) > 1 or not is_prepared(dataset := tfds.Dataset(datasets[0])):
            raise UserError(
                f"data.path={root} must hold one TFDS data set, `robonet`; "
                f"it holds {some(list(map(str, datasets)))}"
            )
        result = find_tfds_episodes(dataset, config)
        episodes, skipped_files = result.tasks[""], list(result.skipped_files)
        others = {name: path for name, path in others.items() if path.parent != datasets[0]}
    skipped_files += [SkippedFile(name, "not a RoboNet trajectory") for name in others]
    tasks: dict[str, list[Episode]] = {}
    for episode in episodes:
        tasks.setdefault(_get_lab(episode.name), []).append(episode)
    return ScanResult(tasks, skipped_files)


FORMAT = Format(_find, _USAGE_HINT, has_actions=True)
