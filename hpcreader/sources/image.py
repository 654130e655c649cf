"""Image files of any format that Pillow reads, told by their content. JPEG has a faster path."""

import io

import numpy as np
import simplejpeg
from PIL import Image

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.core.fields import Field, Sample
from hpcreader.sources.base import MediaSource

#: A few kilobytes can declare gigabytes of pixels. Pillow starts to warn just above this.
MAX_PIXELS = 89_000_000

# Pillow knows more, but some of those run outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")


class ImageSource(MediaSource):
    fields = {"data": Field(np.dtype(np.uint8), (3, None, None), "image")}  # noqa: RUF012

    def load(self, entry: int) -> Sample:
        return {"data": read_file(self.listing.path(entry))}

    def decode(self, encoded: Sample) -> Sample:
        return {"data": decode_image(encoded["data"])}


def read_file(path: str) -> np.ndarray:
    with open(path, "rb", buffering=0) as file:
        return np.frombuffer(file.readall(), np.uint8)


def decode_image(encoded: np.ndarray) -> np.ndarray:
    """uint8 RGB, (3, H, W) over interleaved memory. The pixels are as stored: EXIF orientation is not applied."""
    if not encoded.size:
        raise DamagedSample("the file is empty")
    pixels = _plain_jpeg(encoded)
    return (_any_image(encoded) if pixels is None else pixels).transpose(2, 0, 1)


def _plain_jpeg(encoded: np.ndarray) -> np.ndarray | None:
    """None for all but a flawless grey or colour JPEG. Pillow judges the rest."""
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(encoded)
        _require_bounded(height, width)
        return None if colorspace in ("CMYK", "YCCK") else simplejpeg.decode_jpeg(encoded)
    except ValueError:
        return None


def _any_image(encoded: np.ndarray) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(encoded.data), formats=FORMATS) as image:
            _require_bounded(image.height, image.width)
            return _rgb(image)
    except Image.UnidentifiedImageError:
        raise DamagedSample(f"it is not an image: it begins with {encoded[:16].tobytes()!r}") from None
    except Image.DecompressionBombError as error:
        raise DataError(f"the image has more than {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DamagedSample(f"the image cannot be decoded: {error}") from error


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    return np.asarray(image.convert("RGB"))


def _require_bounded(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"the image is {height} x {width}, which is more than {MAX_PIXELS:,} pixels")
