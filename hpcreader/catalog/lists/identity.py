"""Telling lists apart, and finding samples by name."""

import os

import numpy as np
import pyarrow.compute as pc
import xxhash

from hpcreader.catalog.lists.packed import cut, release_scratch, take, to_arrow
from hpcreader.core.catalog import Catalog
from hpcreader.core.strings import Strings


def fingerprint(catalog: Catalog) -> str:
    """32 hex digits that stand for the samples' names, order, labels and columns, wherever the data now lies.

    Resume states hold it, so it must never change: docs/sample-lists.md specifies every byte.
    """
    digest = xxhash.xxh3_128()

    def add(tag: bytes, numbers: np.ndarray) -> None:
        digest.update(tag + len(numbers).to_bytes(8, "little"))
        digest.update(np.ascontiguousarray(numbers, "<i8").data)

    def add_strings(tag: bytes, strings: Strings) -> None:
        add(tag, strings.lengths)
        digest.update(strings.text[strings.offsets[0] : strings.offsets[-1]].data)

    entries, frames = catalog.listing.entries, catalog.listing.first_frames
    counts = None if catalog.starts is None else np.diff(catalog.starts)
    filled = None if counts is None or counts.all() else np.flatnonzero(counts)
    if counts is not None and filled is not None:
        entries, counts = take(entries, filled), counts[filled]
    add_strings(b"E", _below_common_folder(entries))
    if counts is not None:
        add(b"C", counts)
    if catalog.groups is not None:
        add_strings(b"G", catalog.groups)
    if frames is not None and (frames >= 0).any():
        add(b"F", frames)
    if catalog.labels is not None:
        add(b"L", catalog.labels)
    for _, files in sorted(catalog.listing.columns.files.items()) if catalog.listing.columns else ():
        add_strings(b"P", _below_common_folder(files if filled is None else take(files, filled)))
    for name, values in sorted(catalog.values.items()):
        add_strings(b"N", Strings.of([name, values.dtype.name]))
        add(b"V", np.array(values.shape))
        digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    for name, words in sorted(catalog.classes.items()):
        add_strings(b"W", Strings.of([name, *words]))
    release_scratch()
    return digest.hexdigest()


def _below_common_folder(entries: Strings) -> Strings:
    if not len(entries) or not entries[0].startswith("/"):
        return entries
    extremes = pc.min_max(to_arrow(entries)).as_py()
    shared = os.path.commonprefix([extremes["min"], extremes["max"]])  # noqa: RUF071 (commonpath would respell it)
    folder_length = shared.rfind(b"/") + 1
    return cut(entries.text, entries.offsets[:-1] + folder_length, entries.offsets[1:])
