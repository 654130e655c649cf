"""From a reader's config to its listing."""

import glob
import os
import pkgutil
from dataclasses import replace
from functools import partial

import numpy as np

from hpcreader.catalog.lists.ambiguity import (
    is_rooted,
    names_archives,
    refuse_two_homes,
    report_numbered_folders,
    report_paths_on_one_line,
    report_spreadsheet,
)
from hpcreader.catalog.lists.columns import ColumnReader, column_fields
from hpcreader.catalog.lists.entries import Entries, is_data_file, parse_entries
from hpcreader.catalog.lists.faults import Faults, config_error, quoted
from hpcreader.catalog.lists.header import parse_header
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.members import parse_members
from hpcreader.catalog.lists.names import first_spellings, plain_names, stale_fronts
from hpcreader.catalog.lists.packed import join, release_scratch, without_prefix
from hpcreader.catalog.lists.text import Lines, read_lines
from hpcreader.config.formats import ARCHIVES, data_suffixes, format_of
from hpcreader.config.model import Reader
from hpcreader.config.paths import plain_path
from hpcreader.core.errors import ListError
from hpcreader.core.listing import Listing, Members
from hpcreader.core.strings import Strings


def read_listing(reader: Reader, matched: list[str] | None = None) -> Listing:
    """The reader's entries, in order. One `ListError` reports all the faults of the list.

    `matched` is what `data_file_pattern` matched in an earlier job, and spares the search.
    """
    lister = format_of(reader.name).lister
    entries = partial(read_entries, reader, matched)
    return pkgutil.resolve_name(lister)(reader, entries) if lister else entries()


def read_entries(reader: Reader, matched: list[str] | None = None) -> Listing:
    """The listing, less what a format's own `lister` adds."""
    if reader.sample_list:
        listing = _read_list(reader, reader.sample_list)
    elif reader.data_file_pattern:
        listing = _match_pattern(reader, reader.data_file_pattern, matched)
    elif reader.data_filename and _names_data_file(reader):
        folder, name = os.path.split(reader.data_filename)
        if reader.data_filedir:
            refuse_two_homes(reader.where, reader.data_filename, os.path.join(reader.data_filedir, name))
        listing = _of_files(reader, reader.data_filename, plain_path(folder), [name])
    elif reader.data_filename:
        listing = _read_list(reader, reader.data_filename)
    else:
        raise config_error(reader, "the reader needs a sample_list, a data_filename or a data_file_pattern")
    release_scratch()
    return replace(listing, archived=True) if names_archives(format_of(reader.name), listing) else listing


def _names_data_file(reader: Reader) -> bool:
    """Whether `data_filename` is the data itself."""
    name, kind = (reader.data_filename or "").lower(), format_of(reader.name)
    return name.endswith(data_suffixes(only_arrays=True) if kind.holds_arrays else ARCHIVES * kind.takes_archives)


def _match_pattern(reader: Reader, pattern: str, matched: list[str] | None) -> Listing:
    assert reader.data_filedir  # the loader has seen to it
    folder, pattern = plain_path(reader.data_filedir), pattern.lstrip("/")
    origin = os.path.join(folder, pattern)
    names = matched or sorted(set(glob.glob(pattern, root_dir=folder, recursive=True)))
    if not names:
        raise ListError(f"{origin}: no file matches")
    return _of_files(reader, origin, folder, names)


def _of_files(reader: Reader, origin: str, folder: str, names: list[str]) -> Listing:
    listing = Listing(origin, folder, Strings.of(names), np.zeros(len(names), np.uint32))
    if format_of(reader.name).grammar == "clip":
        return replace(listing, first_frames=np.full(len(names), -1), first_use=np.arange(len(names)))
    return _with_columns(reader, listing, None, Faults()) if column_fields(reader) else listing


def _read_list(reader: Reader, path: str) -> Listing:
    faults = Faults()
    listing = _parse(reader, read_lines(path), faults)
    names = plain_names(listing.entries, listing)
    first_use = first_equal(names)
    _report_duplicates(listing, first_spellings(listing, names, first_use), faults)
    report_paths_on_one_line(listing, faults)
    report_spreadsheet(listing, faults)
    report_numbered_folders(listing, faults)
    faults.raise_if_any()
    return listing if listing.first_frames is None else replace(listing, first_use=first_use)


