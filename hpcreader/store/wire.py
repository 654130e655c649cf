"""Named arrays in one run of bytes: the form of a message, and of a record whose size varies.

The pickled part is only the layout, and never leaves the job's own memory, spill file and messages.
"""

import math
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcreader.comm.messages import Allocate
from hpcreader.comm.node_file import aligned
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Column, Fields, row_sizes

LONGEST_ERROR = 2**13  # characters


class _Layout:
    """Places arrays one after another."""

    def __init__(self) -> None:
        self.size = 0

    def add(self, dtype: np.dtype, shape: tuple[int, ...], like: tuple[int, ...] | None = None) -> tuple:
        """With `like`, the axes keep the order that those strides have in memory."""
        strides, stride = [0] * len(shape), dtype.itemsize
        inner_first = range(len(shape) - 1, -1, -1)
        for axis in inner_first if like is None else sorted(inner_first, key=lambda axis: abs(like[axis])):
            strides[axis], stride = stride, stride * max(1, shape[axis])
        offset = self.size
        self.size += aligned(math.prod(shape) * dtype.itemsize)
        return shape, dtype.str, offset, tuple(strides)

    def message(self, places: object, allocate: Allocate) -> np.ndarray:
        header = pickle.dumps(places)
        message = allocate((aligned(8 + len(header)) + self.size,))
        message.data[: 8 + len(header)] = len(header).to_bytes(8, "little") + header
        return message


def blank(fields: Fields, count: int, allocate: Allocate) -> np.ndarray:
    """A message with room for fixed columns, to be filled through `unpack`."""
    layout = _Layout()
    places = {name: layout.add(field.dtype, (count, *field.shape)) for name, field in fields.items()}  # type: ignore[arg-type]
    return layout.message(places, allocate)


def laid_out_in_advance(fields: Fields) -> bool:
    """Whether the fields alone give a message's layout. Its sender and its receiver must agree on that."""
    return bool(fields) and all(field.fixed for field in fields.values())


def most_bytes(fields: Fields, count: int) -> int | None:
    """A bound on a message of so many samples, or of an error in their place; None if their sizes vary."""
    if not laid_out_in_advance(fields):
        return None
    return sum(count * size + len(name) * 4 + 1024 for name, size in row_sizes(fields).items()) + 5 * LONGEST_ERROR


def pack(arrays: Mapping[str, Column], allocate: Allocate) -> np.ndarray:
    layout = _Layout()

    def place(array: np.ndarray) -> tuple:
        return layout.add(array.dtype, array.shape, array.strides)

    places = {name: list(map(place, item)) if isinstance(item, list) else place(item) for name, item in arrays.items()}
    message = layout.message(places, allocate)
    for item, room in zip(arrays.values(), unpack(message).values(), strict=True):
        for array, view in zip(item, room, strict=True) if isinstance(item, list) else [(item, room)]:
            view[...] = array
    return message


def pack_error(error: ReaderError, allocate: Allocate) -> np.ndarray:
    text = str(error)
    if len(text) > LONGEST_ERROR:
        text = f"{text[: LONGEST_ERROR // 2]} ... {text[-LONGEST_ERROR // 2 :]}"
    return _Layout().message(type(error)(text), allocate)


def unpack(message: np.ndarray) -> dict[str, Any]:
    """Views of the message. Raises the error that it carries instead."""
    length = int.from_bytes(message.data[:8], "little")
    places = pickle.loads(message.data[8 : 8 + length])
    if isinstance(places, ReaderError):
        raise places
    body = message[aligned(8 + length) :]

    def view(place: tuple) -> np.ndarray:
        shape, dtype, offset, strides = place
        return np.ndarray(shape, dtype, body, offset, strides)

    return {name: list(map(view, item)) if isinstance(item, list) else view(item) for name, item in places.items()}
