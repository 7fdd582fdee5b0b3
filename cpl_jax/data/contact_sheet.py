"""Drawing rows of frames with a title each."""

import io
import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

type Strip = tuple[str, Sequence[UInt8[np.ndarray, "height width channels"]]]

COLUMN_COUNT = 10
_CELL_SIDE, _GAP, _TITLE_HEIGHT = 96, 3, 20


def draw_contact_sheet(strips: Sequence[Strip]) -> bytes:
    """Returns a PNG with a row for each strip."""
    height, width, _ = next((frames[0].shape for _, frames in strips if len(frames)), (1, 1, 1))
    scale = _CELL_SIDE / max(height, width)
    cell = (round(width * scale), round(height * scale))
    pitch = (cell[0] + _GAP, cell[1] + _TITLE_HEIGHT + _GAP)
    sheet = Image.new("RGB", (COLUMN_COUNT * pitch[0] + _GAP, len(strips) * pitch[1]), "white")
    draw = ImageDraw.Draw(sheet)
    for row, (title, frames) in enumerate(strips):
        draw.text((_GAP, row * pitch[1] + _GAP), _remove_accents(title), "black", font_size=13)
        for column, frame in enumerate(frames):
            image = Image.fromarray(np.broadcast_to(frame, (height, width, 3)).copy())
            corner = (_GAP + column * pitch[0], row * pitch[1] + _TITLE_HEIGHT)
            sheet.paste(image.resize(cell, Image.Resampling.BICUBIC), corner)
    sheet.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _remove_accents(title: str) -> str:
    """Pillow's built-in font has none."""
    return "".join(c for c in unicodedata.normalize("NFD", title) if not unicodedata.combining(c))
