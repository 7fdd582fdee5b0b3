import io
import re

import av
import h5py
import numpy as np
import pytest
from PIL import Image

from cpl_jax.config import load
from cpl_jax.data.formats import pusher
from cpl_jax.errors import UserError
from support import (
    noise_frames,
    numbered_frames,
    open_stream,
    tiny,
    write_robonet,
    write_video,
    write_video_tasks,
)


def robonet(folder, **overrides):
    config = tiny("robonet", data__path=folder, data__tasks="", **overrides)
    return open_stream(config, folder / ".cache")


@pytest.mark.parametrize("rows", [7, 8])
@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_robonet_frames_are_rgb_and_line_up_with_their_actions(tmp_path, rows, order):
    frames, actions = noise_frames(8), np.arange(rows * 2.0).reshape(rows, 2)
    stored = frames[..., ::-1].copy() if order == "BGR" else frames
    write_robonet(tmp_path / "hdf5/Penn_kuka_traj1.HDF5", [stored] * 2, actions, order)
    stream = robonet(tmp_path)
    assert stream.manifest.tasks == ["penn"]
    np.testing.assert_array_equal(stream.train(0)[5].frames, frames[2:])
    np.testing.assert_array_equal(stream.train(0)[2].actions, actions[2:7])


def test_robonet_jpegs_were_written_by_opencv(tmp_path):
    # Given a red RGB array, OpenCV takes it for BGR and writes a blue picture.
    jpeg = io.BytesIO()
    Image.new("RGB", (16, 16), (0, 0, 255)).save(jpeg, "JPEG")
    with h5py.File(tmp_path / "penn_traj0.hdf5", "w") as file:
        file["policy/actions"] = np.zeros((5, 2))
        file.create_group("env").attrs.update(n_cams=1, cam_encoding=np.bytes_("jpg"))
        for t in range(6):
            file[f"env/cam0_video/frame{t}"] = np.frombuffer(jpeg.getvalue(), np.uint8)[:, None]
            file[f"env/cam0_video/frame{t}"].attrs["image_format"] = "RGB"
    np.testing.assert_allclose(
        robonet(tmp_path).train(0)[0].frames.mean((0, 1, 2)), [255, 0, 0], atol=3
    )


def test_the_missing_columns_of_narrow_actions_are_absent(tmp_path):
    for name, width in {"a_narrow": 2, "a_wide": 3, "b_train": 4, "b_test": 1}.items():
        write_robonet(
            tmp_path / f"{name}.hdf5", [noise_frames(6, seed=width)], np.full((5, width), width)
        )
    clips = robonet(tmp_path, data__test_pattern="b_test").train(0)
    actions, nan = sorted(clip.actions[0].tolist() for clip in clips), np.nan
    np.testing.assert_array_equal(actions, [[2, 2, nan, nan], [3, 3, 3, nan]])
    expected = [[2.5, 2.5, 3, nan], [0.5, 0.5, 0, nan]]
    np.testing.assert_allclose(clips.get_action_statistics(), expected)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (np.zeros((3, 2)), "8 frames but 3 actions; expected 7 or 8"),
        (np.full((7, 2), np.nan), "not all finite"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_trajectory_is_named_with_the_cause(tmp_path, actions, message):
    path = tmp_path / "penn_traj7.hdf5"
    write_robonet(path, [noise_frames(8)], np.zeros((7, 2)) if actions is None else actions)
    if actions is None:
        path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UserError, match=f"penn_traj7.hdf5: .*{message}"):
        robonet(tmp_path)


def test_the_real_robonet_sample(shared, tmp_path):
    stream = open_stream(load("robonet", {"data.path": shared / "data/robonet"}), tmp_path)
    assert stream.manifest.action_width == 5
    assert list(stream.unscored) == ["google"]
    assert len(stream.train(1)) == 20 - 12 + 1
    assert len(stream.train(2)) == 3 * (31 - 12 + 1)
    assert len(stream.scored(2)) == 3 * 4


def kth_starts(folder):
    config = tiny("kth", data__path=folder, data__tasks="running", data__test_pattern="")
    return [
        int(clip.frames[0, 0, 0, 0]) for clip in open_stream(config, folder / ".cache").train(0)
    ]


ANNOTATIONS = (
    "Prose, person22, 02.\r\n\r\nperson01_running_d1\t\tframes\t21-29, 1-9, 8-13, 35-99\r\n"
)


