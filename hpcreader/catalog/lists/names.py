"""Samples' names, in the forms in which they are compared."""

import numpy as np

from hpcreader.catalog.lists.packed import choose, join, take, without_prefix
from hpcreader.core.catalog import Catalog
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings


def plain_names(names: Strings, listing: Listing, stale_prefix: str | None = None) -> Strings:
    """One spelling for each file: below the list's prefix, and with no "./" or rooted "/" in front."""
    folders = {folder.rstrip("/") for folder in (listing.prefix, listing.own_prefix) if folder}
    fronts = [folder + joint for folder in sorted(folders, key=len, reverse=True) for joint in ("//", "/./", "/")]
    return without_prefix(names, [*stale_fronts(stale_prefix), *fronts, "./", *["/./", "/"] * listing.rooted])


def stale_fronts(label_prefix: str | None) -> list[str]:
    return [label_prefix.rstrip("/") + "/", label_prefix] if label_prefix else []


def clip_names(paths: Strings, first_frames: np.ndarray) -> Strings:
    return choose(first_frames < 0, paths, join(":", paths, first_frames))


def sample_names(catalog: Catalog, entries: Strings) -> Strings:
    """Every sample's name, given this spelling of the entries."""
    frames = catalog.listing.first_frames
    if catalog.starts is None and catalog.groups is None:
        return entries if frames is None else clip_names(entries, frames)
    owners, rows = catalog.locate(np.arange(len(catalog)))
    return join(":", take(entries, owners), rows if catalog.groups is None else catalog.groups)
