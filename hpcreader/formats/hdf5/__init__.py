"""This package reads HDF5 files, among which are netCDF4 and MATLAB 7.3 files."""

from hpcreader.formats.hdf5.source import Hdf5Source

__all__ = ["Hdf5Source"]
