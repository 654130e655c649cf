"""One module a format. No MPI, no torch."""

import pkgutil

from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.formats.base import ArraySource, MediaSource


def make_source(reader: Reader, listing: Listing) -> ArraySource | MediaSource:
    kind = pkgutil.resolve_name(format_of(reader.name).source)
    if listing.shards:
        from hpcreader.formats.shards.source import ShardSource

        return ShardSource(reader, listing)
    if listing.columns or (reader.fields and issubclass(kind, MediaSource)):
        from hpcreader.formats.joined import joined_source

        return joined_source(kind, reader, listing)
    return kind(reader, listing)
