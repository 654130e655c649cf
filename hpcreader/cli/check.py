"""hpcreader check: all the faults at once, what the data is like, and the memory plan."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np

from hpcreader.catalog.indexing import open_list
from hpcreader.cli import arguments
from hpcreader.comm import Cluster, join, launch, resources
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.config import Config
from hpcreader.config.model import DataStore
from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError
from hpcreader.core.fields import WiderFields
from hpcreader.core.log import counted, size_text
from hpcreader.core.meter import Meter
from hpcreader.exchange.supply import Supply
from hpcreader.feed.user_steps import bound_alone
from hpcreader.job.agreement import agreed_config
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_steps, make_order, make_steps, role_names
from hpcreader.job.stores import open_store, refuse_leaks
from hpcreader.store.preload import filler_for, preload
from hpcreader.store.store import Store
from hpcreader.transforms.pipeline import pipelines_of

CLASSES_LISTED = 20
SAMPLES_TRIED = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--ranks", type=arguments.positive, metavar="P", help="plan for this many ranks")
    parser.add_argument("--nodes", type=arguments.positive, metavar="N", help="plan for this many nodes")
    parser.add_argument("--deep", action="store_true", help="read every sample; quicker under srun or mpirun")


def main(args: argparse.Namespace) -> None:
    cluster = join() if launch.launched() else Cluster()
    if cluster.size > 1:
        end_job_on_uncaught_exception()
    config = agreed_config(cluster, args.config, args.set, 0)
    nodes = args.nodes or cluster.nodes
    ranks = args.ranks or max(cluster.size, nodes * config.ranks_per_replica)
    if args.nodes and ranks < nodes:
        cluster.raise_any(ConfigError(f"--ranks {ranks} would leave some of the {nodes} nodes with no rank"))
    faults: dict[str, None] = {}  # in order, each once
    lines, stores = [], []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except ReaderError as error:
            faults.update(dict.fromkeys(str(error).splitlines()))

    with ExitStack() as stack:
        rank = Rank.start(cluster, config, stack)
        for reader in config.reader:
            with noting():
                pipelines_of(reader, role_names(reader))
            with noting():
                store = _examine(open_store(reader, rank, open_list, all_faults=True), args.deep, rank.meter)
                stores.append(store)
                errors = list(store.files.skipped.values())
                damaged = [error for error in errors if isinstance(error, DamagedSample)]
                if len(damaged) <= reader.max_bad_samples:
                    lines += [f"would skip {error}" for error in damaged]
                    errors = [error for error in errors if not isinstance(error, DamagedSample)]
                faults.update(dict.fromkeys(map(str, errors)))
                for role in store.selection.roles:
                    with noting():
                        lines += _describe(config, store, role, ranks)
                    with noting():
                        cluster.from_first(partial(_try_transforms, config, store, role, rank.meter))
        with noting():
            refuse_leaks(stores, rank)

    if cluster.rank == 0:
        for line in *lines, *_memory_plan(config.data_store, stores, nodes):
            print(line)
        if not faults:
            print("no faults" + ("" if args.deep else "; --deep also reads every sample"))
    sys.stdout.flush()
    cluster.raise_any(ReaderError("\n".join([f"{counted(len(faults), 'fault')}:", *faults])) if faults else None)


def _examine(store: Store, deep: bool, meter: Meter) -> Store:
    """Read a few samples for their sizes, or all of them, holding none and noting every fault."""
    store.files.forgiven, store.files.max_bad_samples = (DataError,), sys.maxsize
    if deep:
        stores = [store]
        preload(stores, DataStore(max_mem=0, hold="encoded"), meter)  # type: ignore[arg-type]
        store = stores[0]
    else:
        filler = filler_for(store, meter)
        filler.place(replicated=False)
        filler.estimate()
        store.files.share_faults(store.cluster)
    store.close()
    return store


def _try_transforms(config: Config, store: Store, role: str, meter: Meter) -> None:
    """On the role's first samples, since some faults, such as a crop that is too large, need real sizes to show."""
    order = make_order(config, store.reader, role, len(store.catalog), store.selection.roles[role])
    supply = Supply(store, order, meter)
    ids = order.ids_at(0, np.arange(min(order.size, SAMPLES_TRIED) if supply.pipeline.steps else 0))
    ids, store.files.forgiven = np.setdiff1d(ids, list(store.files.skipped)), ()
    with suppress(DamagedSample, WiderFields):  # which only reading every sample can judge
        if len(ids) and supply.pipeline.owner_steps == len(supply.pipeline.steps):
            list(supply.parts(0, ids))
        elif len(ids):
            bound_alone(supply, ids).alone(0, ids)


def _describe(config: Config, store: Store, role: str, ranks: int) -> Iterator[str]:
    catalog, selected = store.catalog, store.selection.roles[role]
    order = make_order(config, store.reader, role, len(catalog), selected)
    steps, plan = make_steps(config, store.reader, order, ranks), store.bind(role)
    yield (
        f"{role}: {order.size:,} samples from {len(catalog.listing):,} entries of {catalog.listing.origin}, "
        f"{counted(len(steps), 'step')} of {steps.batch_size} on {counted(ranks, 'rank')}"
    )
    for name, field in plan.delivered.items():
        yield f"  {name}: {field}" + ("" if plan.complete else ", before call")
    if catalog.labels is not None:
        classes, counts = np.unique(
            catalog.labels if selected is None else catalog.labels[selected], return_counts=True
        )
        each = ", ".join(f"{label}: {count:,}" for label, count in zip(classes[:CLASSES_LISTED], counts, strict=False))
        each += ", ..." * (len(classes) > CLASSES_LISTED)
        sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        yield f"  {len(classes):,} classes of {sizes} samples ({each})"
    check_steps(role, steps)


def _memory_plan(settings: DataStore, stores: list[Store], nodes: int) -> Iterator[str]:
    if not stores:
        return
    limit = resources.free_memory() // 2 if settings.max_mem is None else int(settings.max_mem)
    origin = "half of what is free here" if settings.max_mem is None else "max_mem"
    sharers = 1 if settings.copies == "node" else nodes
    encoded, decoded = (
        sum(s.selection.count * (getattr(s.decoder, size) if s.decoder else s.record_size) for s in stores)
        for size in ("encoded_size", "decoded_size")
    )
    forms = {"": decoded} if encoded == decoded else {"encoded": encoded, "decoded": decoded}
    yield f"memory on {counted(nodes, 'node')}, with {size_text(limit)} each ({origin}):"
    for form, size in forms.items():
        if settings.hold in ("auto", form) or not form:
            rest = "go to spill_dir" if settings.spill_dir else "be read again every epoch"
            more_nodes_help = limit > 0 and settings.copies != "node"
            enough = f", and {-(-size // limit):,} nodes would hold it all" if more_nodes_help else ""
            verdict = "fits" if size / sharers <= limit else f"{1 - limit * sharers / size:.0%} would {rest}{enough}"
            yield f"  {f'held {form}, about ' if form else ''}{size_text(size / sharers)} a node: {verdict}"
