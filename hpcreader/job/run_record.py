"""The run record: all that `order` and `replay` need to know of a job. A stored format, described in docs/order.md."""

import base64
import json
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcreader.catalog.lists import read_listing
from hpcreader.config import Config
from hpcreader.config.model import Reader
from hpcreader.config.writing import to_tree
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, StateError
from hpcreader.core.fields import Field, Fields
from hpcreader.core.listing import Listing
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.core.strings import Strings
from hpcreader.order import ORDER_VERSIONS

if TYPE_CHECKING:
    from hpcreader.comm import Cluster
    from hpcreader.job.stores import Identity, OpenReader
    from hpcreader.store.store import Store

MARK = "hpcreader_run_record"
RECORD_VERSION = 2
LONGEST_LOGGED = 2**14  # characters

Record = dict[str, Any]


def publish(
    config: Config, cluster: "Cluster", readers: Sequence["OpenReader"], identities: Sequence["Identity"], meter: Meter
) -> Record | None:
    """On rank 0: make the record, log it, and save it if the config asks."""
    if cluster.rank:
        return None
    record = {
        MARK: RECORD_VERSION,
        "order_version": 2 if any(reader.shares for reader in readers) else 1,
        "ranks": cluster.size,
        "nodes": cluster.nodes,
        "config": to_tree(config),
        "readers": [each for pair in zip(readers, identities, strict=True) for each in _lists(*pair)],
    }
    text = json.dumps(record, separators=(",", ":"))
    if config.run_record:
        with meter.stage("record", lambda: f"saving {config.run_record}"):
            _save(config.run_record, text)
    too_long = f"too long to log, {f'saved as {config.run_record}' if config.run_record else 'so set run_record'}"
    if sys.stderr.isatty():  # which is no log, and keeps nothing
        log.info(f"run record: {f'saved as {config.run_record}' if config.run_record else 'set run_record to keep it'}")
    else:
        log.info(f"run record: {text if len(text) <= LONGEST_LOGGED else too_long}")
    return record


