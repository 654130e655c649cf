"""Operations on millions of strings at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcreader.core.buffers import spans
from hpcreader.core.strings import Strings

BLOCK = 8192
MAX_DIGITS = 18  # so that any number fits an int64


def blocks(count: int) -> Iterator[slice]:
    """Few enough at a time that scratch arrays stay in the cache, and need no fresh pages."""
    return spans(count, BLOCK)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Runs of consecutive numbers, end to end."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def to_arrow(strings: Strings) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(strings.offsets), pa.py_buffer(strings.text)]
    return pa.Array.from_buffers(pa.large_binary(), len(strings), buffers)


def from_arrow(array: pa.Array) -> Strings:
    if not len(array):
        return Strings.of([])
    _, offsets, text = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1)
    return Strings(np.frombuffer(text, np.uint8, bounds[-1]), bounds)


def of_bytes(parts: list[bytes]) -> Strings:
    offsets = np.zeros(len(parts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)), out=offsets[1:])
    return Strings(np.frombuffer(b"".join(parts), np.uint8), offsets)


def as_bytes(strings: Strings) -> list[bytes]:
    return to_arrow(strings).to_pylist()


def truth(array: pa.BooleanArray) -> np.ndarray:
    """Not by `to_numpy`, which imports pandas if that is installed."""
    return np.from_dlpack(array.cast(pa.uint8())).astype(bool)


def take(strings: Strings, indices: np.ndarray) -> Strings:
    return from_arrow(pc.take(to_arrow(strings), _integers(indices)))


def cut(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Strings:
    """These pieces of the text, which must be in order and not overlap."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    np.cumsum(stops - starts, out=offsets[1:])
    out = np.empty(offsets[-1], np.uint8)
    for block in blocks(len(starts)):
        bounds = np.column_stack([starts[block], stops[block]]).astype(np.int64).ravel()
        pieces = take(Strings(text, bounds), np.arange(0, len(bounds), 2))
        out[offsets[block.start] : offsets[block.stop]] = pieces.text
    return Strings(out, offsets)


def split_paths(paths: Strings) -> tuple[Strings, np.ndarray]:
    """Each path's folder, with its last "/", and where in the text the rest of the path starts."""
    starts, stops = paths.offsets[:-1], paths.offsets[1:]
    names = np.empty(len(paths), np.int64)
    for block in blocks(len(paths)):
        first = starts[block.start]
        after_slashes = np.append(0, np.flatnonzero(paths.text[first : stops[block.stop - 1]] == ord("/")) + first + 1)
        last = after_slashes[np.searchsorted(after_slashes, stops[block], side="right") - 1]
        names[block] = np.maximum(last, starts[block])
    return cut(paths.text, starts, names), names


def concatenate(*parts: Strings) -> Strings:
    return from_arrow(pa.concat_arrays([to_arrow(part) for part in parts]))


def join(separator: str, *columns: Strings | np.ndarray) -> Strings:
    """Row by row, with integers written in decimal."""
    arrays = [to_arrow(column if isinstance(column, Strings) else decimal(column)) for column in columns]
    return from_arrow(pc.binary_join_element_wise(*arrays, _scalar(separator)))


def prefixed(prefix: str, strings: Strings) -> Strings:
    return from_arrow(pc.binary_join_element_wise(_scalar(prefix), to_arrow(strings), _scalar("")))


def replaced(strings: Strings, pattern: str, replacement: str) -> Strings:
    return from_arrow(pc.replace_substring_regex(to_arrow(strings), pattern, replacement))


def joined_runs(strings: Strings, starts: np.ndarray) -> Strings:
    """Each run, from one start to the next, as one string with spaces between its parts."""
    runs = pa.LargeListArray.from_arrays(_integers(starts), to_arrow(strings))
    return from_arrow(pc.binary_join(runs, _scalar(" ")))


def terminated(strings: Strings) -> memoryview:
    """As the lines of a file."""
    return from_arrow(pc.binary_join_element_wise(to_arrow(strings), _scalar(""), _scalar("\n"))).text.data


def choose(condition: np.ndarray, chosen: Strings, otherwise: Strings) -> Strings:
    return take(concatenate(otherwise, chosen), np.arange(len(chosen)) + len(chosen) * condition)


def decimal(numbers: np.ndarray, widths: np.ndarray | None = None) -> Strings:
    """Padded with zeros to at least these widths."""
    text = pc.cast(_integers(numbers), pa.large_string())
    if widths is None:
        return from_arrow(text)
    padded = from_arrow(pc.ascii_lpad(text, MAX_DIGITS, "0"))
    stops = padded.offsets[1:]
    return cut(padded.text, stops - np.maximum(widths, from_arrow(text).lengths), stops)


def equals(strings: Strings, text: str) -> np.ndarray:
    return truth(pc.equal(to_arrow(strings), _scalar(text)))


def differs(first: Strings, second: Strings) -> np.ndarray:
    return truth(pc.not_equal(to_arrow(first), to_arrow(second)))


def starts_with(strings: Strings, prefix: str) -> np.ndarray:
    return truth(pc.starts_with(to_arrow(strings), _encoded(prefix)))


def ends_with(strings: Strings, suffix: str) -> np.ndarray:
    return truth(pc.ends_with(to_arrow(strings), _encoded(suffix)))


def matches(strings: Strings, pattern: str) -> np.ndarray:
    return truth(pc.match_substring_regex(to_arrow(strings), pattern))


def without_prefix(strings: Strings, prefixes: Iterable[str]) -> Strings:
    """Each string less the first of these prefixes that it has."""
    starts, stops = strings.offsets[:-1], strings.offsets[1:]
    if not len(strings.text):
        return strings
    initials = strings.text.take(starts, mode="clip")
    dropped = np.zeros(len(strings), np.int32)
    for prefix in map(_encoded, prefixes):
        if (initials == prefix[0]).any():
            dropped[truth(pc.starts_with(to_arrow(strings), prefix)) & (dropped == 0)] = len(prefix)
    return cut(strings.text, starts + dropped, stops) if dropped.any() else strings


def release_scratch() -> None:
    """Arrow's allocator would otherwise keep what it has freed for the whole job."""
    pa.default_memory_pool().release_unused()


def _integers(values: np.ndarray) -> pa.Int64Array:
    # pa.array would import pandas, where it is installed.
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))])


def _scalar(text: str) -> pa.Scalar:
    return to_arrow(Strings.of([text]))[0]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
