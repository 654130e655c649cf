"""List and label text to packed arrays, with no Python object for each sample. No data file is opened here."""

from hpcreader.catalog.lists.classes import number_classes_together
from hpcreader.catalog.lists.identity import fingerprint
from hpcreader.catalog.lists.labels import read_labels, read_values
from hpcreader.catalog.lists.reading import read_listing

__all__ = ["fingerprint", "number_classes_together", "read_labels", "read_listing", "read_values"]
