"""Which files each field reads, and which field a fault is of."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.errors import DataError, ReaderError
from hpcreader.core.listing import Listing


def file_fields(reader: Reader, listing: Listing) -> dict[str, FieldSpec]:
    """Those that are read from each sample's files."""
    valued = listing.columns.valued if listing.columns else ()
    return {name: spec for name, spec in (reader.fields or {}).items() if name not in valued and not spec.file}


def column_of(spec: FieldSpec, listing: Listing) -> str | None:
    """The column that names the field's files, or None if they are the entries themselves."""
    return str(spec.column) if listing.columns and str(spec.column) in listing.columns.files else None


def parallel_listing(listing: Listing, column: str | None) -> Listing:
    """The list as if it had only that column."""
    entries = listing.columns.files[column] if listing.columns and column else listing.entries
    return replace(listing, entries=entries, columns=None)


@contextmanager
def blaming(field: str, path: str | None = None) -> Iterator[None]:
    """A source's caller names the line and the entry, which would not tell which of its files is at fault."""
    try:
        yield
    except (ReaderError, OSError) as error:
        kind = type(error) if isinstance(error, ReaderError) else DataError
        cause = error.strerror if isinstance(error, OSError) and error.strerror and error.filename == path else error
        raise kind(f'field "{field}"{f", {path}" if path else ""}: {cause}') from error.__cause__
