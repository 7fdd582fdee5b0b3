import io

import av
import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import video
from cpl_jax.data.decoding import decode_image
from cpl_jax.data.episode import UnreadableFileError
from cpl_jax.data.preprocessing import preprocess_image
from support import noise_frames, read_video, tiny, write_video

CODECS = {
    "h264.mp4": ("mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
    "tail-index.mp4": ("mp4", "mpeg4", "yuv420p", None),
    "mpeg4.avi": ("avi", "mpeg4", "yuv420p", None),
    "lossless.avi": ("avi", "png", "rgb24", None),
    "vp9.webm": ("webm", "libvpx-vp9", "yuv420p", None),
    "ffv1.mkv": ("matroska", "ffv1", "yuv444p", None),
}


@pytest.mark.parametrize("name", CODECS)
def test_every_frame_of_a_whole_video_is_read_and_a_cut_off_one_is_refused(tmp_path, name):
    write_video(tmp_path / name, noise_frames(40, size=(48, 64)), *CODECS[name])
    content = (tmp_path / name).read_bytes()
    assert read_video(tmp_path / name).shape == (40, 48, 64, 3)
    (tmp_path / name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(UnreadableFileError, match=name):
        read_video(tmp_path / name)


@pytest.mark.parametrize("content", [b"", b"not a video\n" * 100])
def test_a_file_that_is_no_video_is_refused(tmp_path, content):
    (tmp_path / "x.mp4").write_bytes(content)
    with pytest.raises(UnreadableFileError, match=r"x\.mp4"):
        read_video(tmp_path / "x.mp4")


def test_a_video_from_a_turned_phone_is_upright(tmp_path):
    frames = noise_frames(2, size=(16, 32))
    write_video(tmp_path / "x.mov", frames, "mov", turn=90)  # Anticlockwise.
    np.testing.assert_array_equal(read_video(tmp_path / "x.mov"), np.rot90(frames, axes=(1, 2)))


def test_a_gif_with_uneven_frame_times_is_whole(tmp_path):
    pages = [Image.fromarray(frame) for frame in noise_frames(12)]
    file = io.BytesIO()
    pages[0].save(file, "GIF", save_all=True, append_images=pages[1:], duration=[40] * 11 + [2000])
    (tmp_path / "x.gif").write_bytes(file.getvalue())
    assert len(read_video(tmp_path / "x.gif")) == 12


def test_frames_are_stretched_by_pillows_bilinear_filter():
    image = Image.fromarray(noise_frames(1, size=(50, 37))[0])
    expected = np.asarray(image.resize((32, 16), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(preprocess_image(image, tiny(data__width=32).data), expected)
    grey = preprocess_image(image, tiny(data__width=32, data__channels=1).data)
    np.testing.assert_allclose(grey[..., 0], expected @ [0.299, 0.587, 0.114], atol=2)


def test_a_video_trimmed_by_its_edit_list_is_whole(tmp_path):
    write_video(tmp_path / "x.mp4", noise_frames(200), "mp4", "mpeg4", "yuv420p")
    content = bytearray((tmp_path / "x.mp4").read_bytes())
    duration = content.index(b"elst") + 12  # After the version, the flags and the entry count.
    content[duration : duration + 4] = (2000).to_bytes(4)  # In milliseconds.
    (tmp_path / "x.mp4").write_bytes(content)
    assert len(read_video(tmp_path / "x.mp4")) == 50


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(("hflip", "vflip"), [(True, False), (False, True), (True, True)])
def test_a_display_matrix_rotates_and_then_mirrors(tmp_path, degrees, hflip, vflip):
    frames = noise_frames(1, size=(16, 32))
    with av.open(tmp_path / "x.mov", "w") as output:
        stream = output.add_stream("png", width=32, height=16, pix_fmt="rgb24")
        stream.set_display_rotation(degrees, hflip=hflip, vflip=vflip)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(frames[0], format="rgb24")))
        output.mux(stream.encode())
    expected = np.flip(np.rot90(frames, degrees // 90, (1, 2)), [2] * hflip + [1] * vflip)
    np.testing.assert_array_equal(read_video(tmp_path / "x.mov"), expected)


@given(st.integers(8, 170), st.integers(8, 170), st.sampled_from([8, 21, 64]))
def test_the_linear_resize_is_opencvs(height, width, side):
    cv2 = pytest.importorskip("cv2")
    (pixels,) = noise_frames(1, size=(height, width))
    config = DataConfig(height=side, width=2 * side, resize="linear")
    expected = cv2.resize(np.float32(pixels), (2 * side, side), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(
        preprocess_image(Image.fromarray(pixels), config), expected, atol=0.51
    )


@pytest.mark.parametrize(
    ("low", "high", "is_refused"), [(600, 1000, True), (29_000, 31_000, True), (9, 60_000, False)]
)
def test_16_bit_images_whose_signal_8_bits_would_lose_are_refused(low, high, is_refused):
    pixels = np.linspace(low, high, 64).astype(np.uint16).reshape(8, 8)
    pixels[0, 0], pixels[-1, -1] = 0, 65535  # Holes in a depth map.
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    image, config = decode_image(file), DataConfig(height=8, width=8, channels=1)
    if is_refused:
        with pytest.raises(ValueError, match="16-bit pixels range from"):
            preprocess_image(image, config)
    else:
        np.testing.assert_array_equal(preprocess_image(image, config)[..., 0], pixels >> 8)


def test_every_segment_of_a_video_with_open_gops_decodes(tmp_path):
    frames = np.stack([np.full((32, 32, 3), 4 * index, np.uint8) for index in range(60)])
    with av.open(path := tmp_path / "packed.mp4", "w") as output:
        options = {"g": "2", "crf": "10", "x265-params": "log-level=none"}
        stream = output.add_stream("libx265", rate=30, width=32, height=32, options=options)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        output.mux(stream.encode())
    expected, hashes = read_video(path), set()
    for start in range(55):
        segment = (epath.Path(path), start / 30, 5, 30)
        decoded = list(video.read_segment(*segment, DataConfig()))
        np.testing.assert_array_equal(decoded, expected[start : start + 5])
        hashes.add(video.hash_segment(*segment))
    assert len(hashes) == 55
