"""Reading only a box of each of some large records, such as a patch or a tile."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from hpcreader.core.columns import Views
from hpcreader.core.fields import Sample
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource
from hpcreader.store.reading import RecordReader


def read_boxes(
    files: RecordReader,
    source: ArraySource,
    ids: np.ndarray,
    shapes: Mapping[str, np.ndarray],
    boxes: Mapping[str, np.ndarray],
    workers: Workers,
    meter: Meter,
) -> dict[str, Views] | None:
    """Views that have the records' whole shapes, but memory only within the boxes. None if that saves little."""
    boxed = sum(int((box[1] - box[0]).prod(axis=0).sum()) for box in boxes.values())
    if not boxes or boxed > 0.75 * sum(int(shapes[name].prod(axis=1).sum()) for name in boxes):
        return None
    entries, rows = files.catalog.locate(ids)
    samples: list[Sample | None] = [None] * len(ids)

    def read(k: int) -> None:
        slices = {name: tuple(map(slice, *box[:, :, k].tolist())) for name, box in boxes.items()}
        samples[k] = source.read_part(files.catalog, entries.item(k), rows.item(k), slices)
        if files.preloaded:
            files.check_unchanged(entries.item(k))

    workers.each(lambda k: files.attempt(meter, "read", ids[k : k + 1], partial(read, k)), len(ids))
    if len(parts := list(filter(None, samples))) < len(ids):
        return None
    views = {name: Views.of_arrays([part[name] for part in parts]) for name in shapes}
    for name, box in boxes.items():
        part, strides = views[name], views[name].steps()
        views[name] = Views(part.dtype, part.addresses - (box[0] * strides).sum(axis=0), shapes[name].T, strides, part)
    return views
