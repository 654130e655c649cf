"""Some of a list's samples, as a list of their own. It keeps their names and labels, but no columns."""

from dataclasses import replace

import numpy as np

from hpcreader.catalog.lists.faults import quoted
from hpcreader.catalog.lists.packed import ranges, take
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import running_total
from hpcreader.core.errors import ListError
from hpcreader.core.listing import Listing


def has_rows(catalog: Catalog) -> bool:
    return catalog.starts is not None and catalog.groups is None


def filled_entries(catalog: Catalog) -> np.ndarray:
    """Those that have samples."""
    return np.arange(len(catalog.listing)) if catalog.starts is None else np.flatnonzero(np.diff(catalog.starts))


def subset(catalog: Catalog, ids: np.ndarray | None) -> Catalog:
    """These samples (ascending; None for all), without the entries that then have none."""
    if ids is None:
        return of_entries(catalog, filled_entries(catalog))
    listing = catalog.listing
    kept, counts = np.unique(catalog.locate(ids)[0], return_counts=True)
    if catalog.starts is not None and (has_rows(catalog) or listing.shards):
        for entry in kept[counts != np.diff(catalog.starts)[kept]][:1]:
            raise ListError(
                f"{listing.where(entry)}: a list cannot name only some {'samples' if listing.shards else 'rows'} of "
                f'{quoted(listing.entries[entry])}: keep files whole, with "split_by: file" in the config or '
                '"--by file" for a split'
            )
    return _part(catalog, kept, counts, ids)


def of_entries(catalog: Catalog, entries: np.ndarray) -> Catalog:
    """All the samples of these entries (ascending). Rows cost no memory unless they have labels."""
    if catalog.starts is None:
        return _part(catalog, entries, np.ones_like(entries), entries)
    counts = np.diff(catalog.starts)[entries]
    is_needed = catalog.groups is not None or catalog.labels is not None
    return _part(catalog, entries, counts, ranges(catalog.starts[entries], counts) if is_needed else entries[:0])


def _part(catalog: Catalog, entries: np.ndarray, counts: np.ndarray, ids: np.ndarray) -> Catalog:
    listing = catalog.listing
    if listing.shards:  # a list names only the shards, whose samples bring their own labels
        return Catalog(_listing_of(listing, entries), {})
    return Catalog(
        _listing_of(listing, entries),
        catalog.fields,
        starts=None if catalog.starts is None else running_total(counts),
        groups=None if catalog.groups is None else take(catalog.groups, ids),
        labels=None if catalog.labels is None else catalog.labels[ids],
    )


def _listing_of(listing: Listing, entries: np.ndarray) -> Listing:
    return replace(
        listing.with_own_arrays_of(entries),
        entries=take(listing.entries, entries),
        lines=listing.lines[entries],
        labels=None,
        members=None,
        first_frames=None if listing.first_frames is None else listing.first_frames[entries],
        first_use=None,
        annotations=None if listing.annotations is None else take(listing.annotations, entries),
        columns=None,
        shards=None,
    )
