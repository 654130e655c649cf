"""Rows of HDF5 datasets."""

import h5py
import numpy as np

from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Columns, Field
from hpcreader.sources.base import ArraySource, Contents


class Hdf5Source(ArraySource):
    def _datasets(self, file: h5py.File) -> dict[str, h5py.Dataset]:
        specs = self.reader.fields
        paths = {name: name for name in file} if specs is None else {k: s.path or k for k, s in specs.items()}
        for path in paths.values():
            if path not in file:
                raise DataError(f'has no dataset "{path}" (it has: {", ".join(file)})')
        return {name: file[path] for name, path in paths.items()}

    def index(self, entry: int) -> Contents:
        with h5py.File(self.listing.path(entry), "r", locking=False) as file:
            datasets = self._datasets(file)
            counts = {len(dataset) for dataset in datasets.values()}
            if len(counts) != 1:
                raise DataError("its datasets differ in length")
            fields = {name: Field(d.dtype.newbyteorder("="), d.shape[1:]) for name, d in datasets.items()}
            return Contents(counts.pop(), fields, grain=max(d.chunks[0] if d.chunks else 1 for d in datasets.values()))

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        with h5py.File(self.listing.path(entry), "r", locking=False) as file:
            for name, dataset in self._datasets(file).items():
                out[name][:] = dataset[rows[0] : rows[-1] + 1][rows - rows[0]]

    def close(self) -> None:
        """No file stays open."""
