"""A run's directory: its layout, and the guards that keep two runs from being mixed in it."""

import dataclasses
import json
import os
import re
from collections.abc import Collection
from typing import Any

from cpl_jax import migrations, processes, report, storage
from cpl_jax.config import Config, flatten
from cpl_jax.config.schema import HARMLESS_KEYS, NEXT_TASK_KEYS
from cpl_jax.data.files import list_entries
from cpl_jax.data.manifest import StreamManifest, TaskManifest
from cpl_jax.errors import UserError


class RunDirectory:
    """Opening one writes nothing, and refuses a folder that holds anything but a run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.absolute(path)
        self.cache = self.path / "cache"
        self.checkpoints = self.path / "checkpoints"
        self.manifest = self.path / storage.MANIFEST
        self.model = self.path / "model.safetensors"
        self.pretrained = self.path / "pretrained"
        self.previews = self.path / "previews"
        self.report = self.path / report.PAGE
        self.results = self.path / "results.json"
        self.tensorboard = self.path / "tensorboard"
        self.settings = flatten(dataclasses.asdict(Config()))
        """The config by dotted key. A key that has been added since has its default."""
        self.created_format_version = migrations.FORMAT_VERSION
        self.stream_manifest: StreamManifest | None = None
        """The stream that the run is bound to; none until its data has been read without error."""
        self._read()

    def claim(self, config: Config, stream_manifest: StreamManifest | None) -> None:
        """Marks the directory as this run's, with the config and what is known of the data."""
        self.settings = flatten(dataclasses.asdict(config))
        for key in ("data.path", "data.cache_dir"):  # `evaluate` may run in another directory.
            if self.settings[key]:
                self.settings[key] = os.fspath(storage.absolute(self.settings[key]))
        self.write_manifest(stream_manifest)

    def write_manifest(self, stream_manifest: StreamManifest | None) -> None:
        """Writes `run.json` with the current settings, and a line for each episode."""
        self.stream_manifest = stream_manifest
        fields: dict[str, Any] = {
            "format_version": migrations.FORMAT_VERSION,
            "created_format_version": self.created_format_version,
            "config": self.settings,
        }
        if stream_manifest is not None:
            fields["empty_directories"] = stream_manifest.empty_directories
            fields["tasks"] = [task.to_json() for task in stream_manifest.task_manifests]
        if processes.leads():
            text = json.dumps(fields, indent=1, allow_nan=False)
            storage.write_whole(self.manifest, re.sub(r"\n {5,}|\n {4}(?=])", "", text).encode())

    def refuse_changes(self, config: Config, but: Collection[str] = ()) -> None:
        """Refuses a config that differs from the run's. Before it has data, any may take over."""
        free = {*HARMLESS_KEYS, *but, "data.tasks", "data.reader_version"}  # Tasks have their own.
        changed = {
            key: f"\n  {key}: {self.settings[key]!r} in the run, {value!r} now"
            for key, value in flatten(dataclasses.asdict(config)).items()
            if self.stream_manifest is not None and key not in free and self.settings[key] != value
        }
        if changed:
            later = ", or add a task once it is finished" * (changed.keys() <= NEXT_TASK_KEYS)
            raise UserError(
                f"{self.path} was started with another config:{''.join(changed.values())}\n"
                f"Restore these keys to resume it{later}. To start anew, choose another --workdir."
            )

    def _read(self) -> None:
        if not self.manifest.exists():
            if self.path.exists() and (not self.path.is_dir() or list_entries(self.path)):
                raise UserError(f"{self.path} exists and is not a run; name another folder")
            return
        try:
            fields = migrations.read_run_manifest(self.manifest)
            self.settings = fields["config"]
            if "tasks" in fields:
                self.created_format_version = fields["created_format_version"]
                tasks = [TaskManifest.from_json(task) for task in fields["tasks"]]
                self.stream_manifest = StreamManifest(tasks, fields["empty_directories"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.manifest} does not describe a run: {error!r}") from error


def with_model(path: str | os.PathLike[str]) -> tuple[RunDirectory, StreamManifest]:
    """Returns a run that has learned at least one task."""
    run = RunDirectory(path)
    if not run.manifest.exists():
        raise UserError(f"there is no run at {run.path}")
    if run.stream_manifest is None or not run.model.exists():
        raise UserError(
            f"{run.path} has no {run.model.name}. A run has one after its first task, and its "
            "`cpl-jax train` command rebuilds one that was deleted."
        )
    return run, run.stream_manifest
