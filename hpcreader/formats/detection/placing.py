"""From boxes as they were written to boxes on the stored pixels. Sizes are (width, height)."""

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.orientation import TO_STORED


def from_upright(fractions: np.ndarray, size: np.ndarray, orientation: int) -> np.ndarray:
    """Of corners that are shares of the image as a viewer shows it."""
    swap, *backwards = TO_STORED[orientation]
    corners = fractions.reshape(-1, 2, 2)[..., :: -1 if swap else 1]
    return (np.sort(np.where(backwards, 1 - corners, corners), axis=1) * size).reshape(-1, 4)


def from_stated(
    boxes: np.ndarray, stated: np.ndarray, size: np.ndarray, orientation: int, *, trust: bool
) -> np.ndarray:
    """Of corners in pixels of an image of the stated size, which may be scaled or upright. 0 stands for no size.

    Where the size cannot tell the upright image from the stored one, `trust` takes the stored one.
    """
    swap = TO_STORED[orientation][0]
    stored, upright = _describes(stated, size), _describes(stated[::-1] if swap else stated, size)
    if stored and upright and orientation != 1 and len(boxes) and not trust:
        raise DataError(
            f"EXIF turns or mirrors the image (orientation {orientation}), and the annotation does not show whether "
            'its boxes were drawn before or after that: set "pixels: rgb8" if they are on the stored pixels, and '
            "otherwise save the image upright"
        )
    if stored:
        return boxes * np.tile(size / stated, 2) if stated.all() else boxes
    if upright:
        return from_upright(boxes / np.tile(stated, 2), size, orientation)
    raise DamagedSample(
        f"the annotation is for an image of {stated[0]:g}x{stated[1]:g}, but this one is {size[0]}x{size[1]}, "
        "which is no scaled copy of that: correct the stated size, or the list's pairing"
    )


def clip(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    clipped = boxes.clip(0, np.tile(size, 2))
    if (outside := has_area(boxes) & ~has_area(clipped)).any():
        corners = " ".join(f"{corner:g}" for corner in boxes[outside][0])
        raise DamagedSample(f"the annotation's box {corners} lies outside the image, which is {size[0]}x{size[1]}")
    return clipped.astype(np.float32)


def has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def _describes(stated: np.ndarray, size: np.ndarray) -> bool:
    """Whether a stated size is missing, or is this one scaled, give or take a pixel, and not this one turned."""
    if not stated.all() or (stated == size).all():
        return True
    small, large = sorted((stated, size), key=np.prod)
    scaled = (small > 0).all() and np.max((small - 1) / large) <= np.min((small + 1) / large)
    return bool(scaled and (stated != size[::-1]).any())
