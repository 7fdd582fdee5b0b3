"""Tasks, takes and splits in the directory layouts that people have."""

import re
import shutil

import numpy as np
import pytest
from etils import epath
from PIL import Image

from cpl_jax.data.video_stream import VideoStream
from cpl_jax.errors import UserError
from support import get_names, noise_frames, numbered_frames, open_stream, tiny, write_video


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def write_videos(root, names):
    for seed, name in enumerate(names):
        write_video(root / f"{name}.avi", noise_frames(6, seed))


def open_root(root, **overrides):
    return open_stream(tiny("videos", data__path=root, **overrides), root.parent / "cache")


def write_table(path, header, table):
    np.savetxt(path, table, "%.9f", ",", header=header, comments="")


@pytest.mark.parametrize(
    ("train", "test", "task"),
    [
        ("arm/train", "arm/test", "arm"),
        ("arm/day1/Training", "arm/day1/val", "arm"),
        ("arm", "arm/validation", "arm"),
        ("arm/train_set", "arm/test_set", "arm"),
        ("train/arm", "test/arm", "arm"),
        ("train", "test", "data"),
        (".", "test", "data"),
    ],
)
def test_a_test_directory_is_the_test_set_at_any_depth(root, train, test, task):
    write_videos(root, [f"{directory}/take{n}" for directory in (train, test) for n in range(3)])
    stream = open_root(root)
    assert stream.manifest.tasks == [task]
    assert len(get_names(stream, "train")) == 3
    names = [name.removeprefix("data/") for name in get_names(stream, "test")]
    assert names == [f"{test}/take{n}.avi" for n in range(3)]


def test_a_validation_directory_beside_a_test_directory_is_listed(root, caplog):
    write_videos(root, ["arm/train/a", "arm/val/b", "arm/test/c"])
    assert sorted(open_root(root).decoded_episodes) == ["arm/test/c.avi", "arm/train/a.avi"]
    assert "a validation split beside a test split: arm/val" in caplog.text


def test_beside_other_tasks_a_directory_named_test_is_a_task(root):
    write_videos(root, [f"{task}/{n}" for task in ("arm", "test") for n in range(2)])
    assert open_root(root).manifest.tasks == ["arm", "test"]


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("actions", [False, True])
def test_the_cameras_of_a_take_are_one_episode_with_or_without_actions(root, has_table, actions):
    write_videos(root, [f"lab/{n}/{c}" for n in "abcdefgh" for c in ("left", "right", "wrist")])
    for take in root.glob("lab/*") if has_table else ():
        write_table(take / "actions.csv", "x", np.ones(6))
    stream = open_root(root, data__actions=actions)
    assert [len(get_names(stream, split)) for split in ("train", "test")] == [6, 2]
    assert [len(stream.train(0)), len(stream.scored(0))] == [18, 6]


def test_cameras_that_are_named_after_their_take_share_its_table(root):
    write_videos(root, [f"lab/take{n}_cam{c}" for n in range(2) for c in range(2)])
    for take in range(2):
        write_table(root / f"lab/take{take}.csv", "x", np.full(6, take))
    stream = open_root(root)
    assert sorted(stream.decoded_episodes) == ["lab/take0", "lab/take1"]
    assert sorted(len(part(0)) for part in (stream.train, stream.scored)) == [2, 2]


def test_a_pattern_that_matches_one_camera_holds_out_its_take(root):
    write_videos(root, [f"lab/take{n}/{c}" for n in range(3) for c in ("left", "right")])
    assert get_names(open_root(root, data__test_pattern="1/left"), "test") == ["lab/take1"]


@pytest.mark.parametrize("name", ["take{}/video", "{}/video", "run_{}/video", "job_{}/left"])
def test_a_directory_that_is_one_episode_is_no_task(root, name):
    write_videos(root, [name.format(n) for n in range(5)])
    for take in root.iterdir() if "job" in name else ():
        write_table(take / "actions.csv", "x", np.ones(6))
    stream = open_root(root)
    assert (stream.manifest.tasks, len(stream.decoded_episodes)) == (["data"], 5)


def test_directories_of_one_long_video_each_are_tasks(root):
    write_videos(root, ["garage/monday", "kitchen/tuesday"])
    assert open_root(root).manifest.tasks == ["garage", "kitchen"]


def test_a_users_own_run_json_hides_nothing(root):
    write_videos(root, ["arm/0", "arm/day2/1", "cart/0"])
    for directory in ("arm/day2", "cart"):
        (root / directory / "run.json").write_text('{"operator": "a", "config": {}}')
    assert len(open_root(root).decoded_episodes) == 3


def test_a_link_to_a_parent_directory_is_not_followed(root):
    write_videos(root, ["arm/0", "arm/1"])
    (root / "arm/loop").symlink_to(root)
    assert len(open_root(root).manifest.task_manifests[0].episodes) == 2


