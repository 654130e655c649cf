"""The `netcdf` reader takes classic files and netCDF4 ones, which are HDF5 files."""

from hpcreader.formats.hdf5 import Hdf5Source


class NetcdfSource(Hdf5Source):
    pass
