"""One array of one file, such as a static field or a table of statistics, in whichever format its suffix says."""

import os
from contextlib import closing

import numpy as np

from hpcreader.config.formats import array_reader_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Outputs
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats import ArraySource, make_source


def read_array(path: str, spec: FieldSpec, name: str) -> tuple[np.ndarray, Field]:
    """As `array_in`, with the file named in any fault."""
    try:
        return array_in(path, spec, name)
    except (OSError, DataError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def array_in(path: str, spec: FieldSpec, name: str) -> tuple[np.ndarray, Field]:
    """With no path in the spec, the file must have only one array, or one of this name."""
    fields = {name: spec.model_copy(update={"file": None, "column": None})}
    reader = Reader(name=array_reader_of(path) or "hdf5", sample="file", fields=fields)
    listing = Listing(path, os.path.dirname(path), Strings.of([os.path.basename(path)]), np.zeros(1, np.uint32))
    with closing(make_source(reader, listing)) as source:
        assert isinstance(source, ArraySource)
        field = source.index(0).fields[name]
        if not field.fixed:
            raise DataError(f'"{name}" is {field}, which has no one shape')
        out: Outputs = {name: np.empty((1, *field.shape), field.dtype)}  # type: ignore[type-var]
        source.read(Catalog(listing, {name: field}), 0, np.zeros(1, np.int64), out)
    return out[name][0, ...], field  # type: ignore[call-overload]
