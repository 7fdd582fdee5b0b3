"""The output of every reader."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from etils import epath
from jaxtyping import Float
from PIL import Image

from cpl_jax.config import DataConfig
from cpl_jax.data.hashing import hash_json, hash_shared_file
from cpl_jax.errors import UserError

MAX_FRAME_INDEX = 2**62
TIMESTAMP = "timestamp"
"""The key in a frame's `Image.info` of its presentation time in seconds, if it has one."""

type FrameRanges = Sequence[tuple[int, int]]
type DeclaredSplit = Literal["", "train", "test"]


class UnreadableFileError(UserError):
    """One episode cannot be read. `data.skip_bad` skips such episodes."""


class TableLayout(NamedTuple):
    """The columns of an action table.

    `counters` has the index and the increment of each column that may count rows or time. An
    increment of 0 marks a certain counter; any other counts time if it equals the frame period.
    """

    width: int
    names: Sequence[str] = ()
    counters: Sequence[tuple[int, float]] = ()


class View(NamedTuple):
    """One camera's frames, decoded on demand.

    Attributes:
        frames: the frames in order. They have a `TIMESTAMP` if the source records one.
        actions: row `t` leads from frame `t` to frame `t + 1`.
        ranges: half-open frame ranges, which may exceed the frame count. No clip crosses a bound.
        layout: the columns of `actions`, if the source describes them.
        camera: the camera's name, if it has one.
        source: the files, for error messages.
        action_source: the features that `actions` joins, if its columns have no names.
        warnings: what the reader dropped. It is complete once `frames` is exhausted.
    """

    frames: Iterator[Image.Image]
    actions: Float[np.ndarray, "steps action"] | None = None
    ranges: FrameRanges = ((0, MAX_FRAME_INDEX),)
    layout: TableLayout | None = None
    camera: str = ""
    source: str = ""
    action_source: str = ""
    warnings: Sequence[str] = ()


class Content(NamedTuple):
    """Hashes of the stored bytes of each camera, and of the actions, frame ranges or label."""

    recordings: Sequence[str]
    annotation: str = ""


class Identifiable(Protocol):
    """An episode or an image, as far as its identity and its split need it."""

    @property
    def name(self) -> str:
        """The path relative to `data.path`."""

    @property
    def split(self) -> DeclaredSplit:
        """The split that the data set itself declares, if any."""

    @property
    def fingerprint(self) -> str:
        """A hash of the name and the file metadata, which changes when a file is written."""

    def compute_content(self) -> Content:
        """Reads and hashes the stored bytes."""


@dataclasses.dataclass(frozen=True)
class Episode:
    """One take, from one camera or several.

    Attributes:
        name: the path relative to `data.path`.
        files: the files that it is read from.
        read_views: opens the cameras.
        has_actions: whether the views have actions.
        split: the split that the data set itself declares, if any.
        detail: whatever else decides which part of `files` it is.
        hash_content: hashes its part of `files`. The default hashes them whole, with its name.
        is_user_named: whether a user named it, so that the name may show which take it belongs to.
        camera_names: the names that its cameras would have as episodes of their own.
        fingerprint: set by the catalog.
    """

    name: str
    files: tuple[epath.Path, ...]
    read_views: Callable[[], Iterable[View]]
    has_actions: bool = False
    split: DeclaredSplit = ""
    detail: str = ""
    hash_content: Callable[[], Content] | None = None
    is_user_named: bool = False
    camera_names: Sequence[str] = ()
    fingerprint: str = ""

    def compute_content(self) -> Content:
        """Reads and hashes the stored bytes."""
        if self.hash_content:
            return self.hash_content()
        key = self.name.rpartition("/")[2] if self.files else self.name
        return Content([hash_json([key, self.detail, *map(hash_shared_file, self.files)])])

    def with_error(self, message: str) -> Episode:
        """Returns an episode that raises on reading, so that all errors are reported together."""

        def raise_error() -> Iterable[View]:
            raise UnreadableFileError(message)

        return dataclasses.replace(self, read_views=raise_error)


class SkippedFile(NamedTuple):
    """A file, directory or episode that is not used."""

    name: str
    reason: str


class ScanResult(NamedTuple):
    """The episodes under `data.path`, by task.

    `empty_directories` would be tasks, but contain only files that no reader supports.
    `alternative` groups the same episodes into other tasks, for a run that already has those.
    """

    tasks: Mapping[str, list[Episode]]
    skipped_files: Sequence[SkippedFile] = ()
    empty_directories: Sequence[str] = ()
    alternative: "ScanResult | None" = None


class Strides(NamedTuple):
    """The frame count between the starts of two clips."""

    train: int = 1
    test: int = 5


@dataclasses.dataclass(frozen=True)
class Format:
    """A file layout. `find` lists the episodes without decoding them."""

    find: Callable[[DataConfig], ScanResult]
    usage_hint: str
    has_actions: bool = False
    get_strides: Callable[[str], Strides] = lambda _: Strides()
