"""TIFF, through tifffile. Its pages become further bands."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image import jpeg, pillow
from hpcreader.formats.image.picture import (
    Picture,
    Pixels,
    blaming_the_file,
    library,
    require_bounded,
    unsupported,
    white_of,
)
from hpcreader.formats.image.rgb8 import would_destroy

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"II\0*", b"MM*\0")

_WHITE_IS_ZERO, _PALETTE, _YCBCR = 0, 3, 6
_COLOURS = {_WHITE_IS_ZERO: "L", 1: "L", 2: "RGB", _PALETTE: "P", 4: "L", 5: "CMYK", _YCBCR: "YCbCr", 8: "LAB"}
_BANDS = {"L": 1, "P": 1, "RGB": 3, "YCbCr": 3, "LAB": 3, "CMYK": 4}
_OLD_JPEG, _JPEG = 6, 7
_PREMULTIPLIED, _ALPHA = 1, 2


def decode(encoded: np.ndarray, pixels: Pixels) -> Picture:
    tifffile = library("tifffile")
    with blaming_the_file(), tifffile.TiffFile(io.BytesIO(encoded.data), _multifile=False) as file:
        pages = _pages(file, encoded, first_only=pixels == "rgb8")
        first = pages[0]
        planes = max(len(pages), _stated_planes(file, first)) * first.imagedepth
        if planes > 1 and pixels is None:
            raise would_destroy(f"it has {planes} pages", "takes the first")
        if any((page.shaped, page.dtype) != (first.shaped, first.dtype) for page in pages):
            raise DataError('its pages differ in size or type, so they are no bands: "pixels: rgb8" takes the first')
        if first.dtype is None:
            raise unsupported(f"TIFF with {first.bitspersample} bits in sample format {first.sampleformat}")
        planes = planes if pixels == "stored" else first.imagedepth
        require_bounded(first.imagelength, first.imagewidth, planes * first.samplesperpixel * first.dtype.itemsize)
        if planes > len(pages) * first.imagedepth:
            values = _bands_last(file.series[0].asarray(maxworkers=1), first)
        else:
            stack = [_values(page, encoded, tifffile) for page in pages]
            values = stack[0] if len(stack) == 1 else np.concatenate(stack, axis=2)
        return _picture(values if pixels == "stored" else values[..., : first.samplesperpixel], first, pixels)


def _pages(file: Any, encoded: np.ndarray, *, first_only: bool) -> list[Any]:
    """All but masks and previews, which are marked as such or are at most half as wide as the first."""
    pages: list[Any] = []
    for page in _directories(file, encoded):
        for level in [page, *(page.pages or () if page.is_reduced and not pages else ())]:
            small = pages and level.imagewidth < pages[0].imagewidth >= 2 * level.imagewidth - 1
            if not (level.is_reduced or level.is_mask or small):
                pages.append(level)
        if pages and first_only:
            return pages[:1]
    return pages or [file.pages.first]


def _directories(file: Any, encoded: np.ndarray) -> Iterator[Any]:
    """tifffile goes round a loop for ever, and stops quietly where the file is cut."""
    seen = set()
    for page in file.pages:
        if page.offset in seen:
            return
        seen.add(page.offset)
        yield page.aspage()
    link = file.pages.next_page_offset if seen else None
    if not link or struct.unpack_from(file.tiff.offsetformat, encoded.data, link)[0]:
        raise DamagedSample(f"the TIFF is truncated or corrupt: the directory of page {len(seen) + 1} is missing")


def _stated_planes(file: Any, page: Any) -> int:
    """ImageJ, MetaMorph and tifffile itself may give a whole stack only one directory."""
    if (page.is_imagej or page.is_stk or page.is_shaped) and len(file.pages) == 1:
        return file.series[0].size // page.size
    return 1


def _values(page: Any, encoded: np.ndarray, tifffile: Any) -> np.ndarray:
    _require_whole(page, encoded)
    known = page.compression in tifffile.TIFF.DECOMPRESSORS
    if not known or page.bitspersample not in (1, 8, 16, 32, 64, 128) or page.predictor > 2:
        library("imagecodecs")
    if known and not _needs_libtiff(page):
        if (page.photometric, page.compression, page.samplesperpixel) == (_YCBCR, 1, 3) and page.subsampling != (1, 1):
            raise unsupported("uncompressed TIFF with subsampled colours")
        return _bands_last(page.asarray(maxworkers=1), page)
    try:
        values = pillow.tiff_page(encoded, page.index)
    except Exception as error:
        raise unsupported(f"TIFF with compression {page.compression!r} and colours {page.photometric!r}") from error
    return ~values if page.photometric == _WHITE_IS_ZERO else values


def _needs_libtiff(page: Any) -> bool:
    return page.compression == _OLD_JPEG or (page.photometric == _YCBCR and page.compression not in (1, _JPEG))


def _require_whole(page: Any, encoded: np.ndarray) -> None:
    """tifffile fills in the strips and tiles that it cannot find, and passes over damage to those that are JPEGs."""
    require_bounded(page.tilelength, page.tilewidth, page.tiledepth * page.samplesperpixel)
    if not page.size or not any(page.dataoffsets):
        raise DamagedSample("the TIFF is truncated or corrupt: it has no pixels")
    if page.is_contiguous or page.compression == _OLD_JPEG:
        return
    places = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(places) < math.prod(page.chunked) or any(
        at + size > len(encoded) or bool(at) != bool(size) for at, size in places
    ):
        raise DamagedSample("the TIFF is truncated or corrupt: some of its strips or tiles are missing")
    if page.compression == _JPEG and page.jpegheader is None:
        front = np.frombuffer((page.jpegtables or b"")[:-2] or jpeg.SIGNATURE, np.uint8)
        for at, size in filter(any, places):
            jpeg.decode(np.concatenate([front, encoded[at + 2 : at + size]]), keep_grey=True)


def _bands_last(values: np.ndarray, page: Any) -> np.ndarray:
    planes, _, height, width, _ = page.shaped
    values = values.reshape(-1, planes, page.imagedepth, height, width, page.shaped[-1])
    return values.transpose(3, 4, 0, 2, 1, 5).reshape(height, width, -1)


def _picture(values: np.ndarray, page: Any, pixels: Pixels) -> Picture:
    white = white_of(values.dtype, page.bitspersample if isinstance(page.bitspersample, int) else 8)
    values = values.astype(np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="), "C", copy=False)
    colours = _COLOURS.get(page.photometric, "")
    if (colours == "P" and page.colormap is None) or (colours == "YCbCr" and page.samplesperpixel == 1):
        colours = "L"
    if colours == "YCbCr" and (_needs_libtiff(page) or (page.compression, page.planarconfig) == (_JPEG, 1)):
        colours = "RGB"  # by the decoder
    palette = None
    if colours == "P":
        palette = (page.colormap.reshape(3, -1).T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    if pixels == "stored":
        return Picture(values, "bands", white, palette)
    if values.shape[2] < _BANDS.get(colours, math.inf):
        raise DataError(f'its colours are {page.photometric!r}, which only "pixels: stored" reads')
    extra = page.extrasamples[0] if page.extrasamples else _ALPHA if (colours, values.shape[2]) == ("RGB", 4) else 0
    if values.shape[2] == _BANDS[colours] + 1 and colours in ("L", "P", "RGB") and extra in (_PREMULTIPLIED, _ALPHA):
        colours += "a" if (colours, extra) == ("RGB", _PREMULTIPLIED) else "A"
    elif colours == "L" and values.shape[2] > 1:
        colours = "bands"
    return Picture(values, colours, white, palette, inverted=page.tags.valueof("PhotometricInterpretation") == 0)
