"""Tell padding from damage, by following a JPEG's Huffman codes.

Both leave bytes over when the last block has been read, and libjpeg says the same of both. But whole data never runs
past the end of a block, and is filled up with one bits. After damage the decoder falls back into step, finishes early,
and leaves over what is plainly more of the picture.
"""

import re
from functools import lru_cache
from itertools import cycle, islice

import numpy as np

from hpcreader.formats.image.jpeg.segments import Jpeg, Scan, damaged

Code = tuple[int, int, int]  # the bits that it takes with its value, the zeros before that value, and the value's size
_NO_CODE: Code = (1 << 40, 0, 0)  # leads past the end of any data
_TELLING = 4  # bytes, which chance does not make alike
_TEXT = re.compile(rb"[\t\n\r -~]+")


def trim_padding(jpeg: Jpeg) -> None:
    """Cut each piece of each scan to what its blocks take. Raises `DamagedSample` unless the rest is padding."""
    nonzero: dict[int, dict[int, int]] = {}  # for each block of each component, a bit for each coefficient so far
    for scan in jpeg.scans:
        history = nonzero.setdefault(scan.components[0], {})
        for number, piece in enumerate(scan.pieces):
            data, first = piece.replace(b"\xff\0", b"\xff"), number * scan.interval
            walk = _Walk(data, scan, history)
            if not all(map(walk.unit, range(first, min(first + scan.interval, scan.units)))):
                raise damaged("its codes do not fit its blocks")
            length = -(-walk.at // 8)
            if length < len(data) and not _is_padding(data, length, walk, jpeg.closed):
                raise damaged(f"its blocks end {len(data) - length} bytes before its data does")
            scan.pieces[number] = data[:length].replace(b"\xff", b"\xff\0")


def _is_padding(data: bytes, length: int, walk: "_Walk", closed: bool) -> bool:
    """Whether the data ends as whole data does, and what follows is neither what it ended with nor more picture."""
    used, rest = data[:length], data[length:]
    if not walk.at_filling() or used[-_TELLING:] in rest * _TELLING:
        return False
    if _TEXT.fullmatch(rest):
        return not _TEXT.fullmatch(used[-3 * _TELLING :])
    # Strange bytes are to be expected where the end marker is missing, and are suspect before it.
    return len(set(rest)) == 1 or not walk.goes_on(in_step=not closed)


class _Walk:
    def __init__(self, data: bytes, scan: Scan, history: dict[int, int]) -> None:
        octets = np.frombuffer(data + b"\xff" * 3, np.uint8).astype(np.uint32)
        self._words = (octets[:-2] << 16 | octets[1:-1] << 8 | octets[2:]).data  # the three bytes from each byte on
        self._scan, self._history, self._end = scan, history, 8 * len(data)
        self._tables = [(_lookup(dc), _lookup(ac)) for dc, ac in scan.tables]
        self._empty_blocks = 0  # that are left of a run
        self.at = 0  # in bits

    def unit(self, number: int) -> bool:
        """Step over a unit's blocks, if they are sound."""
        return all(self._block(*tables, number) for tables in self._tables)

    def at_filling(self) -> bool:
        spare = -self.at % 8
        return not self._empty_blocks and self._peek() >> 16 - spare == (1 << spare) - 1

    def goes_on(self, *, in_step: bool) -> bool:
        """Whether further sound blocks take up just the rest of the data: whole units, if `in_step`."""
        start, blocks = self.at, len(self._tables)
        for first in range(1 if in_step else blocks):
            self.at, self._history = start, {}
            for number, tables in enumerate(islice(cycle(self._tables), first, None), 1):
                if not self._block(*tables, number):
                    break
                self._empty_blocks = 0
                if self._end - self.at < 8 and self.at_filling() and not (in_step and number % blocks):
                    return True
        return False

    def _block(self, dc: list[Code], ac: list[Code], number: int) -> bool:
        band, refines = self._scan.band, self._scan.refines
        try:
            if band.start == 0:
                self.at += 1 if refines else dc[self._peek()][0]
            fits = band.stop == 1 or (self._refine if refines else self._first)(ac, number) <= band.stop
        except IndexError:
            return False
        return fits and self.at <= self._end

    def _peek(self) -> int:
        return self._words[self.at >> 3] >> 8 - (self.at & 7) & 0xFFFF

    def _first(self, codes: list[Code], block: int) -> int:
        """Returns the coefficient after the last one that was coded."""
        if self._empty_blocks:
            self._empty_blocks -= 1
            return 0
        words, at, found = self._words, self.at, 0
        place, stop = max(self._scan.band.start, 1), self._scan.band.stop
        while place < stop:
            bits, zeros, size = codes[words[at >> 3] >> 8 - (at & 7) & 0xFFFF]
            at += bits
            place += zeros + 1
            if size:
                found |= 1 << place - 1
            elif zeros < 15:
                self.at = at
                self._empty_blocks = self._run(zeros) - 1
                at, place = self.at, 0
                break
        self.at = at
        if self._scan.band.start:
            self._history[block] = self._history.get(block, 0) | found
        return place

    def _refine(self, codes: list[Code], block: int) -> int:
        """Each coefficient that is no longer zero has one more bit, wherever the codes pass it."""
        place, stop, known = self._scan.band.start, self._scan.band.stop, self._history.get(block, 0)
        while place < stop and not self._empty_blocks:
            bits, zeros, size = codes[self._peek()]
            self.at += bits
            if not size and zeros < 15:
                self._empty_blocks = self._run(zeros)
                break
            while (passed := known >> place & 1) or zeros:
                self.at, zeros, place = self.at + passed, zeros - 1 + passed, place + 1
            known |= bool(size) << place
            place += 1
        if self._empty_blocks:
            self.at += ((known & (1 << stop) - 1) >> place).bit_count()
            self._empty_blocks -= 1
        self._history[block] = known
        return place

    def _run(self, size: int) -> int:
        """How many blocks end here."""
        count = (1 << size) + (self._peek() >> 16 - size)
        self.at += size
        return count


@lru_cache(maxsize=16)
def _lookup(table: bytes | None) -> list[Code]:
    """The code that each 16 bits begin with."""
    table = table or b""
    codes: list[Code] = []
    lengths = [length for length, count in enumerate(table[:16], 1) for _ in range(count)]
    for length, symbol in zip(lengths, table[16:], strict=False):
        codes += [(length + (symbol & 15), symbol >> 4, symbol & 15)] * min(1 << 16 - length, 0x10000 - len(codes))
    return codes + [_NO_CODE] * (0x10000 - len(codes))
