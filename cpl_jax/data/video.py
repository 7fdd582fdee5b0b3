"""Decoding video files, frame by frame."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import IO

import av
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter
from etils import epath
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data import limits
from cpl_jax.data.decoding import mark_narrow_range, report_read_errors
from cpl_jax.data.episode import TIMESTAMP, UnreadableFileError
from cpl_jax.data.hashing import hash_buffers

SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
# Containers round their declared length, and a variable frame rate makes it inexact.
_FRAME_COUNT_TOLERANCE = 3
_MAX_REORDERED_FRAMES = 16  # The size of H.264's and HEVC's picture buffer.


def read_frames(path: epath.Path, config: DataConfig) -> Iterator[Image.Image]:
    """Yields a file's frames, each with its `TIMESTAMP`."""
    with report_read_errors(path), path.open("rb") as file:
        yield from decode_frames(file, path, config)


def decode_frames(file: IO[bytes], source: object, config: DataConfig) -> Iterator[Image.Image]:
    """Yields frames as a player shows them. Raises an error if the video is damaged or cut."""
    with _open_stream(file, source) as (container, stream):
        rate, reformatter = float(stream.average_rate or 0), VideoReformatter()
        limits.check_frame_count(declared := _get_declared_frame_count(container, stream, rate))
        packet_count, frame_count, last_position = 0, 0, 0.0
        for packet in container.demux(stream):
            if packet.pts is not None and packet.time_base is not None:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                last_position = max(last_position, float(end) * rate)
            packet_count += packet.size > 0
            for frame in packet.decode():
                limits.check_frame_count(frame_count := frame_count + 1)
                image = _convert_frame(frame, reformatter, frame_count, config)
                if frame.time is not None:
                    image.info[TIMESTAMP] = frame.time
                yield image
        if not frame_count:
            raise UnreadableFileError(f"{source}: has no frame that can be decoded")
        if max(packet_count, last_position) < declared - _FRAME_COUNT_TOLERANCE:
            raise UnreadableFileError(
                f"{source}: is truncated after {frame_count} of its {declared:.0f} frames"
            )


def read_segment(
    path: epath.Path, start_seconds: float, frame_count: int, rate: float, config: DataConfig
) -> Iterator[Image.Image]:
    """Yields `frame_count` frames from `start_seconds` on, and decodes few others."""
    with report_read_errors(path), path.open("rb") as file, _open_stream(file, path) as opened:
        limits.check_frame_count(frame_count)
        count, reformatter = 0, VideoReformatter()
        packets = _demux_from(*opened, start_seconds + 0.5 / rate)
        for frame in itertools.chain.from_iterable(packet.decode() for packet in packets):
            position = ((frame.time or 0) - start_seconds) * rate
            if position > count + 0.5:
                break
            if position > count - 0.5:
                yield _convert_frame(frame, reformatter, count := count + 1, config)
            if count == frame_count:
                return
        raise UnreadableFileError(
            f"{path}: has only {count} of the {frame_count} frames from {start_seconds:g} s on"
        )


def hash_segment(path: epath.Path, start_seconds: float, frame_count: int, rate: float) -> str:
    """Returns the hash of the packets of the frames that `read_segment` yields."""

    def select_packets(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        for packet in packets:
            position = (_get_packet_seconds(packet) - start_seconds) * rate
            if position > frame_count + _MAX_REORDERED_FRAMES:
                return
            if -0.5 < position < frame_count - 0.5:
                yield packet

    with report_read_errors(path), path.open("rb") as file, _open_stream(file, path) as opened:
        packets = select_packets(_demux_from(*opened, start_seconds + 0.5 / rate))
        return hash_buffers(map(bytes, packets))


def _demux_from(
    container: av.container.InputContainer, stream: av.VideoStream, seconds: float
) -> Iterator[av.Packet]:
    """Returns the packets from a keyframe that is presented before `seconds`.

    FFmpeg seeks by decoding time. In an open GOP that can be a keyframe that is presented later,
    and the frames before it then lack their references.
    """
    margin = 0.0
    while True:
        container.seek(int(max(seconds - margin, 0) / (stream.time_base or 1)), stream=stream)
        packets = container.demux(stream)
        first = next(packets)
        if margin >= seconds or _get_packet_seconds(first) <= seconds:
            return itertools.chain([first], packets)
        margin = 2 * margin + 0.1


def _get_packet_seconds(packet: av.Packet) -> float:
    """Returns infinity for the empty packet that flushes the decoder."""
    if packet.pts is None or packet.time_base is None:
        return np.inf
    return float(packet.pts * packet.time_base)


@contextlib.contextmanager
def _open_stream(
    file: IO[bytes], source: object
) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    # FFmpeg decodes a frame or two as it opens a file, and the frame size may change mid-stream.
    options = {"max_pixels": str(limits.MAX_PIXELS)}
    with report_read_errors(source), av.open(file, "r", options=options) as container:
        if not container.streams.video:
            raise UnreadableFileError(f"{source}: has no video stream")
        stream = container.streams.video[0]
        if (context := stream.codec_context) is None:
            raise ValueError("FFmpeg has no decoder for the codec")
        if not context.width:
            raise ValueError(
                f"the frames are damaged, or exceed the limit of {limits.MAX_PIXELS:,} pixels"
            )
        limits.check_frame_size(context.height, context.width)
        context.options = dict(options)
        yield container, stream


def _convert_frame(
    frame: av.VideoFrame, reformatter: VideoReformatter, number: int, config: DataConfig
) -> Image.Image:
    """Returns a frame in RGB, with its display matrix applied. Reusing `reformatter` is faster."""
    if frame.is_corrupt:
        raise ValueError(f"frame {number} is damaged")
    image = Image.fromarray(reformatter.reformat(frame, format="rgb24").to_ndarray())
    if frame.format.name.startswith("gray16"):
        mark_narrow_range(image, frame.to_ndarray())
    if config.reader_version > 1 and _is_mirrored(frame):
        # `rotation` is the direction of the x axis alone, so what remains is to reverse y.
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def _is_mirrored(frame: av.VideoFrame) -> bool:
    if (side_data := frame.side_data.get(SideDataType.DISPLAYMATRIX)) is None:
        return False
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(matrix[:2, :2]) < 0)


def _get_declared_frame_count(
    container: av.container.InputContainer, stream: av.VideoStream, rate: float
) -> float:
    """Returns the length in the file's header, or 0 if it has none."""
    tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    if "matroska" in container.format.name and tag:
        return (3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])) * rate
    if "mp4" in container.format.name and stream.duration and stream.time_base:
        # A trimmed file also counts the frames that its edit list hides.
        return min(stream.frames, float(stream.duration * stream.time_base) * rate)
    return stream.frames
