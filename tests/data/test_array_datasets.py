"""HDF5 files of robomimic and ALOHA, and the arrays of video prediction benchmarks."""

import io

import h5py
import numpy as np
import pytest
from PIL import Image

from cpl_jax.errors import UserError
from support import get_names, noise_frames, open_stream, tiny

EPISODES = [noise_frames(6, seed) for seed in range(4)]
ACTIONS = np.random.default_rng(0).normal(size=(4, 6, 2)).astype(np.float32)


def open_directory(root, **overrides):
    return open_stream(tiny("videos", data__path=root, **overrides), root / ".cache")


def assert_has_all_episodes(stream, has_actions=True):
    clips = [*stream.train(0), *stream.scored(0)]
    actual = sorted((clip.frames.tobytes(), clip.actions.tobytes()) for clip in clips)
    tables = ACTIONS[:, :5, : 2 * has_actions]
    assert actual == sorted(
        (a.tobytes(), b.tobytes()) for a, b in zip(EPISODES, tables, strict=True)
    )


def test_robomimic_has_an_episode_for_each_demo_and_its_own_validation_mask(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        for index, frames in enumerate(EPISODES):
            group = file.create_group(f"data/demo_{index}")
            group["actions"], group["obs/sideview_image"] = ACTIONS[index], frames
            for name in ("obs/robot0_eye_in_hand_image", "obs/a_depth", "next_obs/a_image"):
                group[name] = 255 - frames
        file["mask/valid"] = np.array(["demo_1", "demo_3"], "S")
    assert_has_all_episodes(stream := open_directory(tmp_path))
    assert [name[-6:] for name in get_names(stream, "test")] == ["demo_1", "demo_3"]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_aloha_has_an_episode_for_each_file(tmp_path, is_compressed):
    def encode(frame):  # OpenCV reverses the channels, and ALOHA pads the result with zeros.
        Image.fromarray(frame[..., ::-1]).save(file := io.BytesIO(), "PNG")
        return np.frombuffer(file.getvalue().ljust(2000, b"\0"), np.uint8)

    for index, frames in enumerate(EPISODES):
        with h5py.File(tmp_path / f"episode_{index}.hdf5", "w") as file:
            file["action"], file["observations/qpos"] = ACTIONS[index], np.zeros((6, 14))
            file["observations/images/cam_left_wrist"] = 255 - frames
            file["observations/images/top"] = list(map(encode, frames)) if is_compressed else frames
    assert_has_all_episodes(open_directory(tmp_path))


def test_an_hdf5_file_without_frames_is_named(tmp_path):
    with h5py.File(tmp_path / "low_dim.hdf5", "w") as file:
        file["data/demo_0/actions"] = ACTIONS[0]
    with pytest.raises(UserError, match=r"low_dim\.hdf5: .*/data/demo_0 has no frames"):
        open_directory(tmp_path)


def test_the_camera_of_an_npz_file_is_chosen_by_name(tmp_path):
    for index, frames in enumerate(EPISODES):
        np.savez(
            tmp_path / f"{index}.npz", aux1_image=0 * frames, image=frames, action=ACTIONS[index]
        )
    with pytest.raises(
        UserError, match=r"set data\.camera to one of its arrays: aux1_image, image"
    ):
        open_directory(tmp_path)
    assert_has_all_episodes(open_directory(tmp_path, data__camera="image"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_predrnns_file_has_an_episode_for_each_sequence(tmp_path, save):
    frames = np.concatenate(EPISODES).transpose(0, 3, 1, 2) / 255
    clips = [[(start + offset, 3) for start in range(0, 24, 6)] for offset in (0, 3)]
    save(tmp_path / "moving-train.npz", input_raw_data=frames, clips=clips, dims=[[3, 16, 16]])
    assert_has_all_episodes(open_directory(tmp_path), has_actions=False)


def test_predrnn_sequences_that_share_frames_are_one_episode(tmp_path):
    clips = [[(start + offset, 3) for start in (0, 2, 12)] for offset in (0, 3)]
    np.savez(tmp_path / "a.npz", input_raw_data=np.concatenate(EPISODES), clips=clips)
    stream = open_directory(tmp_path)
    assert sorted([len(stream.train(0)), len(stream.scored(0))]) == [1, 2]
    assert len(stream.decoded_episodes) == 2


def test_moving_mnist_is_time_major_and_other_such_arrays_are_ambiguous(tmp_path):
    digits = np.random.default_rng(0).integers(0, 256, (6, 5, 16, 16), np.uint8)
    np.save(path := tmp_path / "mnist_test_seq.npy", digits)
    stream = open_directory(tmp_path, data__channels=1)
    actual = sorted(clip.frames.tobytes() for clip in [*stream.train(0), *stream.scored(0)])
    assert actual == sorted(episode.tobytes() for episode in digits.swapaxes(0, 1))
    path.rename(path.with_stem("digits"))
    with pytest.raises(UserError, match="its axes of 6 and 5 are ambiguous"):
        open_directory(tmp_path)
