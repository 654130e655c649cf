"""A stored member of a zip archive has one checksum, though each rank of a job may need only a part of it.

During the preload, each rank notes the checksums of the pieces that it reads. Afterwards the ranks share out what none
has read, and combine all the pieces. So the job reads the member once, and the verdict is that of reading it whole.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import deflate
from isal import isal_zlib

from hpcreader.formats.arrays.data_file import DataFile
from hpcreader.formats.base import Ranks

BLOCK = 1 << 20  # a member up to this size is simply checked by each rank that reads it
SHARE = 32 << 20  # bytes that a rank checks at a time


class Stored(NamedTuple):
    """Says where a member is, and what its checksum should be."""

    entry: int
    name: str
    offset: int
    size: int
    crc: int


class Piece(NamedTuple):
    start: int
    stop: int
    crc: int


class Checksums:
    """Keeps the verdicts on one reader's large members. They outlast the layouts, as checking again costs too much."""

    def __init__(self, open_file: Callable[[int], DataFile]) -> None:
        self._open = open_file
        self.verdicts: dict[Stored, bool | None] = {}  # whether each is sound; None until that is known
        self._pieces: dict[Stored, list[Piece]] | None = None  # of members read unchecked, during a preload

    def note(self, member: Stored) -> None:
        if member.size > BLOCK:
            self.verdicts.setdefault(member, None)

    def can_wait(self, member: Stored) -> bool:
        """Tell whether the member's verdict is left to the end of the preload."""
        return self._pieces is not None and self.verdicts.get(member, True) is None

    def is_sound(self, member: Stored, file: DataFile, start: int, known: memoryview | bytes) -> bool:
        """Judge the member, of which these bytes were just read, or else note them for later."""
        if (verdict := self.verdicts.get(member)) is not None:
            return verdict
        piece = Piece(start, start + len(known), deflate.crc32(known))
        if self._pieces is not None and self.can_wait(member) and len(known) < member.size:
            self._pieces.setdefault(member, []).append(piece)
            return True
        return self._judge(member, [_read(file, member, 0, start), piece, _read(file, member, piece.stop, member.size)])

    def damaged_now(self, entry: int) -> Stored | None:
        """Check at once what was read of this entry unchecked, and return a member that fails."""
        for member in [member for member in list(self._pieces or ()) if member.entry == entry]:
            if self.can_wait(member):
                self._judge(member, [self._piece(member, 0, member.size)])
            if not self.verdicts[member]:
                return member
        return None

    def preload(self, read: Callable[[], None], ranks: Ranks) -> bool:
        """Collective. Return False if bytes were given out of a member that proves damaged."""
        mine: dict[Stored, list[Piece]] = {}
        self._pieces = mine
        try:
            read()
        finally:
            self._pieces = None
        pieces: dict[Stored, list[Piece]] = defaultdict(list)
        for verdicts, theirs in ranks.gather((self.verdicts, {key: _joined(each) for key, each in mine.items()})):
            self.verdicts |= {key: verdict for key, verdict in verdicts.items() if self.verdicts.get(key) is None}
            for member, found in theirs.items():
                pieces[member] += found
        was_read = set(pieces)

        # What is not held is checked too, or else each rank that later reads any of it would read it all.
        unknown = [key for key, verdict in sorted(self.verdicts.items()) if verdict is None]
        unknown = [member for member in unknown if member in was_read or ranks.needs(member.entry)]
        pieces = {member: _joined(pieces[member]) for member in unknown}
        gaps = [(member, *gap) for member in unknown for gap in _gaps(pieces[member], member.size)]
        filled = ranks.share_out([(gap[0].entry, partial(self._piece, *gap)) for gap in gaps]) if gaps else []
        for (member, *_), piece in zip(gaps, filled, strict=True):
            pieces[member].append(piece)
        for member in unknown:
            self._judge(member, pieces[member])
        return all(self.verdicts[member] for member in was_read)

    def _piece(self, member: Stored, start: int, stop: int) -> Piece:
        return _read(self._open(member.entry), member, start, stop)

    def _judge(self, member: Stored, pieces: list[Piece]) -> bool:
        verdict = _joined(pieces) == [Piece(0, member.size, member.crc)]
        if member in self.verdicts:
            self.verdicts[member] = verdict
        return verdict


def _read(file: DataFile, member: Stored, start: int, stop: int) -> Piece:
    crc = 0
    for at in range(start, stop, BLOCK):
        crc = deflate.crc32(file.read(member.offset + at, min(BLOCK, stop - at)), crc)
    if start < stop:
        file.check_unchanged()
    return Piece(start, stop, crc)


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    """Make neighbours one piece, and drop any that overlaps an earlier one."""
    joined: list[Piece] = []
    for start, stop, crc in sorted(piece for piece in pieces if piece.start < piece.stop):
        if joined and start == joined[-1].stop:
            joined[-1] = Piece(joined[-1].start, stop, isal_zlib.crc32_combine(joined[-1].crc, crc, stop - start))
        elif not joined or start > joined[-1].stop:
            joined.append(Piece(start, stop, crc))
    return joined


def _gaps(pieces: list[Piece], size: int) -> Iterator[tuple[int, int]]:
    for start, stop in zip(
        [0, *(piece.stop for piece in pieces)], [*(piece.start for piece in pieces), size], strict=True
    ):
        yield from ((at, min(at + SHARE, stop)) for at in range(start, stop, SHARE))
