"""One config for the whole job."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from hpcreader.comm import Cluster
from hpcreader.config import Config, load_config
from hpcreader.config.overrides import Overrides
from hpcreader.core.errors import ConfigError

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

MAY_DIFFER = ("device", "threads", "spill_dir", "run_record", "where")


def agreed_config(cluster: Cluster, source: ConfigSource, overrides: Overrides | None, trainer: int | None) -> Config:
    """Rank 0 reads the file. A rank that was given anything else must arrive at the same config."""

    def load() -> Config:
        return load_config(source, overrides, trainer=trainer)

    # A dict, or an override in one, can hold functions, which cannot be sent.
    sendable = not isinstance(source, Mapping) and "function" not in repr(overrides)
    request = repr((source, overrides, os.getcwd())) if sendable else None
    same_request = cluster.broadcast(request) == request and sendable
    own = cluster.agree(lambda: None if same_request and cluster.rank else load())
    first = cluster.broadcast(own if sendable else None)
    config = own or first
    assert config
    mine = config.model_dump(mode="json")
    theirs = cluster.broadcast(mine)

    def compare() -> None:
        for key, rank_0s, this_ranks in _differences("", theirs, mine):
            raise ConfigError(
                f"the ranks disagree on {key}: {rank_0s} on rank 0, but {this_ranks} on rank {cluster.rank}. "
                "Every rank must open the same config, and gets its own share without a seed of its own"
            )

    cluster.agree(compare)
    return config


def _differences(key: str, first: Any, second: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        first, second = dict(enumerate(first)), dict(enumerate(second))
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        for name in first:
            if name not in MAY_DIFFER:
                yield from _differences(f"{key}.{name}".lstrip("."), first[name], second[name])
    elif first != second:
        yield key, first, second
