"""The sizes above which input is refused. Each is checked before its memory is allocated."""

MAX_PIXELS = 2**27
"""In a frame or an image. 8K video has a quarter of this."""
MAX_FRAMES = 10_000_000
"""In an episode: 92 hours at 30 frames a second."""
MAX_ACTION_WIDTH = 1024
MAX_BYTES = 2**31
"""Of anything that is held in memory whole: an action table, a record, a prediction."""


def check_frame_size(height: int, width: int) -> None:
    """Raises `ValueError` if a frame has more than `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"the size {width}x{height} exceeds the limit of {MAX_PIXELS:,} pixels")


def check_frame_count(frame_count: float) -> None:
    """Raises `ValueError` if an episode has more than `MAX_FRAMES`."""
    if frame_count > MAX_FRAMES:
        raise ValueError(
            f"{frame_count:,.0f} frames exceed the limit of {MAX_FRAMES:,}; split the episode"
        )


def check_byte_count(byte_count: int) -> None:
    """Raises `ValueError` if an allocation is larger than `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise ValueError(f"{byte_count:,} bytes in memory exceed the limit of {MAX_BYTES:,}")
