"""The recordings among one directory's files: videos, arrays, HDF5 files and frames."""

from collections.abc import Sequence

from etils import epath

from cpl_jax import output_files, storage
from cpl_jax.config import DataConfig
from cpl_jax.data import arrays, video
from cpl_jax.data.episode import Content, Episode, UnreadableFileError, View
from cpl_jax.data.formats import array_files, frame_directories, hdf5, robonet
from cpl_jax.data.hashing import hash_file

_OUTPUT_SUFFIXES = (".gif", ".mp4", ".npy", ".png")


def is_own_output(path: epath.Path) -> bool:
    """Returns whether a local file is a prediction or a contact sheet, which is no data.

    In a bucket, the check would cost a request for each file at each launch.
    """
    suffix = path.suffix.lower()
    if suffix not in _OUTPUT_SUFFIXES or storage.in_bucket(path):
        return False
    is_frame = suffix == ".png" and bool(frame_directories.find_frames([path]))
    try:
        return not is_frame and output_files.is_own_output(path)
    except OSError:  # Decoding reports it.
        return False


def find_recordings(paths: Sequence[epath.Path], config: DataConfig) -> list[Episode]:
    """Returns the episodes in `paths`. Images are frames only if there is no other recording."""
    episodes = [episode for path in paths for episode in find_file_episodes(path, config)]
    if not episodes and len(frames := frame_directories.find_frames(paths)) > 1:
        return [frame_directories.create_episode(frames, config)]
    return episodes


def find_file_episodes(path: epath.Path, config: DataConfig) -> list[Episode]:
    """Returns the episodes in one file, or none if its suffix is not a recording's."""
    suffix = path.suffix.lower()
    try:
        if suffix in robonet.SUFFIXES:
            return hdf5.find_episodes(path, config)
        if suffix in arrays.SUFFIXES:
            return array_files.find_episodes(path, config)
    except UnreadableFileError as error:
        return [create_video(path, config).with_error(str(error))]
    return [create_video(path, config)] if suffix in video.SUFFIXES else []


def create_video(path: epath.Path, config: DataConfig) -> Episode:
    """Returns the episode of a video file."""
    return Episode(
        path.name,
        (path,),
        lambda: [View(video.read_frames(path, config), source=str(path))],
        hash_content=lambda: Content([hash_file(path)]),
        is_user_named=True,
    )
