"""A batch as one picture: a cell a sample, with its caption below."""

import math
import os
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Columns, Field, Fields

MAX_SIDE = 4096
_WIDTH = 2112  # a row takes no more cells past this
_FRAMES = 8
_TILES = 20  # in a cell, over all fields
_GAP, _LINE = 6, 15
_PAPER, _INK = (34, 34, 38), (235, 235, 235)
_MARKS = (
    ("NaN", "magenta", np.isnan),
    ("+inf", "yellow", np.isposinf),
    ("-inf", "cyan", np.isneginf),
)
_BOX_COLOURS = ("lime", "orange", "deepskyblue", "tomato", "gold", "violet", "aquamarine", "white")


@dataclass(frozen=True)
class _Panel:
    """How one field is shown."""

    name: str
    pictures: list[list[np.ndarray]]  # each sample's, as (H, W, 1 or 3)
    note: str
    has_boxes: bool

    @property
    def tiles(self) -> int:
        return max(map(len, self.pictures))


def write_sheet(path: str | os.PathLike[str], columns: Columns, fields: Fields, captions: list[str]) -> None:
    """Save a PNG of every field that looks like a picture, for as many samples as fit in `MAX_SIDE` pixels."""
    panels = _panels(columns, fields)
    tiles = sum(panel.tiles for panel in panels)
    side = 224 if len(captions) * tiles <= 64 else 128
    tile_height = _tile_height(panels, side)
    caption_lines = math.ceil(3 / tiles)
    width, height = tiles * (side + 2) + _GAP, tile_height + caption_lines * _LINE + 2 * _GAP
    top = (len(panels) + 1) * _LINE + 2 * _GAP
    across = max(min(len(captions), _WIDTH // width), 1)
    shown = min(len(captions), across * ((MAX_SIDE - top) // height))
    sheet = Image.new("RGB", (max(across * width + _GAP, 640), top + math.ceil(shown / across) * height), _PAPER)

    ranges = [_range(panel.pictures[:shown]) for panel in panels]
    heading = [f"{shown} of {len(captions)} samples.  " + ", ".join(f"{name} is {c}" for name, c, _ in _MARKS)]
    for panel, (low, high) in zip(panels, ranges, strict=True):
        heading.append(f"{panel.name}: {fields[panel.name]}{panel.note}, shown from {low:.4g} to {high:.4g}")
    for row, line in enumerate(heading):
        _write(sheet, line, (_GAP, _GAP + row * _LINE), sheet.width - 2 * _GAP, 1)

    for sample in range(shown):
        left, y = _GAP + sample % across * width, top + sample // across * height
        x = left
        for panel, limits in zip(panels, ranges, strict=True):
            for place, picture in enumerate(panel.pictures[sample]):
                tile = _tile(picture, limits, side, tile_height)
                if panel.has_boxes:
                    _draw_boxes(tile, picture, columns, fields, sample)
                sheet.paste(tile, (x + place * (side + 2), y))
            x += panel.tiles * (side + 2)
        caption = _warning(columns, sample) + captions[sample]
        _write(sheet, caption, (left, y + tile_height + 2), width - _GAP, caption_lines)
    sheet.save(path, "PNG")


def _panels(columns: Columns, fields: Fields) -> list[_Panel]:
    panels: list[_Panel] = []
    for name, field in sorted(fields.items(), key=lambda item: item[1].kind == "array"):
        views = [_view(np.asarray(values), field) for values in columns[name]]
        if any(pictures for pictures, _ in views):
            note = max((note for _, note in views), key=len)
            panel = _Panel(name, [pictures for pictures, _ in views], note, field.kind != "array")
            if panel.tiles + sum(other.tiles for other in panels) <= _TILES:
                panels.append(panel)
    if not panels:
        found = ", ".join(f'"{name}" {field}' for name, field in fields.items())
        raise ConfigError(f"this batch has no image, clip or array of 2 or more axes to draw ({found}): write a .npz")
    return panels


def _view(values: np.ndarray, field: Field) -> tuple[list[np.ndarray], str]:
    """One sample's pictures, and what they leave out."""
    if not values.size or values.dtype.kind not in "buifc" or field.kind in ("boxes", "per_box"):
        return [], ""
    if field.kind == "array":
        values = values.squeeze()
        if values.ndim < 2:
            return [], ""
        if values.ndim > 2 and values.shape[-1] <= 4 < values.shape[0]:
            values = np.moveaxis(values, -1, 0)
        if values.ndim == 2 or (values.ndim == 3 and len(values) > 4):
            values = values[None]
    note = "" if len(values) in (1, 3) else ", channel 0"
    values = np.moveaxis(values if len(values) == 3 else values[:1], 0, -1)
    if field.kind == "clip":
        frames = np.linspace(0, len(values) - 1, min(len(values), _FRAMES)).round().astype(int)
        return [values[frame] for frame in frames], note + f", {len(frames)} frames from first to last"
    while values.ndim > 3:
        values, note = values[len(values) // 2], note + ", middle slice"
    return [values], note


def _tile_height(panels: list[_Panel], side: int) -> int:
    tallest = max(p.shape[0] / p.shape[1] for panel in panels for sample in panel.pictures for p in sample)
    return min(max(round(side * tallest), 16), side)


def _real(picture: np.ndarray) -> np.ndarray:
    return (np.abs(picture) if picture.dtype.kind == "c" else picture).astype(np.float64)


def _range(samples: list[list[np.ndarray]]) -> tuple[float, float]:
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


def _tile(picture: np.ndarray, limits: tuple[float, float], width: int, height: int) -> Image.Image:
    values, (low, high) = _real(picture), limits
    zoom = min(width / values.shape[1], height / values.shape[0])
    size = max(round(values.shape[1] * zoom), 1), max(round(values.shape[0] * zoom), 1)
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    # Halved, as the span of two finite numbers may not be finite.
    levels = (np.where(np.isfinite(values), values, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    rgb = np.broadcast_to((levels * 255).round().astype(np.uint8), (*values.shape[:2], 3))
    tile = Image.fromarray(rgb).resize(size, resample)
    for _, colour, marks in _MARKS:
        marked = marks(values).any(axis=-1)
        if marked.any():  # shrunk in floating point, so that one bad pixel survives
            share = np.asarray(Image.fromarray(marked.astype(np.float32)).resize(size, resample))
            tile.paste(colour, mask=Image.fromarray(share > 0))
    return tile


def _draw_boxes(tile: Image.Image, picture: np.ndarray, columns: Columns, fields: Fields, sample: int) -> None:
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
                tag_width = _font().getlength(str(label)) + 3
                x, y = min(x1, tile.width - tag_width), min(y1, tile.height - _LINE)
                draw.rectangle((x, y, x + tag_width, y + _LINE - 2), fill=colour)
                draw.text((x + 2, y), str(label), "black", _font())


def _warning(columns: Columns, sample: int) -> str:
    """Counts in every field, since a bad value may lie outside what is drawn."""
    arrays = (np.asarray(column[sample]) for column in columns.values())
    count = sum(np.count_nonzero(~np.isfinite(array)) for array in arrays if array.dtype.kind in "fc")
    return f"[{count} not finite] " if count else ""


def _write(sheet: Image.Image, text: str, corner: tuple[int, int], width: int, most_lines: int) -> None:
    """Wrapped text. What is too long loses its middle, as both ends of a name tell most."""
    letters = "".join(_letter(char) for char in text.replace("\n", " "))
    keep = min(len(letters), most_lines * width // 3)
    while True:
        short = letters if keep == len(letters) else f"{letters[: keep // 3]}...{letters[keep // 3 - keep :]}"
        lines, used = [""], 0.0
        for char in short:
            used += _advance(char)
            if used > width:
                lines.append("")
                used = _advance(char)
            lines[-1] += char
        if len(lines) <= most_lines:
            break
        keep -= 4
    for row, line in enumerate(lines):
        ImageDraw.Draw(sheet).text((corner[0], corner[1] + row * _LINE), line, _INK, _font())


@cache
def _letter(char: str) -> str:
    """The character if the font has it, else its escape: a row of empty boxes names no file."""
    if char.isprintable() and (char.isascii() or bytes(_font().getmask(char)) != bytes(_font().getmask("\uffff"))):
        return char
    return char.encode("unicode_escape").decode()


@cache
def _advance(char: str) -> float:
    return _font().getlength(char)


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 11)
    except OSError:
        return ImageFont.load_default(12)
