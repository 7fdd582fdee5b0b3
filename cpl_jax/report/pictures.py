"""A comparison's clips and images, from the previews of its runs."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cpl_jax.evaluation import previews
from cpl_jax.evaluation.previews import Preview

Shown = Mapping[str, Mapping[str, Preview]]
"""Previews by method, and then by task."""

_MOST_TASKS = 12  # A clip takes about 100 kB.


class Film(NamedTuple):
    """Clips that play side by side, under their names. Their first `context` frames are given."""

    title: str
    columns: Sequence[tuple[str, UInt8[np.ndarray, "clips time height width channels"]]]
    context: int
    notes: Sequence[str] = ()


class Animation(NamedTuple):
    """A task's GIF from a run, for clips that `arrays.npz` does not have."""

    title: str
    gif: bytes
    notes: Sequence[str]


class Album(NamedTuple):
    """What a method replays of a task: images with their prompts, if any, and its captions."""

    task: str
    images: Sequence[tuple[UInt8[np.ndarray, "height width channels"], str]]
    captions: Sequence[str]


def predictions(shown: Shown) -> list[Film]:
    """Returns the truth beside each method: on the first task, or on each for a lone method."""
    tasks = dict.fromkeys(t for each in shown.values() for t in each if "truth" in each[t])
    films = []
    for task in list(tasks)[: _MOST_TASKS if len(shown) == 1 else 1]:
        left = {name: each[task] for name, each in shown.items() if "truth" in each[task]}
        while left:  # Runs with other test clips or sizes get a film of their own.
            first = next(iter(left.values()))
            same = [name for name, each in left.items() if _same_clips(each, first)]
            title = task if len(same) == len(shown) else f"{task}: {', '.join(same)}"
            selected = {name: left.pop(name) for name in same}
            columns = [("Truth", first["truth"])] + [
                (previews.format_label(name, preview), previews.continued(preview))
                for name, preview in selected.items()
            ]
            notes = [
                _describe_outdated(name, preview, list(shown[name]))
                for name, preview in selected.items()
                if "trained_task_count" in preview
            ]
            films.append(Film(title, columns, previews.context(first), notes))
    return films


def build_animations(shown: Shown) -> list[Animation]:
    """Returns the clips that exist only as GIFs, for the tasks that `predictions` would show."""
    return [
        Animation(
            task if len(shown) == 1 else f"{task}: {name}",
            preview["gif"].tobytes(),
            [_describe_outdated(name, preview, list(task_previews))],
        )
        for name, task_previews in shown.items()
        for task, preview in list(task_previews.items())[: _MOST_TASKS if len(shown) == 1 else 1]
        if "gif" in preview
    ]


def replays(shown: Shown) -> list[Film]:
    """Returns, for each method that replays, its generated clips of each task."""
    films = [
        Film(name, [(t, p["replay"]) for t, p in each.items() if "replay" in p][:_MOST_TASKS], 0)
        for name, each in shown.items()
    ]
    return [film for film in films if film.columns]


def albums(tasks: Mapping[str, Preview]) -> list[Album]:
    """Returns each task's generated images and captions."""
    found = []
    for task, preview in tasks.items():
        if "generated" in preview:
            images = preview["generated"]
            prompts = map(str, preview.get("prompts", [""] * len(images)))
            captions = list(map(str, preview.get("captions", ())))
            found.append(Album(task, list(zip(images, prompts, strict=True)), captions))
    return found


def png(image: UInt8[np.ndarray, "height width channels"]) -> bytes:
    """Returns an image as a file."""
    pixels = image[..., 0] if image.shape[-1] == 1 else image
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def strip(clip: UInt8[np.ndarray, "time height width channels"]) -> bytes:
    """Returns a clip's frames from left to right, as one image."""
    return png(np.concatenate(list(clip), axis=1))


def _describe_outdated(row_name: str, preview: Preview, tasks: Sequence[str]) -> str:
    task_count = int(preview["trained_task_count"])
    return (
        f"{row_name}: predicted after task {task_count} of {len(tasks)} "
        f"({tasks[task_count - 1]}), not by the final model."
    )


def _same_clips(one: Preview, other: Preview) -> bool:
    same_context = previews.context(one) == previews.context(other)
    return same_context and np.array_equal(one["truth"], other["truth"])
