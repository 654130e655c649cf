"""One module a format. No MPI, no torch."""

import pkgutil

from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.formats.base import ArraySource, MediaSource


def make_source(reader: Reader, listing: Listing) -> ArraySource | MediaSource:
    return pkgutil.resolve_name(format_of(reader.name).source)(reader, listing)
