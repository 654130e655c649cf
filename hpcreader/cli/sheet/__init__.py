"""A batch as one picture: a cell a sample, with its caption below."""

import math
import os

import numpy as np
from PIL import Image

from hpcreader.cli.sheet.lettering import LINE_HEIGHT, write_text
from hpcreader.cli.sheet.panels import Panel, find_panels
from hpcreader.cli.sheet.tiles import MARKS, draw_boxes, draw_tile, value_range
from hpcreader.core.columns import Columns
from hpcreader.core.fields import Fields

MAX_SIDE = 4096
_WIDTH = 2112  # a row takes no more cells past this
_GAP = 6
_PAPER = (34, 34, 38)


def write_sheet(path: str | os.PathLike[str], columns: Columns, fields: Fields, captions: list[str]) -> None:
    """Save a PNG of every field that looks like a picture, for as many samples as fit in `MAX_SIDE` pixels."""
    panels = find_panels(columns, fields)
    tiles = sum(panel.tiles for panel in panels)
    side = 224 if len(captions) * tiles <= 64 else 128
    tile_height = _tile_height(panels, side)
    caption_lines = math.ceil(3 / tiles)
    width, height = tiles * (side + 2) + _GAP, tile_height + caption_lines * LINE_HEIGHT + 2 * _GAP
    top = (len(panels) + 1) * LINE_HEIGHT + 2 * _GAP
    across = max(min(len(captions), _WIDTH // width), 1)
    shown = min(len(captions), across * ((MAX_SIDE - top) // height))
    sheet = Image.new("RGB", (max(across * width + _GAP, 640), top + math.ceil(shown / across) * height), _PAPER)

    ranges = [value_range(panel.pictures[:shown]) for panel in panels]
    heading = [f"{shown} of {len(captions)} samples.  " + ", ".join(f"{name} is {c}" for name, c, _ in MARKS)]
    for panel, (low, high) in zip(panels, ranges, strict=True):
        heading.append(f"{panel.name}: {fields[panel.name]}{panel.note}, shown from {low:.4g} to {high:.4g}")
    for row, line in enumerate(heading):
        write_text(sheet, line, (_GAP, _GAP + row * LINE_HEIGHT), sheet.width - 2 * _GAP, 1)

    for sample in range(shown):
        left, y = _GAP + sample % across * width, top + sample // across * height
        x = left
        for panel, limits in zip(panels, ranges, strict=True):
            for place, picture in enumerate(panel.pictures[sample]):
                tile = draw_tile(picture, limits, side, tile_height)
                if panel.has_boxes:
                    draw_boxes(tile, picture, columns, fields, sample)
                sheet.paste(tile, (x + place * (side + 2), y))
            x += panel.tiles * (side + 2)
        caption = _not_finite(columns, sample) + captions[sample]
        write_text(sheet, caption, (left, y + tile_height + 2), width - _GAP, caption_lines)
    sheet.save(path, "PNG")


def _tile_height(panels: list[Panel], side: int) -> int:
    tallest = max(p.shape[0] / p.shape[1] for panel in panels for sample in panel.pictures for p in sample)
    return min(max(round(side * tallest), 16), side)


def _not_finite(columns: Columns, sample: int) -> str:
    """Counts in every field, since a bad value may lie outside what is drawn."""
    arrays = (np.asarray(column[sample]) for column in columns.values())
    count = sum(np.count_nonzero(~np.isfinite(array)) for array in arrays if array.dtype.kind in "fc")
    return f"[{count} not finite] " if count else ""
