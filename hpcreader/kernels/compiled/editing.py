"""Kernels that change the values of a C-contiguous sample, by the numbers that its transform worked out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpcreader.kernels.compiled.lanes import cell, inlined, pointer
from hpcreader.kernels.tables import (
    BRIGHTNESS,
    CONTRAST,
    HUE,
    LENGTH,
    NUMBER_COUNT,
    NUMBERS,
    SOURCE,
    TARGET,
)


@inlined
def _sample(table: int, n: int, i: int, source: int, target: int) -> tuple[int, int, int, int, int, Any]:
    """Its source and target; its planes, height and width; and its numbers."""
    planes = cell(table, n, i, LENGTH) * cell(table, n, i, LENGTH + 1) * cell(table, n, i, LENGTH + 2)
    source, target = source + cell(table, n, i, SOURCE), target + cell(table, n, i, TARGET)
    numbers = pointer(cell(table, n, i, NUMBERS), np.float64)
    return source, target, planes, cell(table, n, i, LENGTH + 3), cell(table, n, i, LENGTH + 4), numbers


def erase(dtype: str) -> Callable:
    """In place. Numbers: the top, bottom, left and right of each rectangle of zeros."""
    kind = np.dtype(dtype).type

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        _, target, planes, height, width, numbers = _sample(table, n, i, source, target)
        values = pointer(target, kind)
        for hole in range(0, cell(table, n, i, NUMBER_COUNT), 4):
            for plane in range(planes):
                for y in range(int(numbers[hole]), int(numbers[hole + 1])):
                    for x in range(int(numbers[hole + 2]), int(numbers[hole + 3])):
                        values[(plane * height + y) * width + x] = 0
        return 0

    return kernel


def recolour(dtype: str) -> Callable:
    """In place. Numbers: the least and greatest value, whether blue is first, then each change and its factor."""
    kind, size, whole = np.dtype(dtype).type, np.dtype(dtype).itemsize, dtype == "uint8"
    real = np.float64 if dtype == "float64" else np.float32

    @inlined
    def kept(value: float, least: float, most: float) -> Any:
        value = least if value < least else most if value > most else value  # which leaves NaN as it is
        return kind(np.int32(value + real(0.5))) if whole else kind(value)

    @inlined
    def luma(red: float, green: float, blue: float) -> Any:
        return real(0.299) * real(red) + real(0.587) * real(green) + real(0.114) * real(blue)

    @inlined
    def mean(values: Any, count: int) -> float:
        """Of those that are finite."""
        if whole:
            level = 0
            for p in range(count):
                level += np.int64(values[p])
            return level / count
        total, finite = 0.0, 0
        for p in range(count):
            if np.isfinite(values[p]):
                total, finite = total + values[p], finite + 1
        return total / finite

    @inlined
    def stretch(values: Any, count: int, factor: float, shift: float, least: float, most: float) -> None:
        for p in range(count):
            values[p] = kept(real(values[p]) * factor + shift, least, most)

    @inlined
    def on_wheel(sixths: float, brightest: float, chroma: float) -> Any:
        sixths -= real(6) * np.floor(sixths * real(1 / 6))
        return brightest - chroma * max(real(0), min(sixths, real(4) - sixths, real(1)))

    @inlined
    def mix(
        reds: Any, greens: Any, blues: Any, count: int, change: int, factor: float, least: float, most: float
    ) -> None:
        if change == HUE:
            for p in range(count):
                red, green, blue = real(reds[p]), real(greens[p]), real(blues[p])
                brightest = max(red, green, blue)
                chroma = brightest - min(red, green, blue)
                offset = real(0) if brightest == red else real(2) if brightest == green else real(4)
                lead = green - blue if brightest == red else blue - red if brightest == green else red - green
                sixths = offset + lead / (chroma if chroma else real(1)) + real(6) * factor
                reds[p] = kept(on_wheel(sixths + real(5), brightest, chroma), least, most)
                greens[p] = kept(on_wheel(sixths + real(3), brightest, chroma), least, most)
                blues[p] = kept(on_wheel(sixths + real(1), brightest, chroma), least, most)
        else:
            for p in range(count):
                red, green, blue = real(reds[p]), real(greens[p]), real(blues[p])
                grey = luma(red, green, blue) * (real(1) - factor)
                reds[p], greens[p] = kept(red * factor + grey, least, most), kept(green * factor + grey, least, most)
                blues[p] = kept(blue * factor + grey, least, most)

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        _, target, planes, height, width, numbers = _sample(table, n, i, source, target)
        channels, count, least, most = cell(table, n, i, LENGTH), height * width, real(numbers[0]), real(numbers[1])
        gap = planes // channels * count * size * (channels == 3)  # from one channel to the next
        for frame in range(planes // channels):
            first = target + frame * count * size
            reds, blues = (
                pointer(first + 2 * gap * int(numbers[2]), kind),
                pointer(first + 2 * gap * (1 - int(numbers[2])), kind),
            )
            greens = pointer(first + gap, kind)
            for at in range(3, cell(table, n, i, NUMBER_COUNT), 2):
                change, factor = int(numbers[at]), real(numbers[at + 1])
                if change == BRIGHTNESS or change == CONTRAST:  # noqa: SIM109
                    grey = (
                        luma(mean(reds, count), mean(greens, count), mean(blues, count))
                        if change == CONTRAST
                        else real(0)
                    )
                    for channel in range(channels):
                        stretch(
                            pointer(first + channel * gap, kind), count, factor, grey * (real(1) - factor), least, most
                        )
                elif channels == 3:
                    mix(reds, greens, blues, count, change, factor, least, most)
        return 0

    return kernel


def warp(dtype: str, blended: bool) -> Callable:
    """Numbers: the 2 x 3 matrix that takes a new pixel's x and y to the old, and whether the edge repeats outside."""
    kind, rounding = np.dtype(dtype).type, 0.5 * (dtype == "uint8")

    @inlined
    def old_pixel(y: int, x: int, height: int, width: int, repeats: bool) -> int:
        """Its place in a plane, or -1 for a zero."""
        inside = 0 <= y < height and 0 <= x < width
        return min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1) if inside or repeats else -1

    @inlined
    def weighted(values: Any, plane: int, place: int, weight: float) -> float:
        return values[plane + place] * weight if place >= 0 and weight else 0.0

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        source, target, planes, height, width, m = _sample(table, n, i, source, target)
        old, new, repeats, area = pointer(source, kind), pointer(target, kind), m[6] != 0, height * width
        places = pointer(work, np.int64)
        for y in range(height):
            if blended:
                for x in range(width):
                    across, down = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
                    left, top = int(np.floor(across)), int(np.floor(down))
                    right, lower = across - left, down - top
                    p, q = (
                        old_pixel(top, left, height, width, repeats),
                        old_pixel(top, left + 1, height, width, repeats),
                    )
                    r, s = (
                        old_pixel(top + 1, left, height, width, repeats),
                        old_pixel(top + 1, left + 1, height, width, repeats),
                    )
                    for plane in range(planes):
                        at = plane * area
                        above = weighted(old, at, p, (1 - right) * (1 - lower)) + weighted(
                            old, at, q, right * (1 - lower)
                        )
                        below = weighted(old, at, r, (1 - right) * lower) + weighted(old, at, s, right * lower)
                        new[at + y * width + x] = kind(above + below + rounding)
            else:
                xx, x0, yx, y0 = m[0], m[1] * y + m[2] + 0.5, m[3], m[4] * y + m[5] + 0.5
                for x in range(width):
                    places[x] = old_pixel(
                        int(np.floor(yx * x + y0)), int(np.floor(xx * x + x0)), height, width, repeats
                    )
                for plane in range(planes):
                    for x in range(width):
                        value = old[plane * area + max(places[x], 0)]
                        new[plane * area + y * width + x] = value if places[x] >= 0 else kind(0)
        return 0

    return kernel


