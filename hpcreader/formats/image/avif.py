"""AVIF. Pillow gives 8 bits, whatever the file has."""

import re

import numpy as np

from hpcreader.formats.image import pillow
from hpcreader.formats.image.picture import Picture, Pixels, blaming_the_file, library, usual_picture

SIGNATURE = re.compile(rb"....ftyp.{0,32}avi[fs]", re.DOTALL)
_DEEP, _TWELVE_BITS = 0x40, 0x20


def decode(encoded: np.ndarray, pixels: Pixels) -> Picture:
    content = encoded.tobytes()
    picture = pillow.decode(content, "AVIF", pixels)
    flags = content[content.index(b"av1C") + 6]
    if pixels != "stored" or not flags & _DEEP:
        return picture
    with blaming_the_file():
        values = library("imagecodecs").avif_decode(content, numthreads=1)
    return usual_picture(values, 4095 if flags & _TWELVE_BITS else 1023)