def is_record(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # a look into a pipe would use it up
        return False
    with open(path, "rb") as file:
        return f'"{MARK}"'.encode() in file.read(2**22)


def read_record(path: str | os.PathLike[str]) -> Record:
    """The file may be the job's log, or that line of it."""
    text = Path(path).read_text(encoding="utf-8-sig")
    if (found := text.count(f'"{MARK}"')) > 1:
        raise StateError(f"{os.fspath(path)} holds {found} run records: keep the line of one job")
    return json.JSONDecoder().raw_decode(text, text.index("{", max(0, text.find("run record: {"))))[0]


def check_version(record: Record, name: str) -> None:
    if record[MARK] not in (1, RECORD_VERSION) or record["order_version"] not in ORDER_VERSIONS:
        raise StateError(
            f"{name}: the run record has version {record[MARK]!r} and order version {record['order_version']!r}, but "
            f"this hpcreader reads 1 to {RECORD_VERSION} and 1 to {ORDER_VERSIONS[-1]}: use the release that wrote it"
        )


def catalog_of(described: Record, reader: Reader) -> Catalog:
    """The job's catalog, less its labels, with no data file opened."""
    listing = read_listing(reader, described["matched"] and _unpacked(described["matched"]))
    if described["entries"] != len(listing):
        raise changed(listing, f"it had {described['entries']} entries, and now {len(listing)}")
    counts, groups = described["counts"], described["groups"]
    starts = None if counts is None else np.concatenate([[0], np.cumsum(np.repeat(*np.array(counts).T))])
    if groups == "listed":
        groups = listing.members.names if listing.members else None
        if groups is None or len(groups) != described["samples"]:
            raise changed(listing, f"it had {described['samples']} samples, and now {len(groups or ())}")
    elif groups is not None:
        groups = Strings.of(_unpacked(groups))
    fields = fields_of(described)
    numbers: Record = {key: _numbers(*described[key]) for key in ("times", "sequences") if key in described}
    numbers["calendar"] = described.get("calendar", Catalog.calendar)
    per_sequence = tuple(described.get("per_sequence", ()))
    return Catalog(listing, fields, starts, groups, exact=described["exact"], per_sequence=per_sequence, **numbers)


def fields_of(described: Record) -> Fields:
    return {name: _field(*facts) for name, facts in described["fields"].items()}


def changed(listing: Listing, how: str) -> StateError:
    return StateError(f"{listing.origin} has changed since the run: {how}")


def _lists(reader: "OpenReader", identity: "Identity") -> Iterator[Record]:
    excluded = {part: ids.tolist() for part, _, ids in reader.mixture.split(reader.excluded)}
    for part, each in enumerate(reader.held):
        described = {"fingerprint": identity.fingerprints[part], "content": identity.contents[part]} | _describe(
            each.main
        )
        if each.trajectories and each.trajectories.files.skipped:
            described["skipped_sequences"] = list(each.trajectories.files.skipped)
        yield described | ({"excluded": excluded[part]} if part in excluded else {}) | _window_facts(each.main.catalog)


def _window_facts(catalog: Catalog) -> Record:
    facts: Record = {"per_sequence": catalog.per_sequence} if catalog.per_sequence else {}
    facts |= {} if catalog.calendar == Catalog.calendar else {"calendar": catalog.calendar}
    for key in "times", "sequences":
        if (numbers := getattr(catalog, key)) is not None:
            facts[key] = [
                numbers.dtype.name,
                _compressed(np.diff(numbers.view(np.int64), prepend=0).astype("<i8").tobytes()),
            ]
    return facts


def _numbers(dtype: str, text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").cumsum().view(dtype)


def _describe(store: "Store") -> Record:
    catalog = store.catalog
    counts: Any = None
    groups: Any = None
    if catalog.starts is not None:
        counts = [[samples, len(list(run))] for samples, run in groupby(np.diff(catalog.starts).tolist())]
    if catalog.groups is not None:
        members = catalog.listing.members
        listed = members and not members.exclude and _terminated(members.names) == _terminated(catalog.groups)
        groups = "listed" if listed else _packed(catalog.groups)
    return {
        "entries": len(catalog.listing),
        "samples": len(catalog),
        "matched": _packed(catalog.listing.entries) if store.reader.data_file_pattern else None,
        "counts": counts,
        "groups": groups,
        "fields": {name: _field_facts(field) for name, field in store.fields.items()},
        "exact": catalog.exact,
        "skipped": list(store.files.skipped),
    }


def _field_facts(field: Field) -> list:
    return [field.dtype.name, field.shape, field.kind, *filter(None, [field.chosen_channels])]


def _field(dtype: str, shape: list, kind: Any, chosen: list | None = None) -> Field:
    return Field(np.dtype(dtype), tuple(shape), kind, chosen_channels=(chosen[0], tuple(chosen[1])) if chosen else None)


def _terminated(names: Strings) -> bytes:
    """Each followed by a zero byte, which no file's or group's name holds."""
    return np.insert(
        names.text[names.offsets[0] : names.offsets[-1]], names.offsets[1:] - names.offsets[0], 0
    ).tobytes()


def _packed(names: Strings) -> str:
    return _compressed(_terminated(names))


def _compressed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def _unpacked(packed: str) -> list[str]:
    return zlib.decompress(base64.b64decode(packed)).decode(errors="surrogateescape").split("\0")[:-1]


def _save(path: str, text: str) -> None:
    try:
        if os.path.exists(path) and not is_record(path) and (os.path.getsize(path) or not os.path.isfile(path)):
            raise ConfigError(f"run_record {path} exists and is not a run record: choose another name")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial := f"{path}.{os.getpid()}.partial", "w") as file:
            file.write(text + "\n")
        if is_record(path) and Path(path).read_bytes() != Path(partial).read_bytes():
            # A job that resumes on other ranks must not cost the earlier job its record.
            kept = next(name for number in count(1) if not os.path.lexists(name := f"{path}.{number}"))
            os.rename(path, kept)
            log.info(f"the earlier run record is now {kept}")
        os.replace(partial, path)
    except OSError as error:
        raise ConfigError(f"cannot save run_record {path}: {error.strerror}") from None
