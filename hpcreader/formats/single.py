"""One array of one file, such as a static field or a table of statistics, in whichever format its suffix says."""

import os
from contextlib import closing

import numpy as np

from hpcreader.config.formats import FORMATS
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Outputs
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats import ArraySource, make_source


def read_array(path: str, spec: FieldSpec, name: str) -> tuple[np.ndarray, Field]:
    """`name` is for messages. With no path in the spec, the file must have only one array."""
    lowered = path.lower().rstrip("/")
    kind = next((key for key, each in FORMATS.items() if each.holds_arrays and lowered.endswith(each.suffixes)), "hdf5")
    reader = Reader(name=kind, sample="file", fields={name: spec.model_copy(update={"file": None})})
    listing = Listing(path, os.path.dirname(path), Strings.of([os.path.basename(path)]), np.zeros(1, np.uint32))
    try:
        with closing(make_source(reader, listing)) as source:
            assert isinstance(source, ArraySource)
            fields = source.index(0).fields
            if not fields[name].fixed:
                raise DataError(f'"{name}" is {fields[name]}, which has no one shape')
            out: Outputs = {name: np.empty((1, *fields[name].shape), fields[name].dtype)}  # type: ignore[type-var]
            source.read(Catalog(listing, fields), 0, np.zeros(1, np.int64), out)
    except (OSError, DataError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    return out[name][0, ...], fields[name]  # type: ignore[call-overload]
