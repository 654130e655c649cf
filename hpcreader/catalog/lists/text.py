"""A text file as lines of words, all held as places in its bytes."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpcreader.catalog.lists.faults import quoted
from hpcreader.catalog.lists.packed import MAX_DIGITS, blocks, cut
from hpcreader.core.errors import ListError
from hpcreader.core.strings import Strings

MAX_BYTES = 4 << 30  # once decompressed
MAX_LINE_BYTES = 64 << 20
MAX_WORDS = 1 << 28
MAX_NAME_BYTES = 4096
PIECE = 1 << 19  # bytes at a time, so that scratch arrays stay in the cache


@dataclass(frozen=True)
class Lines:
    """The lines that are not blank. Words are numbered through the whole file."""

    path: str
    text: np.ndarray  # uint8
    starts: np.ndarray  # of each word, in the text
    stops: np.ndarray
    bounds: np.ndarray  # line i has the words bounds[i] to bounds[i + 1]
    numbers: np.ndarray  # of each line in the file, from 1

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, line: int) -> str:
        return self.text[self.starts[self.bounds[line]] : self.stops[self.bounds[line + 1] - 1]].tobytes().decode()

    @property
    def first(self) -> np.ndarray:
        """Each line's first word."""
        return self.bounds[:-1]

    @property
    def last(self) -> np.ndarray:
        return self.bounds[1:] - 1

    def after(self, count: int) -> Self:
        return replace(self, bounds=self.bounds[count:], numbers=self.numbers[count:])

    def word_by_word(self) -> Self:
        """As if each word had a line of its own."""
        words = np.arange(self.bounds[0], self.bounds[-1] + 1)
        return replace(self, bounds=words, numbers=np.repeat(self.numbers, np.diff(self.bounds)))

    def where(self, line: int) -> str:
        return f"{self.path}:{self.numbers[line]}"

    def cite(self, line: int) -> str:
        return f"{self.where(line)}: {quoted(self[line])}"

    def phrases(self, first: np.ndarray, last: np.ndarray) -> Strings:
        """The text from each first word to its last one, with the spaces between them."""
        return cut(self.text, self.starts[first], self.stops[last])

    def integers(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The words' values, and which of them are whole numbers at all."""
        values, valid = np.zeros(len(words), np.int64), np.zeros(len(words), bool)
        for block in blocks(len(words)):
            values[block], valid[block] = _integers(self.text, self.starts[words[block]], self.stops[words[block]])
        return values, valid


def _integers(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, stops = starts.astype(np.int64), stops.astype(np.int64)
    initials = text[starts]
    negative = initials == ord("-")
    lengths = stops - starts - (negative | (initials == ord("+")))
    valid = (lengths > 0) & (lengths <= MAX_DIGITS)
    values = np.zeros(len(starts), np.int64)
    for place in range(lengths.max(where=valid, initial=0)):
        digits = (text.take(stops - (place + 1), mode="clip") - ord("0")) * (place < lengths)
        valid &= digits < 10
        values += digits * np.int64(10**place)
    return np.where(negative, -values, values) * valid, valid


def read_lines(path: str) -> Lines:
    # These grow in place, where a list of arrays would be copied once more and leave holes in the heap.
    text, starts, stops, bounds, numbers = (bytearray() for _ in range(5))
    line, words = 1, 0
    try:
        for raw in _pieces(path):
            piece = _clean(raw, path, line)
            begins, ends, lines_before, line_count = _find_words(np.frombuffer(piece, np.uint8))
            leading = np.flatnonzero(np.diff(lines_before, prepend=-1))
            starts += (begins + len(text)).astype(np.uint32).data
            stops += (ends + len(text)).astype(np.uint32).data
            bounds += (leading + words).astype(np.int32).data
            numbers += (lines_before[leading] + line).astype(np.uint32).data
            text += piece
            line, words = line + line_count, words + len(begins)
            _check_size(path, len(text), max(words, line))
    except (OSError, EOFError, zlib.error) as error:
        raise ListError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
    bounds += np.int32(words).tobytes()
    return Lines(
        path,
        np.frombuffer(text, np.uint8),
        np.frombuffer(starts, np.uint32),
        np.frombuffer(stops, np.uint32),
        np.frombuffer(bounds, np.int32),
        np.frombuffer(numbers, np.uint32),
    )


def _pieces(path: str) -> Iterator[bytes]:
    """Whole lines, many at a time. A line that passes the limit is cut short there."""
    with open(path, "rb") as file:
        _check_size(path, os.fstat(file.fileno()).st_size, 0)
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        while piece := stream.read(PIECE):
            yield piece + stream.readline(MAX_LINE_BYTES + 2)


def _clean(piece: bytes, path: str, line: int) -> bytes:
    """UTF-8 with no byte order mark, and with each line ended by a line feed."""

    def refuse(place: int, why: str) -> ListError:
        number = line + piece.count(b"\n", 0, place)
        return ListError(f"{path}:{number}: {why}")

    not_text = "this is not UTF-8 text: a list or a label file must be saved as plain UTF-8"
    if b"\0" in piece:
        raise refuse(piece.index(b"\0"), not_text)
    piece = piece if piece.endswith(b"\n") else piece + b"\n"
    last_line = piece.rfind(b"\n", 0, -1) + 1
    if len(piece) - 1 - last_line > MAX_LINE_BYTES:
        raise refuse(last_line, f"this line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if piece.isascii():
        return piece
    try:
        piece.decode()
    except UnicodeDecodeError as error:
        raise refuse(error.start, not_text) from None
    return piece.replace(codecs.BOM_UTF8, b"")  # files joined with cat have one each


def _find_words(piece: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each word's start, its stop and the count of line ends before it, then the count of them all."""
    blanks = np.flatnonzero(piece <= ord(" "))
    starts = np.concatenate([[0], blanks[:-1] + 1])
    lines_before = np.concatenate([[0], np.cumsum(piece[blanks] == ord("\n"))])
    words = np.flatnonzero(starts < blanks)
    return starts[words], blanks[words], lines_before[words], int(lines_before[-1])


def _check_size(path: str, size: int, words: int) -> None:
    if size >= MAX_BYTES or words > MAX_WORDS:
        raise ListError(
            f"{path}: is past the limit of {MAX_BYTES >> 30} GiB or {MAX_WORDS:,} words or lines: divide it"
        )