@pytest.mark.parametrize(
    "name", ["running/person01_running_d1_uncomp.avi", "PERSON01_RUNNING_D1.AVI"]
)
def test_kth_clips_stay_inside_their_ranges(tmp_path, name):
    (tmp_path / "00sequences.txt").write_text(ANNOTATIONS + "person02_running_d1 *missing*\n")
    write_video(tmp_path / name, numbered_frames(41))
    write_video(tmp_path / "person02_running_d1.avi", numbered_frames(41))
    assert kth_starts(tmp_path) == [20, 23, 0, 3, 7, 34]


@pytest.mark.parametrize("first", [0, 1])
def test_kth_frame_folders_match_the_video_and_no_clip_spans_a_gap(tmp_path, first):
    (tmp_path / "00sequences.txt").write_text(ANNOTATIONS)
    folder = tmp_path / "running/person01_running_d1"
    folder.mkdir(parents=True)
    for index, frame in enumerate(numbered_frames(41)):
        if index not in (15, 16, 21):
            Image.fromarray(frame).save(folder / f"image-{index + first}.png")
    assert kth_starts(tmp_path) == [22, 0, 3, 7, 34]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (None, "has no 00sequences.txt"),
        ("person01_running_d1 frames 9-1", "line 1: expected"),
        ("\nperson01_running_d1 frames 1-9, 1o-30", "line 2: expected"),
        ("person02_running_d1 frames 1-9", "person01_running_d1.avi: is not in 00sequences.txt"),
    ],
)
def test_kth_needs_sound_ranges(tmp_path, annotations, message):
    write_video(tmp_path / "person01_running_d1.avi", numbered_frames(41))
    if annotations:
        (tmp_path / "00sequences.txt").write_text(annotations)
    with pytest.raises(UserError, match=re.escape(message)):
        kth_starts(tmp_path)


def test_stray_files_and_letter_case_change_nothing(tmp_path, caplog):
    write_video_tasks(tmp_path)
    (tmp_path / "a/0.avi").rename(tmp_path / "a/0.AVI")
    (tmp_path / "a/1.avi").rename(tmp_path / "a/caf\udce9.avi")  # A name that is not UTF-8.
    (tmp_path / "runs/x").mkdir(parents=True)
    (tmp_path / "runs/x/run.json").write_text('{"format_version": 1, "config": {}}')
    for stray in (
        "runs/x/previews/1-a.gif",
        "a/._1.avi",
        "a/Thumbs.db",
        "__MACOSX/a/1.avi",
        "notes.txt",
        "docs/README.md",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("stray")
    stream = open_stream(tiny("videos", data__path=tmp_path), tmp_path / ".cache")
    assert stream.manifest.tasks == ["a", "b"]
    assert "docs/README.md" in caplog.text
    assert [len(stream.train(0)), len(stream.scored(0))] == [14, 2]


def test_the_simulated_robot_obeys_its_actions_and_pushes_objects():
    for name, lab in pusher.LABS.items():
        bodies, actions = pusher.simulate(lab, np.random.default_rng(0), 200)
        moves = np.diff(bodies[..., :2], axis=0)
        expected = (1 - lab.lag) * actions[1:-1, :2] / lab.units + lab.lag * moves[:-1, 0]
        assert np.median(np.abs(moves[1:, 0] - expected)) < 1e-6, name
        assert np.abs(moves[:, 1:]).sum() > 0.5, name


@pytest.mark.parametrize(("primitives", "width"), [("autograsp", 5), ("none", 4)])
def test_robonet_gets_the_gripper_action_that_its_loader_derives(tmp_path, primitives, width):
    write_robonet(path := tmp_path / "penn_traj0.hdf5", [noise_frames(6)], np.ones((5, 4)))
    with h5py.File(path, "a") as file:
        file["env/state"] = np.column_stack([np.zeros((6, 4)), [96, 96, 5, 50, 51, 4]])
        file["env/low_bound"], file["env/high_bound"] = np.zeros((6, 5)), np.full((6, 5), 100)
        file.create_group("metadata").attrs["primitives"] = primitives
    expected = np.column_stack([np.ones((5, 4)), [100, 0, 0, 100, 0]])
    np.testing.assert_array_equal(robonet(tmp_path).train(0)[0].actions, expected[:, :width])


def test_a_truncated_kth_video_keeps_the_frames_before_the_cut(tmp_path, caplog):
    (tmp_path / "00sequences.txt").write_text("person01_running_d1 frames 1-40")
    frames = noise_frames(40)
    frames[:, 0, 0] = np.arange(40)[:, None]
    write_video(path := tmp_path / "person01_running_d1.avi", frames)
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: offsets[20] + 100])
    assert kth_starts(tmp_path) == [0, 3, 6, 9, 12]
    assert re.search(
        r"person01_running_d1\.avi.*the 20 frames before the cut are kept", caplog.text
    )
