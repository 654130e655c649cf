"""The samples that `exclude` names."""

import numpy as np

from hpcreader.catalog.mixture import Mixture
from hpcreader.core.errors import ListError
from hpcreader.syntax.tree import read_text


def excluded_ids(mixture: Mixture) -> np.ndarray:
    """Ascending."""
    written = mixture.reader.exclude
    if isinstance(written, str):
        lines = enumerate(map(str.strip, read_text(written).splitlines()), 1)
        names = {name: f"{written}:{line}" for line, name in lines if name}
    else:
        names = dict.fromkeys(written, mixture.reader.where)
    found = mixture.find(names) if names else []
    for (name, where), ids in zip(names.items(), found, strict=True):
        if not len(ids) and not name.startswith("#"):
            example = mixture.names(np.zeros(1, np.int64))[0]
            raise ListError(
                f'{where}: "{name}" is to be excluded, but {mixture.origin} has no such sample: '
                f'its first is "{example}"'
            )
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))
