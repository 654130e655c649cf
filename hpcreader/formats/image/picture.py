"""An image as its file holds it, and the limits and faults that all decoders share."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError

#: The reader's key `pixels`. Unset, it is rgb8 for the images that this does not destroy.
Pixels = Literal["rgb8", "stored"] | None

#: A few kilobytes can declare gigabytes of pixels. Pillow refuses just above this.
MAX_PIXELS = 178_000_000
MAX_BYTES = 4 << 30

_UNSUPPORTED = re.compile(
    "unsupported|not supported|not implemented|not available|not a known|formats do not match", re.IGNORECASE
)


class Picture(NamedTuple):
    values: np.ndarray  # (H, W, bands), in native byte order
    colours: str = "RGB"  # what the first bands mean: one of Pillow's modes, or "bands" if the file does not say
    white: int | None = 255  # full brightness; None for signed, 32-bit and floating-point values
    palette: np.ndarray | None = None  # uint8 (ids, 3)
    inverted: bool = False  # 0 is white

    @property
    def depth(self) -> str:
        """Palettes are packed as tightly as each file's ids allow, so their bits say nothing."""
        if self.white and self.palette is None:
            return f"{self.white.bit_length()} bits"
        return f"{8 * self.values.itemsize} bits" if self.white else self.values.dtype.name


def usual_picture(values: np.ndarray, white: int | None) -> Picture:
    """For formats in which the number of bands tells what they are."""
    values = np.atleast_3d(values)
    return Picture(values, {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}.get(values.shape[2], "bands"), white)


def white_of(dtype: np.dtype, bits: int) -> int | None:
    return 2**bits - 1 if dtype.kind in "bu" and bits <= 16 else None


def require_bounded(height: int, width: int, pixel_bytes: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"the image is {height} x {width}, which is more than {MAX_PIXELS:,} pixels")
    if height * width * pixel_bytes > MAX_BYTES:
        raise DataError(f"the image is {height} x {width} with {pixel_bytes} bytes a pixel, which is more than 4 GiB")


def unsupported(what: object) -> DataError:
    return DataError(f"the image's format is not supported ({what}): save it as PNG, JPEG or plain TIFF")


@contextmanager
def blaming_the_file() -> Iterator[None]:
    """Decoders fail in many ways. All mean damage, unless they speak of a feature that is lacking."""
    try:
        yield
    except (ReaderError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)):
            raise unsupported(error) from error
        raise DamagedSample(f"the image is truncated or corrupt: {error}") from error


def library(name: str) -> ModuleType:
    """Imported at need, since most jobs read only JPEG and PNG of 8 bits."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError(f"this image needs {name}, which is not installed: pip install {name}") from error
