"""Deciding where everything will live, and reading it there."""

import gc
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from hpcreader.comm.shared_work import Progress, Task, work_together
from hpcreader.config.model import DataStore
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Fields, WiderFields
from hpcreader.core.log import counted, log, size_text
from hpcreader.core.meter import Meter
from hpcreader.store.arena import Arenas
from hpcreader.store.background import BackgroundPreload, by_the_file
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.filling import Filler, HeapFiller, RaggedFiller, TableFiller
from hpcreader.store.media_filling import MediaFiller
from hpcreader.store.preload_ranks import PreloadRanks
from hpcreader.store.store import Store


class Restart(ReaderError):
    """A sample did not fit the fields that indexing found, or proved damaged, so the preload must begin again."""

    def __init__(self, number: int, fields: Fields) -> None:
        super().__init__(number, fields)
        self.number, self.fields = number, fields


def preload(stores: Sequence[Store], settings: DataStore, meter: Meter) -> MemoryBudget:
    """Collective. In the rare job whose samples prove wider or larger than was foreseen, it begins again."""
    cluster = stores[0].cluster
    replicate = settings.copies == "node" and cluster.nodes > 1
    while True:
        wider: dict[int, Fields] = {}
        try:
            budget = _preload([filler_for(store, meter, settings.decode) for store in stores], settings, replicate)
        except Restart as restart:
            wider[restart.number] = restart.fields
        else:
            if not any(map(_copies_overflowed, stores)):
                return budget
            replicate = False
            if cluster.rank == 0:
                log.warning(f'"copies: node" needs more than the {size_text(budget.limit)} of a node: keeping one copy')
        for number, store in enumerate(stores):
            store.close()
            cluster.agree(partial(store.reset, wider.get(number)))
        gc.collect()  # a fault's frames keep the old records in a cycle, which must go before free memory is measured
        cluster.barrier()


def filler_for(store: Store, meter: Meter, decode: str = "cpu") -> Filler:
    """Collective."""
    if store.decoder:
        return MediaFiller(store, meter, for_gpu=decode == "gpu")
    return (TableFiller if all(field.fixed for field in store.fields.values()) else RaggedFiller)(store, meter)


def preload_in_background(stores: Sequence[Store], settings: DataStore, meter: Meter) -> BackgroundPreload:
    """Collective. Only a few samples are read now, for their sizes."""
    cluster, fillers = stores[0].cluster, [filler_for(store, meter, settings.decode) for store in stores]
    budget, began = MemoryBudget(cluster, settings), time.monotonic()
    for filler in fillers:
        filler.place(replicated=False, longest=1 if by_the_file(filler) and isinstance(filler, TableFiller) else None)
        filler.estimate()
        filler.files.share_faults(cluster)
        filler.store.source.stamps.share_listed(cluster.node_array((len(filler.store.catalog.listing),), np.int64))
        if isinstance(filler, MediaFiller):
            filler.assume_shapes()
    _allocate(fillers, settings, budget)

    def say_so() -> None:
        if cluster.rank == 0:
            usage = sum(
                (Counter({key: store.usage()[key] for key in ("memory", "not_held")}) for store in stores), Counter()
            )
            log.info(
                f"the preload ended after {time.monotonic() - began:.0f} s: this node has {size_text(usage['memory'])} "
                f"in memory, and will read {counted(usage['not_held'], 'record')} again every epoch"
            )

    return BackgroundPreload(sorted(fillers, key=lambda filler: isinstance(filler, MediaFiller)), say_so)


def _preload(fillers: Sequence[Filler], settings: DataStore, replicate: bool) -> MemoryBudget:
    cluster = fillers[0].cluster
    budget = MemoryBudget(cluster, settings)
    for filler in fillers:
        filler.place(replicated=False)
        filler.probe()
    if replicate:
        _replicate_if_it_fits(fillers, budget)
    arenas = _allocate(fillers, settings, budget)
    # Arrays go first, since images can make do with less room by staying encoded.
    for filler in sorted(fillers, key=lambda filler: isinstance(filler, MediaFiller)):
        _load(filler, fillers.index(filler))
    if arenas:
        arenas.memory.map_filled()
    cluster.barrier()
    return budget


def _allocate(fillers: Sequence[Filler], settings: DataStore, budget: MemoryBudget) -> Arenas | None:
    for filler in fillers:
        if isinstance(filler, TableFiller):
            filler.allocate(budget)
    if not (heaped := [filler for filler in fillers if isinstance(filler, HeapFiller)]):
        return None
    arenas = Arenas(heaped[0].cluster, budget, heaped[0].store.placement.replicated)  # they share what tables leave
    for filler in heaped:
        filler.allocate(arenas, settings.hold)
    if settings.decode == "gpu" and (media := [filler for filler in heaped if isinstance(filler, MediaFiller)]):
        compact, whole = np.sum([filler.sizes() for filler in media], axis=0)
        fitting = np.clip((arenas.memory.room - compact) / (whole - compact), 0, 1) if whole > compact else 1
        for filler in media:
            filler.share_with_gpu({"auto": fitting, "encoded": 0, "decoded": 1}[settings.hold])
    return arenas


def _load(filler: Filler, number: int) -> None:
    store, cluster, files = filler.store, filler.cluster, filler.files
    stamps = store.source.stamps
    stamps.share_listed(cluster.node_array((len(store.catalog.listing),), np.int64))
    progress = Progress(f"preloading {store.reader.role}", store.selection.count, "records")
    tasks = (partial(_run, number, task) for task in filler.tasks())
    read = partial(work_together, cluster, tasks, store.workers.count + 1, progress)
    if not store.source.preload(read, PreloadRanks(store, filler.meter)):
        raise Restart(number, store.catalog.fields)
    files.share_faults(cluster)
    linked = cluster.gather_on_node(stamps.linked)
    cluster.agree(lambda: list(map(stamps.adopt_linked, linked)))
    files.preloaded = True
    filler.settle()


def _run(number: int, task: Task) -> int:
    try:
        return task()
    except WiderFields as wider:
        raise Restart(number, wider.fields) from None


def _replicate_if_it_fits(fillers: Sequence[Filler], budget: MemoryBudget) -> None:
    cluster = fillers[0].cluster
    need = sum(filler.selection.count * filler.store.record_size for filler in fillers)
    least = min(cluster.gather(budget.memory))
    if need <= least:
        for filler in fillers:
            filler.place(replicated=True)
    elif cluster.rank == 0:
        log.warning(
            f'"copies: node" needs {size_text(need)} a node, but the store has {size_text(least)}: keeping one copy'
        )


def _copies_overflowed(store: Store) -> bool:
    """Sizes that vary are known only after reading. Every node has the same records, so all ranks agree."""
    return store.placement.replicated and store.usage()["in_memory"] + len(store.files.skipped) < store.selection.count
