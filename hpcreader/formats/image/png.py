"""PNG. Pillow would cut 16-bit colour to 8 bits."""

import struct
import zlib

import numpy as np

from hpcreader.core.errors import DamagedSample
from hpcreader.formats.image import pillow
from hpcreader.formats.image.picture import Picture, Pixels, blaming_the_file, library, require_bounded, usual_picture

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")


def decode(encoded: np.ndarray, pixels: Pixels) -> Picture:
    with blaming_the_file():
        chunks = _chunks(encoded.data)
        frames = max(int.from_bytes(chunk[8:12]) if name == b"acTL" else 1 for name, chunk in chunks)
        pillow.require_still(pixels != "rgb8" and frames > 1)
        # Decoders refuse some sound text and profiles, and make a band of a transparent colour.
        content = b"".join([SIGNATURE, *(chunk for name, chunk in chunks if name in _PIXEL_CHUNKS)])
        width, height, bits = struct.unpack_from(">IIB", content, 16)
        require_bounded(height, width)
        if bits == 16:
            return usual_picture(library("imagecodecs").png_decode(content), 65535)
    picture = pillow.decode(content, "PNG", pixels)
    if picture.colours == "L" and bits in (2, 4):  # which Pillow has scaled
        return Picture(picture.values >> 8 - bits, "L", 2**bits - 1)
    return picture


def _chunks(content: memoryview) -> list[tuple[bytes, memoryview]]:
    chunks: list[tuple[bytes, memoryview]] = []
    at, name = len(SIGNATURE), b""
    while name != b"IEND":
        name, stop = bytes(content[at + 4 : at + 8]), at + 12 + int.from_bytes(content[at : at + 4])
        matches = zlib.crc32(content[at + 4 : stop - 4]) == int.from_bytes(content[stop - 4 : stop])
        harmless = name == b"IEND" or (name[:1].islower() and name[1:] != b"DAT")  # no pixel depends on it
        if len(name) < 4 or not name.isalpha() or not (matches or harmless):
            raise DamagedSample(f"the PNG is truncated or corrupt at byte {at}")
        if name == b"CgBI":
            raise NotImplementedError("Apple's variant of PNG")
        chunks.append((name, content[at:stop]))
        at = stop
    return chunks
