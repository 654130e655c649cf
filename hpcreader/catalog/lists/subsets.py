"""Some of a list's samples, as a list of their own."""

from dataclasses import replace

import numpy as np

from hpcreader.catalog.lists.faults import quoted
from hpcreader.catalog.lists.packed import take
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError


def has_rows(catalog: Catalog) -> bool:
    return catalog.starts is not None and catalog.groups is None


def subset(catalog: Catalog, ids: np.ndarray) -> Catalog:
    """These samples (ascending) as a catalog of their own, without the entries that then have none."""
    listing = catalog.listing
    kept, counts = np.unique(catalog.locate(ids)[0], return_counts=True)
    if catalog.starts is not None and has_rows(catalog):
        for entry in kept[counts != np.diff(catalog.starts)[kept]][:1]:
            raise ListError(
                f"{listing.where(entry)}: a list cannot name only some rows of {quoted(listing.entries[entry])}: "
                'keep files whole, with "split_by: file" in the config or "--by file" for a split'
            )
    listing = replace(
        listing,
        entries=take(listing.entries, kept),
        lines=listing.lines[kept],
        labels=None,
        members=None,
        first_frames=None if listing.first_frames is None else listing.first_frames[kept],
        first_use=None,
        annotations=None if listing.annotations is None else take(listing.annotations, kept),
    )
    return replace(
        catalog,
        listing=listing,
        starts=None if catalog.starts is None else np.concatenate([[0], np.cumsum(counts)]),
        groups=None if catalog.groups is None else take(catalog.groups, ids),
        labels=None if catalog.labels is None else catalog.labels[ids],
    )
