"""Hashing a camera's frames, and finding out whether they show anything."""

import numpy as np
import xxhash
from jaxtyping import Int, UInt8

_NOISE_LEVELS = 4  # Pixels that differ by no more than this count as equal.


class FrameSummary:
    """The hash of the frames that are added, and whether they change over time and over space."""

    def __init__(self) -> None:
        self.hasher, self.is_static = xxhash.xxh3_64(), True
        self._first: Int[np.ndarray, "height width channels"] | None = None

    def add(self, frame: UInt8[np.ndarray, "height width channels"]) -> None:
        """Adds the next frame."""
        self.hasher.update(frame.tobytes())
        if self._first is None:
            self._first = frame.astype(np.int16)
        elif self.is_static:
            self.is_static = bool(np.abs(frame - self._first).max() <= _NOISE_LEVELS)

    @property
    def is_blank(self) -> bool:
        """Whether all frames are one colour."""
        if self._first is None or not self.is_static:
            return False
        return bool(np.ptp(self._first, axis=(0, 1)).max() <= 2 * _NOISE_LEVELS)
