"""What a run records about its data, so that it outlives the files."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from cpl_jax.config import DataConfig
from cpl_jax.data.episode import Content

type Split = Literal["train", "validation", "test", "duplicate", "skipped", "unused", "unassigned"]

ASSIGNED_SPLITS: tuple[Split, ...] = ("train", "validation", "test")
USED_SPLITS: tuple[Split, ...] = (*ASSIGNED_SPLITS, "unassigned")


class EpisodeEntry(NamedTuple):
    """One episode or image, and its split for the life of the run.

    A `skipped` entry was unreadable or invalid. An `unused` one exceeded `data.max_episodes`, and
    was not read. An `unassigned` one is not in the test set, and a migration could tell no more.

    `content_id` hashes the stored bytes, and is the identity. `pixel_id` has the same form but
    hashes the preprocessed frames, so it also matches a lossless copy in another format.
    """

    name: str
    split: Split
    content_id: str = ""
    reason: str = ""
    pixel_id: str = ""


def format_content_id(content: Content) -> str:
    """Returns the string that identifies an episode, whatever its path."""
    return f"{'+'.join(sorted(content.recordings))}:{content.annotation}"


def parse_content_id(content_id: str) -> Content:
    """Inverts `format_content_id`. An empty ID has no recordings."""
    recordings, _, annotation = content_id.partition(":")
    return Content(recordings.split("+") if recordings else [], annotation)


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """A task's actions as recorded. The statistics are per column, over its training episodes."""

    widths: Sequence[int] = ()
    """Each width that occurs, in ascending order; none for a task without actions."""
    columns: Sequence[str] = ()
    """The column names, if the tables have any."""
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    low: Sequence[float] = ()
    high: Sequence[float] = ()

    @property
    def width(self) -> int:
        return max(self.widths, default=0)

    def accepts_width(self, width: int) -> bool:
        """Returns whether the task has actions of this width, where 0 stands for none."""
        return width in (self.widths or [0])

    def get_column_name(self, index: int) -> str:
        """Returns a column's name, or else its number from 1."""
        return self.columns[index] if index < len(self.columns) else str(index + 1)


@dataclasses.dataclass(frozen=True)
class TaskManifest:
    """One task. It has `episodes` once they have been decoded and split."""

    name: str
    classes: Sequence[str] = ()
    """For a task of images."""
    actions: ActionSpec = ActionSpec()
    camera: str = ""
    """`data.camera` when the task was added."""
    reader_version: int = 2
    """`data.reader_version` when the task was added."""
    frame_rate: float = 0.0
    """In frames a second; 0 if the recordings do not say."""
    train_clip_count: int = 0
    added_after_task_count: int = 0
    unscored_reason: str = ""
    """Why it has no test example, if so."""
    cache_key: str = ""
    episodes: Sequence[EpisodeEntry] = ()

    def get_entries(self, *splits: Split) -> list[EpisodeEntry]:
        """Returns the entries in any of `splits`."""
        return [entry for entry in self.episodes if entry.split in splits]

    def get_data_config(self, config: DataConfig) -> DataConfig:
        """Returns `config` with the reader settings that this task was added with."""
        return dataclasses.replace(config, camera=self.camera, reader_version=self.reader_version)

    def to_json(self) -> dict[str, Any]:
        """Returns the task's object in `run.json`."""
        return vars(self) | {"actions": vars(self.actions)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Inverts `to_json`."""
        episodes = [EpisodeEntry(*entry) for entry in fields["episodes"]]
        return cls(**{**fields, "actions": ActionSpec(**fields["actions"]), "episodes": episodes})


@dataclasses.dataclass(frozen=True)
class StreamManifest:
    """A run's tasks in training order."""

    task_manifests: Sequence[TaskManifest]
    empty_directories: Sequence[str] | None = None
    """`ScanResult.empty_directories` when the last task was added; None if it is unknown."""

    @property
    def tasks(self) -> list[str]:
        """The task names."""
        return [task.name for task in self.task_manifests]

    @property
    def action_width(self) -> int:
        """The column count of the widest action, as recorded."""
        return max((task.actions.width for task in self.task_manifests), default=0)

    def get_zero_width(self, task_index: int) -> int:
        """Returns the `zero_width` with which `pad_actions` pads a task's actions."""
        if self.task_manifests[task_index].reader_version > 1:
            return 0
        return max(task.actions.width for task in self.task_manifests if task.reader_version == 1)

    def take_tasks(self, task_count: int) -> StreamManifest:
        """Returns the manifest as it was before later tasks were added."""
        return dataclasses.replace(self, task_manifests=self.task_manifests[:task_count])
