"""One COCO file for a whole set. One rank parses it into packed arrays, which travel with the listing."""

import json
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.errors import DamagedSample, ListError
from hpcreader.core.fields import Sample
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.detection.annotations import FLAGS, class_name, flag_text
from hpcreader.formats.detection.classes import Classes


class BoxTable(NamedTuple):
    origin: str
    images: np.ndarray  # int64: the image of each entry, as a place in `sizes` and `starts`
    sizes: np.ndarray  # float32 (images, 2): width and height as stated, or 0
    starts: np.ndarray  # int64: image i has the boxes from starts[i] to starts[i + 1]
    boxes: np.ndarray  # float32 (boxes, 4): x1 y1 x2 y2
    labels: np.ndarray  # int64
    crowds: np.ndarray  # bool

    def of(self, entry: int) -> Sample:
        image = self.images[entry]
        own = slice(*self.starts[image : image + 2])
        boxes = self.boxes[own]
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise DamagedSample(f"{self.origin}: a box of images[{image}] has a negative width or height")
        return {"size": self.sizes[image], "boxes": boxes, "label": self.labels[own], "difficult": self.crowds[own]}


@dataclass(frozen=True, kw_only=True)
class CocoListing(Listing):
    table: BoxTable

    def with_own_arrays_of(self, entries: np.ndarray) -> Self:
        return replace(self, table=self.table._replace(images=self.table.images[entries]))


def list_images(reader: Reader, path: str, prefix: str, label_map: dict[str, int] | None) -> CocoListing:
    """The file's own images, in its order, below `prefix`."""
    names, table = _parse(path, Classes(label_map, reader.num_labels))
    return CocoListing(path, prefix, Strings.of(names), np.zeros(len(names), np.uint32), classes=label_map, table=table)


def join(reader: Reader, path: str, listing: Listing) -> CocoListing:
    """Give each entry the boxes of the image whose `file_name` its path ends with."""
    names, table = _parse(path, Classes(listing.classes, reader.num_labels))
    places = {os.path.normpath(name).lstrip("/"): image for image, name in enumerate(names)}
    entry_of: dict[int, int] = {}
    for entry in range(len(listing)):
        parts = os.path.normpath(listing.path(entry)).split("/")
        endings = ("/".join(parts[first:]) for first in range(len(parts)))
        image = next((places[ending] for ending in endings if ending in places), None)
        if image is None:
            raise ListError(
                f'{listing.where(entry)}: "{listing.entries[entry]}" is not among the images of {path}, which have '
                f'names such as "{names[0]}"'
            )
        if (other := entry_of.setdefault(image, entry)) != entry:
            both = f'"{listing.entries[other]}" and "{listing.entries[entry]}"'
            raise ListError(f'{listing.where(entry)}: {both} would both have the boxes of "{names[image]}" in {path}')
    listed = {name: value for name, value in vars(listing).items() if name != "table"}
    return CocoListing(**listed, table=table._replace(images=np.array(list(entry_of), np.int64)))


def _parse(path: str, classes: Classes) -> tuple[list[str], BoxTable]:
    top = _load(path)
    names, sizes, places = _images(top["images"], path)
    annotations = top.get("annotations") or []
    owners, categories, crowds, boxes = [], [], [], []
    for number, item in enumerate(annotations):
        try:
            owner, category, (x, y, width, height) = item["image_id"], item["category_id"], item["bbox"]
            box = float(x), float(y), float(x) + float(width), float(y) + float(height)
            crowds.append(FLAGS[flag_text(item.get("iscrowd") or "")])
            if not all(abs(corner) < 1e9 for corner in box):
                raise ValueError
        except (KeyError, TypeError, ValueError, OverflowError):
            needs = '"image_id", "category_id" and "bbox": [x, y, width, height], and "iscrowd" should be 0 or 1'
            raise ListError(f"{path}: annotations[{number}] needs {needs}") from None
        if (place := places.get(_id(owner))) is None:
            raise ListError(f"{path}: annotations[{number}] has the image_id {owner!r}, which no image has")
        owners.append(place)
        categories.append(_id(category))
        boxes.append(box)
    labels = _labels(top.get("categories"), list(dict.fromkeys(categories)), classes, path)
    order = np.argsort(np.array(owners, np.int64), kind="stable")
    return names, BoxTable(
        path,
        np.arange(len(names)),
        np.array(sizes, np.float32),
        np.searchsorted(np.array(owners, np.int64)[order], np.arange(len(names) + 1)),
        np.array(boxes, np.float32).reshape(-1, 4)[order],
        np.array([labels[category] for category in categories], np.int64)[order],
        np.array(crowds, bool)[order],
    )


def _load(path: str) -> dict[str, Any]:
    def without_outlines(item: dict[str, Any]) -> dict[str, Any]:
        """They would take many times the file's size. A call into Python also lets the watchdog's thread run."""
        item.pop("segmentation", None)
        item.pop("keypoints", None)
        return item

    try:
        with open(path, encoding="utf-8-sig") as file:
            top = json.load(file, object_hook=without_outlines)
    except OSError as error:
        raise ListError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ListError(f"{path}: bad JSON: {error}") from None
    if not (isinstance(top, dict) and top.get("images") and isinstance(top["images"], list)):
        raise ListError(f'{path}: a COCO file needs a list of "images", with at least one')
    for key in ("annotations", "categories"):
        if not isinstance(top.get(key) or [], list):
            raise ListError(f'{path}: "{key}" should be a list')
    if "annotation" in top and "annotations" not in top:
        raise ListError(f'{path}: "annotation" should be "annotations"')
    return top


def _images(images: list[Any], path: str) -> tuple[list[str], list[tuple[float, float]], dict[str, int]]:
    """Their names and sizes, and the place of each id."""
    names, sizes = [], []
    places: dict[str, int] = {}
    named: dict[str, int] = {}
    for number, image in enumerate(images):
        try:
            identity, name = _id(image["id"]), image["file_name"].replace("\\", "/")
            sizes.append((float(image.get("width") or 0), float(image.get("height") or 0)))
            if not name or "\0" in name:
                raise ValueError
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise ListError(f'{path}: images[{number}] needs "id" and "file_name", and any size as numbers') from None
        for key, value, seen in (("id", identity, places), ("file_name", os.path.normpath(name), named)):
            if seen.setdefault(value, number) != number:
                raise ListError(f'{path}: images[{seen[value]}] and images[{number}] have the same {key}, "{value}"')
        names.append(name)
    return names, sizes, places


def _labels(categories: list[Any] | None, used: list[str], classes: Classes, path: str) -> dict[str, int]:
    """A label map may know the categories by their names or, as SSD's does, by their ids."""
    try:
        names = {_id(category["id"]): str(category.get("name", "")).strip() for category in categories or []}
    except (KeyError, TypeError):
        raise ListError(f'{path}: each of the "categories" needs an "id"') from None
    if names and (strays := [identity for identity in used if identity not in names]):
        raise ListError(f'{path}: an annotation has the category_id {strays[0]}, which is not among the "categories"')
    known_names, known_ids = sum(map(classes.knows, names.values())), sum(map(classes.knows, names))
    by_name = known_names and known_names >= known_ids
    return {key: classes.label(names[key] if by_name else key, f"{path}: category {key}") for key in used}


def _id(written: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(written) if isinstance(written, int) else class_name(str(written))
