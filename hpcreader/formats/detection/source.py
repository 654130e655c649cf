"""Images with the boxes of their annotation files."""

import io
import re

import numpy as np
from PIL import ExifTags, Image

from hpcreader.config.model import Reader
from hpcreader.core.errors import DamagedSample, DataError, unknown
from hpcreader.core.fields import Field, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.base import MediaSource
from hpcreader.formats.detection.annotations import Box, read_annotation
from hpcreader.formats.image.source import FORMATS, ImageSource, decode_image, read_file

#: EXIF's quarter turns: whether the stored x and y run against the upright y and x.
_TURNS = {5: (False, False), 6: (False, True), 7: (True, True), 8: (True, False)}


class DetectionSource(MediaSource):
    """Boxes are in the stored pixels of their image, clipped to it, in the order of their file.

    The encoded form has the image's bytes, the boxes as written, and `size`, the width and height that they are for.
    """

    fields = ImageSource.fields | {
        "boxes": Field(np.dtype(np.float32), (None, 4), "boxes"),
        "label": Field(np.dtype(np.int64), (None,), "per_box"),
        "difficult": Field(np.dtype(bool), (None,), "per_box"),
    }

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self._labels = listing.classes or {}

    def load(self, entry: int) -> Sample:
        assert self.listing.annotations is not None
        annotation = read_annotation(self.listing.resolve(self.listing.annotations[entry]))
        return {
            "data": read_file(self.listing.path(entry)),
            "size": np.array(annotation.size, np.float32),
            "boxes": np.array([box.corners for box in annotation.boxes], np.float32).reshape(-1, 4),
            "label": np.array([self._label(box, annotation.numbered) for box in annotation.boxes], np.int64),
            "difficult": np.array([box.difficult for box in annotation.boxes], bool),
        }

    def decode(self, encoded: Sample) -> Sample:
        pixels = decode_image(encoded["data"])
        size = np.array(pixels.shape[:0:-1])
        boxes = _clipped(_on_stored_pixels(encoded, size), size)
        return {"data": pixels, "boxes": boxes, "label": encoded["label"], "difficult": encoded["difficult"]}

    def _label(self, box: Box, numbered: bool) -> int:
        if (numbered or not self._labels) and re.fullmatch(r"-?[0-9]{1,18}", box.name):
            label = int(box.name)
        elif box.name in self._labels:
            label = self._labels[box.name]
        elif not self._labels:
            raise DataError(f'{box.where}: the class "{box.name[:80]}" is not a number: give a label_map_file')
        elif len(alike := {n for name, n in self._labels.items() if _loose(name) == _loose(box.name)}) == 1:
            label = alike.pop()
        else:
            raise DataError(f"{box.where}: {unknown('class', box.name[:80], self._labels)}")
        count = self.reader.num_labels
        if label < 0 or (count and label >= count):
            raise DataError(f"{box.where}: the label is {label}" + (f", but num_labels is {count}" if count else ""))
        return label


def _loose(name: str) -> list[str]:
    return name.casefold().split()


def _on_stored_pixels(encoded: Sample, size: np.ndarray) -> np.ndarray:
    """Move the boxes from the picture that the annotation describes, where its stated size shows another one."""
    boxes, stated = encoded["boxes"].astype(np.float64), encoded["size"].astype(np.float64)
    if not stated.all() or (stated == size).all():
        return boxes
    if _alike(stated, size) and (stated != size[::-1]).any():
        return boxes * np.tile(size / stated, 2)
    if _alike(stated[::-1], size) and (turn := _TURNS.get(_orientation(encoded["data"]))):
        corners = boxes.reshape(-1, 2, 2)[..., ::-1] * (size / stated[::-1])
        return np.sort(np.where(turn, size - corners, corners), axis=1).reshape(-1, 4)
    raise DamagedSample(
        f"the annotation is for an image of {stated[0]:g}x{stated[1]:g}, but this one is {size[0]}x{size[1]}, "
        "which is no scaled copy of that: correct the stated size, or the list's pairing"
    )


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one size is the other scaled, give or take a pixel."""
    small, large = sorted((first, second), key=np.prod)
    return bool((small > 0).all() and np.max((small - 1) / large) <= np.min((small + 1) / large))


def _orientation(encoded: np.ndarray) -> int:
    try:
        with Image.open(io.BytesIO(encoded.data), formats=FORMATS) as image:
            return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (OSError, ValueError, SyntaxError):
        return 1  # damaged EXIF explains no size


def _clipped(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    clipped = boxes.clip(0, np.tile(size, 2))
    outside = (clipped != boxes).reshape(-1, 2, 2).any(axis=1) & (clipped[:, :2] == clipped[:, 2:])
    if outside.any():
        corners = " ".join(f"{corner:g}" for corner in boxes[outside.any(axis=1)][0])
        raise DamagedSample(f"the annotation's box {corners} lies outside the image, which is {size[0]}x{size[1]}")
    return clipped.astype(np.float32)
