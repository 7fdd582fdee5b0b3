"""Assigning episodes to the training, validation and test sets, a whole take at a time."""

import collections
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from cpl_jax.data.manifest import Split

VALIDATION_FRACTION = 0.1
_USUAL_CAMERA_COUNT = 3


class SplitInput(NamedTuple):
    """What decides one episode's split.

    Attributes:
        has_clip: whether it is long enough for a clip.
        is_test: whether `data.test_pattern` or its data set puts it in the test set.
        recording_keys: equal for episodes that certainly show the same take.
        name_keys: equal for episodes whose names say that they are cameras of one take.
        weak_keys: equal for episodes that may be. They are ignored if they would join many
            episodes into a task's only take.
        inherited_split: the split of the same take in an earlier task.
        is_duplicate: whether it only links others, and does not count.
    """

    has_clip: bool
    is_test: bool = False
    recording_keys: Sequence[Hashable] = ()
    name_keys: Sequence[Hashable] = ()
    weak_keys: Sequence[Hashable] = ()
    inherited_split: Split | None = None
    is_duplicate: bool = False


def assign_splits(
    episodes: Sequence[SplitInput], test_fraction: float | None, has_validation: bool
) -> list[Split]:
    """Returns each episode's split. The first takes are the ones that are held out.

    Args:
        episodes: a task's episodes, in pseudo-random order.
        test_fraction: the share to hold out, or None if `is_test` decides the test set.
        has_validation: whether a share of the training set is held out too.
    """
    splits: list[Split] = ["train"] * len(episodes)
    if test_fraction is None:
        for group in group_by_keys(episode.recording_keys for episode in episodes):
            if any(episodes[index].is_test for index in group):
                for index in group:
                    splits[index] = "test"
    rest = [index for index, split in enumerate(splits) if split == "train"]
    takes = []
    for group in (
        [rest[position] for position in group] for group in _find_takes([episodes[i] for i in rest])
    ):
        inherited = next(filter(None, (episodes[i].inherited_split for i in group)), None)
        for index in group:
            splits[index] = episodes[index].inherited_split or inherited or "train"
        if inherited is None:
            takes.append(group)
    fractions: dict[Split, float | None] = {
        "test": test_fraction,
        "validation": VALIDATION_FRACTION if has_validation else None,
    }
    for split, fraction in fractions.items():
        if fraction is not None:
            for take in _hold_out(takes, episodes, fraction):
                for index in take:
                    splits[index] = split
            takes = [take for take in takes if splits[take[0]] == "train"]
    return splits


def group_by_keys(keys: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Returns the connected components of indices that share a key, in order of first index."""
    parents: list[int] = []
    first_index: dict[Hashable, int] = {}

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for index, own_keys in enumerate(keys):
        parents.append(index)
        for key in own_keys:
            parents[find_root(index)] = find_root(first_index.setdefault(key, index))
    groups = collections.defaultdict(list)
    for index in range(len(parents)):
        groups[find_root(index)].append(index)
    return list(groups.values())


def _find_takes(episodes: Sequence[SplitInput]) -> list[list[int]]:
    takes = group_by_keys([*e.recording_keys, *e.name_keys, *e.weak_keys] for e in episodes)
    if len(takes) > 1 or sum(not e.is_duplicate for e in episodes) <= _USUAL_CAMERA_COUNT:
        return takes
    return group_by_keys([*e.recording_keys, *e.name_keys] for e in episodes)


def _hold_out(
    takes: Sequence[list[int]], episodes: Sequence[SplitInput], fraction: float
) -> list[list[int]]:
    """Returns the first takes that have a clip: at least one, and never the last such."""
    held_out: list[list[int]] = []
    sizes = [sum(not episodes[index].is_duplicate for index in take) for take in takes]
    count, rank = round(fraction * sum(sizes)), 0
    for take, size in zip(takes, sizes, strict=True):
        if any(episodes[index].has_clip for index in take):
            if held_out and rank >= count:
                return held_out
            held_out.append(take)
        rank += size
    return held_out[:-1]
