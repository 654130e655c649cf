"""Any map-style data set as a source, for `hpcreader.cache`."""

from hpcreader.formats.dataset.source import DatasetSource, NeedsFloats

__all__ = ["DatasetSource", "NeedsFloats"]
