"""Drives an array source as a job does: index every file, unite the fields, then read."""

import resource
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import h5py
import numpy as np
import psutil

from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.fields import WiderFields, union
from hpcreader.core.listing import Listing, Members
from hpcreader.core.strings import Strings
from hpcreader.formats import make_source
from hpcreader.formats.arrays.data_file import descriptors
from hpcreader.formats.hdf5.handles import handles


class Files:
    def __init__(self, *paths, name="hdf5", sample="row", fields=None, members=None, **options):
        if isinstance(fields, list):
            fields = {path: {} for path in fields}
        specs = fields and {
            key: FieldSpec(**({} if "pack" in spec else {"path": key}) | spec) for key, spec in fields.items()
        }
        self.reader = Reader(name=name, sample=sample, fields=specs, **options)
        entries = Strings.of(map(str, paths))
        self.listing = Listing("list.txt", "/", entries, np.arange(len(paths), dtype=np.uint32) + 1, members=members)
        self.source = make_source(self.reader, self.listing)
        self.contents = found = [self.source.index(entry) for entry in range(len(paths))]
        self.groups = [group for contents in found for group in contents.groups or ()]
        self.catalog = Catalog(
            self.listing,
            reduce(union, [contents.fields for contents in found if contents.count] or [{}]),
            np.cumsum([0] + [contents.count for contents in found]),
            Strings.of(self.groups) if self.groups else None,
            grain=max(contents.grain for contents in found),
            exact=all(contents.exact for contents in found),
        )

    def on_another_rank(self):
        self.source = make_source(self.reader, self.listing)
        return self

    def read(self, ids=None):
        ids = np.arange(len(self.catalog)) if ids is None else np.asarray(ids, np.int64)
        entries, rows = self.catalog.locate(ids)
        out = {
            name: _dirty((len(ids), *field.shape), field.dtype) if field.fixed else []
            for name, field in self.catalog.fields.items()
        }
        try:
            for entry in np.unique(entries).tolist():
                part = slice(*np.searchsorted(entries, [entry, entry + 1]))
                columns = {name: column if isinstance(column, list) else column[part] for name, column in out.items()}
                self.source.read(self.catalog, entry, rows[part], columns)
        except WiderFields as wider:
            assert wider.fields != self.catalog.fields
            self.catalog = replace(self.catalog, fields=wider.fields)
            return self.read(ids)
        return out


def _dirty(shape, dtype):
    """Reused memory, so that a part left unfilled shows."""
    return np.full(shape, 77, dtype)


def members(*names, included=None, exclude=False):
    """Each file's names, as a multi-sample list gives them."""
    starts = np.cumsum([0, *map(len, names)])
    counts = np.diff(starts) if included is None else np.array(included)
    return Members(Strings.of(name for listed in names for name in listed), starts, counts, exclude)


def save(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **options)
    return path


def numbers(shape, dtype="f4", seed=0):
    dtype = np.dtype(dtype)
    values = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 120, shape)
    return (values * (257 if dtype.itemsize > 1 else 1) + (1j if dtype.kind == "c" else 0)).astype(dtype)


def assert_same(ours, expected):
    expected = np.asarray(expected)
    assert ours.dtype.isnative
    np.testing.assert_array_equal(ours, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@contextmanager
def few_descriptors():
    """A low `ulimit -n`. It yields a count of the descriptors opened since."""
    descriptors.clear()
    handles.clear()
    process, limits = psutil.Process(), resource.getrlimit(resource.RLIMIT_NOFILE)
    before = process.num_fds()
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 50, limits[1]))
    try:
        yield lambda: process.num_fds() - before
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
