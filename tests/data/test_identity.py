"""A run knows its episodes by their content."""

import os
import shutil
from unittest import mock

import numpy as np
import pytest
import xxhash
from etils import epath

from cpl_jax.data.content_index import ContentIndex
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.errors import UserError
from support import get_names, noise_frames, open_stream, tiny, write_robots, write_video


@pytest.fixture
def root(tmp_path):
    write_robots(tmp_path / "data", {"arm": 2, "cart": 2}, episodes=5)
    return tmp_path / "data"


@pytest.fixture
def first(root):
    return open_stream(tiny("videos", data__path=root), root.with_name("first"))


def reopen(root, first, content_index=None, **overrides):
    config = tiny("videos", **{"data__path": root} | overrides)
    return VideoStream(config, epath.Path(root.with_name("second")), first.manifest, content_index)


def rescore(root, first, **overrides):
    stream = reopen(root, first, **overrides)
    stream.prepare(2, changed_keys={key.replace("__", ".") for key in overrides})
    return stream


def assert_same_test_clips(stream, first):
    for task in range(2):
        actual, expected = ([clip.frames for clip in s.scored(task)] for s in (stream, first))
        np.testing.assert_array_equal(actual, expected)
    assert not stream.altered


def test_moved_training_files_are_not_scored(root, first):
    (root / "arm/done").mkdir()
    for name in get_names(first, "train"):
        (root / name).move_into(root / "arm/done")
    assert_same_test_clips(rescore(root, first), first)


def test_the_test_episode_is_found_by_content_and_the_change_is_reported(root, first, caplog):
    test, train = (root / get_names(first, split)[0] for split in ("test", "train"))
    contents = [path.read_bytes() for path in (test, train)]
    assert len(contents[0]) == len(contents[1])
    train.write_bytes(contents[0])
    test.write_bytes(contents[1])
    assert_same_test_clips(rescore(root, first), first)
    assert (
        f"arm/{test.name} has changed: it has the content that arm/{train.name} had" in caplog.text
    )


def test_new_content_of_the_same_size_and_time_is_refused(root, first):
    stat = (path := root / "arm/0.npz").stat()
    with np.load(path) as arrays:
        np.savez(path, frames=255 - arrays["frames"], actions=arrays["actions"])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    with pytest.raises(UserError, match=r"did not start with: arm/0\.npz \(changed\)"):
        reopen(root, first, first.content_index).add_tasks(2, is_finished=True)


def test_no_pattern_selects_a_training_episode(root, first):
    assert_same_test_clips(rescore(root, first, data__test_pattern="npz"), first)
    name = get_names(first, "train")[0]
    assert list(rescore(root, first, data__test_pattern=name).unscored) == ["arm", "cart"]


def test_an_episode_that_the_run_has_not_seen_is_scored(root, first):
    np.savez(root / "arm/new.npz", frames=noise_frames(6), actions=np.ones((5, 2)))
    stream = rescore(root, first)
    assert (len(stream.scored(0)), stream.altered) == (len(first.scored(0)) + 1, {"arm"})


def test_a_renamed_task_is_recognized(root, first, caplog):
    (root / "arm").rename(root / "left arm")
    assert reopen(root, first).add_tasks(2, is_finished=True) == 0
    assert "left arm holds the same data as task 'arm'" in caplog.text
    assert_same_test_clips(rescore(root, first), first)
    with pytest.raises(UserError, match="left arm holds the same data"):
        reopen(root, first, data__tasks="arm,cart,left arm").add_tasks(2, is_finished=True)


def test_a_renamed_task_with_more_episodes_adds_only_those(root, first):
    (root / "arm").rename(root / "arm2")
    np.savez(root / "arm2/new.npz", frames=noise_frames(6), actions=np.ones((5, 2)))
    (stream := reopen(root, first)).add_tasks(2, is_finished=True)
    stream.prepare(2)
    assert get_names(stream, "train", task=2) == ["arm2/new.npz"]
    assert_same_test_clips(stream, first)


def test_a_copy_of_a_task_is_no_task_of_a_new_run(root, caplog):
    shutil.copytree(root / "arm", root / "backup")
    stream = open_stream(tiny("videos", data__path=root), root.with_name("cache"))
    assert stream.manifest.tasks == ["arm", "cart"]
    assert "backup holds only duplicates" in caplog.text


@pytest.mark.parametrize("is_old_data_deleted", [False, True])
def test_a_new_directory_without_a_readable_file_is_refused(root, first, is_old_data_deleted):
    if is_old_data_deleted:
        shutil.rmtree(root)
    (root / "crane").mkdir(parents=True)
    (root / "crane/log.mcap").write_bytes(b"\x89MCAP")
    with pytest.raises(UserError, match=r"data/crane: this new directory .*crane/log\.mcap"):
        reopen(root, first).add_tasks(2, is_finished=True)


def test_only_the_runs_own_data_path_may_be_missing(root, first, caplog):
    with pytest.raises(UserError, match="typo does not exist"):
        reopen(root.with_name("typo"), first).check_data_path(str(root), is_finished=True)
    shutil.rmtree(root)
    reopen(root, first).check_data_path(str(root), is_finished=True)
    assert f"no data was read, and no task is added: data.path={root} does not" in caplog.text


def test_unchanged_files_are_not_read_again_and_a_copy_is_read_once(root, monkeypatch):
    run = epath.Path(root.with_name("run"))
    first = VideoStream(tiny("videos", data__path=root), run / "cache", None, ContentIndex(run))
    first.add_tasks()
    first.prepare(0)
    first.content_index.save()
    copy = shutil.copytree(root, root.with_name("copy"))
    monkeypatch.setattr("cpl_jax.data.cache.decoded._decode_episode", None)
    for path, expected_count in ((root, 0), (copy, 10), (copy, 0)):
        with mock.patch("xxhash.xxh3_64", wraps=xxhash.xxh3_64) as hasher:
            (stream := reopen(path, first, ContentIndex(run))).add_tasks(2, is_finished=True)
        stream.content_index.save()
        assert hasher.call_count == expected_count


def test_another_camera_of_a_training_take_is_not_scored_later(tmp_path):
    root = tmp_path / "data"
    for take in range(5):
        write_video(root / f"arm/zed/take{take}.avi", noise_frames(6, take))
    first = open_stream(tiny("videos", data__path=root), tmp_path / "first")
    for take in range(5):
        write_video(root / f"arm/realsense/take{take}.avi", noise_frames(6, 10 + take))
    (stream := reopen(root, first)).prepare(1, changed_keys=())
    (name,) = get_names(first, "test")
    assert sorted(stream.decoded_episodes) == [name.replace("zed", "realsense"), name]
