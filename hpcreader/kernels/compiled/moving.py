"""Kernels that move values without blending them, and the loop that runs all kernels."""

from collections.abc import Callable

import numpy as np

from hpcreader.kernels.compiled.lanes import (
    add,
    call,
    cell,
    claim,
    converter,
    copy_bytes,
    inlined,
    loader,
    multiply,
    pointer,
    prefetch,
    repeater,
    store,
)
from hpcreader.kernels.tables import (
    COEFFICIENT_STRIDE,
    FILL_STRIDE,
    HIGH,
    LANES,
    LENGTH,
    LOW,
    SIZE,
    SOURCE,
    STRIDE,
    TARGET,
)

CACHE_LINE = 64
AHEAD = 2048  # bytes of shuffled rows that are on their way from memory while one is copied


def run() -> Callable:
    """Each thread that calls it takes samples in turn through all their passes. `cpu.py` lays out the program."""

    def kernel(program: int, scratch: int, work: int) -> int:
        words, at = pointer(program, np.int64), 2
        unit = claim(program)
        while unit < words[1]:
            while words[at + 1] <= unit:
                at += 10
            this = at
            while words[this] <= unit:
                first, function, table, n = words[this], words[this + 2], words[this + 3], words[this + 4]
                source, target = scratch * words[this + 5], scratch * words[this + 6]
                call(
                    function,
                    (table, n, unit - first, source, target, work, words[this + 7], words[this + 8], words[this + 9]),
                )
                this += 10
            unit = claim(program)
        return 0

    return kernel


def copy() -> Callable:
    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        source, target = source + cell(table, n, i, SOURCE), target + cell(table, n, i, TARGET)
        prefetch(cell(table, n, min(i + 4, n - 1), SOURCE))
        if source != target:  # a message may have arrived in its place
            copy_bytes(target, source, cell(table, n, i, SIZE))
        return 0

    return kernel


def gather() -> Callable:
    """Rows of one size, a run at a time. The constants are their addresses, their targets', and three numbers."""

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        sources, targets, numbers = pointer(a, np.int64), pointer(b, np.int64), pointer(c, np.int64)
        count, size, length = numbers[0], numbers[1], numbers[2]
        ahead, reach = 1 + AHEAD // max(size, CACHE_LINE), min(size, AHEAD // 4)
        for row in range(i * length, min((i + 1) * length, count)):
            coming = sources[min(row + ahead, count - 1)]
            for offset in range(0, reach, CACHE_LINE):
                prefetch(coming + offset)
            if size == 8:
                copy_bytes(targets[row], sources[row], 8)
            elif targets[row] != sources[row]:
                copy_bytes(targets[row], sources[row], size)
        return 0

    return kernel


def read() -> Callable:
    """The sources are offsets in a file. The constant has `pread` and the descriptor. SIZE becomes what is unread."""

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        source, target, left = cell(table, n, i, SOURCE), cell(table, n, i, TARGET), cell(table, n, i, SIZE)
        count = 1
        while left and count > 0:
            count = max(call(pointer(a, np.int64)[0], (pointer(a, np.int64)[1], target, left, source)), 0)
            source, target, left = source + count, target + count, left - count
        pointer(table, np.int64)[SIZE * n + i] = left
        return 0

    return kernel


def place(old: str, new: str, working: str | None) -> Callable:
    """Crop, pad, flip and convert to a C-contiguous target. With a `working` type, also scale and add the bias."""
    size, new_size = np.dtype(old).itemsize, np.dtype(new).itemsize
    coefficient_size = np.dtype(working).itemsize if working else 0
    forwards, backwards, third, third_backwards, repeated = (
        _run_of(old, new, working, LANES, step) for step in (1, -1, 3, -3, 0)
    )
    singly = _run_of(old, new, working, 1, 1)

    @inlined
    def put(target: int, source: int, stride: int, count: int, scale: int, bias: int, along: int) -> None:
        if count < LANES or along:
            singly(target, source, stride, count, scale, bias, along)
        elif stride == size:
            forwards(target, source, stride, count, scale, bias, 0)
        elif stride == -size:
            backwards(target, source, stride, count, scale, bias, 0)
        elif stride == 3 * size:  # decoders interleave the colours
            third(target, source, stride, count, scale, bias, 0)
        elif stride == -3 * size:
            third_backwards(target, source, stride, count, scale, bias, 0)
        else:
            singly(target, source, stride, count, scale, bias, 0)

    @inlined
    def pad(target: int, fill: int, count: int, scale: int, bias: int, along: int) -> None:
        if count < LANES or along:
            singly(target, fill, 0, count, scale, bias, along)
        else:
            repeated(target, fill, 0, count, scale, bias, 0)

    def kernel(
        table: int, n: int, i: int, source: int, target: int, work: int, fills: int, scales: int, biases: int
    ) -> int:
        source, target = source + cell(table, n, i, SOURCE), target + cell(table, n, i, TARGET)
        height, pitch, top, bottom, down = _axis(table, n, i, 3)
        width, stride, left, right, along = _axis(table, n, i, 4)
        down, along = down * coefficient_size, along * coefficient_size
        whole_rows = left == 0 and right == width
        for plane in range(cell(table, n, i, LENGTH) * cell(table, n, i, LENGTH + 1) * cell(table, n, i, LENGTH + 2)):
            at, inside, coefficient, rest, index = source + left * stride, left < right, 0, plane, 0
            for axis in range(2, -1, -1):
                length, step, low, high, coefficient_step = _axis(table, n, i, axis)
                rest, index = (rest // length, rest % length) if axis and length > 1 else (rest, 0 if axis else rest)
                at, inside = at + index * step, inside and low <= index < high
                coefficient += index * coefficient_step * coefficient_size
            fill = fills + index * cell(table, n, i, FILL_STRIDE) * size
            for y in range(height):
                scale, bias = scales + coefficient + y * down, biases + coefficient + y * down
                has_pixels = inside and top <= y < bottom
                if not (has_pixels and whole_rows):
                    pad(target, fill, width, scale, bias, along)
                if has_pixels:
                    prefetch(at + (y + 8) * pitch)
                    skip = left * along
                    put(
                        target + left * new_size, at + y * pitch, stride, right - left, scale + skip, bias + skip, along
                    )
                target += width * new_size
        return 0

    return kernel


@inlined
def _axis(table: int, n: int, i: int, axis: int) -> tuple[int, int, int, int, int]:
    at = table + 8 * n * axis
    low, high = cell(at, n, i, LOW), cell(at, n, i, HIGH)
    return cell(at, n, i, LENGTH), cell(at, n, i, STRIDE), low, high, cell(at, n, i, COEFFICIENT_STRIDE)


def _run_of(old: str, new: str, working: str | None, lanes: int, step: int) -> Callable:
    """Moves at least `lanes` values that lie `step` apart. The last move may overlap the one before it."""
    load = loader(old, lanes, step) if step else repeater(old, lanes)
    widen, narrow, repeat = converter(working or new), converter(new), repeater(working or new, lanes)
    new_size, scaled = np.dtype(new).itemsize, working is not None

    @inlined
    def move(target: int, source: int, stride: int, count: int, scale: int, bias: int, along: int) -> None:
        for start in range(0, count, lanes):
            x = min(start, count - lanes)
            values = widen(load(source + x * stride))
            if scaled:
                values = add(multiply(values, repeat(scale + x * along)), repeat(bias + x * along))
            store(target + x * new_size, narrow(values))

    return move
