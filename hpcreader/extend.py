"""What a transform or a format of your own is built on. A config names it as `package.module:Class`."""

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.core.fields import Field
from hpcreader.formats.arrays import Contiguous, DataFile, SingleArrayTree, StoredArray, Tree, TreeSource
from hpcreader.formats.base import ArraySource, Contents, MediaSource
from hpcreader.transforms.base import SampleTransform as Transform

__all__ = [
    "ArraySource",
    "Contents",
    "Contiguous",
    "DamagedSample",
    "DataError",
    "DataFile",
    "Field",
    "MediaSource",
    "SingleArrayTree",
    "StoredArray",
    "Transform",
    "Tree",
    "TreeSource",
]
