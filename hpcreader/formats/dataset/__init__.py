"""Any map-style data set as a source, for `hpcreader.cache`."""

from hpcreader.formats.dataset.source import DatasetSource
from hpcreader.formats.dataset.widths import StartAgain

__all__ = ["DatasetSource", "StartAgain"]