def test_a_copy_a_link_and_extracted_frames_are_listed_as_duplicates(root, caplog):
    rng = np.random.default_rng(0)
    for take in range(4):
        scene = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64))
        frames = np.stack([np.roll(scene, 3 * time, axis=1) for time in range(6)])
        write_video(root / f"arm/take{take}.mp4", frames, "mp4", "libx264", "yuv420p")
    shutil.copy(root / "arm/take0.mp4", root / "arm/take0 (1).mp4")
    (root / "arm/favorite.mp4").symlink_to("take1.mp4")
    (root / "arm/extracted").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(root / f"arm/extracted/{index}.jpg")
    assert sorted(open_root(root).decoded_episodes) == [f"arm/take{n}.mp4" for n in range(4)]
    for original, copy in enumerate(("take0 (1).mp4", "favorite.mp4", None, "extracted")):
        assert not copy or f"a duplicate of arm/take{original}.mp4: arm/{copy}" in caplog.text


def test_a_copy_of_a_test_episode_is_not_trained_on(root):
    write_videos(root, ["arm/train/a", "arm/train/b", "arm/test/long name"])
    shutil.copy(root / "arm/test/long name.avi", root / "arm/train/c.avi")
    stream = open_root(root)
    assert get_names(stream, "test") == ["arm/test/long name.avi"]
    assert get_names(stream, "duplicate") == ["arm/train/c.avi"]


def test_a_blank_camera_is_reported_and_skipped_and_joins_no_takes(root, caplog):
    write_videos(root, [f"lab/take{n}/top" for n in range(5)])
    for take in root.glob("lab/*"):
        write_video(take / "wrist.avi", np.zeros((6, 16, 16, 3), np.uint8))
    stream = open_root(root)
    assert [len(stream.train(0)), len(stream.scored(0))] == [4, 1]
    assert "the camera wrist is blank, and is skipped" in caplog.text


def test_columns_are_matched_by_name_and_other_columns_are_refused(root):
    write_videos(root, ["arm/a", "arm/b", "arm/c"])
    write_table(root / "arm/a.csv", "x,y", [[1, 2]] * 6)
    write_table(root / "arm/b.csv", "Y,X", [[2, 1]] * 6)
    write_table(root / "arm/c.csv", "frame_id,y,x", [[row, 2, 1] for row in range(6)])
    stream = open_root(root)
    for clip in [*stream.train(0), *stream.scored(0)]:
        assert clip.actions.tolist() == [[1, 2]] * 5
    write_table(root / "arm/c.csv", "gripper,z", [[2, 1]] * 6)
    with pytest.raises(UserError, match=r"arm/a\.avi, arm/b\.avi: x, y\n  arm/c\.avi: gripper, z"):
        open_root(root, data__skip_bad=True)


def test_small_variation_around_a_large_mean_is_standardized(root):
    write_videos(root, [f"rover/{n}" for n in range(9)])
    for index in range(9):
        positions = np.random.default_rng(index).normal(48.1371, 3e-5, 5)
        write_table(root / f"rover/{index}.csv", "lat", positions)
    clips = open_root(root).train(0)
    mean, std = clips.get_action_statistics()
    standardized = (np.stack([clip.actions for clip in clips]) - mean) / std
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.1)


def test_one_spare_action_row_is_dropped_and_listed(root, caplog):
    write_videos(root, ["arm/a"])
    write_table(root / "arm/a.csv", "x", [5, 1, 4, 2, 3, 3, 900])
    clips = open_root(root).train(0)
    assert clips[0].actions[:, 0].tolist() == [5, 1, 4, 2, 3]
    assert clips.actions.high == [5]
    assert "6 frames but 7 actions; the last row is dropped" in caplog.text


def test_episodes_at_another_frame_rate_are_refused_with_both_rates(root):
    for seed, rate in enumerate((30, 10, 29, 240, 30)):
        write_video(root / f"arm/{seed}.avi", noise_frames(6, seed), rate=rate)
    with pytest.raises(
        UserError, match=r"arm/1\.avi: has 10 frames a second, and task 'arm' has 30"
    ):
        open_root(root)
    assert get_names(open_root(root, data__skip_bad=True), "skipped") == ["arm/1.avi", "arm/3.avi"]


@pytest.mark.parametrize("is_video", [False, True])
def test_no_clip_spans_a_gap(root, is_video, caplog):
    numbers = [*range(7), *range(506, 512), *range(513, 518)]
    if is_video:
        write_video(root / "arm/a.mov", numbered_frames(18), "mov", timestamps=numbers)
    else:
        (root / "arm/a").mkdir(parents=True)
        for number, frame in zip(numbers, numbered_frames(18), strict=True):
            Image.fromarray(frame).save(root / f"arm/a/cam1_{5 * number}.png")
    assert [clip.frames[0, 0, 0, 0] for clip in open_root(root).train(0)] == [0, 1, 7]
    assert "2 gap(s), which no clip spans" in caplog.text


