"""Array files that lie side by side: a sample is the same row, group or whole of each file on its line."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from hpcreader.config.formats import array_reader_of, format_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Ragged
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Fields, Outputs, Sample, WiderFields
from hpcreader.core.listing import Listing
from hpcreader.core.stamps import FirstStamps, Stamp, check_digest
from hpcreader.formats.arrays.masks import check_mask
from hpcreader.formats.base import ArraySource, Contents, Ranks
from hpcreader.formats.joined.parts import blaming, column_of, file_fields, parallel_listing

T = TypeVar("T")


def array_source(kind: Callable[[Reader, Listing], ArraySource], reader: Reader, listing: Listing) -> ArraySource:
    """If no field reads a file, the entries are read as they are without `fields`."""
    by_column: dict[str | None, dict[str, FieldSpec]] = defaultdict(dict)
    for name, spec in file_fields(reader, listing).items():
        by_column[column_of(spec, listing)][name] = spec
    untimed = reader.window.model_copy(update={"time": None, "step": None, "range": None})
    sources = []
    for k, column in enumerate(sorted(by_column, key=bool) or [None]):
        keys = {"fields": by_column[column] or None, "window": untimed if k else reader.window}
        own, files = reader.model_copy(update=keys), parallel_listing(listing, column)
        if column and (other := _other_reader(reader, files.path(0))):
            sources.append(pkgutil.resolve_name(format_of(other).source)(own.model_copy(update={"name": other}), files))
        else:
            sources.append(kind(own, files))
    return JoinedArrays(reader, listing, sources)


def _other_reader(reader: Reader, path: str) -> str | None:
    """For a further column whose first file is named like another format, as an `.npy` mask beside HDF5 is."""
    own, other = format_of(reader.name), array_reader_of(path)
    is_foreign = own.describes_itself and not path.lower().rstrip("/").endswith(own.suffixes)
    return other if is_foreign and other and reader.sample in format_of(other).samples else None


class _Part:
    """The source of one column's fields."""

    def __init__(self, source: ArraySource, is_entry: bool) -> None:
        self.source, self.names, self._is_entry = source, list(source.reader.fields or ()), is_entry
        self._catalogs: tuple[Catalog, Catalog] | None = None

    def among(self, by_field: Mapping[str, T]) -> dict[str, T]:
        """Those that are its own. With no `fields`, it is the only part."""
        return {name: by_field[name] for name in self.names or by_field if name in by_field}

    def describe(self, entry: int) -> str:
        return f'field "{self.names[0]}", {self.source.listing.path(entry)}'

    def catalog(self, whole: Catalog) -> Catalog:
        """The same object for each read, as a source remembers which catalog it has checked a file against."""
        if not (known := self._catalogs) or known[0] is not whole:
            fields = self.among(whole.fields)
            self._catalogs = known = whole, replace(whole, listing=self.source.listing, fields=fields)
        return known[1]

    @contextmanager
    def reading(self, entry: int, fields: Fields) -> Iterator[None]:
        try:
            with nullcontext() if self._is_entry else blaming(self.names[0], self.source.listing.path(entry)):
                yield
        except WiderFields as wider:
            raise WiderFields(fields | wider.fields) from None


class JoinedArrays(ArraySource):
    """Rows pair by their places. Only the first source is asked for their times."""

    def __init__(self, reader: Reader, listing: Listing, sources: list[ArraySource]) -> None:
        super().__init__(reader, listing)
        self._parts = [_Part(source, source.listing.entries is listing.entries) for source in sources]
        for source in sources:
            source.stamps.linked = self.stamps.linked

    @cached_property
    def stamps(self) -> FirstStamps:
        return _LineStamps([part.source.listing for part in self._parts])

    def index(self, entry: int) -> Contents:
        found = []
        for part in self._parts:
            with part.reading(entry, {}):
                found.append(part.source.index(entry))
            _check_alike(found[0], found[-1], self._parts[0], part, entry)
        self.stamps.check_listed(entry, self.listing.path(entry))
        specs, fields = self.reader.fields or {}, {name: f for contents in found for name, f in contents.fields.items()}
        for part in self._parts:
            for name in (name for name in part.names if specs[name].kind == "mask" and name in fields):
                with blaming(name, part.source.listing.path(entry)):
                    check_mask(fields[name], fields)
        return replace(
            found[0],
            fields={name: fields[name] for name in (*specs, *fields) if name in fields},
            grain=max(contents.grain for contents in found),
            exact=all(contents.exact for contents in found),
            per_sequence=tuple(name for contents in found for name in contents.per_sequence),
        )

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        for part in self._parts:
            if columns := part.among(out):
                with part.reading(entry, catalog.fields):
                    part.source.read(part.catalog(catalog), entry, rows, columns)
                out |= columns

    def read_part(
        self, catalog: Catalog, entry: int, row: int, boxes: Mapping[str, tuple[slice, ...]]
    ) -> Sample | None:
        sample: Sample = {}
        whole = []
        for part in self._parts:
            own = part.among(boxes)
            with part.reading(entry, catalog.fields):
                found = part.source.read_part(part.catalog(catalog), entry, row, own) if own else None
            sample |= found or {}
            whole += part.names if found is None else []
        if not sample:
            return None
        out: Outputs = {
            name: np.empty((1, *field.shape), field.dtype) if field.fixed else []  # type: ignore[type-var]
            for name, field in catalog.fields.items()
            if name in whole
        }
        self.read(catalog, entry, np.array([row]), out)
        for name, column in out.items():
            values = column[0][0] if isinstance(column, list) and isinstance(column[0], Ragged) else column[0]
            sample[name] = np.asarray(values[boxes[name]] if name in boxes else values, order="C")
        return {name: sample[name] for name in catalog.fields}

    def preload(self, read: Callable[[], None], ranks: Ranks) -> bool:
        sound = []

        def within(source: ArraySource, inner: Callable[[], None]) -> None:
            sound.append(source.preload(inner, ranks))

        for part in self._parts:
            read = partial(within, part.source, read)
        read()
        return all(sound)

    def close(self) -> None:
        for part in self._parts:
            part.source.close()


class _LineStamps(FirstStamps):
    """One note stands for all the files of a line."""

    def __init__(self, listings: list[Listing]) -> None:
        super().__init__(len(listings[0]))
        self._listings = listings

    def check_listed(self, entry: int, path: str) -> None:
        paths = [listing.path(entry) for listing in self._listings]
        try:
            check_digest(self._listed, entry, hash(tuple(map(Stamp.at, paths))))
        except DataError as error:
            raise DataError(str(error).replace("the file", " or ".join(paths), 1)) from None


def _check_alike(first: Contents, other: Contents, first_part: _Part, part: _Part, entry: int) -> None:
    if odd := set(first.groups or ()) ^ set(other.groups or ()):
        fault = f'only one of them has the group "{min(odd)}"'
    elif first.count != other.count:
        fault = f"they have {first.count:,} and {other.count:,} rows"
    elif first.sequence != other.sequence:
        fault = f"their trajectories have {first.sequence} and {other.sequence} rows"
    else:
        return
    raise DataError(f"{first_part.describe(entry)}, and {part.describe(entry)}, must line up, but {fault}")
