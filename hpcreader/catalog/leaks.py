"""Refusing samples that would be both trained on and held out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from hpcreader.catalog.lists.faults import quoted
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.names import full_paths
from hpcreader.catalog.lists.packed import concatenate, ranges, replaced, take
from hpcreader.catalog.same_files import same_files
from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config.formats import format_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.core.id_sets import IdRuns
from hpcreader.core.meter import Meter

#: The names of such roles. One that also says "train", as `train_eval` does, means to read the training samples.
HELD_OUT = re.compile(r"(?i)(?!.*train)(.*[^a-z])?(valid|test|eval|tournament|h[eo]ld.?out|(val|dev)(set)?(?![a-z]))")
MOST_ROWS = 2**22  # of a file of windows that are compared; only tokens have more, and no times to tell them apart by
END = 2**62  # past any row or frame

#: A reader, its catalog, and each of its roles' rows.
Selected = tuple[Reader, Catalog, Mapping[str, np.ndarray | IdRuns | None]]


@dataclass(frozen=True, eq=False)
class _Side:
    reader: Reader
    catalog: Catalog
    role: str
    ids: np.ndarray | IdRuns | None

    @property
    def is_trained_on(self) -> bool:
        """Under another name, such as `finetune`, it shows by being shuffled."""
        shuffled = self.reader.shuffle and self.role == self.reader.role
        return self.role == "train" or (shuffled and not HELD_OUT.match(self.role))

    def entries(self) -> np.ndarray:
        """Those that it has samples of."""
        catalog, used = self.catalog, np.zeros(len(self.catalog.listing), bool)
        if self.ids is None:
            used[:] = True if catalog.starts is None else np.diff(catalog.starts) > 0
        elif catalog.starts is None:
            used[self.ids] = True  # type: ignore[index]
        else:
            used = np.diff(self.ids.searchsorted(catalog.starts)) > 0
        return np.flatnonzero(used)

    def ids_in(self, entries: np.ndarray) -> np.ndarray:
        starts = self.catalog.starts
        if starts is None:
            return entries
        if self.ids is None:
            return ranges(starts[entries], np.diff(starts)[entries])
        first, last = self.ids.searchsorted(starts[entries]), self.ids.searchsorted(starts[entries + 1])
        return self.ids[ranges(first, np.minimum(last - first, MOST_ROWS if isinstance(self.ids, IdRuns) else END))]

    def cite(self, sample: np.ndarray) -> str:
        [entry], [name] = self.catalog.locate(sample)[0], self.catalog.names(sample)
        return f"{quoted(name)} ({self.catalog.listing.where(entry)})"


def refuse_shared_samples(
    readers: Iterable[Selected], cluster: Cluster | None = None, meter: Meter | None = None
) -> None:
    """Raise if a held-out role of one reader has a sample that another trains on, unless it `shares_samples`.

    With a cluster it is collective, and the ranks share the look at the files' folders.
    """
    sides = [_Side(reader, catalog, role, ids) for reader, catalog, roles in readers for role, ids in roles.items()]
    pairs = [
        (train, held)
        for train, held in product(sides, sides)
        if (train.is_trained_on and HELD_OUT.match(held.role) and held.reader is not train.reader)
        and not held.reader.shares_samples
        and _read_one_array(train.reader, held.reader)
    ]
    _refuse(pairs, cluster or Cluster(), meter or Meter())


def refuse_leaky_split(reader: Reader, catalog: Catalog, cluster: Cluster, meter: Meter) -> None:
    """Raise if the list has a file under two names, and the split deals it to two roles. Collective."""
    if reader.splits and format_of(reader.name).grammar and not reader.shares_samples:
        roles = cluster.from_first(lambda: Selection.of(reader, catalog).rows)
        sides = [_Side(reader, catalog, role, ids) for role, ids in roles.items()]
        _refuse(list(combinations(sides, 2)), cluster, meter)


def _refuse(pairs: list[tuple[_Side, _Side]], cluster: Cluster, meter: Meter) -> None:
    if not pairs:
        return
    sides = dict.fromkeys(side for pair in pairs for side in pair)
    entries = {side: side.entries() for side in sides} if cluster.rank == 0 else {}
    files = same_files(
        lambda: concatenate(*(full_paths(side.catalog.listing, used) for side, used in entries.items())), cluster, meter
    )

    def compare() -> None:
        ends = np.cumsum([len(used) for used in entries.values()])
        files_of = dict(zip(sides, np.split(files, ends[:-1]), strict=True))
        faults = [fault for pair in pairs if (fault := _leak(*pair, entries, files_of))]
        if faults:
            raise ConfigError("\n".join(faults))

    cluster.from_first(compare)


def _leak(
    first: _Side, second: _Side, entries: Mapping[_Side, np.ndarray], files_of: Mapping[_Side, np.ndarray]
) -> str | None:
    def in_files_of(other: _Side, side: _Side) -> tuple[np.ndarray, np.ndarray]:
        ids = side.ids_in(entries[side][np.isin(files_of[side], files_of[other], kind="table")])
        return ids, files_of[side][np.searchsorted(entries[side], side.catalog.locate(ids)[0])]

    (ids, files), (other_ids, other_files) = in_files_of(second, first), in_files_of(first, second)
    if not len(ids):
        return None
    spans = _spans(first, ids, second, other_ids)
    # All the files end to end on one axis, which has only the places where some span starts or stops.
    cuts, places = np.unique(spans, return_inverse=True)
    places = places.reshape(spans.shape) + np.concatenate([files, other_files]) * len(cuts)
    partners = _overlaps(places[:, : len(ids)], places[:, len(ids) :])
    shared = np.flatnonzero(partners >= 0)
    if not len(shared):
        return None
    if first.reader is second.reader:
        remedy = "These are two names of one file: list it under only one"
    else:
        remedy = "Give the two readers different samples"
    return (
        f'{second.reader.where}: role "{second.role}" shares {len(shared):,} of its samples with role "{first.role}": '
        f"{second.cite(other_ids[shared[:1]])} holds data of {first.cite(ids[partners[shared[:1]]])}. {remedy}, or "
        f'if the sharing is meant, set "shares_samples: true" (--set reader.{second.reader.role}.shares_samples=true)'
    ).removeprefix(": ")


def _spans(first: _Side, ids: np.ndarray, second: _Side, other_ids: np.ndarray) -> np.ndarray:
    """Where in its file each sample starts and stops, as two rows: the first side's samples, then the second's."""
    one_reader = first.reader is second.reader
    if one_reader and first.reader.split_by == "file" and first.reader.sample != "window":  # which cuts an only file
        return _whole(len(ids) + len(other_ids))
    groups, other_groups = first.catalog.groups, second.catalog.groups
    if groups is not None and other_groups is not None:
        names = concatenate(take(groups, ids), take(other_groups, other_ids))
        numbers = first_equal(replaced(names, "^/+|/+$", ""))
        return np.stack([numbers, numbers + 1])
    return np.hstack([_own_spans(first, ids, one_reader), _own_spans(second, other_ids, one_reader)])


def _own_spans(side: _Side, ids: np.ndarray, only_starts: bool) -> np.ndarray:
    """`only_starts` is for a reader that was asked to split a video's clips, which then may overlap."""
    catalog, reader = side.catalog, side.reader
    if catalog.listing.first_frames is not None:
        starts = catalog.listing.first_frames[ids]
        stops = np.where(starts < 0, END, starts + min((reader.new_length - 1) * reader.frame_stride + 1, END))
        return np.stack([starts, starts + 1 if only_starts else stops])
    if catalog.groups is not None:  # beside another kind of sample: within the whole file, but none of its rows
        return np.tile([[-1], [0]], len(ids))
    if catalog.starts is None:
        return _whole(len(ids))
    rows = catalog.locate(ids)[1]
    return np.stack([rows, rows + 1])


