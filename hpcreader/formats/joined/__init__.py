"""Samples of several files each: a source for each column of file names, joined so that no format knows of columns."""

from typing import Any

from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.formats.base import ArraySource, MediaSource


def joined_source(kind: Any, reader: Reader, listing: Listing) -> ArraySource | MediaSource:
    if issubclass(kind, MediaSource):
        from hpcreader.formats.joined.media import media_source

        return media_source(kind, reader, listing)
    from hpcreader.formats.joined.arrays import array_source

    return array_source(kind, reader, listing)
