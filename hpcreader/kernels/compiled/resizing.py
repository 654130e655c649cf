"""Kernels that resize each plane of a sample. Their sources' rows are contiguous."""

from collections.abc import Callable

import numpy as np

from hpcreader.kernels.compiled.lanes import (
    add,
    cell,
    converter,
    copy_bytes,
    inlined,
    loader,
    multiply,
    pointer,
    prefetch,
    repeater,
    store,
    transposer,
)
from hpcreader.kernels.tables import (
    FIRST,
    LANES,
    LENGTH,
    LINE_BITS,
    PITCH,
    PLANE,
    RESIZED,
    SOURCE,
    STOP,
    STRIDE,
    TARGET,
    WEIGHT_BITS,
)

ROWS_AHEAD = 12  # of the source, on their way from memory


def blend(dtype: str, antialias: bool) -> Callable:
    """A triangle filter. A band of rows is blended down, turned on its side and blended across, so both use vectors."""
    whole = dtype == "uint8"
    line, total = ("int16", "int32") if whole else (dtype, dtype)
    size, line_size = np.dtype(dtype).itemsize, np.dtype(line).itemsize
    taps = _taps(line, antialias)
    load_pixels, load_line, repeat, widen = (
        loader(dtype, LANES),
        loader(line, LANES),
        repeater(line, LANES),
        converter(total),
    )
    to_line, to_pixels = (
        converter(line, whole * (WEIGHT_BITS - LINE_BITS)),
        converter(dtype, whole * (WEIGHT_BITS + LINE_BITS)),
    )
    turn_band, turn_tile = transposer(line, LANES), transposer(dtype, LANES)

    @inlined
    def blend_down(band: int, source: int, pitch: int, width: int, weights: int, count: int) -> None:
        for start in range(0, width, LANES):
            x = max(min(start, width - LANES), 0)
            at = source + x * size
            prefetch(at + ROWS_AHEAD * pitch)
            values = multiply(widen(load_pixels(at)), widen(repeat(weights)))
            for k in range(1, count):
                values = add(
                    values, multiply(widen(load_pixels(at + k * pitch)), widen(repeat(weights + k * line_size)))
                )
            store(band + x * line_size, to_line(values))

    @inlined
    def blend_across(target: int, columns: int, weights: int, count: int) -> None:
        values = multiply(widen(load_line(columns)), widen(repeat(weights)))
        for k in range(1, count):
            column = load_line(columns + k * LANES * line_size)
            values = add(values, multiply(widen(column), widen(repeat(weights + k * line_size))))
        store(target, to_pixels(values))

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        height, new_height, top, bottom = _axis(table, n, i, 0)
        width, new_width, left, right = _axis(table, n, i, 1)
        target_pitch, band_pitch = cell(table, n, i, PITCH), (width + LANES - 1) // LANES * LANES * line_size
        tile, band = work, work + LANES * LANES * 8
        columns, narrow = band + LANES * band_pitch, band + 2 * LANES * band_pitch
        rows = narrow + (width < LANES) * height * LANES * size
        across = taps(rows, height, new_height, top, bottom)
        taps(across, width, new_width, left, right)
        down_taps, across_taps = pointer(rows, np.int64), pointer(across, np.int64)
        for plane in range(_planes(table, n, i)):
            pixels, resized = _plane(table, n, i, plane, source, target)
            pitch = cell(table, n, i, STRIDE + 3)
            if width < LANES:  # a vector would reach beyond the source
                for y in range(height):
                    copy_bytes(narrow + y * LANES * size, pixels + y * pitch, width * size)
                pixels, pitch = narrow, LANES * size
            for y in range(0, bottom - top, LANES):
                for k in range(y, min(y + LANES, bottom - top)):
                    first, count, weights = down_taps[3 * k], down_taps[3 * k + 1], down_taps[3 * k + 2]
                    blend_down(band + (k - y) * band_pitch, pixels + first * pitch, pitch, width, weights, count)
                for x in range(0, width, LANES):
                    turn_band(columns + x * LANES * line_size, LANES * line_size, band + x * line_size, band_pitch)
                for x in range(0, right - left, LANES):
                    for k in range(x, min(x + LANES, right - left)):
                        first, count, weights = across_taps[3 * k], across_taps[3 * k + 1], across_taps[3 * k + 2]
                        blend_across(tile + (k - x) * LANES * size, columns + first * LANES * line_size, weights, count)
                    turn_tile(resized + (top + y) * target_pitch + (left + x) * size, target_pitch, tile, LANES * size)
        return 0

    return kernel


