"""Videos, arrays and folders of frames, as people really keep them."""

import io
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from cpl_jax.data import limits
from cpl_jax.data.inspection import inspect_data
from cpl_jax.errors import UserError
from support import LFS_POINTER, noise_frames, numbered_frames, open_stream, tiny, write_video

FRAMES = noise_frames(12)
ACTIONS = np.arange(22, dtype=np.float32).reshape(11, 2)


@pytest.fixture
def task(tmp_path):
    (folder := tmp_path / "data/task").mkdir(parents=True)
    return folder


def config(task, **overrides):
    return tiny("videos", data__path=task.parent, **overrides)


def opened(task, **overrides):
    return open_stream(config(task, **overrides), task.parents[1] / "cache")


def write_frames(folder, name="frame{}.png", frames=FRAMES):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / name.format(number), "PNG")


def write_csv(path, table=ACTIONS):
    np.savetxt(path, table, delimiter=",")


LAYOUTS = {
    "video and CSV": lambda d: (
        write_video(d / "Vidéo 1.AVI", FRAMES),
        write_csv(d / "vidéo 1.CSV"),
    ),
    "video and array": lambda d: (write_video(d / "a.avi", FRAMES), np.save(d / "a.npy", ACTIONS)),
    "a folder each": lambda d: (
        write_video(d / "1/rgb.avi", FRAMES),
        write_csv(d / "1/actions.csv"),
    ),
    "frames, actions inside": lambda d: (
        write_frames(d / "a"),
        np.save(d / "a/actions.npy", ACTIONS),
    ),
    "frames, actions beside": lambda d: (write_frames(d / "a", "{}.PNG"), write_csv(d / "a.csv")),
    "frames, one level down": lambda d: (write_frames(d / "a/rgb"), write_csv(d / "a/actions.csv")),
    "two arrays": lambda d: (np.save(d / "a.npy", FRAMES), np.save(d / "a_actions.npy", ACTIONS)),
    "npz": lambda d: np.savez(d / "a.npz", frames=FRAMES, actions=ACTIONS, depth=FRAMES[..., 0]),
    "npz, floats": lambda d: np.savez_compressed(d / "a.npz", obs=FRAMES / 255, action=ACTIONS),
    "whole floats": lambda d: np.savez(d / "a.npz", obs=np.float32(FRAMES), action=ACTIONS),
    "colours first": lambda d: np.savez(
        d / "a.npz", x=FRAMES.transpose(0, 3, 1, 2), action=ACTIONS
    ),
    "Fortran order": lambda d: np.savez(d / "a.npz", x=np.asfortranarray(FRAMES), action=ACTIONS),
    "a last action": lambda d: np.savez(d / "a.npz", x=FRAMES, action=np.vstack([ACTIONS, [9, 9]])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_clips(task, layout, caplog):
    LAYOUTS[layout](task)
    for folder in [task, *filter(lambda path: path.is_dir(), task.rglob("*"))]:
        for litter in (".DS_Store", "._frame3.png", "._a.npy", "Thumbs.db"):
            (folder / litter).write_bytes(b"junk")
    clips = opened(task).train(0)
    assert len(clips) == 7
    np.testing.assert_array_equal(clips[6].frames, FRAMES[6:])
    np.testing.assert_array_equal(clips[6].actions, ACTIONS[6:])
    assert "skipped" not in caplog.text


def test_sizes_and_grey_may_be_mixed(task):
    np.save(task / "grey.npy", np.full((6, 30, 50), 77, np.uint8))
    write_frames(task / "mixed", frames=[np.full((9 + t, 20, 3), 78, np.uint8) for t in range(6)])
    stream = opened(task, data__height=10, data__width=18)
    frames = sorted((part(0)[0].frames for part in (stream.train, stream.scored)), key=np.max)
    np.testing.assert_array_equal(frames, [np.full((6, 10, 18, 3), value) for value in (77, 78)])


def test_videos_that_share_their_actions_are_one_episodes_cameras(task):
    for take in range(2):
        for camera in range(3):
            write_video(task / f"{take}/cam{camera}.avi", numbered_frames(12, mark=take + 1))
        write_csv(task / f"{take}/actions.csv")
    stream = opened(task)
    takes = [{int(c.frames[0, 0, 0, 2]) for c in part(0)} for part in (stream.train, stream.scored)]
    assert (len(stream.train(0)), sorted(map(tuple, takes))) == (21, [(1,), (2,)])


def test_a_stride_skips_frames_and_no_action(task):
    table = np.arange(80, dtype=np.float32).reshape(40, 2)
    for name in ("train", "test"):
        np.savez(task / f"{name}.npz", frames=numbered_frames(40, len(name)), actions=table)
    stream = opened(task, data__frame_stride=3, data__test_pattern="test")
    assert [int(c.frames[0, 0, 0, 0]) for c in stream.train(0)] == list(range(25))
    assert [int(c.frames[0, 0, 0, 0]) for c in stream.scored(0)] == [0, 15]
    clip = stream.train(0)[1]
    assert clip.frames[:, 0, 0, 0].tolist() == [1, 4, 7, 10, 13, 16]
    assert clip.actions[1].tolist() == [8, 10, 12, 9, 11, 13]
    np.testing.assert_allclose(stream.train(0).get_action_statistics()[0], [39] * 3 + [40] * 3)


def test_a_task_is_found_however_its_accents_are_spelled(task):
    write_video(task.with_name(unicodedata.normalize("NFD", "Café")) / "a.avi", FRAMES)
    assert opened(task, data__tasks="café").manifest.tasks == ["Café"]


def huge_png():
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + zlib.crc32(kind + content).to_bytes(4)
        )

    header = struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


def header_only(path, shape):
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_all_bad_files_of_all_tasks_are_named_in_one_message(task, caplog):
    (other := task.with_name("with_actions")).mkdir()
    for seed, name in enumerate(("good1", "good2"), 1):
        write_video(task / f"{name}.avi", noise_frames(12, seed))
        np.savez(other / f"{name}.npz", frames=noise_frames(12, seed + 2), actions=ACTIONS)
    write_video(whole := io.BytesIO(), noise_frames(40))
    (task / "cut.avi").write_bytes(whole.getvalue()[:20_000])
    (task / "page.mp4").write_bytes(b"\n<!DOCTYPE html><html>Sign in</html>")
    (task / "pointer.npy").write_bytes(LFS_POINTER)
    np.save(task / "signed.npy", FRAMES / 128 - 1)
    np.save(task / "bright.npy", FRAMES / 2)
    np.save(task / "batch.npy", FRAMES[None])
    np.save(task / "pickled.npy", np.array([{}]))
    np.savez(task / "which.npz", left=FRAMES, right=FRAMES)
    header_only(task / "wide.npy", (2, 50_000, 50_000, 3))
    header_only(task / "long.npy", (10**9, 16, 16, 3))
    header_only(task / "short.npy", (9, 16, 16, 3))
    for name in ("left{}.png", "right{}.png"):
        write_frames(task / "series", name)
    write_frames(task / "huge")
    (task / "huge/frame0.png").write_bytes(huge_png())
    np.savez(other / "few.npz", frames=FRAMES, actions=ACTIONS[:5])
    np.savez(other / "nan.npz", frames=FRAMES, actions=ACTIONS * np.nan)
    np.savez(other / "twice.npz", frames=FRAMES, actions=ACTIONS)
    write_csv(other / "twice.csv")
    write_video(other / "forgotten.avi", FRAMES)
    causes = {
        "cut.avi": "",
        "page.mp4": "an HTML page",
        "pointer.npy": "a Git LFS pointer",
        "signed.npy": "range is ambiguous",
        "bright.npy": "range is ambiguous",
        "batch.npy": "the shape is",
        "pickled.npy": "expected numbers",
        "which.npz": "which array holds the frames",
        "wide.npy": "50000x50000 exceeds the limit",
        "long.npy": "1,000,000,000 frames exceed the limit",
        "short.npy": "truncated after 0 of 9 frames",
        "series": "not frames of one series",
        "frame0.png": "12000x12000 exceeds the limit",
        "few.npz": "12 frames but 5 actions",
        "nan.npz": "not all finite",
        "twice.npz": "more than one set of actions",
        "forgotten.avi": "has no actions",
    }
    with pytest.raises(UserError) as error:
        opened(task)
    stream = opened(task, data__skip_bad=True)
    assert [len(stream.train(0)), len(stream.train(1))] == [7, 7]
    assert len(str(error.value).splitlines()) == len(causes) + 1
    for text in (str(error.value), caplog.text, inspect_data(config(task)).text):
        for name, cause in causes.items():
            assert any(name in line and cause in line for line in text.splitlines()), name


@pytest.mark.parametrize(("limit", "value"), [("MAX_PIXELS", 255), ("MAX_FRAMES", 11)])
def test_a_video_past_a_limit_is_refused(task, monkeypatch, limit, value):
    write_video(task / "a.avi", FRAMES)
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(UserError, match=f"a.avi.*the limit of {value}"):
        opened(task)


def test_an_inspection_counts_what_training_would_get_and_names_the_rest(task):
    for name, length in {"a": 12, "b": 9, "held": 11, "brief": 3}.items():
        np.savez(task / f"{name}.npz", frames=FRAMES[:length], actions=ACTIONS[: length - 1])
    (task / "notes.txt").write_text("")
    _, text, sheet, errors = inspect_data(config(task, data__test_pattern="held"))
    assert not errors
    assert text.splitlines()[1].split() == ["task", "2", "11", "1", "2", "2"]
    assert "test episodes:\n  task/held.npz" in text
    assert "without 6 frames in a row: task/brief.npz" in text
    assert "an HDF5 file or a frame: task/notes.txt" in text
    assert np.asarray(Image.open(io.BytesIO(sheet))).std() > 30
    assert "no clip to train on" in inspect_data(config(task, data__horizon=20)).errors[0]
