"""Images with the boxes of their annotation files, or of one COCO file."""

from functools import cached_property

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.base import MediaSource
from hpcreader.formats.detection import placing, yolo
from hpcreader.formats.detection.annotations import read_annotation
from hpcreader.formats.detection.classes import Classes
from hpcreader.formats.detection.coco import CocoListing
from hpcreader.formats.image import ImageSource
from hpcreader.formats.image.orientation import orientation_of

BOX_FIELDS = {
    "boxes": Field(np.dtype(np.float32), (None, 4), "boxes"),
    "label": Field(np.dtype(np.int64), (None,), "per_box"),
    "difficult": Field(np.dtype(bool), (None,), "per_box"),
}


class DetectionSource(MediaSource):
    """Boxes are in the stored pixels of their image, clipped to it, in the order of their file. All have an area.

    `load` gives the boxes as written, with `size`, the width and height that they are for, unless they are `fractions`.
    `decode` replaces these with the boxes that are delivered.
    """

    encoded_fields = ImageSource.encoded_fields | BOX_FIELDS

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self._images = ImageSource(reader, listing)

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        return self._images.fields | BOX_FIELDS

    def load(self, entry: int) -> Sample:
        boxes = self.listing.table.of(entry) if isinstance(self.listing, CocoListing) else self._read_boxes(entry)
        return self._images.load(entry) | boxes

    def decode(self, encoded: Sample) -> Sample:
        image = self._images.decode(encoded)
        if "size" in encoded or "fractions" in encoded:
            self._place_boxes(encoded, np.array(image["data"].shape[:0:-1]))
        return image | {name: encoded[name] for name in BOX_FIELDS}

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        if "size_offset" not in encoded:  # it was never decoded, so its boxes are not yet placed
            return self.decode(encoded)
        return self._images.extract(encoded, entry, draw, rows) | {name: encoded[name] for name in BOX_FIELDS}

    def _read_boxes(self, entry: int) -> Sample:
        listing, classes = self.listing, Classes(self.listing.classes, self.reader.num_labels)
        if listing.annotations is None:
            annotation = yolo.read_labels(listing.path(entry))
        else:
            annotation = read_annotation(listing.resolve(listing.annotations[entry]))
        boxes = annotation.boxes
        corners = np.array([box.corners for box in boxes], np.float64).reshape(-1, 4)
        labels = [classes.label(box.name, box.where, numbered=annotation.numbered) for box in boxes]
        written = (
            {"fractions": corners}
            if annotation.fractions
            else {"boxes": corners.astype(np.float32), "size": np.array(annotation.size)}
        )
        return written | {
            "label": np.array(labels, np.int64),
            "difficult": np.array([box.difficult for box in boxes], bool),
        }

    def _place_boxes(self, encoded: Sample, size: np.ndarray) -> None:
        orientation = orientation_of(encoded["data"])
        if "fractions" in encoded:
            boxes = placing.from_upright(encoded["fractions"], size, orientation)
        else:
            written, stated = encoded["boxes"].astype(np.float64), encoded["size"].astype(np.float64)
            boxes = placing.from_stated(written, stated, size, orientation, trust=self.reader.pixels is not None)
        boxes = placing.clip(boxes, size)
        encoded.pop("fractions" if "fractions" in encoded else "size")
        encoded["boxes"], kept = boxes, placing.has_area(boxes)
        encoded |= {name: encoded[name][kept] for name in BOX_FIELDS}
