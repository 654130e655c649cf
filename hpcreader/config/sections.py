"""The keys that were written in one section of a config."""

from collections.abc import Collection

from hpcreader.config.keys import READER_KEYS, STORE_KEYS, TOP_KEYS
from hpcreader.syntax.tree import Faults, Tree
from hpcreader.syntax.validate import known_keys

#: Keys whose values are words of ours, in any letter case.
_WORDS = {
    "last_batch",
    "split_by",
    "sample",
    "short_clip",
    "pixels",
    "exchange",
    "hold",
    "copies",
    "device",
    "dtype",
    "channels",
    "kind",
    "collate",
}
_HOMES = {'beside "reader"': TOP_KEYS, "in a reader": READER_KEYS, 'under "data_store"': STORE_KEYS}


def section(written: object, known: Collection[str], what: str, faults: Faults, at: object = None) -> Tree:
    """The mapping's valid keys. One with no value is unset, bar `split_seed`, where null has a meaning."""
    homes = _HOMES if known in _HOMES.values() else {}
    tree = known_keys(written, known, what, faults, at, homes=homes, nullable=["split_seed"])
    return tree | {key: value.lower() for key, value in tree.items() if key in _WORDS and isinstance(value, str)}
