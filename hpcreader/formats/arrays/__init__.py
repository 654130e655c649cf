"""Every format of arrays builds on this package, which turns a file's named arrays into samples and fields."""

from hpcreader.formats.arrays.data_file import DataFile
from hpcreader.formats.arrays.source import TreeSource
from hpcreader.formats.arrays.stored_arrays import Contiguous, StoredArray
from hpcreader.formats.arrays.tree import SingleArrayTree, Tree

__all__ = ["Contiguous", "DataFile", "SingleArrayTree", "StoredArray", "Tree", "TreeSource"]
