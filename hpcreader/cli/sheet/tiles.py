"""One picture of any number type as pixels, with its bad values and its boxes marked."""

import math

import numpy as np
from PIL import Image, ImageDraw

from hpcreader.cli.sheet.lettering import LINE_HEIGHT, font
from hpcreader.core.columns import Columns
from hpcreader.core.fields import Fields

MARKS = (
    ("NaN", "magenta", np.isnan),
    ("+inf", "yellow", np.isposinf),
    ("-inf", "cyan", np.isneginf),
)
_BOX_COLOURS = ("lime", "orange", "deepskyblue", "tomato", "gold", "violet", "aquamarine", "white")


def _real(picture: np.ndarray) -> np.ndarray:
    return (np.abs(picture) if picture.dtype.kind == "c" else picture).astype(np.float64)


def value_range(samples: list[list[np.ndarray]]) -> tuple[float, float]:
    """The values shown as black and white. All samples share them, so that an odd one stands out."""
    pictures = [picture for sample in samples for picture in sample]
    low, high = math.inf, -math.inf
    for picture in pictures:
        values = _real(picture)
        finite = np.isfinite(values)
        low, high = values.min(where=finite, initial=low), values.max(where=finite, initial=high)
    if low > high or (low >= 0 and high <= 1 and (low == high or high - low > 0.5)):
        return 0, 1
    if pictures[0].dtype == np.uint8 and (pictures[0].shape[-1] == 3 or high > 63):  # less is likely a mask of classes
        return 0, 255
    return (min(low, 0), max(high, 0)) if low == high else (low, high)


def draw_tile(picture: np.ndarray, limits: tuple[float, float], width: int, height: int) -> Image.Image:
    values, (low, high) = _real(picture), limits
    zoom = min(width / values.shape[1], height / values.shape[0])
    size = max(round(values.shape[1] * zoom), 1), max(round(values.shape[0] * zoom), 1)
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    # Halved, as the span of two finite numbers may not be finite.
    levels = (np.where(np.isfinite(values), values, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    rgb = np.broadcast_to((levels * 255).round().astype(np.uint8), (*values.shape[:2], 3))
    tile = Image.fromarray(rgb).resize(size, resample)
    for _, colour, marks in MARKS:
        marked = marks(values).any(axis=-1)
        if marked.any():  # shrunk in floating point, so that one bad pixel survives
            share = np.asarray(Image.fromarray(marked.astype(np.float32)).resize(size, resample))
            tile.paste(colour, mask=Image.fromarray(share > 0))
    return tile


def draw_boxes(tile: Image.Image, picture: np.ndarray, columns: Columns, fields: Fields, sample: int) -> None:
    draw = ImageDraw.Draw(tile)
    size = np.array(tile.size * 2)
    labelled = "label" in fields and fields["label"].kind == "per_box"
    for name in (name for name, field in fields.items() if field.kind == "boxes"):
        boxes = np.nan_to_num(columns[name][sample]).astype(np.float64) * size / (picture.shape[1::-1] * 2)
        for number, (x1, y1, x2, y2) in enumerate(boxes.clip(0, size - 1).tolist()):
            label = int(columns["label"][sample][number]) if labelled else 0
            colour = _BOX_COLOURS[label % len(_BOX_COLOURS)]
            draw.rectangle((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), outline=colour, width=2)
            if labelled:
                tag_width = font().getlength(str(label)) + 3
                x, y = min(x1, tile.width - tag_width), min(y1, tile.height - LINE_HEIGHT)
                draw.rectangle((x, y, x + tag_width, y + LINE_HEIGHT - 2), fill=colour)
                draw.text((x + 2, y), str(label), "black", font())
