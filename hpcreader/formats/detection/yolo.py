"""Where YOLO keeps the label file of an image that is listed alone."""

import os
from functools import cache

from hpcreader.core.errors import ListError
from hpcreader.core.listing import Listing
from hpcreader.formats.detection.annotations import Annotation, read_annotation

_IMAGE_FOLDERS = ("/images/", "/JPEGImages/")


def read_labels(image: str) -> Annotation:
    """An image with no label file has no boxes."""
    for path in label_paths(image):
        try:
            return read_annotation(path, yolo=True)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):  # which leads nowhere
                raise
    return Annotation([])


def label_paths(image: str) -> list[str]:
    """With `labels` for the last folder named `images`, and else beside the image."""
    beside = os.path.splitext(os.path.normpath(image))[0] + ".txt"
    return [*("/labels/".join(beside.rsplit(folder, 1)) for folder in _IMAGE_FOLDERS if folder in beside), beside]


def require_labels(listing: Listing) -> None:
    """Some image must have a label file, or a misplaced folder would make them all background. For one rank to call."""

    @cache
    def names_in(folder: str) -> set[str]:
        try:
            return set(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return set()

    if any(map(os.path.exists, label_paths(listing.path(0)))):  # which spares listing a large folder
        return
    paths = (os.path.split(path) for entry in range(len(listing)) for path in label_paths(listing.path(entry)))
    if not any(name in names_in(folder) for folder, name in paths):
        raise ListError(
            f"{listing.origin}: none of its images has a YOLO label file, such as {label_paths(listing.path(0))[0]}: "
            'put them there, give a COCO file as label_filename, or write "image annotation" on each line'
        )
