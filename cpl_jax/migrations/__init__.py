"""The format version of runs, exports and studies, and the migrations from released versions.

A manifest is migrated in memory whenever it is read, and stored by the next command that writes.
Checkpoints, models and cached examples of version 1 are valid in version 2 as they are.
"""

import dataclasses
import json
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from cpl_jax.config import Config, flatten, freeze
from cpl_jax.errors import UserError

_log = logging.getLogger(__name__)

FORMAT_VERSION = 2
MARK_PREFIX = "mark="
"""Starts the `reason` of an entry that is known only by the mark that version 1 gave it."""
# The keys for which a command of version 1 can give another value now, with each (old, new) pair.
_CHANGED_DEFAULTS: dict[str, set[tuple[Any, Any]]] = {
    "data.resize": {("antialiased", "linear")},
    "data.reader_version": {(1, 2)},
    "cpl.action_capacity": {(1024, 0)},
    "generator.frames": {(1, 0), (0, 1)},
    "generator.hidden": {(24, 16), (16, 24)},
    "generator.latent": {(10, 8), (8, 10)},
    "generator.steps_factor": {(4, 3), (3, 4)},
}
_VERSION_1_IMAGE_SIDE = 140  # `images:fast` now follows `clts.encoder_side`.


def read_run_manifest(path: epath.Path) -> dict[str, Any]:
    """Returns a `run.json` in the current format. Its `config` has every key."""
    manifest = _read_manifest(path)
    manifest["config"] = flatten(dataclasses.asdict(Config())) | manifest["config"]
    if manifest["format_version"] == 1 and "tasks" in manifest:
        manifest["tasks"] = [_migrate_task(task) for task in manifest["tasks"]]
        manifest["empty_directories"] = None
    return manifest | {"format_version": FORMAT_VERSION}


def read_study_manifest(path: epath.Path) -> dict[str, Any]:
    """Returns a `study.json` in the current format."""
    manifest = _read_manifest(path)
    if manifest["format_version"] == 1:  # Its remaining cells have to read the data as the first.
        for row in manifest["rows"]:
            row.get("settings", {}).update({"data.resize": "antialiased", "data.reader_version": 1})
    return manifest | {"format_version": FORMAT_VERSION}


def keep_released_settings(config: Config, settings: Mapping[str, Any], name: str = "") -> Config:
    """Returns `config` with the defaults that a run or study of version 1 was started with.

    Args:
        config: what the command gives now.
        settings: the stored values by dotted key.
        name: the directory to name in a log message, if there should be one.
    """
    values, changed = flatten(dataclasses.asdict(config)), dict(_CHANGED_DEFAULTS)
    if config.data.is_images:
        sides = {(_VERSION_1_IMAGE_SIDE, min(config.clts.encoder_side, 512))}
        changed |= dict.fromkeys(("data.height", "data.width"), sides)
    kept = {
        key: settings[key]
        for key, pairs in changed.items()
        if (settings.get(key), values[key]) in pairs and settings[key] != values[key]
    }
    if kept and name:
        listed = ", ".join(f"{key}={value}" for key, value in kept.items())
        _log.info("%s keeps the defaults that it was started with: %s", name, listed)
    return freeze(values | kept)


def _read_manifest(path: epath.Path) -> dict[str, Any]:
    manifest = json.loads(path.read_bytes())
    if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {version}, and this release reads versions up to "
            f"{FORMAT_VERSION}; upgrade cpl-jax"
        )
    return {"created_format_version": version} | manifest


def _migrate_task(task: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 has no names or content IDs. `content_ids.bind_content_ids` adds them."""
    test_marks = set(task["test"].split())
    return {
        "name": task["task"],
        "classes": task["classes"],
        "actions": {"widths": task["action_widths"], "columns": task["action_columns"]},
        "camera": task["camera"],
        "reader_version": 1,
        "added_after_task_count": task["joined"],
        "unscored_reason": task["unscored"],
        "cache_key": task["cache_key"],
        "episodes": [
            ["", "test" if mark in test_marks else "unassigned", "", f"{MARK_PREFIX}{mark}"]
            for mark in task["episodes"].split()
        ],
    }