def _parse(reader: Reader, lines: Lines, faults: Faults) -> Listing:
    if not len(lines):
        raise ListError(f"{lines.path}: the list is empty")
    header = parse_header(lines, format_of(reader.name).holds_arrays, faults)
    if header is None:
        return _without_header(reader, lines, faults)
    body = header.body
    if not len(body):
        faults.add(f"{lines.path}: the list has a header but no entries")
        faults.raise_if_any()
    prefix = plain_path(reader.data_filedir or header.prefix)
    listing = Listing(
        lines.path, prefix, Strings.of([]), body.numbers, True, "file", header.label_file, own_prefix=header.prefix
    )
    if header.multi_sample:
        names, members = parse_members(header, lines.where(1), faults)
        listing = replace(listing, entries=names, members=members, sample="group")
        return _with_columns(reader, listing, None, faults) if column_fields(reader) else listing
    if column_fields(reader):
        return _with_columns(reader, listing, body, faults)
    entries = parse_entries(format_of(reader.name), body, faults)
    # LBANN ignores whatever follows a name here, so it is a label only where it can be nothing else.
    source = label_source(reader, listing)
    plain = entries.labelled.any() and not entries.surplus and not format_of(reader.name).holds_arrays
    numbers = entries.labelled if entries.numbers is None else entries.numbers
    if not plain and source is None:
        faults.add_each(
            numbers > 0,
            lambda i: (
                f"{body.cite(i)}: under a header, the numbers after this name would be dropped: remove them, or if "
                "each line has one label, name this list as the reader's label_filename too"
            ),
        )
    return _with_entries(reader, listing, entries, body, bool(plain) or source == listing.origin, faults)


def _without_header(reader: Reader, lines: Lines, faults: Faults) -> Listing:
    prefix, words = plain_path(reader.data_filedir or os.path.dirname(lines.path)), len(lines.starts)
    if column_fields(reader):
        return _with_columns(reader, Listing(lines.path, prefix, Strings.of([]), lines.numbers), lines, faults)
    if format_of(reader.name).grammar == "paths" and words > len(lines) and is_data_file(lines, np.arange(words)).all():
        lines = lines.word_by_word()
    entries = parse_entries(format_of(reader.name), lines, faults)
    listing = Listing(lines.path, prefix, entries.names, lines.numbers)
    if _labels_itself(reader, listing):
        entries = replace(entries, names=without_prefix(entries.names, stale_fronts(reader.label_prefix)))
    listing = replace(listing, rooted=is_rooted(listing, reader.data_filedir, entries.names[0]))
    return _with_entries(reader, listing, entries, lines, not entries.bare.all(), faults)


def _with_columns(reader: Reader, listing: Listing, lines: Lines | None, faults: Faults) -> Listing:
    """The entries are taken from `lines`, if it has none yet."""
    label_file = None if _labels_itself(reader, listing) else label_source(reader, listing)
    columns = ColumnReader(reader, listing.prefix, lines, label_file)
    if lines is not None:
        names, numbers = columns.entries(faults)
        listing = replace(listing, entries=names, lines=numbers)
        listing = replace(listing, rooted=listing.rooted or is_rooted(listing, reader.data_filedir, names[0]))
    listing = replace(listing, columns=columns.of_entries(listing, faults))
    faults.raise_if_any()
    return listing


def _with_entries(
    reader: Reader, listing: Listing, entries: Entries, lines: Lines, labelled: bool, faults: Faults
) -> Listing:
    if labelled and _labels_itself(reader, listing):
        entries.require_labels(lines, faults)
    labels = entries.labels if labelled and entries.labelled.all() else None
    return replace(
        listing,
        entries=entries.names,
        labels=labels,
        first_frames=entries.first_frames,
        annotations=entries.annotations,
    )


def _labels_itself(reader: Reader, listing: Listing) -> bool:
    return label_source(reader, listing) in (None, listing.origin)


def label_source(reader: Reader, listing: Listing) -> str | None:
    """The label file that takes precedence, or None if there is at most the list's own lines."""
    if reader.label_filename:
        return reader.label_filename
    if reader.data_filename and (reader.data_filename != listing.origin or listing.labels is not None):
        return reader.data_filename
    path = listing.label_file
    is_placeholder = listing.sample == "group" and not (path and os.path.isfile(path) and os.path.getsize(path))
    return None if is_placeholder else path


def _report_duplicates(listing: Listing, first_use: np.ndarray, faults: Faults) -> None:
    frames, members = listing.first_frames, listing.members
    if members:
        _report_repeated_members(listing, members, first_use, faults)
    if members and not members.exclude:
        return  # a file may give different samples on different lines
    first = first_use if frames is None else first_equal(join(":", first_use, frames))

    def describe(entry: int) -> str:
        start = "" if frames is None or frames[entry] < 0 else f":{frames[entry]}"
        name = quoted(listing.entries[entry] + start)
        return f"{listing.where(entry)}: {name} is listed twice: it is also on line {listing.lines[first[entry]]}"

    faults.add_each(first != np.arange(len(first)), describe)


def _report_repeated_members(listing: Listing, members: Members, first_use: np.ndarray, faults: Faults) -> None:
    owners = np.repeat(np.arange(len(listing)), np.diff(members.starts))
    first = first_equal(join(":", first_use[owners], without_prefix(members.names, ["/"])))

    def describe(member: int) -> str:
        entry, earlier = owners[member], owners[first[member]]
        name = quoted(f"{listing.entries[entry]}:{members.names[member]}")
        also = "" if earlier == entry else f": it is also on line {listing.lines[earlier]}"
        return f"{listing.where(entry)}: {name} is listed twice{also}"

    faults.add_each(first != np.arange(len(first)), describe)
