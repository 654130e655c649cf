"""Which fields of a batch look like pictures, and which planes of each to show."""

from dataclasses import dataclass

import numpy as np

from hpcreader.core.columns import Columns
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import BOX_KINDS, Field, Fields

_FRAMES = 8
_TILES = 20  # in a cell, over all fields


@dataclass(frozen=True)
class Panel:
    """How one field is shown."""

    name: str
    pictures: list[list[np.ndarray]]  # each sample's, as (H, W, 1 or 3)
    note: str
    has_boxes: bool

    @property
    def tiles(self) -> int:
        return max(map(len, self.pictures))


def find_panels(columns: Columns, fields: Fields) -> list[Panel]:
    panels: list[Panel] = []
    for name, field in sorted(fields.items(), key=lambda item: item[1].kind == "array"):
        views = [_view(np.asarray(values), field) for values in columns[name]]
        if any(pictures for pictures, _ in views):
            note = max((note for _, note in views), key=len)
            panel = Panel(name, [pictures for pictures, _ in views], note, field.kind != "array")
            if panel.tiles + sum(other.tiles for other in panels) <= _TILES:
                panels.append(panel)
    if not panels:
        found = ", ".join(f'"{name}" {field}' for name, field in fields.items())
        raise ConfigError(f"this batch has no image, clip or array of 2 or more axes to draw ({found}): write a .npz")
    return panels


def _view(values: np.ndarray, field: Field) -> tuple[list[np.ndarray], str]:
    """One sample's pictures, and what they leave out."""
    if not values.size or values.dtype.kind not in "buifc" or field.kind in BOX_KINDS:
        return [], ""
    if field.kind in ("array", "mask"):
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
