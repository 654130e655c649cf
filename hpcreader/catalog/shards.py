"""Indexing tar shards, over all ranks."""

from dataclasses import replace
from functools import partial

from hpcreader.catalog.lists.labels import gives_labels
from hpcreader.catalog.merging import in_list_order, raise_faults
from hpcreader.comm import Cluster
from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.config.model import Reader
from hpcreader.core.errors import DataError
from hpcreader.core.listing import Listing, Shards
from hpcreader.core.meter import Meter
from hpcreader.store.reading import describe_entry, explained

THREADS = 4  # they take turns at waiting for the next header


def with_shards(reader: Reader, listing: Listing, cluster: Cluster, meter: Meter) -> Listing:
    """The listing with the samples of the archives that it names, if it does. Collective."""
    if not listing.archived or listing.shards:
        return listing
    from hpcreader.formats.shards.index import ShardIndexer, joined_shards, shard_fields

    fields = cluster.agree(partial(shard_fields, reader, listing))
    has_label = "label" in fields or (listing.columns is not None and "label" in listing.columns.valued)
    indexer = ShardIndexer(reader, fields, labelled=not has_label and not gives_labels(reader, listing))
    mine = range(cluster.rank, len(listing), cluster.size)
    found: dict[int, Shards] = {}
    faults: dict[int, str] = {}

    def visit(entry: int) -> int:
        describe = partial(describe_entry, listing, entry)
        try:
            with explained(describe, cluster.rank if cluster.size > 1 else None):
                found[entry] = indexer.index(listing.path(entry), partial(meter.stage, "index", describe))
        except DataError as error:
            faults[entry] = str(error)
        return 1

    progress = Progress(f"indexing {reader.role}", len(listing), "shards")
    work_together(cluster, (partial(visit, entry) for entry in mine), THREADS, progress)
    shares = cluster.collect(([found[entry] for entry in sorted(found)], faults))

    def merge() -> Shards:
        raise_faults([faults for _, faults in shares])
        return joined_shards(listing, in_list_order([shards for shards, _ in shares]))

    return replace(listing, shards=cluster.from_first(merge))
