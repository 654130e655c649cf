"""The GPU's kernels. They read the tables of `tables.py`, and give the same bits as the CPU's in `compiled/`.

All their arguments are plain numbers and addresses, and none is specialised on, so each is compiled once for its types.
"""

# Before Triton 3.4, `tl.uint8 == KIND` is false for every KIND, so KIND must be on the left.
# ruff: noqa: SIM300

import triton
import triton.language as tl

from hpcreader.kernels import tables

SOURCE, TARGET, LENGTH, STRIDE = map(tl.constexpr, (tables.SOURCE, tables.TARGET, tables.LENGTH, tables.STRIDE))
LOW, HIGH, FILL_STRIDE = map(tl.constexpr, (tables.LOW, tables.HIGH, tables.FILL_STRIDE))
COEFFICIENT_STRIDE, TARGET_STRIDE = map(tl.constexpr, (tables.COEFFICIENT_STRIDE, tables.TARGET_STRIDE))
RESIZED, FIRST, STOP = map(tl.constexpr, (tables.RESIZED, tables.FIRST, tables.STOP))
PLANE, PITCH = map(tl.constexpr, (tables.PLANE, tables.PITCH))
WHOLE_WEIGHT = tl.constexpr(1 << tables.WEIGHT_BITS)
LINE_UNIT = tl.constexpr(1 << tables.WEIGHT_BITS - tables.LINE_BITS)
PIXEL_UNIT = tl.constexpr(1 << tables.WEIGHT_BITS + tables.LINE_BITS)

kernel = triton.jit(do_not_specialize=["table", "n", "count", "down", "across", "fills", "scales", "biases"])


@triton.jit
def _at(address, kind: tl.constexpr):
    return address.to(tl.pointer_type(tl.full((1,), 0, kind).dtype))  # Triton 3.1 refuses `kind` itself


@triton.jit
def _cell(table, n, i, row):
    return tl.load(_at(table + 8 * (n.to(tl.int64) * row + i), tl.int64))


@triton.jit
def _small(table, n, i, row):
    return _cell(table, n, i, row).to(tl.int32)


