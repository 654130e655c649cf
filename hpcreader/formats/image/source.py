"""Image files of the usual formats, told by their content. JPEG has a faster path."""

import io
import re
from collections.abc import Callable

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.core.fields import Field, Sample
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image import jpeg_top

#: A few kilobytes can declare gigabytes of pixels. Pillow refuses just above this.
MAX_PIXELS = 178_000_000

# Pillow knows more, but some of those run outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")

#: libjpeg's warnings after which it makes pixels up. Its others, such as stray bytes between segments, are harmless.
LOST_PIXELS = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)

UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class ImageSource(MediaSource):
    fields = {"data": Field(np.dtype(np.uint8), (3, None, None), "image")}  # noqa: RUF012

    def load(self, entry: int) -> Sample:
        return {"data": read_file(self.listing.path(entry))}

    def decode(self, encoded: Sample) -> Sample:
        pixels, plain = _decode(encoded["data"])
        encoded["size_offset"] = np.array([jpeg_top.size_offset(encoded["data"]) if plain else 0])
        return {"data": pixels}

    def extract_top(self, encoded: Sample, entry: int, draw: float | None, rows: Callable[[int, int], int]) -> Sample:
        # Only a file that has once been decoded whole has an offset, so no damage is missed.
        if offset := int(encoded.get("size_offset", [0])[0]):
            return {"data": jpeg_top.decode_top(encoded["data"], offset, rows).transpose(2, 0, 1)}
        return {"data": decode_image(encoded["data"])}


def read_file(path: str) -> np.ndarray:
    with open(path, "rb", buffering=0) as file:
        return np.frombuffer(file.readall(), np.uint8)


def decode_image(encoded: np.ndarray) -> np.ndarray:
    """uint8 RGB, (3, H, W) over interleaved memory. The pixels are as stored: EXIF orientation is not applied."""
    return _decode(encoded)[0]


def _decode(encoded: np.ndarray) -> tuple[np.ndarray, bool]:
    """The pixels, and whether the file is a plain JPEG."""
    if not encoded.size:
        raise DamagedSample("the file is empty")
    pixels = _plain_jpeg(encoded)
    return (_any_image(encoded) if pixels is None else pixels).transpose(2, 0, 1), pixels is not None


def _plain_jpeg(encoded: np.ndarray) -> np.ndarray | None:
    """None for all but a flawless grey or colour JPEG. Pillow takes the rest."""
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(encoded)
        _require_bounded(height, width)
        if colorspace not in ("CMYK", "YCCK"):
            return simplejpeg.decode_jpeg(encoded)
        simplejpeg.decode_jpeg(encoded, "CMYK")  # only to hear of damage
    except ValueError as error:
        if LOST_PIXELS.search(str(error)):
            raise DamagedSample(f"the JPEG is truncated or corrupt: {error}") from None
    except KeyError:  # simplejpeg has no name for this chroma subsampling
        pass
    return None


def _any_image(encoded: np.ndarray) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(encoded.data), formats=FORMATS) as image:
            _require_bounded(image.height, image.width)
            image.verify()  # a PNG's checksums; decoding forgives a cut if the user set LOAD_TRUNCATED_IMAGES
        with Image.open(io.BytesIO(encoded.data), formats=FORMATS) as image:
            return _rgb(_as_stored(image))
    except Image.UnidentifiedImageError:
        raise DamagedSample(f"it is not a whole image: it begins with {encoded[:16].tobytes()!r}") from None
    except Image.DecompressionBombError as error:
        raise DataError(f"the image has more than {MAX_PIXELS:,} pixels") from error
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers fail in many ways
        raise DamagedSample(f"the image is truncated or corrupt: {error}") from error


def _as_stored(image: Image.Image) -> Image.Image:
    """Pillow turns a TIFF upright as it loads, and no other format."""
    undo = UNDO_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1)) if image.format == "TIFF" else None
    return image if undo is None else image.transpose(undo)


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        high_byte = (np.asarray(image) >> 8).astype(np.uint8)  # Pillow would clip
        return np.repeat(high_byte[..., None], 3, axis=2)
    if image.mode in ("I", "F"):
        raise DataError("its pixels are signed, 32-bit or floating point, with no set white: store them as arrays")
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


def _require_bounded(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"the image is {height} x {width}, which is more than {MAX_PIXELS:,} pixels")
