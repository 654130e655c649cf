"""The body of a multi-sample list: `path included [excluded] name...`, where `a ... b` is a range of numbers."""

import numpy as np

from hpcreader.catalog.lists.entries import is_data_file, names_of, refuse_long_names
from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.header import Header
from hpcreader.catalog.lists.packed import concatenate, decimal, equals, ranges, take
from hpcreader.catalog.lists.text import MAX_NAME_BYTES, Lines
from hpcreader.core.listing import Members
from hpcreader.core.strings import Strings

MAX_NAMES = 1 << 27  # once ranges are written out


def parse_members(header: Header, counts_line: str, faults: Faults) -> tuple[Strings, Members]:
    """The paths, and the names listed for each."""
    lines = header.body
    count_names = [name for name in header.counts if name != "files"]
    ends = _path_ends(lines, len(count_names))
    whole = ends >= 0
    faults.add_each(~whole, lambda i: f'{lines.cite(i)} is not "path {" ".join(count_names)} name..."')
    ends = np.where(whole, ends, lines.last)
    stated = {
        name: lines.integers(np.minimum(ends + place, lines.last))[0] * whole
        for place, name in enumerate(count_names, start=1)
    }
    word_counts = (lines.last - ends - len(count_names)) * whole
    names = _Names(lines, ranges(ends + len(count_names) + 1, word_counts), word_counts, faults)

    listed = "excluded" if header.exclude else "included"
    faults.add_each(
        (names.counts != stated[listed]) & names.sound,
        lambda i: (
            f"{lines.where(i)}: the line counts {stated[listed][i]:,} {listed} samples, "
            f"but names {names.counts[i]:,.0f}"
        ),
    )
    # An inclusion list's excluded counts mean nothing: published lists have 0 there even for subsets.
    for name in dict.fromkeys(["included", listed]):
        total = stated[name].sum(dtype=object)
        if total != header.counts[name] and whole.all():
            faults.add(f"{counts_line}: the header counts {header.counts[name]:,} {name} samples, the lines {total:,}")
    if whole.all() and not stated["included"].any():
        faults.add(f"{lines.path}: the list includes no samples")
    if names.counts.sum() > MAX_NAMES:
        faults.add(f"{lines.path}: the list names more than the limit of {MAX_NAMES:,} samples: divide it")
        faults.raise_if_any()
    if names.counts.sum() > len(names.words) + 1_000_000:
        faults.raise_if_any()  # rather than write out a mistyped range first
    starts = np.concatenate([[0], np.cumsum(names.counts.astype(np.int64))])
    return names_of(lines, ends, faults), Members(names.written_out(), starts, stated["included"], header.exclude)


def _path_ends(lines: Lines, count: int) -> np.ndarray:
    """Each line's first word that has this many counts after it, a data file's name if there is one; or -1."""
    words = np.arange(lines.bounds[0], lines.bounds[-1])
    values, valid = lines.integers(words)
    is_count = valid & (values >= 0)
    is_count[lines.first - words[0]] = False
    fits = np.logical_and.reduce([np.roll(is_count, -place) for place in range(1, count + 1)])
    candidates = words[fits]
    ends = np.full(len(lines), -1)
    for group in candidates, candidates[is_data_file(lines, candidates)]:
        owners = np.searchsorted(lines.bounds, group, side="right") - 1
        earliest = np.flatnonzero(np.diff(owners, prepend=-1))
        ends[owners[earliest]] = group[earliest]
    return ends


class _Names:
    """The words that name samples. Each `...` stands for the numbers between its neighbours."""

    def __init__(self, lines: Lines, words: np.ndarray, word_counts: np.ndarray, faults: Faults) -> None:
        self.words = lines.phrases(words, words)
        owners = np.repeat(np.arange(len(lines)), word_counts)
        too_long = np.bincount(owners[self.words.lengths > MAX_NAME_BYTES], minlength=len(lines)) > 0
        refuse_long_names(lines, too_long, faults)
        self.dots = dots = np.flatnonzero(equals(self.words, "..."))
        before, after = np.maximum(dots - 1, 0), np.minimum(dots + 1, len(words) - 1)
        opens_line = (dots == 0) | (owners[before] != owners[dots])
        low, low_valid = lines.integers(words[before])
        high, high_valid = lines.integers(words[after])
        self.low = low = np.where(opens_line, 0, low)
        good = (opens_line | low_valid) & high_valid & (owners[after] == owners[dots]) & (low >= 0)
        good &= high >= low + opens_line
        padded = np.where(opens_line, after, before)
        zero_led = self.words.text[self.words.offsets[padded]] == ord("0")
        digits = self.words.lengths[padded]
        self.widths = digits * (zero_led & (digits > 1) & good)

        self.repeats = np.ones(len(words), np.int64)
        self.repeats[dots] = np.maximum(high - low - 1, 0) * good
        self.repeats[after[good & (high == low)]] = 0
        self.counts = np.bincount(owners, self.repeats, len(lines))  # as floats, which cannot overflow
        self.sound = np.bincount(owners[dots[~good]], minlength=len(lines)) == 0
        faults.add_each(
            ~self.sound, lambda i: f'{lines.where(i)}: "..." must stand between two whole numbers, the smaller first'
        )

    def written_out(self) -> Strings:
        if not len(self.dots):
            return self.words
        lengths = self.repeats[self.dots]
        numbers = decimal(ranges(self.low + 1, lengths), np.repeat(self.widths, lengths) if self.widths.any() else None)
        sources = np.arange(len(self.words))
        sources[self.dots] = len(self.words) + np.cumsum(lengths) - lengths
        return take(concatenate(self.words, numbers), ranges(sources, self.repeats))