def _whole(count: int) -> np.ndarray:
    return np.tile([[-1], [END]], count)


def _overlaps(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of the other spans, one of the first that overlaps it, or -1."""
    order = np.argsort(spans[0], kind="stable")
    starts, stops = spans[:, order]
    reach = np.maximum.accumulate(stops)
    earliest = np.searchsorted(reach, others[0], side="right")  # the first that stops after the other starts
    return np.where(np.append(starts, np.iinfo(np.int64).max)[earliest] < others[1], np.append(order, -1)[earliest], -1)


def _read_one_array(first: Reader, second: Reader) -> bool:
    """One file may hold `x_train` beside `x_test`, which are different samples."""
    if not (first.fields and second.fields):
        return True
    return any(
        (path.startswith(other) or other.startswith(path)) and max(span.start, rest.start) < min(span.stop, rest.stop)
        for (path, span), (other, rest) in product(_arrays(first.fields.values()), _arrays(second.fields.values()))
    )


def _arrays(fields: Iterable[FieldSpec]) -> Iterator[tuple[str, range]]:
    """Each path, ended by "/" so that it starts those below it, and the values that are kept of it."""
    for field in fields:
        yield from _arrays(field.pack)
        if field.column is not None and not field.path:  # the whole file
            yield "", range(END)
        if field.path and not field.file:
            path = field.path.strip("/").removesuffix("*").rstrip("/")
            yield path and f"{path}/", range(END)[slice(*field.span or [None])]
