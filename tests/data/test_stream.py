import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.data import video
from cpl_jax.data.cache import shards
from cpl_jax.data.clips import get_evenly_spaced_indices
from cpl_jax.errors import UserError
from support import (
    get_names,
    noise_frames,
    numbered_frames,
    open_stream,
    tiny,
    write_video,
    write_video_tasks,
)


@pytest.fixture
def data(tmp_path):
    write_video_tasks(tmp_path / "data")
    return tmp_path / "data"


def videos(data, known=None, learned=0, **overrides):
    config = tiny("videos", **{"data__path": data} | overrides)
    return open_stream(config, data.parent / "cache", known, learned)


def test_test_windows_start_every_five_frames_and_may_span_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_CHUNK_BYTES", 4 * 16 * 16 * 3)
    for name in ("train", "test"):
        write_video(tmp_path / f"data/a/{name}.avi", numbered_frames(21, len(name)))
    stream = videos(tmp_path / "data", data__test_pattern="a/test")
    for clips, starts in ((stream.train(0), range(16)), (stream.scored(0), (0, 5, 10, 15))):
        assert [c.frames[:, 0, 0, 0].tolist() for c in clips] == [
            list(range(s, s + 6)) for s in starts
        ]


@given(st.integers(1, 500), st.integers(1, 500))
def test_evenly_spaced_indices_take_one_from_each_equal_part(total, count):
    chosen, count = get_evenly_spaced_indices(total, count), min(count, total)
    assert len(set(chosen)) == count
    assert np.abs((chosen + 0.5) - (np.arange(count) + 0.5) * total / count).max() <= 0.5 + 1e-9


