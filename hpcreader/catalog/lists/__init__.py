"""List and label text to packed arrays, with no Python object for each sample. No data file is opened here."""

from hpcreader.catalog.lists.identity import fingerprint
from hpcreader.catalog.lists.labels import read_labels
from hpcreader.catalog.lists.reading import read_listing

__all__ = ["fingerprint", "read_labels", "read_listing"]
