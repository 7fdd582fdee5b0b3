"""Files for the benchmarks to read: textures that drift, which no setting was tuned on."""

from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8
from PIL import Image

RATE = 30


def texture(seed: int, height: int, width: int) -> UInt8[np.ndarray, "height width 3"]:
    """Returns squares of random colours, 8 pixels wide."""
    squares = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return squares.repeat(8, axis=0).repeat(8, axis=1)


def write_video(path: Path, frames: int, seed: int = 0, offset: int = 0) -> None:
    """Writes H.264 at 320x240, of a texture that is shifted down by `offset` pixels."""
    pixels = np.roll(texture(seed, 240, 320), divmod(offset, 240)[::-1], axis=(0, 1))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, width=320, height=240)
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, number, axis=1), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_videos(folder: Path, tasks: int, videos: int, frames: int = 60) -> Path:
    """Writes a subdirectory for each task. No two videos are equal, as copies would be skipped."""
    for task in range(tasks):
        (folder / f"task{task}").mkdir(parents=True)
        for number in range(videos):
            write_video(folder / f"task{task}/{number}.mp4", frames, task, offset=number)
    return folder


def write_images(folder: Path, classes: int, images: int) -> Path:
    """Writes `images` of each class for training, and a quarter as many for testing."""
    for label in range(classes):
        for split, numbers in (("train", range(images)), ("test", range(images, images * 5 // 4))):
            (own := folder / split / f"class{label}").mkdir(parents=True)
            for number in numbers:
                pixels = np.roll(texture(label, 96, 128), divmod(number, 32), axis=(0, 1))
                Image.fromarray(pixels).save(own / f"{number}.jpg")
    return folder
