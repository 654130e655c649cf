"""EXIF's orientations: how viewers turn an image's stored pixels upright."""

import io

import numpy as np
from PIL import ExifTags, Image

from hpcreader.formats.image.picture import library

#: From upright to stored: whether x and y swap, and then whether x and y each run backwards.
TO_STORED = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def orientation_of(encoded: np.ndarray) -> int:
    """From 1 to 8. Viewers take a missing or damaged tag for 1."""
    file = io.BytesIO(encoded.data)
    try:
        if encoded[:2].tobytes() in (b"II", b"MM"):
            with library("tifffile").TiffFile(file) as tiff:
                stated = tiff.pages.first.tags.valueof(ExifTags.Base.Orientation)
        else:
            with Image.open(file) as image:
                exif = Image.Exif()  # `getexif` would decode a PNG, and believe XMP, which viewers do not
                exif.load(image.info.get("exif", b""))
                stated = exif.get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's parsers fail in many ways
        return 1
    return int(stated) if stated in TO_STORED else 1


def as_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    """Of (H, W, ...) pixels."""
    swap, back_x, back_y = TO_STORED.get(orientation, TO_STORED[1])
    return (upright.swapaxes(0, 1) if swap else upright)[:: -1 if back_y else 1, :: -1 if back_x else 1]