def blur(dtype: str) -> Callable:
    """Numbers: an odd count of weights, for both axes. The edges are mirrors."""
    kind, rounding = np.dtype(dtype).type, 0.5 * (dtype == "uint8")
    real = np.float64 if dtype == "float64" else np.float32

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        source, target, planes, height, width, weights = _sample(table, n, i, source, target)
        old, new, reach = pointer(source, kind), pointer(target, kind), cell(table, n, i, NUMBER_COUNT) // 2
        line, total = pointer(work, real), pointer(work + 8 * (width + 2 * reach), real)
        for row in range(planes * height):
            for x in range(width):
                line[reach + x] = total[x] = 0
            for k in range(2 * reach + 1):
                y, weight = height - 1 - abs(height - 1 - abs(row % height + k - reach)), real(weights[k])
                first = (row - row % height + y) * width
                for x in range(width):
                    line[reach + x] += weight * real(old[first + x])
            for k in range(1, reach + 1):
                line[reach - k], line[reach + width - 1 + k] = line[reach + k], line[reach + width - 1 - k]
            for k in range(2 * reach + 1):
                weight = real(weights[k])
                for x in range(width):
                    total[x] += weight * line[x + k]
            for x in range(width):
                new[row * width + x] = kind(total[x] + real(rounding))
        return 0

    return kernel


def standardize(dtype: str) -> Callable:
    """To float32. Numbers: how many equal parts are each treated alone. Values that are not finite do not count."""
    kind = np.dtype(dtype).type

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        source, target, planes, height, width, numbers = _sample(table, n, i, source, target)
        old, new, length = (
            pointer(source, kind),
            pointer(target, np.float32),
            planes * height * width // max(int(numbers[0]), 1),
        )
        for part in range(int(numbers[0])):
            first, stop = part * length, (part + 1) * length
            while first < stop and not np.isfinite(old[first]):
                first += 1
            origin = np.float64(old[first]) if first < stop else 0.0  # so that a constant part sums to exactly 0
            total, squares, count = 0.0, 0.0, 0
            for p in range(first, stop):
                finite = np.isfinite(old[p])
                total, count = total + (old[p] - origin if finite else 0.0), count + finite
            mean = origin + total / max(count, 1)
            for p in range(first, stop):
                squares += (old[p] - mean) * (old[p] - mean) if np.isfinite(old[p]) else 0.0
            deviation = np.sqrt(squares / count) if squares else 1.0
            for p in range(part * length, stop):
                new[p] = (old[p] - mean) / deviation
        return 0

    return kernel