def _taps(dtype: str, antialias: bool) -> Callable:
    kind, size, whole = np.dtype(dtype).type, np.dtype(dtype).itemsize, dtype == "int16"

    @inlined
    def taps(memory: int, old: int, new: int, first: int, stop: int) -> int:
        """For each new pixel: its first old one, their count and their weights' address. Returns where all that ends.

        Distances are in units of 1 / (2 * new) of an old pixel, which makes them whole.
        """
        spans, at = pointer(memory, np.int64), memory + 24 * (stop - first)
        reach = 2 * (max(old, new) if antialias else new)
        for k in range(stop - first):
            centre = (2 * (first + k) + 1) * old
            low, high = max(centre - reach + new, 0) // (2 * new), min((centre + reach + new - 1) // (2 * new), old)
            spans[3 * k], spans[3 * k + 1], spans[3 * k + 2] = low, high - low, at
            total = so_far = given = 0
            for j in range(low, high):
                total += reach - abs((2 * j + 1) * new - centre)
            for j in range(low, high):
                weight = reach - abs((2 * j + 1) * new - centre)
                if whole:  # rounding the running sum makes the weights add up exactly
                    so_far += weight
                    due = int(np.float32(so_far) * (np.float32(1 << WEIGHT_BITS) / np.float32(total)) + np.float32(0.5))
                    pointer(at, kind)[j - low], given = due - given, due
                else:
                    pointer(at, kind)[j - low] = kind(weight) / kind(total)
            at += (high - low) * size
        return (at + 7) // 8 * 8

    return taps


def nearest(dtype: str) -> Callable:
    """The old pixel under the centre of each new one."""
    kind = np.dtype(dtype).type

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        height, new_height, top, bottom = _axis(table, n, i, 0)
        width, new_width, left, right = _axis(table, n, i, 1)
        columns = pointer(work, np.int64)
        for x in range(left, right):
            columns[x] = (2 * x + 1) * width // (2 * new_width)
        for plane in range(_planes(table, n, i)):
            pixels, resized = _plane(table, n, i, plane, source, target)
            for y in range(top, bottom):
                old = pointer(pixels + (2 * y + 1) * height // (2 * new_height) * cell(table, n, i, STRIDE + 3), kind)
                new = pointer(resized + y * cell(table, n, i, PITCH), kind)
                for x in range(left, right):
                    new[x] = old[columns[x]]
        return 0

    return kernel


def bilinear() -> Callable:
    """uint8 pixels from their four neighbours, rounded as OpenCV rounds them, and so as Caffe and LBANN saw them."""

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        height, new_height, top, bottom = _axis(table, n, i, 0)
        width, new_width, left, right = _axis(table, n, i, 1)
        taps, pitch = pointer(work, np.int32), cell(table, n, i, STRIDE + 3)
        for x in range(left, right):
            taps[4 * x], taps[4 * x + 1], taps[4 * x + 2], taps[4 * x + 3] = _neighbours(x, width, new_width)
        for plane in range(_planes(table, n, i)):
            pixels, resized = _plane(table, n, i, plane, source, target)
            for y in range(top, bottom):
                above, below, above_weight, below_weight = _neighbours(y, height, new_height)
                upper, lower = pointer(pixels + above * pitch, np.uint8), pointer(pixels + below * pitch, np.uint8)
                new = pointer(resized + y * cell(table, n, i, PITCH), np.uint8)
                for x in range(left, right):
                    before, after, first, second = taps[4 * x], taps[4 * x + 1], taps[4 * x + 2], taps[4 * x + 3]
                    high = (np.int64(upper[before]) * first + np.int64(upper[after]) * second) >> 4
                    low = (np.int64(lower[before]) * first + np.int64(lower[after]) * second) >> 4
                    new[x] = ((high * above_weight >> 16) + (low * below_weight >> 16) + 2) >> 2
        return 0

    return kernel


@inlined
def _neighbours(index: int, old: int, new: int) -> tuple[int, int, int, int]:
    """The two old pixels around a new one, and their weights out of 2048."""
    place = np.float32((index + 0.5) * (1 / (new / old)) - 0.5)
    before = np.floor(place)
    first, second = (
        np.rint((np.float32(1) - (place - before)) * np.float32(2048)),
        np.rint((place - before) * np.float32(2048)),
    )
    return max(int(before), 0), min(int(before) + 1, old - 1), int(first), int(second)


@inlined
def _axis(table: int, n: int, i: int, axis: int) -> tuple[int, int, int, int]:
    at = table + 8 * n * axis
    return cell(at, n, i, LENGTH + 3), cell(at, n, i, RESIZED), cell(at, n, i, FIRST), cell(at, n, i, STOP)


@inlined
def _planes(table: int, n: int, i: int) -> int:
    return cell(table, n, i, LENGTH) * cell(table, n, i, LENGTH + 1) * cell(table, n, i, LENGTH + 2)


@inlined
def _plane(table: int, n: int, i: int, plane: int, source: int, target: int) -> tuple[int, int]:
    """Where that plane of the source and of the target begins."""
    source += cell(table, n, i, SOURCE)
    target += cell(table, n, i, TARGET) + plane * cell(table, n, i, PLANE)
    for axis in range(2, -1, -1):
        length = cell(table, n, i, LENGTH + axis)
        source, plane = source + plane % length * cell(table, n, i, STRIDE + axis), plane // length
    return source, target
