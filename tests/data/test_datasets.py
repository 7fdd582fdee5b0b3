"""LeRobot and TFDS data sets, as `written/README.md` describes them."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from etils import epath

from cpl_jax.config import DataConfig, load
from cpl_jax.data.discovery import VideoCatalog
from cpl_jax.data.formats import rlds
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.errors import UserError
from support import LFS_POINTER, get_names, open_stream, tiny

WRITTEN = Path(__file__).parent / "written"


def decoded(path, name="videos", **overrides):
    """Each episode's number, the colour at its frames' centres, its actions, and the episode."""
    settings = {"data.path": path, "data.tasks": ""} | {
        f"data.{k}": v for k, v in overrides.items()
    }
    catalog, found = VideoCatalog(load(name, settings).data), []
    for task in catalog.list_candidates():
        for episode in catalog.get_episodes(task):
            (view,) = episode.read_views()
            colours = np.stack(list(view.frames))[:, 20, 30].astype(int)
            found.append(((len(colours) - 20) // 3, colours, view.actions, episode))
    return sorted(found, key=lambda entry: entry[0])


def colours_of(episode, camera):
    return [[20 + 40 * episode, 6 * t, 200 * camera] for t in range(20 + 3 * episode)]


def copied(name, tmp_path):
    return shutil.copytree(WRITTEN / name, tmp_path / "data/arm")


def prepared(tmp_path, **overrides):
    return open_stream(tiny("videos", data__path=tmp_path / "data", **overrides), tmp_path / "c")


@pytest.mark.parametrize("name", ["lerobot_v2_video", "lerobot_v3_video", "lerobot_v3_image"])
@pytest.mark.parametrize(("camera", "index"), [("", 0), ("front,Wrist", 1)])
def test_lerobot_frames_and_actions_line_up(name, camera, index):
    found = decoded(WRITTEN / name, camera=camera)
    assert [episode.name for *_, episode in found] == [f"{name}/episode_{e:06}" for e in range(5)]
    for e, colours, actions, _ in found:
        np.testing.assert_allclose(colours, colours_of(e, index), atol=3 * ("video" in name))
        np.testing.assert_array_equal(actions, [[100 * e + t, e, t] for t in range(20 + 3 * e)])


def test_a_camera_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(UserError, match=r"observation\.images\.top, observation\.images\.wrist"):
        decoded(WRITTEN / "lerobot_v2_video", camera="side")


def test_lerobot_as_it_is_published(tmp_path, caplog):
    root = copied("lerobot_v2_video", tmp_path)
    info = (root / "meta/info.json").read_text().replace("episode_chunk", "chunk_index")
    (root / "meta/info.json").write_text(info)
    videos = root / "videos/chunk-000/observation.images.top"
    (videos / "episode_000001.mp4").rename(videos / "episode_000077.mp4")
    (root / "data/chunk-000/episode_000002.parquet").write_bytes(LFS_POINTER)
    table = root / "data/chunk-000/episode_000003.parquet"
    pq.write_table(pq.read_table(table)[:9], table)
    with pytest.raises(UserError) as error:
        prepared(tmp_path)
    for cause in ("1.mp4: cannot be read: No such", "LFS pointer", "29 frames but 9 actions"):
        assert cause in str(error.value)
    stream = prepared(tmp_path, data__skip_bad=True)
    names = get_names(stream, "train") + get_names(stream, "test")
    assert sorted(names) == ["arm/episode_000000", "arm/episode_000004"]
    assert "episode_000077.mp4" in caplog.text


def test_a_packed_video_that_ends_early_is_named(tmp_path):
    videos = copied("lerobot_v3_video", tmp_path) / "videos/observation.images.top/chunk-000"
    shutil.copy(videos / "file-001.mp4", videos / "file-003.mp4")
    with pytest.raises(UserError, match=r"file-003\.mp4: has only 26 of the 32 frames"):
        prepared(tmp_path)


def test_an_older_lerobot_version_is_refused(tmp_path):
    info = copied("lerobot_v2_video", tmp_path) / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"codebase_version": "v1.6"}))
    with pytest.raises(UserError, match=r"info\.json.*version 1\.6"):
        prepared(tmp_path)


@pytest.mark.parametrize("name", ["rlds_tfrecord", "rlds_array_record"])
@pytest.mark.parametrize(("camera", "index"), [("", 0), ("hand_image", 1), ("raw", 1)])
def test_rlds_frames_and_actions_line_up(name, camera, index):
    found = decoded(WRITTEN / name, camera=camera)
    assert [episode.split == "test" for *_, episode in found] == [False] * 4 + [True]
    for e, colours, actions, episode in found:
        assert episode.name.startswith("arm/")
        np.testing.assert_allclose(colours, colours_of(e, index), atol=1 - index)
        steps = range(19 + 3 * e)
        np.testing.assert_array_equal(
            actions, [[0.5, t, t % 2, -t, 100 * e + t, e, t] for t in steps]
        )
    assert "tensorflow" not in sys.modules


def test_a_data_sets_own_test_split_is_kept(tmp_path):
    copied("rlds_tfrecord", tmp_path)
    assert get_names(prepared(tmp_path), "test") == ["arm/val/episode_000000"]


@pytest.mark.parametrize("name", ["rlds_tfrecord", "rlds_array_record"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "pointer"])
def test_a_damaged_shard_is_named(tmp_path, name, damage):
    (shard,) = copied(name, tmp_path).glob("*-train.*")
    content = bytearray(shard.read_bytes())
    if damage == "flipped":
        content[500:3000] = bytes(byte ^ 1 for byte in content[500:3000])
    shard.write_bytes({"cut": content[:2000], "flipped": content, "pointer": LFS_POINTER}[damage])
    with pytest.raises(UserError, match=f"{shard.name}.*cannot be read"):
        prepared(tmp_path)


def test_the_prepared_robonet_set_is_split_by_lab_and_googles_colours_are_put_right():
    found = decoded(WRITTEN / "robonet", "robonet")
    assert [episode.name[:4] for *_, episode in found] == ["penn", "penn", "goog", "goog"]
    for e, colours, actions, _ in found:
        np.testing.assert_array_equal(colours, colours_of(e, 0))
        np.testing.assert_array_equal(actions[:19], [[100 * e + t, e, t, 0, 0] for t in range(19)])


def test_the_real_lerobot_sample_at_a_stride(shared, tmp_path):
    root = shared / "data/lerobot-g1"
    settings = {"data__frame_stride": 3, "data__max_episodes": 2, "data__context": 2}
    stream = open_stream(tiny("videos", data__path=root, **settings), tmp_path)
    (name,) = get_names(stream, "train")
    table = pq.read_table(root / f"data/chunk-000/{Path(name).name}.parquet")
    rows = np.float32(table["action"].to_pylist())
    assert len(stream.train(0)) == len(rows) - 9
    np.testing.assert_array_equal(stream.train(0)[7].actions[1].reshape(26, 3).T, rows[10:13])


def test_a_learned_task_keeps_its_camera_and_is_never_scored_on_what_it_learned_from(tmp_path):
    copied("lerobot_v2_video", tmp_path)
    first = prepared(tmp_path)
    shutil.copytree(tmp_path / "data/arm", tmp_path / "data/cart")
    other = tiny(
        "videos", data__path=tmp_path / "data", data__camera="wrist", data__tasks="arm,cart"
    )
    later = open_stream(other, tmp_path / "later", first.manifest, learned=1)
    assert [later.scored(task)[0].frames[0, 8, 8, 2] > 100 for task in (0, 1)] == [False, True]
    assert get_names(later, "test", 1) == [
        n.replace("arm", "cart") for n in get_names(first, "test")
    ]

    rescored = VideoStream(other, epath.Path(tmp_path / "again"), first.manifest)
    rescored.prepare(1, changed_keys={"data.camera"})
    assert list(rescored.decoded_episodes) == get_names(first, "test")
    assert rescored.scored(0)[0].frames[0, 8, 8, 2] > 100


def edit_info(root, **fields):
    info = json.loads((root / "meta/info.json").read_text()) | fields
    (root / "meta/info.json").write_text(json.dumps({k: v for k, v in info.items() if v}))
    return info


@pytest.mark.parametrize(
    ("splits", "train", "test"),
    [
        ({"train": "0:3", "val": "3:5"}, [0, 1, 2], [3, 4]),
        ({"train": "0:3", "validation": "3:4", "test": "4:5"}, [0, 1, 2], [4]),
    ],
)
def test_lerobots_own_split_is_kept(tmp_path, splits, train, test):
    edit_info(copied("lerobot_v3_video", tmp_path), splits=splits)
    stream = prepared(tmp_path)
    for split, indices in (("train", train), ("test", test)):
        assert get_names(stream, split) == [f"arm/episode_{index:06}" for index in indices]


@pytest.mark.parametrize(
    "names",
    [["a", "b", "C"], [["a", "b", "C"]], {"motors": ["a", "b", "C"]}, {"C": 2, "a": 0, "b": 1}],
)
def test_lerobots_joint_names_are_the_action_columns(tmp_path, names):
    features = edit_info(root := copied("lerobot_v2_video", tmp_path))["features"]
    edit_info(root, features=features | {"action": features["action"] | {"names": names}})
    assert prepared(tmp_path).manifest.task_manifests[0].actions.columns == ["a", "b", "C"]


def test_a_missing_key_of_lerobots_metadata_is_named(tmp_path):
    edit_info(copied("lerobot_v3_video", tmp_path), video_path=None)
    with pytest.raises(UserError, match=r"info\.json.*the key `video_path` is missing"):
        prepared(tmp_path)


def test_torn_metadata_loses_only_its_own_episodes(tmp_path, caplog):
    path = copied("lerobot_v3_video", tmp_path) / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(path)[:3], path)
    path.with_stem("file-001").write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"file-001\.parquet: cannot be read"):
        prepared(tmp_path)
    assert sorted(prepared(tmp_path, data__skip_bad=True).decoded_episodes) == [
        f"arm/episode_{index:06}" for index in range(3)
    ]
    assert "meta/episodes/chunk-000/file-001.parquet" in caplog.text


def test_rows_are_found_in_another_file_than_the_metadata_says(tmp_path):
    path = copied("lerobot_v3_video", tmp_path) / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    pq.write_table(table[:43], path)
    pq.write_table(table[43:], path.with_stem("file-001"))
    found = decoded(tmp_path / "data")
    assert [actions[-1, 0] for _, _, actions, _ in found] == [19, 122, 225, 328, 431]


@pytest.mark.parametrize("name", ["lerobot_v3_video", "rlds_tfrecord"])
def test_a_stray_file_inside_a_data_set_is_listed(tmp_path, name, caplog):
    np.savez(copied(name, tmp_path) / "extra.npz", frames=np.zeros((9, 8, 8, 3)))
    prepared(tmp_path)
    assert "not listed in the data set's metadata: arm/extra.npz" in caplog.text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["depth_gripper", "depth_static", "rgb_gripper", "rgb_static"], "rgb_static"),
        (["depth_0", "image_0", "image_1"], "image_0"),
        (["hand_image", "image", "agentview_rgb"], "image"),
        (["depth_image", "wrist_image"], "wrist_image"),
    ],
)
def test_rlds_prefers_a_fixed_color_camera(names, expected):
    feature = SimpleNamespace(shape=(8, 8, 3), np_dtype=np.uint8)
    dataset = mock.Mock(features={f"steps/observation/{name}": feature for name in names})
    dataset.configure_mock(splits=["train"], find_unlisted_files=list)
    dataset.list_records.return_value = [mock.Mock()]
    (episode,) = rlds.find_tfds_episodes(dataset, DataConfig()).tasks[""]
    assert episode.detail == f"steps/observation/{expected}"


def test_a_task_is_named_after_its_data_set_and_has_its_latest_version(tmp_path):
    for version in ("0.9.0", "0.10.0"):
        shutil.copytree(WRITTEN / "rlds_tfrecord", tmp_path / "taco_play" / version)
    stream = open_stream(tiny("videos", data__path=tmp_path / "taco_play"), tmp_path / "cache")
    assert stream.manifest.tasks == ["taco_play"]
    assert get_names(stream, "test") == ["taco_play/0.10.0/val/episode_000000"]
