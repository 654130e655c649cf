"""This package reads Zarr stores, version 2 and 3, in local folders."""

from hpcreader.formats.zarr.source import ZarrSource

__all__ = ["ZarrSource"]
