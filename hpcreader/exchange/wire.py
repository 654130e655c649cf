"""Columns in one run of bytes. Both ends know the fields and the count, so a message holds nothing but numbers.

After one word, which is 0, come the dense columns and the ragged ones' shapes, and then the ragged ones' values. If the
word is not 0, it is the length of an error's kind and text, which come instead.
"""

from collections.abc import Mapping

import numpy as np

from hpcreader.comm.node_file import ALIGNMENT, aligned
from hpcreader.comm.transport import Allocate
from hpcreader.core import errors
from hpcreader.core.columns import Columns, Ragged, running_total
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Fields, row_sizes

LONGEST_ERROR = 2**13  # characters


def blank(fields: Fields, count: int, shapes: Mapping[str, np.ndarray], allocate: Allocate) -> np.ndarray:
    """A message to be filled through `unpack`. `shapes` has those of each ragged field."""
    values = (aligned(int(each.prod(axis=1).sum()) * fields[name].dtype.itemsize) for name, each in shapes.items())
    message = allocate((_fixed_size(fields, count) + sum(values),))
    message[:8] = 0
    for name, part in _fixed_parts(message, fields, count).items():
        if name in shapes:
            part[...] = shapes[name]
    return message


def most_bytes(fields: Fields, count: int) -> int | None:
    """A bound on a message of so many samples, or of an error in their place; None if their sizes vary."""
    fixed = all(field.fixed for field in fields.values())
    return max(_fixed_size(fields, count), 5 * LONGEST_ERROR) if fixed else None


def pack_error(error: ReaderError) -> np.ndarray:
    text = str(error)
    if len(text) > LONGEST_ERROR:
        text = f"{text[: LONGEST_ERROR // 2]} ... {text[-LONGEST_ERROR // 2 :]}"
    kind = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    body = f"{kind} {text}".encode(errors="surrogatepass")
    return np.frombuffer(len(body).to_bytes(8, "little") + body, np.uint8)


def unpack(message: np.ndarray, fields: Fields, count: int) -> Columns:
    """Views of the message. Raises the error that it carries instead."""
    if length := int.from_bytes(message.data[:8], "little"):
        kind, _, text = message[8 : 8 + length].tobytes().decode(errors="surrogatepass").partition(" ")
        raise getattr(errors, kind)(text)
    columns: dict = _fixed_parts(message, fields, count)
    at = 0
    for name, field in fields.items():
        if not field.fixed:
            at, offsets = at or _fixed_size(fields, count), running_total(columns[name].prod(axis=1))
            columns[name] = Ragged(np.ndarray(offsets[-1:], field.dtype, message, at), offsets, columns[name])
            at += aligned(columns[name].values.nbytes)
    return columns


def _fixed_size(fields: Fields, count: int) -> int:
    sizes = row_sizes(fields)
    return ALIGNMENT + sum(aligned(count * (sizes[n] if f.fixed else 8 * len(f.shape))) for n, f in fields.items())


def _fixed_parts(message: np.ndarray, fields: Fields, count: int) -> dict[str, np.ndarray]:
    parts, at = {}, ALIGNMENT
    for name, field in fields.items():
        shape, dtype = (field.shape, field.dtype) if field.fixed else ((len(field.shape),), np.int64)
        parts[name] = np.ndarray((count, *shape), dtype, message, at)  # type: ignore[arg-type]
        at += aligned(parts[name].nbytes)
    return parts
