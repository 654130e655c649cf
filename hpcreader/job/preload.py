"""Deciding where everything will live, and reading it there."""

import gc
from collections.abc import Sequence
from functools import partial

import numpy as np

from hpcreader.comm.shared_work import Progress, Task, work_together
from hpcreader.config.model import DataStore
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Fields, WiderFields
from hpcreader.core.log import log, size_text
from hpcreader.job.datasets.arrays import TableDataset
from hpcreader.job.datasets.base import Dataset
from hpcreader.job.datasets.heaped import HeapedDataset
from hpcreader.job.datasets.making import remade
from hpcreader.job.datasets.media import DECODED, MediaDataset
from hpcreader.job.rank import Rank
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.heap import Arenas

SAFETY = 1.1  # on estimated sizes


class Restart(ReaderError):
    """A sample did not fit the fields that indexing found, so that data set must be made again, wider."""

    def __init__(self, role: str, fields: Fields) -> None:
        super().__init__(role, fields)
        self.role, self.fields = role, fields


def preload(datasets: list[Dataset], settings: DataStore, rank: Rank) -> MemoryBudget:
    """Collective. In the rare job whose samples prove wider or larger than was foreseen, the data sets are replaced."""
    cluster = rank.cluster
    replicate = settings.copies == "node" and cluster.nodes > 1
    while True:
        wider: dict[str, Fields] = {}
        try:
            space = _preload(datasets, settings, replicate, rank)
        except Restart as restart:
            wider[restart.role] = restart.fields
        else:
            if not any(map(_copies_overflowed, datasets)):
                return space
            replicate = False
            if cluster.rank == 0:
                log.warning(f'"copies: node" needs more than the {size_text(space.limit)} of a node: keeping one copy')
        datasets[:] = [cluster.agree(partial(remade, d, wider.get(d.reader.role))) for d in datasets]
        gc.collect()  # a fault's frames keep the old store in a cycle, and it must go before free memory is measured
        cluster.barrier()


def _preload(datasets: Sequence[Dataset], settings: DataStore, replicate: bool, rank: Rank) -> MemoryBudget:
    cluster, space = rank.cluster, MemoryBudget(rank.cluster, settings)
    media = [dataset for dataset in datasets if isinstance(dataset, MediaDataset)]
    for dataset in datasets:
        dataset.place(replicated=False)
    for dataset in media:
        dataset.probe()
    if replicate:
        _replicate_if_it_fits(datasets, space, rank)

    for dataset in datasets:
        if isinstance(dataset, TableDataset):
            dataset.allocate(space)
    if heaped := [dataset for dataset in datasets if isinstance(dataset, HeapedDataset)]:
        arenas = Arenas(cluster, space, heaped[0].placement.replicated)
        for dataset in heaped:
            dataset.allocate(arenas)
        _choose_forms(media, settings.hold, arenas, rank)

    for dataset in datasets:
        _load(dataset, rank)
    if heaped and heaped[0].placement.replicated:
        arenas.replicate(cluster)
    cluster.barrier()
    return space


def _load(dataset: Dataset, rank: Rank) -> None:
    cluster, files = rank.cluster, dataset.files
    files.stamps = cluster.node_array((len(dataset.catalog.listing),), np.int64)
    progress = Progress(f"preloading {dataset.reader.role}", dataset.count, "records")
    work_together(cluster, (partial(_run, dataset, task) for task in dataset.tasks()), rank.workers.count + 1, progress)
    files.share_faults(cluster)
    files.preloaded = True
    dataset.settle()


def _run(dataset: Dataset, task: Task) -> int:
    try:
        return task()
    except WiderFields as wider:
        raise Restart(dataset.reader.role, wider.fields) from None


def _replicate_if_it_fits(datasets: Sequence[Dataset], space: MemoryBudget, rank: Rank) -> None:
    need, least = sum(d.count * d.record_size() for d in datasets), min(rank.cluster.gather(space.memory))
    if need <= least:
        for dataset in datasets:
            dataset.place(replicated=True)
    elif rank.cluster.rank == 0:
        log.warning(
            f'"copies: node" needs {size_text(need)} a node, but the store has {size_text(least)}: keeping one copy'
        )


def _copies_overflowed(dataset: Dataset) -> bool:
    """Sizes that vary are known only after reading. Every node has the same records, so all ranks agree."""
    return dataset.placement.replicated and dataset.usage()["in_memory"] + len(dataset.files.skipped) < dataset.count


def _choose_forms(media: Sequence[MediaDataset], hold: str, arenas: Arenas, rank: Rank) -> None:
    """Under `auto`, everything gets room to be held encoded; then, in the config's order, decoded where that fits."""
    counts = [sum(map(len, dataset.placement.mine())) for dataset in media]
    spoken_for = int(SAFETY * sum(count * dataset.encoded_size for dataset, count in zip(media, counts, strict=True)))
    spare = arenas.memory.room - spoken_for
    for dataset, count in zip(media, counts, strict=True):
        extra = count * (dataset.decoded_size - dataset.encoded_size)
        too_large = rank.cluster.total(extra > max(0, spare))[0]
        if hold == "decoded" or (hold == "auto" and not too_large):
            dataset.form, dataset.keep_free, spare = DECODED, spoken_for if hold == "auto" else None, spare - extra
        spoken_for -= int(SAFETY * count * dataset.encoded_size)