def test_memory_does_not_grow_with_a_videos_length(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_CHUNK_BYTES", 1 << 19)

    def peak(frames, attempt):
        data = tmp_path / f"{frames}-{attempt}/data"
        write_video(data / "a/x.avi", np.zeros((frames, 16, 16, 3), np.uint8))
        tracemalloc.start()
        try:
            clips = videos(data, data__height=64, data__width=64).train(0)
            assert sum(1 for _ in clips) == frames - 5
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python's own tables grow now and then, by megabytes, so each size is measured twice.
    short, long = (min(peak(frames, attempt) for attempt in (0, 1)) for frames in (200, 2000))
    assert long < 1.2 * short


def test_a_task_of_one_episode_trains_and_says_why_it_has_no_scores(data):
    write_video(data / "c/only.avi", noise_frames(12, seed=9))
    stream = videos(data)
    assert len(stream.train(2)) == 7
    assert stream.scored(2) is None
    assert "too few episodes" in stream.unscored["c"]


def test_a_corrupt_video_stops_the_run_or_is_left_out_and_listed(data, caplog):
    (data / "b/broken.mp4").write_bytes(b"junk" * 100)
    with pytest.raises(UserError, match=r"b/broken\.mp4: cannot be read.*\n.*skip_bad"):
        videos(data)
    stream = videos(data, data__skip_bad=True)
    assert [len(stream.train(1)), len(stream.scored(1))] == [14, 2]
    assert "broken.mp4" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data__tasks": "a,c"}, "unknown task 'c'; choose from: a, b"),
        ({"data__tasks": "a,A"}, "names a more than once"),
        ({"data__horizon": 9}, "task 'a' has no clip to train on: a clip takes 13 frames"),
        ({"data__test_pattern": "^b/"}, "task 'b' has no clip to train on: all its episodes match"),
        ({"data__test_pattern": "typo"}, "matches no episode; their paths are like 'a/0.avi'"),
        ({"data__format": "kth"}, "has no actions"),
        ({"data__path": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_bad_input_is_refused(data, overrides, message):
    with pytest.raises(UserError, match=message):
        videos(data, **overrides)


def test_a_kept_cache_is_reused_until_a_file_changes(data, monkeypatch):
    kept = data.parent / "kept"
    videos(data, data__cache_dir=kept).release(trained_count=2)
    read, read_frames = [], video.read_frames
    monkeypatch.setattr(
        video, "read_frames", lambda p, c: read.append(p.parent.name) or read_frames(p, c)
    )
    videos(data, data__cache_dir=kept, seed=5)
    assert read == []
    os.utime(data / "b/0.avi", (0, 0))
    videos(data, data__cache_dir=kept)
    assert set(read) == {"b"}


def test_a_killed_decode_keeps_its_whole_pieces_and_no_other(data):
    first = videos(data)
    expected = [clip.frames for clip in first.train(0)]
    (folder,) = (data.parent / "cache/decoded").glob("a-*/*")
    half, *whole = folder.glob("*.rows")
    shutil.rmtree(data.parent / "cache/train")
    (folder / f"{half.name.partition('-')[0]}.json").unlink()
    half.write_bytes(b"half")
    times = [path.stat().st_mtime_ns for path in whole]
    np.testing.assert_array_equal([c.frames for c in videos(data).train(0)], expected)
    assert [path.stat().st_mtime_ns for path in whole] == times != []


def test_a_resumed_run_needs_no_files_while_its_cache_is_whole(data):
    known = videos(data).manifest
    shutil.rmtree(data)
    assert len(videos(data, known).train(1)) == 14


def test_without_its_cache_a_run_needs_only_a_finished_tasks_test_episodes(data):
    first = videos(data)
    (held_out,), expected = get_names(first, "test"), first.scored(0)[1].frames
    shutil.rmtree(data.parent / "cache")
    for name in set((data / "a").iterdir()) - {data / held_out}:
        name.unlink()
    with pytest.raises(UserError, match=r"2 of the 3 episodes that task 'a' needs are gone"):
        videos(data, first.manifest)
    # Not even other keys of the split can turn a training episode into a test one.
    stream = videos(data, first.manifest, learned=2, data__test_fraction=0.9)
    np.testing.assert_array_equal(stream.scored(0)[1].frames, expected)
    assert len(stream.scored(1)) == 2
    (data / held_out).unlink()
    shutil.rmtree(data.parent / "cache")
    stream = videos(data, first.manifest, learned=2)
    assert stream.scored(0) is None
    assert "not at hand" in stream.unscored["a"]


def test_a_new_folder_becomes_a_task_only_once_the_run_is_finished(data):
    known = videos(data).manifest
    write_video(data / "A1/0.avi", noise_frames(12, seed=99))
    stream = videos(data, known, learned=1)
    assert stream.manifest.tasks == ["a", "b"]
    assert stream.add_tasks(trained_count=2, is_finished=True) == 1
    assert stream.manifest.tasks == ["a", "b", "A1"]


def test_two_runs_may_fill_one_cache_at_once(data):
    with ThreadPoolExecutor(4) as pool:
        streams = list(
            pool.map(lambda _: videos(data, data__cache_dir=data.parent / "k"), range(4))
        )
    expected = [clip.frames for clip in videos(data).train(1)]
    for stream in streams:
        np.testing.assert_array_equal([clip.frames for clip in stream.train(1)], expected)
    assert not list((data.parent / "k").rglob("*.partial"))


def test_a_file_that_is_rewritten_at_once_and_at_its_size_is_decoded_again(tmp_path):
    (tmp_path / "data/a").mkdir(parents=True)
    for value in (1, 2):
        np.save(path := tmp_path / "data/a/x.npy", np.full((6, 16, 16, 3), value, np.uint8))
        os.utime(path, ns=(0, 1000 * value))
        assert videos(tmp_path / "data").train(0)[0].frames.max() == value


@pytest.mark.parametrize("name", ["a/new.avi", "a/0.avi"])
def test_a_run_refuses_new_or_changed_files_but_not_a_copy(data, name):
    known = videos(data).manifest
    copy = shutil.copytree(data, data.with_name("copy"), copy_function=shutil.copy)
    assert videos(copy, known).manifest == known
    write_video(copy / name, noise_frames(20))
    with pytest.raises(UserError, match=f"did not start with: {name}"):
        videos(copy, known, learned=2)


@pytest.mark.parametrize("damaged", range(3))
def test_a_file_that_is_damaged_near_its_end_is_never_the_one_held_out(data, damaged):
    path = data / f"a/{damaged}.avi"
    write_video(path, noise_frames(60))
    path.write_bytes(path.read_bytes()[:40_000])
    stream = videos(data, data__skip_bad=True)
    assert [len(stream.train(0)), len(stream.scored(0))] == [7, 2]


def write_tables(data):
    for path in data.glob("a/*.avi"):
        path.with_suffix(".csv").write_text("x,y" + "\n1,2" * 12)


def test_a_learned_task_of_which_only_videos_are_left_loses_its_scores(data, tmp_path):
    write_tables(data)
    known = videos(data).manifest
    assert known.task_manifests[0].actions.columns == ["x", "y"]
    shutil.rmtree(data.parent / "cache")
    for table in data.glob("a/*.csv"):
        table.unlink()
    assert "are gone from" in videos(data, known, learned=1).unscored["a"]


def test_a_fault_of_the_network_is_not_taken_for_a_bad_file(data, monkeypatch):
    monkeypatch.setattr("av.open", mock.Mock(side_effect=ConnectionResetError()))
    with pytest.raises(ConnectionResetError):
        videos(data, data__skip_bad=True)
