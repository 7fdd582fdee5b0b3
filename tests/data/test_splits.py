import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from cpl_jax.data.splits import SplitInput, assign_splits, group_by_keys
from support import numbered_frames, open_stream, tiny, write_robonet, write_video

KEYS = st.lists(st.lists(st.integers(0, 12), max_size=2), min_size=1, max_size=15)


@given(st.lists(st.booleans(), min_size=1, max_size=15))
def test_a_split_has_clips_on_both_sides_if_it_can(has_clip):
    splits = assign_splits([SplitInput(flag) for flag in has_clip], 0.2, has_validation=False)
    sides = {split for split, flag in zip(splits, has_clip, strict=True) if flag}
    assert sides == set(["train", "test"][: sum(has_clip)])


@given(KEYS)
def test_groups_are_the_connected_components(keys):
    _, labels = connected_components(np.array([[bool({*a} & {*b}) for a in keys] for b in keys]))
    assert group_by_keys(keys) == [np.flatnonzero(labels == n).tolist() for n in np.unique(labels)]


@given(KEYS, st.sampled_from([None, 0.2, 0.5]), st.booleans(), st.randoms())
def test_episodes_that_share_a_recording_are_on_one_side(keys, fraction, has_validation, random):
    episodes = [SplitInput(True, random.random() < 0.3, own) for own in keys]
    splits = assign_splits(episodes, fraction, has_validation)
    for key in range(13):
        assert len({split for split, own in zip(splits, keys, strict=True) if key in own}) <= 1


def test_a_fifth_is_held_out_and_validation_comes_from_the_rest():
    test, validation = (assign_splits([SplitInput(True)] * 50, 0.2, flag) for flag in (False, True))
    assert test == ["test"] * 10 + ["train"] * 40
    assert validation == ["test"] * 10 + ["validation"] * 4 + ["train"] * 36


@pytest.mark.parametrize(("frames", "cut"), [(100, 90), (14, 8), (11, 11)])
def test_the_only_episode_gives_its_end_for_validation(tmp_path, frames, cut):
    write_video(tmp_path / "data/a/only.avi", numbered_frames(frames))
    stream = open_stream(
        tiny("videos", data__path=tmp_path / "data", eval__split="validation"), tmp_path / "cache"
    )
    seen = [
        {int(v) for clip in clips or [] for v in clip.frames[:, 0, 0, 0]}
        for clips in (stream.train(0), stream.scored(0))
    ]
    assert seen[0] == set(range(cut))
    assert min(seen[1], default=frames) == cut


def test_the_cameras_of_a_trajectory_stay_together(tmp_path):
    for trajectory in range(5):
        cameras = [numbered_frames(8, mark=10 * trajectory + c + 1) for c in range(3)]
        write_robonet(tmp_path / f"data/lab_traj{trajectory}.hdf5", cameras, np.zeros((7, 2)))
    stream = open_stream(
        tiny("robonet", data__path=tmp_path / "data", data__tasks="lab"), tmp_path / "cache"
    )
    train, test = (
        {int(c.frames[0, 0, 0, 2]) for c in clips} for clips in (stream.train(0), stream.scored(0))
    )
    assert (len(train), len(test)) == (12, 3)
    assert not {mark // 10 for mark in train} & {mark // 10 for mark in test}
