"""The layout of a pass's table, which has one column a sample. The CPU's and the GPU's kernels read the same one.

Every array is described by five axes: channels, all other leading axes, depth, height and width.
"""

from typing import NamedTuple

import numpy as np

AXES = 5

# The rows of every table. A name that stands for five rows is the first of them.
SOURCE, TARGET = 0, 1  # addresses
LENGTH = 2  # of each axis
STRIDE = LENGTH + AXES  # of the source, in bytes

# `place` reads the source from LOW to HIGH on each axis, and takes the fill elsewhere.
LOW = STRIDE + AXES
HIGH = LOW + AXES
COEFFICIENT_STRIDE = HIGH + AXES  # of the scale and the bias, in values
FILL_STRIDE = COEFFICIENT_STRIDE + AXES  # 1 if each channel has a fill of its own
PLACE_ROWS = FILL_STRIDE + 1

# A resize makes only the part from FIRST to STOP. These three names stand for two rows each, height and width.
RESIZED = STRIDE + AXES
FIRST = RESIZED + 2
STOP = FIRST + 2
PLANE, PITCH = STOP + 2, STOP + 3  # the target's strides, in bytes
RESIZE_ROWS = PITCH + 1

# The CPU's other kernels work on C-contiguous arrays, with some numbers for each.
NUMBERS, NUMBER_COUNT = STRIDE, STRIDE + 1  # the address of its float64 numbers, and how many there are
EDIT_ROWS = NUMBER_COUNT + 1

# The GPU's `stage` copies a box to a target that has strides of its own.
TARGET_STRIDE = STRIDE + AXES
STAGE_ROWS = TARGET_STRIDE + AXES

# `copy` and `read` move SIZE bytes.
SIZE = 2

LANES = 16  # values that the CPU's kernels take at once
#: uint8 pixels are blended with integer weights that add up to 2**WEIGHT_BITS, first down and then across. Between the
#: two they keep LINE_BITS of their fraction. Integers make the result the same on every device.
WEIGHT_BITS, LINE_BITS = 14, 7

# What `recolour` can do, each followed by its factor.
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


class Pass(NamedTuple):
    """One kernel's work on each sample of a column."""

    kernel: tuple  # its name, and the types and options that it is compiled for
    table: np.ndarray
    constants: tuple[np.ndarray, ...] = ()  # up to three arrays that serve all samples
    from_scratch: bool = False  # the sources are offsets into the sample's scratch memory
    to_scratch: bool = False
    work: int = 0  # bytes of working memory that the CPU's kernel needs besides
