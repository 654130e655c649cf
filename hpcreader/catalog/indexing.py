"""From a reader's config to its catalog: rank 0 parses the list, all ranks index the files, rank 0 joins labels."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hpcreader.catalog.leaks import refuse_leaky_split
from hpcreader.catalog.lists import number_classes_together, read_labels, read_listing, read_values
from hpcreader.catalog.merging import in_list_order, raise_faults
from hpcreader.catalog.shards import with_shards
from hpcreader.comm import Cluster
from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError, ListError, ReaderError
from hpcreader.core.fields import Fields, union
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.core.strings import Strings
from hpcreader.formats import ArraySource, MediaSource, make_source
from hpcreader.formats.arrays.masks import check_mask
from hpcreader.formats.joined.parts import blaming
from hpcreader.store.reading import describe_entry, explained


def build_catalog(reader: Reader) -> Catalog:
    """On one rank, with no MPI. Only array readers open their data files for it."""
    return index(reader, read_listing(reader), None, Cluster(), Meter())


def open_list(reader: Reader, cluster: Cluster, meter: Meter) -> tuple[Listing, ArraySource | MediaSource]:
    def parse() -> Listing:
        with meter.stage("list", lambda: str(reader.sample_list or reader.data_filename or reader.data_filedir)):
            return read_listing(reader)

    listing = with_shards(reader, cluster.from_first(parse), cluster, meter)
    return listing, cluster.agree(partial(make_source, reader, listing))


def index(
    reader: Reader,
    listing: Listing,
    source: ArraySource | MediaSource | None,
    cluster: Cluster,
    meter: Meter,
    all_faults: bool = False,
) -> Catalog:
    listing = with_shards(reader, listing, cluster, meter)
    if source is None and format_of(reader.name).holds_arrays:
        source = make_source(reader, listing)
    surveys = None
    if isinstance(source, ArraySource):
        survey = Survey(listing, source, meter, cluster.rank if cluster.size > 1 else None, all_faults)
        mine = (partial(survey.visit, entry) for entry in range(cluster.rank, len(listing), cluster.size))
        try:
            work_together(cluster, mine, 1, Progress(f"indexing {reader.role}", len(listing), "files"))
        finally:
            if cluster.size > 1:
                source.close()  # what a rank indexed is not what it will read
        surveys = cluster.collect(survey.found)

    def complete() -> Catalog:
        fields = source.fields if isinstance(source, MediaSource) else {}
        catalog = _merge(listing, surveys) if surveys else Catalog.of(listing, fields)
        return replace(with_labels(reader, catalog, meter), listing=None)  # type: ignore[arg-type]  # shared already

    catalog = replace(cluster.from_first(complete), listing=listing)
    refuse_leaky_split(reader, catalog, cluster, meter)
    return catalog


def with_labels(reader: Reader, catalog: Catalog, meter: Meter) -> Catalog:
    """With its labels, and the values of its columns. Outside a job, this is also where shards are indexed."""
    if catalog.listing.archived and not catalog.listing.shards:
        catalog = Catalog.of(with_shards(reader, catalog.listing, Cluster(), meter), catalog.fields)
    with meter.stage("list", lambda: f"the labels of {catalog.listing.origin}"):
        labels = read_labels(reader, catalog)
        values, classes = read_values(reader, catalog)
    if labels is not None and ("label" in catalog.fields or "label" in values):
        raise ConfigError(
            f'{reader.where}: "label" would be both a field of the files and the label file\'s labels: '
            "rename the field, as in fields: {target: label}, or give no labels"
        )
    if "label" in values and values["label"].dtype == np.int64 and values["label"].ndim == 1:
        labels = values.pop("label")
    return number_classes_together([reader], [replace(catalog, labels=labels, values=values, classes=classes)])[0]


@dataclass
class Found:
    """What one rank found in its share of the files: every `ranks`-th entry."""

    counts: list[int] = field(default_factory=list)
    groups: list[list[str] | None] = field(default_factory=list)
    times: list[np.ndarray | None] = field(default_factory=list)
    calendars: set[str] = field(default_factory=set)
    sequences: list[int | None] = field(default_factory=list)
    per_sequence: tuple[str, ...] = ()
    fields: Fields | None = None
    first_entry: int = 0  # that `fields` came from
    grain: int = 1
    exact: bool = True
    one_a_file: bool = True
    faults: dict[int, str] = field(default_factory=dict)


class Survey:
    def __init__(self, listing: Listing, source: ArraySource, meter: Meter, rank: int | None, all_faults: bool) -> None:
        self._listing, self._source, self._meter = listing, source, meter
        self._rank, self._all_faults = rank, all_faults
        self.found = Found(one_a_file=(source.reader.sample or listing.sample) == "file")

    def visit(self, entry: int) -> int:
        found, describe = self.found, partial(describe_entry, self._listing, entry)
        try:
            with explained(describe, self._rank), self._meter.stage("index", describe):
                contents = self._source.index(entry)
                if contents.fields != found.fields:
                    _check_masks(contents.fields)
                if contents.count and found.fields is None:
                    found.fields, found.first_entry = contents.fields, entry
                    found.per_sequence = contents.per_sequence
                elif contents.count and found.fields is not None:
                    found.fields = union(found.fields, contents.fields)
        except ReaderError as error:
            if not self._all_faults or isinstance(error, ConfigError):
                raise
            found.faults[entry] = str(error)
            return 1
        found.counts.append(contents.count)
        found.groups.append(contents.groups)
        found.times.append(contents.times)
        found.calendars.update(filter(None, [contents.calendar]))
        found.sequences.append(contents.sequence)
        found.grain, found.exact = max(found.grain, contents.grain), found.exact and contents.exact
        return 1


def _check_masks(fields: Fields) -> None:
    for name in (name for name in fields if fields[name].kind == "mask"):
        with blaming(name):
            check_mask(fields[name], fields)


def _merge(listing: Listing, shares: list[Found]) -> Catalog:
    raise_faults([share.faults for share in shares])
    fields: Fields | None = None
    for share in shares:
        if share.fields is not None:
            with explained(partial(describe_entry, listing, share.first_entry), None):
                fields = share.fields if fields is None else union(fields, share.fields)
    if fields is None:
        raise ListError(f"{listing.origin}: its {len(listing)} files hold no samples")
    counts = np.array(in_list_order([share.counts for share in shares]), np.int64)
    groups = in_list_order([share.groups for share in shares])
    sequences = in_list_order([share.sequences for share in shares])
    calendars = set().union(*(share.calendars for share in shares))  # several only if all have real dates
    return Catalog(
        listing,
        fields,
        starts=None if shares[0].one_a_file else np.concatenate([[0], np.cumsum(counts)]),
        groups=Strings.of(name for names in groups for name in names or ()) if any(groups) else None,
        grain=max(share.grain for share in shares),
        exact=all(share.exact for share in shares),
        times=_joined_times(listing, counts, in_list_order([share.times for share in shares])),
        calendar=calendars.pop() if len(calendars) == 1 else Catalog.calendar,
        sequences=np.array([rows or 0 for rows in sequences], np.int64) if any(sequences) else None,
        per_sequence=next(share.per_sequence for share in shares if share.fields is not None),
    )


def _joined_times(listing: Listing, counts: np.ndarray, times: list[np.ndarray | None]) -> np.ndarray | None:
    def kind(entry: int) -> str:
        each = times[entry]
        return "no times" if each is None else "dates for times" if each.dtype.kind == "M" else "numbers for times"

    if all(each is None for each in times):
        return None
    first, *others = entries = np.flatnonzero(counts).tolist()
    for entry in (entry for entry in others if kind(entry) != kind(first)):
        raise DataError(
            f"{describe_entry(listing, entry)}: has {kind(entry)}, but {listing.path(first)} has {kind(first)}: "
            'give the time variable "units" in all the files, or in none'
        )
    return None if times[first] is None else np.concatenate([times[entry] for entry in entries])
