"""Lines that name one file each. A name may hold spaces, so each grammar is a rule for where the name ends."""

import re
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.packed import matches, ranges
from hpcreader.catalog.lists.text import MAX_NAME_BYTES, Lines
from hpcreader.config.formats import Format, data_suffixes
from hpcreader.core.strings import Strings

#: A word of nothing but numbers, however they are punctuated: 2, -1e-3, [0,1], 7:0.5, nan.
NUMERIC = r"(?i)^[[:punct:]]*(\d(\d|[[:punct:]]|e[-+]?\d)*|nan|inf|true|false)[[:punct:]]*$"


@dataclass(frozen=True)
class Entries:
    """One item a line."""

    names: Strings
    labels: np.ndarray  # meaningful where `labelled`
    labelled: np.ndarray
    bare: np.ndarray  # nothing follows the name
    first_frames: np.ndarray | None = None
    annotations: Strings | None = None
    surplus: bool = False  # some line goes on after its label
    numbers: np.ndarray | None = None  # how many of the words after each name hold one; None if only labels do

    def require_labels(self, lines: Lines, faults: Faults) -> None:
        several = np.zeros(len(lines), bool) if self.numbers is None else self.numbers > 1
        faults.add_each(
            several,
            lambda i: (
                f"{lines.cite(i)} has several numbers after the name, but a label is one class number: "
                'keep only that, or give the numbers to a field with "column"'
            ),
        )
        faults.add_each(self.bare, lambda i: f"{lines.cite(i)} has no label: write a space and a number after the name")
        faults.add_each(
            ~self.bare & ~self.labelled & ~several,
            lambda i: f"{lines.cite(i)}: the label must be a whole number, in at most 18 digits",
        )


def parse_named(lines: Lines, faults: Faults) -> Entries:
    """`name` or `name label`. Words after the label, such as its class's name, are ignored."""
    first, last = lines.first, lines.last
    if np.array_equal(first, last):
        none = np.zeros(len(lines), bool)
        return Entries(names_of(lines, last, faults), np.zeros(len(lines), np.int64), none, ~none)
    labels, labelled = lines.integers(last)
    labelled &= last > first
    ends = last - labelled
    spaced = _end_at_suffix(lines, ends)
    labels[spaced], labelled[spaced] = _number_after(lines, ends[spaced], last[spaced])
    entries = Entries(names_of(lines, ends, faults), labels, labelled, ends == last)
    counts = last - ends
    if np.array_equal(counts, labelled):
        return entries
    words = ranges(ends + 1, counts)
    owners = np.repeat(np.arange(len(lines)), counts)[matches(lines.phrases(words, words), NUMERIC)]
    return replace(entries, surplus=bool((counts > 1).any()), numbers=np.bincount(owners, minlength=len(lines)))


def parse_clips(lines: Lines, faults: Faults) -> Entries:
    """`path start label`, `path label` or `path`."""
    first, last = lines.first, lines.last
    labels, labelled = lines.integers(last)
    labelled &= last > first
    frames, started = lines.integers(np.maximum(last - 1, first))
    started &= labelled & (last - 1 > first)
    ends = last - labelled - started
    _end_at_suffix(lines, ends)
    faults.add_each(
        last - ends > 1 + started, lambda i: f'{lines.cite(i)} is neither "path start label" nor "path label"'
    )
    faults.add_each(started & (frames < 1), lambda i: f"{lines.cite(i)}: a clip's start counts from 1")
    return Entries(names_of(lines, ends, faults), labels, labelled, ends == last, np.where(started, frames, -1))


def parse_annotated(lines: Lines, faults: Faults) -> Entries:
    """`image annotation` on every line, or `image` on every line."""
    first, last = lines.first, lines.last
    alone = (first == last) | is_data_file(lines, last)
    ends = np.where(~alone & (last - first == 1), first, last)
    _end_at_suffix(lines, ends)
    wrong = ~alone & ((ends == last) | lines.integers(last)[1] & (ends + 1 == last))
    faults.add_each(wrong, lambda i: f'{lines.cite(i)} is not "image annotation", two paths with a space between')
    if len(paired := np.flatnonzero(~alone & ~wrong)):
        remedy = f'but line {lines.numbers[paired[0]]} has one: write "image annotation" on every line, or on none'
        faults.add_each(alone, lambda i: f"{lines.cite(i)} has no annotation, {remedy}")
    none = np.zeros(len(lines), bool)
    annotations = None if alone.all() else lines.phrases(np.minimum(ends + 1, last), last)
    return Entries(names_of(lines, ends, faults), np.zeros(len(lines), np.int64), none, ~none, None, annotations)


def parse_entries(kind: Format, lines: Lines, faults: Faults) -> Entries:
    parsers = {"named": parse_named, "paths": parse_named, "clip": parse_clips, "annotated": parse_annotated}
    return parsers[kind.grammar or "named"](lines, faults)


def names_of(lines: Lines, ends: np.ndarray, faults: Faults) -> Strings:
    """Each line as far as this word."""
    names = lines.phrases(lines.first, ends)
    refuse_long_names(lines, names.lengths > MAX_NAME_BYTES, faults)
    return names


def refuse_long_names(lines: Lines, too_long: np.ndarray, faults: Faults) -> None:
    if too_long.any():
        faults.add_each(
            too_long, lambda i: f"{lines.where(i)}: a name is longer than the limit of {MAX_NAME_BYTES:,} bytes"
        )
        faults.raise_if_any()


def is_data_file(lines: Lines, words: np.ndarray) -> np.ndarray:
    return matches(lines.phrases(words, words), f"{suffix_pattern()}$")


def suffix_pattern() -> str:
    return rf"(?i)\.({'|'.join(re.escape(suffix[1:]) for suffix in data_suffixes())})"


def _end_at_suffix(lines: Lines, ends: np.ndarray) -> np.ndarray:
    """Cut each name of several words back to the last word that ends as a data file does. Returns those lines."""
    spaced = np.flatnonzero(ends > lines.first)
    counts = ends[spaced] - lines.first[spaced] + 1
    words = ranges(lines.first[spaced], counts)
    found = np.maximum.reduceat(np.where(is_data_file(lines, words), words, -1), np.cumsum(counts) - counts)
    ends[spaced] = np.where(found < 0, ends[spaced], found)
    return spaced


def _number_after(lines: Lines, words: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, valid = lines.integers(np.minimum(words + 1, last))
    return values, valid & (words < last)
