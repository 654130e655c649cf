"""The samples that `exclude` names."""

from pathlib import Path

import numpy as np

from hpcreader.catalog.mixture import Mixture
from hpcreader.core.errors import ListError


def excluded_ids(mixture: Mixture) -> np.ndarray:
    """Ascending."""
    written = mixture.reader.exclude
    if isinstance(written, str):
        lines = enumerate(map(str.strip, _lines(written)), 1)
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


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise ListError(
            f'{path}: {getattr(error, "strerror", "is not UTF-8 text")}. "exclude" is a text file of names, or else a '
            f'list of them, such as ["{Path(path).name}"]'
        ) from None
