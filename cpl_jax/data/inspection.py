"""What training would make of the data: as a summary, as text, and on a contact sheet."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from cpl_jax.config import Config
from cpl_jax.data.clips import get_evenly_spaced_indices
from cpl_jax.data.contact_sheet import COLUMN_COUNT, Strip, draw_contact_sheet
from cpl_jax.data.images.stream import ImageStream
from cpl_jax.data.manifest import TaskManifest
from cpl_jax.data.opening import open_stream
from cpl_jax.data.validation import ValidationReport
from cpl_jax.data.video_stream import VideoStream
from cpl_jax.data.video_tasks import get_usable_views
from cpl_jax.text import aligned

_MAX_LISTED_NAMES = 20  # For each reason, in the text.


class Inspection(NamedTuple):
    """`summary` is what `--json` prints. `errors` would stop training."""

    summary: dict[str, Any]
    text: str
    contact_sheet: bytes | None
    errors: list[str]


class _Description(NamedTuple):
    tasks: dict[str, dict[str, Any]]
    lines: list[str]
    strips: list[Strip]


def inspect_data(config: Config) -> Inspection:
    """Decodes everything as training does, past any unreadable file, and keeps none of it."""
    lenient = dataclasses.replace(config, data=dataclasses.replace(config.data, skip_bad=True))
    with tempfile.TemporaryDirectory(prefix="cpl-jax-") as cache:
        stream = open_stream(lenient, epath.Path(cache), None)
        stream.add_tasks()
        stream.decode(trained_count=0)
        describe: Any = _describe_videos if isinstance(stream, VideoStream) else _describe_images
        tasks, lines, strips = describe(stream)
    report = stream.complete_report()
    unreadable, skip_bad = list(dict.fromkeys(report.unreadable)), config.data.skip_bad
    errors = report.errors + ([] if skip_bad else unreadable)
    warnings = [*unreadable, *report.errors, *report.format_skipped_files(), *report.notes]
    summary = {"tasks": tasks, "warnings": warnings, "errors": errors}
    text = "\n".join([*lines, *_format_report(report, skip_bad)])
    return Inspection(summary, text, draw_contact_sheet(strips) if strips else None, errors)


def _list_episodes(task: TaskManifest, names: Sequence[str], config: Config) -> dict[str, Any]:
    """Returns the names in each split, of those in `names`."""
    splits, usable = dict.fromkeys(["train", config.eval.split, "test"]), set(names)
    return {
        split: sorted(e.name for e in task.episodes if e.split == split and e.name in usable)
        for split in splits
    } | {"action_width": task.actions.width}


def _describe_videos(stream: VideoStream) -> _Description:
    data, split = stream.config.data, stream.config.eval.split
    rows = [["task", "train episodes", "clips", f"{split} episodes", "clips", "action width"]]
    tasks, details, held_out, strips = {}, [], [], []
    for index, task in enumerate(stream.manifest.task_manifests):
        decoded = stream.decoded_episodes
        usable = {
            e.name: get_usable_views(task, decoded[e.name])
            for e in task.episodes
            if e.name in decoded
        }
        views = [view for group in usable.values() for view in group]
        summary = _list_episodes(task, [name for name in usable if usable[name]], stream.config)
        summary["action_columns"] = list(task.actions.columns)
        summary["cameras"] = sorted({view.camera for view in views} - {""})
        summary["frame_rate"] = round(task.frame_rate, 3) or None
        tasks[task.name] = summary
        clips = {"train": stream.train(index), split: stream.scored(index) or ()}
        counts = [len(x) for part in ("train", split) for x in (summary[part], clips[part])]
        widths = " or ".join(map(str, task.actions.widths)) or "none"
        rows.append([task.name, *(f"{count:,}" for count in counts), widths])
        sources = sorted({view.action_source for view in views} - {""})
        columns = ", ".join(task.actions.columns or sources) or "without names"
        rate = f"{task.frame_rate:.4g} a second" if task.frame_rate else "not recorded"
        details += [
            f"{task.name}:",
            f"  camera: {', '.join(summary['cameras']) or 'one for each episode'}",
            f"  frame rate: {rate}",
            f"  action columns: {columns if task.actions.widths else 'none'}",
        ]
        held_out += [f"  {', '.join(summary[split])}"] if summary[split] else []
        for part, count in (("train", 2), (split, 1)):
            for clip_index in get_evenly_spaced_indices(len(clips[part]), count):
                frames = clips[part][clip_index].frames
                shown = frames[get_evenly_spaced_indices(len(frames), COLUMN_COUNT)]
                strips.append((f"{task.name}: a {part} clip", shown))
    clip = (
        f"A clip is {data.context} -> {data.horizon} frames of {data.width}x{data.height}, "
        f"out of {data.span} in a row."
    )
    lines = [*aligned(rows), "", clip, "", *details, "", f"The {split} episodes:", *held_out]
    return _Description(tasks, lines, strips)


def _describe_images(stream: ImageStream) -> _Description:
    rows = [["task", "train images", "labelled", f"{stream.config.eval.split} images"]]
    tasks, strips = {}, list[Strip]()
    for index, task in enumerate(stream.manifest.task_manifests):
        names = [entry.name for entry in task.episodes]
        tasks[task.name] = _list_episodes(task, names, stream.config) | {"classes": task.classes}
        train, scored = stream.train(index), stream.scored(index)
        counts = (len(train.pixels), len(train.labelled), len(scored.pixels) if scored else 0)
        rows.append([task.name, *(f"{count:,}" for count in counts)])
        for label, class_name in enumerate(train.classes):
            shown = train.labelled[train.labels == label][:COLUMN_COUNT]
            strips.append((f"{task.name}: {class_name}", [train.pixels[row] for row in shown]))
    return _Description(tasks, aligned(rows), strips)


def _format_report(report: ValidationReport, skip_bad: bool) -> list[str]:
    unreadable_title = "Skipped" if skip_bad else "These stop training, unless data.skip_bad is set"
    sections = {
        "Warnings": [*report.format_skipped_files(_MAX_LISTED_NAMES), *report.notes],
        unreadable_title: report.unreadable,
        "Training would stop": report.errors,
    }
    return [
        line
        for title, entries in sections.items()
        if entries
        for line in ("", f"{title}:", *(f"  {entry}" for entry in dict.fromkeys(entries)))
    ]
