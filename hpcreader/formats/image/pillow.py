"""The formats and depths that Pillow reads as they are stored."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, features

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.orientation import as_stored
from hpcreader.formats.image.picture import MAX_PIXELS, Picture, Pixels, blaming_the_file, require_bounded, unsupported


def decode(content: bytes, format: str, pixels: Pixels) -> Picture:
    file = _Whole(content)
    with _open(file, format) as image:
        require_still(pixels != "rgb8" and getattr(image, "is_animated", False))
        file.must_have_more = format in ("BMP", "GIF")
        values = np.atleast_3d(np.asarray(image))
        if image.mode == "1":
            return Picture(values.astype(np.uint8), "L", 1)
        if image.mode in ("P", "PA"):
            palette = np.zeros((256, 3), np.uint8)
            colours = (image.getpalette() or [])[: palette.size]
            palette.flat[: len(colours)] = colours
            return Picture(values, image.mode, palette=palette)
        return Picture(values, image.mode)


def tiff_page(encoded: np.ndarray, index: int) -> np.ndarray:
    """(H, W, bands), for the old kinds of TIFF that only libtiff reads. Pillow turns a TIFF upright, and no other."""
    with _open(io.BytesIO(encoded.data), "TIFF") as image:
        image.seek(index)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return as_stored(np.atleast_3d(np.asarray(image)), orientation)


def require_still(animated: bool) -> None:
    if animated:
        raise DataError('it is an animation: "pixels: rgb8" takes its first frame, and the video reader takes a GIF')


@contextmanager
def _open(file: io.BytesIO, format: str) -> Iterator[Image.Image]:
    with blaming_the_file():
        try:
            with Image.open(file, formats=[format]) as image:
                require_bounded(image.height, image.width)
                yield image
        except Image.DecompressionBombError as error:
            raise DataError(f"the image has more than {MAX_PIXELS:,} pixels") from error
        except Image.UnidentifiedImageError:
            if format in ("AVIF", "WEBP") and not features.check(format.lower()):
                raise unsupported(f"this build of Pillow has no {format}") from None
            raise DamagedSample(f"the image is truncated or corrupt: its {format} header is not whole") from None


class _Whole(io.BytesIO):
    """Pillow fills in what a file lacks, once any code in the process has set `LOAD_TRUNCATED_IMAGES`."""

    must_have_more = False

    def read(self, size: int | None = -1) -> bytes:
        if self.must_have_more and self.tell() >= len(self.getvalue()):
            raise EOFError("it ends before its last pixel")
        return super().read(size)
