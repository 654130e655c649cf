"""One module a format. No MPI, no torch."""

import pkgutil

from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.sources.base import ArraySource, MediaSource

# By name, so that a job imports only its own format's libraries.
SOURCES = {
    "image": "hpcreader.sources.image:ImageSource",
    "hdf5": "hpcreader.sources.hdf5:Hdf5Source",
    "numpy": "hpcreader.sources.numpy_files:NumpySource",
    "video": "hpcreader.sources.video:VideoSource",
    "detection": "hpcreader.sources.detection:DetectionSource",
}
ARRAY_READERS = ("hdf5", "numpy")  # their files must be opened to count their samples


def make_source(reader: Reader, listing: Listing) -> ArraySource | MediaSource:
    return pkgutil.resolve_name(SOURCES[reader.name])(reader, listing)
