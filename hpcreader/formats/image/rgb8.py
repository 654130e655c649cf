"""Any picture as three channels of 8 bits, and the check that its content survives that."""

import numpy as np
from PIL import Image

from hpcreader.core.errors import DataError
from hpcreader.formats.image.picture import Picture

_COLOUR_BANDS = {"L": 1, "LA": 1, "P": 1, "PA": 1, "RGB": 3, "RGBA": 3, "RGBa": 4, "YCbCr": 3, "LAB": 3, "CMYK": 4}
_HOT_PIXELS = 1000  # one value in this many may be a sensor's fault


def to_rgb8(picture: Picture, *, careful: bool) -> np.ndarray:
    """(H, W, 3). With `careful`, a picture whose content would be lost is an error."""
    values, colours, white = picture.values, picture.colours, picture.white
    if colours == "RGB" and white == 255 and values.shape[2] == 3:
        return values
    if white is None:
        raise no_white(values.dtype)
    if colours == "bands":
        colours = "RGB" if values.shape[2] >= 3 else "L"
    used = values[..., : _COLOUR_BANDS[colours]]
    if careful and _varies(values[..., used.shape[2] + (colours in ("LA", "PA", "RGBA")) :]):
        raise would_destroy(f"it has {values.shape[2]} bands", "takes the first")
    if picture.palette is not None:
        rgb = picture.palette.take(used[..., 0], axis=0, mode="clip")
    else:
        if careful and is_dim(used, white):
            raise too_dim(used, white)
        levels = to_levels(used, white)
        rgb = _convert(~levels if picture.inverted else levels, colours)
    if careful and not _varies(rgb) and _varies(values):
        raise would_destroy("all its content is in its alpha or its palette's ids", "gives one flat colour")
    return rgb


def to_levels(values: np.ndarray, white: int) -> np.ndarray:
    if white == 255:
        return values
    if white > 255 and not white & (white + 1):
        return (values >> (white.bit_length() - 8)).astype(np.uint8)
    return ((values.astype(np.uint32) * 255 + white // 2) // white).clip(max=255).astype(np.uint8)


def is_dim(values: np.ndarray, white: int) -> bool:
    """Whether deep values keep to the lowest quarter of their range, or to any sixteenth of it. Zeros mean no data."""
    if white <= 255:
        return False
    lit = values[values > 0]
    if not lit.size:
        return False
    spared = lit.size // _HOT_PIXELS
    low, high = np.partition(lit, (spared, -1 - spared))[[spared, -1 - spared]].tolist()
    if high > white // 4 and not 0 < high - low <= white // 16:
        return False
    return white != 65535 or bool((lit % 257).any() and (lit % 256).any())  # widened from 8 bits, it loses nothing


def no_white(dtype: np.dtype) -> DataError:
    return DataError(f'its values are {dtype}, with no set white: "pixels: stored" reads them as they are')


def too_dim(values: np.ndarray, white: int) -> DataError:
    reason = f"most of its values, {values.min()} to {values.max()}, lie in a small part of its range of 0 to {white}"
    return would_destroy(reason, "leaves them a few levels")


def would_destroy(reason: str, rgb8_does: str) -> DataError:
    return DataError(
        f'{reason}: set "pixels: stored" to keep its values and bands, or "pixels: rgb8", which {rgb8_does}'
    )


def _varies(values: np.ndarray) -> bool:
    """One row nearly always settles it."""
    return any((rows != values[0, 0]).any() for rows in (values[len(values) // 2], values))


def _convert(levels: np.ndarray, colours: str) -> np.ndarray:
    if colours in ("RGB", "RGBA"):
        return np.stack([levels[..., band] for band in range(3)], axis=2)  # quicker than copying pixel by pixel
    mode = "L" if colours == "LA" else colours
    image = Image.frombytes(mode, levels.shape[1::-1], np.ascontiguousarray(levels).data)
    return np.asarray((image.convert("RGBA") if mode == "RGBa" else image).convert("RGB"))
