"""The invariants of the data layer, on random layouts.

Every frame carries its take's number in the blue channel, which is the oracle.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cpl_jax.data.video_stream import VideoStream
from support import noise_frames, open_stream, tiny, write_video

CAMERA_PATHS = [
    ("{task}/take{take}/{camera}", ("left", "right", "wrist")),
    ("{task}/take{take}/{camera}", ("0", "1")),
    ("{task}/job{take}/{camera}", ("22246076", "23960472")),
    ("{task}/take{take}_{camera}", ("cam0", "cam1")),
    ("{task}/{camera}/clip{take}", ("top", "side")),
    ("{task}/{camera}/take{take}", ("zed", "realsense")),
    ("{task}/{camera}/{take}", ("zed", "d435")),
    ("{task}/run{take}_{camera}", ("zed", "realsense")),
    ("{task}/{take}_{camera}", ("leftCam", "wristCam")),
    ("{task}/clip{take}", ("",)),
]
RANDOM = st.randoms(use_true_random=False)


def write_layout(root, random):
    """Writes takes with cameras, and then copies, links and frames of some. Returns the files."""
    for index, task in enumerate(("arm", "cart")):
        template, cameras = random.choice(CAMERA_PATHS)
        for take in range(10 * index, 10 * index + random.randint(2, 5)):
            for number, camera in enumerate(cameras):
                frames = noise_frames(6, seed=10 * take + number)
                frames[..., 2] = take
                path = root / f"{template.format(task=task, take=take, camera=camera)}.avi"
                write_video(path, frames)
                copy = root / random.choice([task, task, "cart"]) / f"x{take}{'abc'[number]}"
                copy.parent.mkdir(exist_ok=True)
                kind = random.choice(["copy", "link", "frames", "array", None, None, None])
                if kind == "copy":
                    shutil.copy(path, copy.with_suffix(".avi"))
                elif kind == "link":
                    copy.with_suffix(".avi").symlink_to(path)
                elif kind == "array":
                    np.save(copy, frames)
                elif kind == "frames":
                    copy.mkdir()
                    for time, frame in enumerate(frames):
                        Image.fromarray(frame).save(copy / f"{time}.png")
    (root / "arm/notes.txt").write_text("")
    return [path for path in root.rglob("*") if path.is_file()]


def get_takes(open_part):
    return {int(clip.frames[0, 0, 0, 2]) for task in (0, 1) for clip in open_part(task) or ()}


@settings(max_examples=40)
@given(RANDOM, st.sampled_from(["test", "validation"]))
def test_no_take_is_on_both_sides_and_every_file_is_used_or_listed(random, split):
    with tempfile.TemporaryDirectory() as directory:
        paths = write_layout(root := Path(directory) / "data", random)
        config = tiny("videos", data__path=root, eval__split=split)
        stream = open_stream(config, root.with_name("cache"))
        assert get_takes(stream.train)
        assert not get_takes(stream.train) & get_takes(stream.scored)

        listed = {file.name for file in stream.complete_report().skipped_files}
        accounted = {root / name for name in listed}
        for task in stream.manifest.task_manifests:
            for episode in stream.catalog.get_episodes(task):
                if episode.name in listed or episode.name in stream.decoded_episodes:
                    accounted.update(map(Path, episode.files))
        assert set(paths) <= accounted


@settings(max_examples=40)
@given(RANDOM)
def test_no_renaming_or_deletion_makes_a_training_take_a_test_take(random):
    with tempfile.TemporaryDirectory() as directory:
        paths = write_layout(root := Path(directory) / "data", random)
        config = tiny("videos", data__path=root)
        first = open_stream(config, root.with_name("cache"))
        for index, path in enumerate(p for p in paths if p.suffix != ".png"):
            if (choice := random.random()) < 0.2:
                path.unlink()
            elif choice < 0.6:
                (target := root / random.choice(["arm", "cart", "arm/test", "new"])).mkdir(
                    exist_ok=True
                )
                path.rename(target / f"moved{index}{path.suffix}")
        config = tiny("videos", data__path=root, data__skip_bad=True)
        for changed_keys in (None, {"data.path"}):
            cache = epath.Path(tempfile.mkdtemp(dir=directory))
            stream = VideoStream(config, cache, first.manifest)
            stream.prepare(2, changed_keys)
            assert get_takes(stream.scored) <= get_takes(first.scored)
