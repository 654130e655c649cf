"""Subsets and splits: which samples each of a reader's roles has."""

import os
from fractions import Fraction

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.order.keys import derive_key
from hpcreader.order.permutation import Permutation


def select(reader: Reader, catalog: Catalog) -> dict[str, np.ndarray | None]:
    """Each role's ids, ascending, or None for the whole list. The roles share no sample."""
    splits = reader.splits
    if not splits and reader.absolute_sample_count is None and reader.fraction_of_data_to_use in (None, 1):
        return {reader.role: None}

    files = _file_numbers(catalog) if reader.split_by == "file" else None
    units, unit_name = (len(catalog), "samples") if files is None else (int(files.max()) + 1, "files")
    if reader.absolute_sample_count is None:
        kept = None
    elif reader.absolute_sample_count > len(catalog):
        raise ConfigError(
            f"{reader.where}: absolute_sample_count is {reader.absolute_sample_count}, "
            f"but {catalog.listing.origin} has only {len(catalog)} samples"
        )
    elif files is None:
        kept = _shuffled(reader, units, reader.absolute_sample_count)
    else:
        kept, files = _first_samples(_shuffled(reader, units, units), files, reader.absolute_sample_count)

    parts = deal(reader, catalog, units, unit_name, kept)
    return {
        role: np.sort(part) if files is None else np.flatnonzero(np.isin(files, part)) for role, part in parts.items()
    }


def deal(
    reader: Reader, catalog: Catalog, units: int, unit_name: str, kept: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Each role's units, out of those that are `kept`, or else of the fraction that the reader uses."""
    if kept is None:
        kept = _shuffled(reader, units, part_of(reader.fraction_of_data_to_use or 1, units))
    counts = role_counts(reader, catalog, len(kept), units, unit_name)
    return dict(zip(counts, np.split(kept, np.cumsum(list(counts.values()))[:-1]), strict=True))


def role_counts(reader: Reader, catalog: Catalog, kept: int, units: int, unit_name: str) -> dict[str, int]:
    counts = {role: part_of(fraction, kept) for role, fraction in reader.splits.items()}
    counts = {reader.role: kept - sum(counts.values()), **counts}
    for role, count in counts.items():
        if count <= 0:
            raise ConfigError(
                f'{reader.where}: the subset and splits leave role "{role}" with none of the {units} {unit_name} '
                f"in {catalog.listing.origin}"
            )
    return counts


def part_of(fraction: float, whole: int) -> int:
    """Rounded down from the decimal as written: 0.29 of 100 is 29, where floats would give 28."""
    return int(Fraction(str(fraction)) * whole)


def _shuffled(reader: Reader, units: int, count: int) -> np.ndarray:
    first = np.arange(count)
    return first if reader.split_seed is None else Permutation(units, derive_key(reader.split_seed, "split"))(first)


def _file_numbers(catalog: Catalog) -> np.ndarray:
    """Each sample's file, numbering in list order those that have samples."""
    entries, _ = catalog.locate(np.arange(len(catalog)))
    listing, first_use = catalog.listing, catalog.listing.first_use
    if listing.members:  # a file may give samples on several lines
        first: dict[str, int] = {}
        first_use = np.array([first.setdefault(os.path.normpath(listing.path(e)), e) for e in range(len(listing))])
    return np.unique(entries if first_use is None else first_use[entries], return_inverse=True)[1]


def _first_samples(shuffled: np.ndarray, files: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first files that hold `count` samples, and `files` with the last one's surplus struck out."""
    totals = np.cumsum(np.bincount(files)[shuffled])
    last = int(np.searchsorted(totals, count))
    surplus = np.flatnonzero(files == shuffled[last])[::-1][: totals[last] - count]
    files[surplus] = -1
    return shuffled[: last + 1], files
