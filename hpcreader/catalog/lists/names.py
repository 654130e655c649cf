"""Samples' names, in the forms in which they are compared."""

import os

import numpy as np

from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.packed import (
    choose,
    cut,
    join,
    prefixed,
    replaced,
    split_paths,
    starts_with,
    take,
    without_prefix,
)
from hpcreader.catalog.lists.text import PIECE
from hpcreader.core.buffers import spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings


def plain_names(names: Strings, listing: Listing, stale_prefix: str | None = None) -> Strings:
    """One spelling for each file: below the list's prefix, and with no "./" or rooted "/" in front."""
    folders = {folder.rstrip("/") for folder in (listing.prefix, listing.own_prefix) if folder}
    fronts = [folder + joint for folder in sorted(folders, key=len, reverse=True) for joint in ("//", "/./", "/")]
    return without_prefix(names, [*stale_fronts(stale_prefix), *fronts, "./", *["/./", "/"] * listing.rooted])


def full_paths(listing: Listing, entries: np.ndarray) -> Strings:
    names = take(listing.entries, entries)
    absolute = starts_with(names, "/") & (not listing.rooted)
    if absolute.all():
        return names
    below = prefixed(os.path.join(listing.prefix, ""), names)
    return choose(absolute, names, below) if absolute.any() else below


def first_spellings(listing: Listing, names: Strings, first_use: np.ndarray) -> np.ndarray:
    """`first_use`, the first of the plain `names` that equals each, with "a//b", "a/./b" and "a/../a/b" as "a/b"."""
    if not _may_have_detours(names):
        return first_use
    paths = replaced(full_paths(listing, np.arange(len(listing))), r"(/+\.?)+$", "")
    folders, name_starts = split_paths(paths)
    distinct, folder_of = np.unique(first_equal(folders), return_inverse=True)
    tidy = Strings.of(os.path.normpath(folders[i]).lstrip("/") for i in distinct.tolist())
    first = first_equal(join("/", first_equal(tidy)[folder_of], cut(paths.text, name_starts, paths.offsets[1:])))
    for entry in np.flatnonzero(first != first_use).tolist():
        pair = paths[entry], paths[first[entry]]
        # After a link, ".." is the parent of its target.
        if any(".." in path for path in pair) and len({os.path.realpath(path) for path in pair}) > 1:
            first[entry] = first_use[entry]
    return first


def _may_have_detours(names: Strings) -> bool:
    text, dot, slash = names.text, ord("."), ord("/")
    if not len(text):
        return False
    ends = text.take(names.offsets[:-1], mode="clip") == dot, text.take(names.offsets[1:] - 1, mode="clip") == slash
    pieces = (text[span.start : span.stop + 1] for span in spans(len(text), PIECE))
    # "." and "/" differ only in their lowest bit.
    return bool(np.any(ends)) or any(((piece[:-1] == slash) & (piece[1:] | 1 == slash)).any() for piece in pieces)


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