@kernel
def gather(table: tl.int64, n: tl.int32, count: tl.int32, WORD: tl.constexpr, BLOCK: tl.constexpr):
    """Copy `count` words for each sample. A few programs share all the work, so that few wait on the link."""
    for first in range(tl.program_id(0) * BLOCK, n * count, tl.num_programs(0) * BLOCK):
        word = first + tl.arange(0, BLOCK)
        wanted, i = word < n * count, tl.minimum(word // count, n - 1)
        values = tl.load(_at(_cell(table, n, i, SOURCE), WORD) + (word - i * count), wanted)
        tl.store(_at(_cell(table, n, i, TARGET), WORD) + (word - i * count), values, wanted)


@kernel
def stage(table: tl.int64, n: tl.int32, count: tl.int32, BLOCK: tl.constexpr):
    """Bring each sample's box across the link, once and in aligned words. The last axis's length is in bytes.

    `count` is the most slices that a sample has. A run of bytes keeps its place within a word.
    """
    for turn in range(tl.program_id(0), n * count, tl.num_programs(0)):
        i, part = turn // count, turn % count
        depth, height, size = (
            _small(table, n, i, LENGTH + 2),
            _small(table, n, i, LENGTH + 3),
            _small(table, n, i, LENGTH + 4),
        )
        outer, inner = part // tl.maximum(depth, 1), part % tl.maximum(depth, 1)
        source = (
            _cell(table, n, i, SOURCE) + outer * _cell(table, n, i, STRIDE + 1) + inner * _cell(table, n, i, STRIDE + 2)
        )
        target = _cell(table, n, i, TARGET) + outer * _cell(table, n, i, TARGET_STRIDE + 1)
        target += inner * _cell(table, n, i, TARGET_STRIDE + 2)
        plane, pitch = _cell(table, n, i, STRIDE), _cell(table, n, i, STRIDE + 3)
        new_plane, new_pitch = _cell(table, n, i, TARGET_STRIDE), _cell(table, n, i, TARGET_STRIDE + 3)
        words, exists = (size + 14) // 8, (part < _small(table, n, i, LENGTH + 1) * depth) & (size > 0)
        total = tl.where(exists, _small(table, n, i, LENGTH) * height * words, 0)
        for first in range(0, total, BLOCK):
            word = first + tl.arange(0, BLOCK)
            run = word // words
            channel, y, offset = run // height, run % height, 8 * (word - run * words)
            old, new = source + channel * plane + y * pitch, target + channel * new_plane + y * new_pitch
            skew = old & 7
            wanted = (word < total) & (offset < skew + size)
            tl.store(_at(new - skew + offset, tl.int64), tl.load(_at(old - skew + offset, tl.int64), wanted), wanted)


@triton.jit
def _tile(down, across, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's sample, its rows counted through all planes, and its columns."""
    tile = tl.program_id(0) % (down * across)
    rows = (tile // across * ROWS + tl.arange(0, ROWS))[:, None]
    return tl.program_id(0) // (down * across), rows, (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]


@kernel
def place(
    table: tl.int64,
    n: tl.int32,
    down: tl.int32,
    across: tl.int32,
    fills: tl.int64,
    scales: tl.int64,
    biases: tl.int64,
    OLD: tl.constexpr,
    NEW: tl.constexpr,
    WORKING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    i, rows, x = _tile(down, across, ROWS, COLUMNS)
    rest, index, inside = rows, rows, rows >= 0
    source, coefficient = _cell(table, n, i, SOURCE) + 0 * rows, 0 * rows
    for axis in tl.static_range(3, -1, -1):
        length = _small(table, n, i, LENGTH + axis)
        rest, index = tl.where(length > 0, rest // tl.maximum(length, 1), 1), rest % tl.maximum(length, 1)
        inside &= (index >= _small(table, n, i, LOW + axis)) & (index < _small(table, n, i, HIGH + axis))
        source += index * _cell(table, n, i, STRIDE + axis)
        coefficient += index * _small(table, n, i, COEFFICIENT_STRIDE + axis)
    width = _small(table, n, i, LENGTH + 4)
    wanted = (rows < _planes(table, n, i) * _small(table, n, i, LENGTH + 3)) & (x < width)
    has_pixel = wanted & inside & (x >= _small(table, n, i, LOW + 4)) & (x < _small(table, n, i, HIGH + 4))
    fill = tl.load(_at(fills, OLD) + index * _small(table, n, i, FILL_STRIDE))
    values = tl.where(has_pixel, tl.load(_at(source + x * _cell(table, n, i, STRIDE + 4), OLD), has_pixel), fill)
    if WORKING is not None:
        at = coefficient + x * _small(table, n, i, COEFFICIENT_STRIDE + 4)
        values = values.to(WORKING) * tl.load(_at(scales, WORKING) + at, wanted) + tl.load(
            _at(biases, WORKING) + at, wanted
        )
    tl.store(_at(_cell(table, n, i, TARGET), NEW) + (rows * width + x), values.to(NEW), wanted)


@triton.jit
def _planes(table, n, i):
    return _small(table, n, i, LENGTH) * _small(table, n, i, LENGTH + 1) * _small(table, n, i, LENGTH + 2)


@kernel
def resize(
    table: tl.int64,
    n: tl.int32,
    down: tl.int32,
    across: tl.int32,
    METHOD: tl.constexpr,
    KIND: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    i, rows, x = _tile(down, across, ROWS, COLUMNS)
    height, new_height, top = _small(table, n, i, LENGTH + 3), _small(table, n, i, RESIZED), _small(table, n, i, FIRST)
    width, new_width = _small(table, n, i, LENGTH + 4), _small(table, n, i, RESIZED + 1)
    count = _small(table, n, i, STOP) - top
    plane, y, x = rows // tl.maximum(count, 1), top + rows % tl.maximum(count, 1), _small(table, n, i, FIRST + 1) + x
    wanted = (rows < _planes(table, n, i) * count) & (x < _small(table, n, i, STOP + 1))
    rest, source = plane, _cell(table, n, i, SOURCE) + 0 * rows
    for axis in tl.static_range(2, -1, -1):
        length = tl.maximum(_small(table, n, i, LENGTH + axis), 1)
        rest, source = rest // length, source + rest % length * _cell(table, n, i, STRIDE + axis)
    pitch = _cell(table, n, i, STRIDE + 3)
    if METHOD == "nearest":
        row = _at(source + (2 * y + 1) * height // (2 * new_height) * pitch, KIND)
        values = tl.load(row + (2 * x + 1) * width // (2 * new_width), wanted)
    elif METHOD == "bilinear":
        values = _bilinear(source, pitch, y, height, new_height, x, width, new_width, wanted)
    else:
        values = _blend(source, pitch, y, height, new_height, x, width, new_width, wanted, KIND, ANTIALIAS)
    target = _cell(table, n, i, TARGET) + plane * _cell(table, n, i, PLANE) + y * _cell(table, n, i, PITCH)
    tl.store(_at(target, KIND) + x, values.to(KIND), wanted)


@triton.jit
def _blend(
    source, pitch, y, height, new_height, x, width, new_width, wanted, KIND: tl.constexpr, ANTIALIAS: tl.constexpr
):
    top, row_count, row_centre, row_reach, row_total = _taps(y, height, new_height, ANTIALIAS)
    left, column_count, centre, reach, total = _taps(x, width, new_width, ANTIALIAS)
    zeros = (wanted * 0).to(tl.int32) if KIND == tl.uint8 else (wanted * 0).to(KIND)
    values, so_far = zeros, 0 * x
    for j in range(column_count):
        distance = _closeness(left + j, width, new_width, centre, reach)
        line, row_so_far = zeros, 0 * y
        for k in range(row_count):
            row_distance = _closeness(top + k, height, new_height, row_centre, row_reach)
            at = _at(source + (top + k) * pitch, KIND) + (left + j)
            pixels = tl.load(at, wanted & (distance > 0) & (row_distance > 0), other=0).to(zeros.dtype)
            line += pixels * _weight(row_so_far, row_distance, row_total, KIND)
            row_so_far += row_distance
        if KIND == tl.uint8:
            line = (line + LINE_UNIT // 2) // LINE_UNIT
        values += line * _weight(so_far, distance, total, KIND)
        so_far += distance
    if KIND == tl.uint8:
        values = (values + PIXEL_UNIT // 2) // PIXEL_UNIT
    return values


@triton.jit
def _taps(index, old, new, ANTIALIAS: tl.constexpr):
    """The first old pixel of each new one, the most that any has, and their filter's centre, reach and sum."""
    reach = 2 * tl.maximum(old, new) if ANTIALIAS else 2 * new
    centre = (2 * tl.minimum(index, new - 1) + 1) * old
    low, count, total = tl.maximum(centre - reach + new, 0) // (2 * new), (reach + new - 1) // new, 0 * index
    for k in range(count):
        total += _closeness(low + k, old, new, centre, reach)
    return low, count, centre, reach, total


@triton.jit
def _closeness(pixel, old, new, centre, reach):
    return tl.where(pixel < old, tl.maximum(reach - tl.abs((2 * pixel + 1) * new - centre), 0), 0)


@triton.jit
def _weight(so_far, closeness, total, KIND: tl.constexpr):
    if KIND == tl.uint8:
        unit = tl.div_rn(tl.full(total.shape, WHOLE_WEIGHT, tl.float32), total.to(tl.float32))
        due, given = (so_far + closeness).to(tl.float32) * unit + 0.5, so_far.to(tl.float32) * unit + 0.5
        weight = due.to(tl.int32) - given.to(tl.int32)
    elif KIND == tl.float32:
        weight = tl.div_rn(closeness.to(tl.float32), total.to(tl.float32))
    else:
        weight = closeness.to(tl.float64) / total.to(tl.float64)
    return weight


@triton.jit
def _bilinear(source, pitch, y, height, new_height, x, width, new_width, wanted):
    above, below, above_weight, below_weight = _neighbours(y, height, new_height)
    before, after, first, second = _neighbours(x, width, new_width)
    upper, lower = _at(source + above * pitch, tl.uint8), _at(source + below * pitch, tl.uint8)
    high = tl.load(upper + before, wanted).to(tl.int32) * first + tl.load(upper + after, wanted).to(tl.int32) * second
    low = tl.load(lower + before, wanted).to(tl.int32) * first + tl.load(lower + after, wanted).to(tl.int32) * second
    return (((high >> 4) * above_weight >> 16) + ((low >> 4) * below_weight >> 16) + 2) >> 2


@triton.jit
def _neighbours(index, old, new):
    place = ((index.to(tl.float64) + 0.5) * (1 / (new.to(tl.float64) / old.to(tl.float64))) - 0.5).to(tl.float32)
    before = tl.floor(place)
    # Adding 2**23 rounds a float32 to a whole number, and halves to even.
    first, second = (1 - (place - before)) * 2048 + 8388608.0, (place - before) * 2048 + 8388608.0
    pixel = before.to(tl.int32)
    return (
        tl.maximum(pixel, 0),
        tl.minimum(pixel + 1, old - 1),
        first.to(tl.int32) - 8388608,
        second.to(tl.int32) - 8388608,
    )
