"""Telling lists apart, and finding samples by name."""

import os

import numpy as np
import pyarrow.compute as pc
import xxhash

from hpcreader.catalog.lists.packed import cut, release_scratch, take, to_arrow
from hpcreader.core.catalog import Catalog
from hpcreader.core.strings import Strings


def fingerprint(catalog: Catalog) -> str:
    """32 hex digits that stand for the samples' names, order and labels, wherever the data now lies.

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
    if counts is not None and not counts.all():
        entries, counts = take(entries, np.flatnonzero(counts)), counts[counts > 0]
    add_strings(b"E", _below_common_folder(entries))
    if counts is not None:
        add(b"C", counts)
    if catalog.groups is not None:
        add_strings(b"G", catalog.groups)
    if frames is not None and (frames >= 0).any():
        add(b"F", frames)
    if catalog.labels is not None:
        add(b"L", catalog.labels)
    release_scratch()
    return digest.hexdigest()


def _below_common_folder(entries: Strings) -> Strings:
    if not len(entries) or not entries[0].startswith("/"):
        return entries
    extremes = pc.min_max(to_arrow(entries)).as_py()
    shared = os.path.commonprefix([extremes["min"], extremes["max"]])  # noqa: RUF071 (commonpath would respell it)
    folder_length = shared.rfind(b"/") + 1
    return cut(entries.text, entries.offsets[:-1] + folder_length, entries.offsets[1:])
