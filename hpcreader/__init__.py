"""A distributed sample-list data reader for MPI clusters. Importing it starts neither MPI nor torch."""

import pkgutil
from typing import TYPE_CHECKING, Any

from hpcreader.core.errors import (
    ClusterError,
    ConfigError,
    DamagedSample,
    DataError,
    ListError,
    ReaderError,
    StateError,
)

if TYPE_CHECKING:
    from hpcreader.feed.batch import Batch
    from hpcreader.feed.role import Role
    from hpcreader.job.cache import cache
    from hpcreader.job.data import Data
    from hpcreader.job.opening import open
    from hpcreader.job.replay import replay

__all__ = [
    "Batch",
    "ClusterError",
    "ConfigError",
    "DamagedSample",
    "Data",
    "DataError",
    "ListError",
    "ReaderError",
    "Role",
    "StateError",
    "cache",
    "open",
    "replay",
]

_HOMES = {
    "Batch": "feed.batch",
    "Role": "feed.role",
    "cache": "job.cache",
    "Data": "job.data",
    "open": "job.opening",
    "replay": "job.replay",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
