"""Finding episodes that are copies of one another, also in another encoding."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from cpl_jax import processes
from cpl_jax.data.cache.decoded import DecodedEpisode, DecodedTask, DecodedView
from cpl_jax.data.cache.shards import Shard
from cpl_jax.data.episode import Episode
from cpl_jax.data.splits import group_by_keys

_SAMPLED_FRAMES, _THUMBNAIL_SIDE, _BLOCK_ROWS = 8, 8, 1024
# Between thumbnails of two encodings: the RMS difference in grey levels, and the difference of
# the motion, which is what remains without the mean frame, relative to the motion itself.
_MAX_DIFFERENCE, _MAX_MOTION_DIFFERENCE = 6.0, 0.3
_MIN_CORRELATION = 0.8
_COMPRESSION_NOISE = 0.6  # In grey levels. FFmpeg's default JPEG quality adds about 0.45.


type _Source = tuple[DecodedView, Shard]


def unify_pixel_hashes(tasks: Sequence[tuple[Sequence[Episode], DecodedTask]]) -> list[DecodedTask]:
    """Returns the decoded tasks with one `pixel_hash` for all encodings of a recording."""
    # By frame count and then by encoding. Views of one encoding are equal only if their pixels are.
    buckets: dict[int, dict[object, dict[str, _Source]]] = collections.defaultdict(dict)
    for episodes, (results, shard) in tasks:
        for episode, result in zip(episodes, results, strict=True):
            for view in result.views:
                if episode.files and not view.is_static:
                    # A published data set has one encoding, whatever its frame sizes.
                    size = view.source_size if episode.is_user_named else ()
                    encoding = (episode.files[0].suffix.lower(), *size)
                    buckets[view.row_count].setdefault(encoding, {})[view.pixel_hash] = view, shard
    mixed = [[list(v.values()) for v in b.values()] for b in buckets.values() if len(b) > 1]
    pairs = list(itertools.chain(*processes.share(lambda groups: [*_find_pairs(groups)], mixed)))
    unified = {
        pixel_hash: pairs[group[0]][0]
        for group in group_by_keys(pairs)
        for index in group
        for pixel_hash in pairs[index]
    }

    def unify(result: DecodedEpisode) -> DecodedEpisode:
        views = [
            v._replace(pixel_hash=unified.get(v.pixel_hash, v.pixel_hash)) for v in result.views
        ]
        return result._replace(views=views)

    return [DecodedTask(list(map(unify, results)), shard) for _, (results, shard) in tasks]


def find_duplicates(
    episodes: Sequence[Episode], results: Sequence[DecodedEpisode], is_test: Sequence[bool]
) -> dict[int, int]:
    """Returns the index of the original, for each episode that adds no recording and no actions.

    The original is the one with the most cameras, with actions, in the test set, and with the
    fewest files and the shortest name, in that order.
    """

    def get_priority(index: int) -> tuple[int, bool, bool, int, int, str]:
        result, name, paths = results[index], episodes[index].name, episodes[index].files
        return (
            -len(result.views),
            not result.action_hash,
            not is_test[index],
            len(paths),
            len(name),
            name,
        )

    originals: dict[tuple[str, str], set[int]] = collections.defaultdict(set)
    duplicates = {}
    for index in sorted((i for i, result in enumerate(results) if result.views), key=get_priority):
        recordings, actions = results[index].recordings, results[index].action_hash
        candidates = sorted((originals[recording, actions] for recording in recordings), key=len)
        if matches := candidates[0].intersection(*candidates[1:]):
            duplicates[index] = min(matches)
        else:
            for key in itertools.product(recordings, {actions, ""}):
                originals[key].add(index)
    return duplicates


def _find_pairs(groups: Sequence[Sequence[_Source]]) -> Iterator[tuple[str, str]]:
    """Yields the pixel hashes of views in different groups that show the same frames."""
    sources = [source for group in groups for source in group]
    views = [view for view, _ in sources]
    thumbnails = np.stack([_shrink_frames(_read_sample(*source)) for source in sources])

    @functools.lru_cache(_BLOCK_ROWS)
    def get_direction(index: int) -> Float[np.ndarray, " values"]:
        """Returns the motion above the noise, at full resolution and of unit length."""
        frames = _read_sample(*sources[index]).mean(axis=-1)
        offsets = (frames - frames.mean(axis=0)).ravel()
        offsets[np.abs(offsets) < np.abs(offsets).max() / 8] = 0
        return offsets / max(float(np.linalg.norm(offsets)), 1e-9)

    def is_same_motion(first: int, second: int) -> bool:
        """A small object hardly shows in a thumbnail, so its path is compared pixel by pixel."""
        return bool(get_direction(first) @ get_direction(second) > _MIN_CORRELATION)

    motion = (thumbnails - thumbnails.mean(axis=1, keepdims=True)).reshape(len(views), -1)
    energy, start = np.square(motion).sum(axis=1), 0
    for stop in itertools.accumulate(map(len, groups[:-1])):
        for block in itertools.batched(range(start, stop), _BLOCK_ROWS, strict=False):
            rows = list(block)
            distances = energy[rows, None] + energy[stop:] - 2 * motion[rows] @ motion[stop:].T
            limits = _MAX_MOTION_DIFFERENCE**2 * np.minimum(energy[rows, None], energy[stop:])
            limits += _COMPRESSION_NOISE**2 * motion.shape[1]
            for first, second in np.argwhere(distances < limits) + np.array([rows[0], stop]):
                difference = np.square(thumbnails[first] - thumbnails[second]).mean()
                if difference < _MAX_DIFFERENCE**2 and is_same_motion(first, second):
                    yield views[first].pixel_hash, views[second].pixel_hash
        start = stop


def _read_sample(
    view: DecodedView, shard: Shard
) -> Float[np.ndarray, "frames height width channels"]:
    rows = view.first_row + np.linspace(0, view.row_count - 1, _SAMPLED_FRAMES).astype(int)
    return np.concatenate([shard.read_rows(row, 1)[0] for row in rows.tolist()]).astype(np.float32)


def _shrink_frames(
    frames: Float[np.ndarray, "frames height width channels"],
) -> Float[np.ndarray, "frames values"]:
    """Returns the mean of each cell of a grid."""
    for axis in (1, 2):
        cells = np.array_split(frames, _THUMBNAIL_SIDE, axis)
        frames = np.stack([cell.mean(axis) for cell in cells], axis)
    return frames.reshape(len(frames), -1)
