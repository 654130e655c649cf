"""HDF5 and netCDF4 files."""

from hpcreader.formats.hdf5.source import Hdf5Source

__all__ = ["Hdf5Source"]