def get_split_takes(stream, pattern):
    names = [get_names(stream, split) for split in ("train", "test")]
    return [{re.search(pattern, name)[0] for name in group} for group in names]


def test_cameras_stay_together_when_every_day_numbers_its_takes_anew(root):
    takes = [f"day{day}/take{take}" for day in range(5) for take in range(3)]
    write_videos(root, [f"arm/{take}_{camera}" for take in takes for camera in ("zed", "d435")])
    train, test = get_split_takes(open_root(root), r"day\d/take\d")
    assert test
    assert not train & test


def test_the_cameras_of_a_numbered_take_stay_together_with_a_table_each(root):
    write_videos(root, [f"arm/take{n}/{camera}" for n in range(5) for camera in ("left", "right")])
    for index, path in enumerate(root.rglob("*.avi")):
        write_table(path.with_suffix(".csv"), "x", np.full(6, index))
    train, test = get_split_takes(open_root(root), r"take\d")
    assert (len(train), len(test)) == (4, 1)


def test_recordings_with_equal_actions_stay_together(root):
    write_videos(root, [f"arm/{first}{second}" for first in "abcdefgh" for second in "xy"])
    for path in root.glob("arm/*.avi"):
        write_table(path.with_suffix(".csv"), "x", np.full(6, ord(path.name[0])))
    train, test = get_split_takes(open_root(root), "/.")
    assert (len(train), len(test)) == (6, 2)


@pytest.mark.parametrize(
    "names",
    [
        [f"day{day}/take1" for day in range(5)],
        [f"push_{side}" for side in ("left", "right", "top")],
    ],
)
def test_takes_that_only_look_like_cameras_keep_a_test_set(root, names):
    write_videos(root, [f"arm/{name}" for name in names])
    for index, path in enumerate(root.glob("arm/*.avi")):
        write_table(path.with_suffix(".csv"), "x", np.full(6, index))
    assert len(get_names(open_root(root), "test")) == 1


@pytest.mark.parametrize(
    "tasks",
    [
        ["garage", "test_bench", "training_cell"],
        ["arm_test", "arm_train", "cart_test", "cart_train"],
        ["cart_files", "demo1", "demo2"],
    ],
)
def test_names_that_only_resemble_splits_takes_or_reports_are_tasks(root, tasks):
    write_videos(root, [f"{task}/2026-01-0{day}" for task in tasks for day in (1, 2)])
    (root / "cart.html").write_text("<title>Cart</title>")
    stream = open_root(root)
    assert (stream.manifest.tasks, stream.unscored) == (tasks, {})


@pytest.mark.parametrize(
    "names",
    [["train/arm/a", "train/arm/b", "test/arm/c"], ["a", "b"], ["take0/video", "take1/video"]],
)
def test_a_new_directory_is_a_new_task_whatever_the_runs_layout(root, names):
    write_videos(root, names)
    known = open_root(root).manifest
    write_videos(root, [*names, "crane/0", "crane/1"])
    stream = VideoStream(tiny("videos", data__path=root), epath.Path(root.parent / "new"), known)
    stream.add_tasks(trained_count=1, is_finished=True)
    stream.prepare(trained_count=1)
    assert (stream.manifest.tasks, stream.unscored) == ([*known.tasks, "crane"], {})


def test_a_blank_camera_of_an_earlier_task_decides_no_split(root):
    write_videos(root, ["a/take0/top", *(f"b/take{n}/top" for n in range(5))])
    for take in root.glob("*/take*"):
        write_video(take / "wrist.avi", np.zeros((6, 16, 16, 3), np.uint8))
    assert len(get_names(open_root(root), "test", task=1)) == 1


def test_small_objects_on_different_paths_are_no_duplicates(root):
    for index in range(5):
        frames = np.full((8, 64, 64, 3), 100, np.uint8)
        frames[range(8), 9 * index, range(0, 64, 8)] = 130
        (root / "arm").mkdir(parents=True, exist_ok=True)
        np.save(root / f"arm/{index}", frames.repeat(1 + (index == 0), axis=1))
    assert not get_names(open_root(root, data__height=64, data__width=64), "duplicate")


def test_frames_named_by_seconds_and_nanoseconds_have_no_gaps(root):
    (root / "arm/a").mkdir(parents=True)
    for index, frame in enumerate(numbered_frames(20)):
        seconds, nanoseconds = divmod(index * 133_333_337, 10**9)
        Image.fromarray(frame).save(root / f"arm/a/{seconds}_{nanoseconds:09}.png")
    assert len(open_root(root).train(0)) == 15


def test_a_depth_video_beside_another_camera_is_skipped(root, caplog):
    write_videos(root, ["arm/reach_goal_rgb", "arm/reach_goal_depth", "arm/b"])
    stream = open_root(root, data__camera="wirst")
    assert len(stream.train(0)) + len(stream.scored(0)) == 2
    assert "does not name: arm/reach_goal_depth.avi" in caplog.text
    assert "data.camera=wirst names none of" in caplog.text
