"""This package reads netCDF-3 files: the classic, the 64-bit offset and the CDF-5 format."""

from hpcreader.formats.netcdf3.header import SIGNATURES
from hpcreader.formats.netcdf3.tree import ClassicTree

__all__ = ["SIGNATURES", "ClassicTree"]
