"""Lines that can be read in two ways. What exists on disk decides, and where it cannot, the line is refused."""

import os
import re

import numpy as np

from hpcreader.catalog.lists.entries import suffix_pattern
from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.packed import matches
from hpcreader.config.formats import ARCHIVES, Format
from hpcreader.core.errors import ListError
from hpcreader.core.listing import Listing


def is_rooted(listing: Listing, folder: str | None, entry: str) -> bool:
    """Caffe and LBANN paste the folder before each entry, so lists made for them may start every one with "/"."""
    if not folder or not entry.startswith("/"):
        return False
    refuse_two_homes(listing.where(0), entry, folder + entry)
    return not os.path.exists(entry) and os.path.exists(folder + entry)


def refuse_two_homes(where: str, as_written: str, below_folder: str) -> None:
    if os.path.exists(as_written) and os.path.exists(below_folder) and not os.path.samefile(as_written, below_folder):
        raise ListError(
            f"{where}: either {as_written} or {below_folder} could be meant, since both exist: "
            "for the first, remove data_filedir; for the second, write its whole path"
        )


def names_archives(kind: Format, listing: Listing) -> bool:
    """Whether the entries are tar shards. All must be, if one is."""
    if not kind.takes_archives:
        return False
    archives = matches(listing.entries, f"(?i)({'|'.join(map(re.escape, ARCHIVES))})$")
    if archives.any() and not archives.all():
        shard, other = int(archives.argmax()), int(archives.argmin())
        raise ListError(
            f"{listing.where(other)}: {quoted(listing.entries[other])} is no tar shard, but "
            f"{quoted(listing.entries[shard])} is: list either shards or single files"
        )
    return bool(archives.any())


def report_paths_on_one_line(listing: Listing, faults: Faults) -> None:
    """Such as an input and its target, which must not become two samples."""
    if listing.members or listing.entries.text.min(initial=255) > ord(" "):
        return
    several = matches(listing.entries, rf"{suffix_pattern()}\s(.*\S)?{suffix_pattern()}$")
    if several.any() and not os.path.exists(listing.path(int(several.argmax()))):
        faults.add_each(
            several,
            lambda i: (
                f"{listing.where(i)}: {quoted(listing.entries[i])} names several files. If each holds samples of its "
                'own, give each a line; if they are the parts of one sample, give each to a field with "column"'
            ),
        )


def report_spreadsheet(listing: Listing, faults: Faults) -> None:
    """Its lines would be taken for names. The last tells, since the first may hold the columns' titles."""
    last = len(listing) - 1
    if re.search(f'{suffix_pattern()}[,;"]', listing.entries[last]) and not os.path.exists(listing.path(last)):
        faults.add(
            f"{listing.where(last)}: there is no file {quoted(listing.entries[last])}: "
            "a list has no quotes, and a space or a tab before each label, not a comma or a semicolon. To read a CSV, "
            'name its columns, as in "fields: {data: {column: 0}, label: {column: 1}}"'
        )


def report_numbered_folders(listing: Listing, faults: Faults) -> None:
    """Among lines of `path label`, "take 2 7" may be the folder "take 2" and not the second frame of "take"."""
    starts = listing.first_frames
    if starts is None or (starts > 0).all():
        return
    doubtful = (starts > 0) & ~matches(listing.entries, f"{suffix_pattern()}$")
    for entry in np.flatnonzero(doubtful).tolist():
        doubtful[entry] = all(map(os.path.exists, [f"{listing.path(entry)} {starts[entry]}", listing.path(entry)]))

    def describe(entry: int) -> str:
        name, start = listing.entries[entry], starts[entry]
        return (
            f'{listing.where(entry)}: this is either "{name}" from frame {start}, or "{name} {start}", since both '
            f'exist: write "{name}/ {start}" for the first, or "{name} {start}/" for the second'
        )

    faults.add_each(doubtful, describe)
