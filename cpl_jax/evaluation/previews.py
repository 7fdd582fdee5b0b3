"""What a run keeps to be looked at: arrays for its report, and clips side by side as a GIF."""

import io
import zlib
from collections.abc import Sequence
from typing import Any
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageDraw, ImageFont

from cpl_jax import storage

Preview = dict[str, Shaped[np.ndarray, "..."]]
"""What there is to show of one task. Any of these may be absent.

- `truth`: a few test clips; `prediction`: their predicted frames; `replay`: generated clips.
- `captions`; `generated`: images, and `prompts`: the caption of each.
- `points` and `centroids` in a plane, whose `point_classes` and `centroid_classes` index `classes`.
- `trained_task_count`: how many tasks the model had been trained on when it processed the test
  data. It is present only if that is fewer than the run has now.
"""

ARRAYS, CLIPS = "arrays.npz", 3
UNPACK_ERRORS = (ValueError, KeyError, EOFError, BadZipFile, zlib.error)
"""What `unpack` raises for a corrupt file."""
_SIDE, _GAP, _CAPTION = 128, 4, 18
_PAPER, _INK, _OBSERVED, _PREDICTED = "white", "black", "#2a7de1", "#e8590c"


def pack(previews: Sequence[Preview]) -> bytes:
    """Returns all tasks' previews as one file."""
    arrays: dict[str, Any] = {"tasks": len(previews)}
    arrays |= {f"{t}/{kind}": x for t, each in enumerate(previews) for kind, x in each.items()}
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def unpack(content: bytes) -> list[Preview]:
    """Returns what `pack` was given."""
    with np.load(io.BytesIO(content)) as arrays:
        previews: list[Preview] = [{} for _ in range(arrays["tasks"])]
        for name in set(arrays) - {"tasks"}:
            task, kind = name.split("/")
            previews[int(task)][kind] = arrays[name]
    return previews


def mark_outdated(preview: Preview, trained_task_count: int) -> Preview:
    """Records which model made a preview, unless it already has that record or is empty."""
    return {"trained_task_count": np.array(trained_task_count)} | preview if preview else {}


def format_label(label: str, preview: Preview) -> str:
    """Returns `label`, prefixed with the preview's training period if the preview is outdated."""
    task_count = preview.get("trained_task_count")
    return label if task_count is None else f"after task {task_count}: {label}"


def get_gif_name(task_index: int, task_name: str) -> str:
    """Returns the file name of a task's GIF in the run's `previews/`."""
    return f"{task_index + 1}-{storage.file_name(task_name)}.gif"


def context(preview: Preview) -> int:
    """Returns how many of a clip's frames were given."""
    return preview["truth"].shape[1] - preview["prediction"].shape[1]


def continued(preview: Preview) -> UInt8[np.ndarray, "clips time height width channels"]:
    """Returns the given frames, followed by the predicted ones."""
    return np.concatenate([preview["truth"][:, : context(preview)], preview["prediction"]], axis=1)


def gif(
    columns: Sequence[tuple[str, UInt8[np.ndarray, "clips time height width channels"]]],
    context: int,
    font_file: str = "",
) -> bytes:
    """Returns an animation with a row for each clip. The first `context` frames are the given."""
    clips, length, height, width, _ = columns[0][1].shape
    zoom = max(1, _SIDE // max(height, width))
    cell = (width * zoom, height * zoom)
    pitch = (max(cell[0], _SIDE) + _GAP, cell[1] + _GAP)
    size = (len(columns) * pitch[0] + _GAP, clips * pitch[1] + 2 * _CAPTION)
    font = ImageFont.truetype(font_file, 11) if font_file else ImageFont.load_default(11)
    titles, pages = [], []
    for title, _ in columns:
        while font.getlength(title) > pitch[0] - _GAP:
            title = f"{title[:-2]}…"
        titles.append(title)
    for time in range(length):
        page = Image.new("RGB", size, _PAPER)
        draw = ImageDraw.Draw(page)
        for column, (_, frames) in enumerate(columns):
            left = _GAP + column * pitch[0]
            draw.text((left, 3), titles[column], _INK, font)
            for row, frame in enumerate(frames[:, time]):
                image = Image.fromarray(np.broadcast_to(frame, (height, width, 3)).copy())
                image = image.resize(cell, Image.Resampling.NEAREST)
                page.paste(image, (left, _CAPTION + row * pitch[1]))
        made = "predicted" if context else "generated"
        stage, colour = ("given", _OBSERVED) if time < context else (made, _PREDICTED)
        draw.text((_GAP, size[1] - _CAPTION + 1), f"frame {time + 1}: {stage}", colour, font)
        pages.append(page)
    file = io.BytesIO()
    pages[0].save(file, "GIF", save_all=True, append_images=pages[1:], duration=250, loop=0)
    return file.getvalue()
