"""hpcreader check: all the faults at once, what the data is like, and the memory plan."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from hpcreader.catalog.indexing import open_list
from hpcreader.cli import arguments
from hpcreader.comm import Cluster, join, launch, resources
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.config import Config
from hpcreader.config.model import DataStore
from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError
from hpcreader.core.fields import WiderFields
from hpcreader.core.log import counted, size_text
from hpcreader.exchange.base import filled
from hpcreader.job.agreement import agreed_config
from hpcreader.job.datasets.arrays import RaggedDataset
from hpcreader.job.datasets.base import Dataset, pipelines
from hpcreader.job.datasets.making import open_dataset
from hpcreader.job.datasets.media import MediaDataset
from hpcreader.job.preload import preload
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_steps, make_order, make_steps, role_names
from hpcreader.job.supply import RoleSupply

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
    lines, datasets = [], []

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
                pipelines(reader, role_names(reader))
            with noting():
                dataset = _examine(open_dataset(reader, rank, open_list, all_faults=True), args.deep)
                datasets.append(dataset)
                errors = list(dataset.files.skipped.values())
                damaged = [error for error in errors if isinstance(error, DamagedSample)]
                if len(damaged) <= reader.max_bad_samples:
                    lines += [f"would skip {error}" for error in damaged]
                    errors = [error for error in errors if not isinstance(error, DamagedSample)]
                faults.update(dict.fromkeys(map(str, errors)))
                for role in dataset.selection.roles:
                    with noting():
                        lines += _describe(config, dataset, role, ranks)
                    with noting():
                        cluster.from_first(partial(_try_transforms, config, dataset, role))
    if cluster.rank == 0:
        for line in *lines, *_memory_plan(config.data_store, datasets, nodes):
            print(line)
        if not faults:
            print("no faults" + ("" if args.deep else "; --deep also reads every sample"))
    sys.stdout.flush()
    cluster.raise_any(ReaderError("\n".join([f"{counted(len(faults), 'fault')}:", *faults])) if faults else None)


def _examine(dataset: Dataset, deep: bool) -> Dataset:
    """Read a few samples for their sizes, or all of them, holding none and noting every fault."""
    dataset.files.forgiven, dataset.files.max_bad_samples = (DataError,), sys.maxsize
    if deep:
        datasets = [dataset]
        preload(datasets, DataStore(max_mem=0, hold="encoded"), dataset.rank)  # type: ignore[arg-type]
        dataset = datasets[0]
    elif isinstance(dataset, MediaDataset):
        dataset.place(replicated=False)
        dataset.probe()
        dataset.files.share_faults(dataset.rank.cluster)
    dataset.close()
    return dataset


def _try_transforms(config: Config, dataset: Dataset, role: str) -> None:
    """On the role's first samples, since some faults, such as a crop that is too large, need real sizes to show."""
    order = make_order(config, dataset.reader, role, len(dataset.catalog), dataset.selection.roles[role])
    supply = RoleSupply(dataset, order, dataset.rank.meter)
    ids = order.ids_at(0, np.arange(min(order.size, SAMPLES_TRIED) if supply.plan.steps else 0))
    dataset.files.forgiven = ()
    for sample in np.setdiff1d(ids, list(dataset.files.skipped)):
        with suppress(DamagedSample, WiderFields):  # which only reading every sample can judge
            filled(supply, 0, np.array([sample]), BufferPool())


def _describe(config: Config, dataset: Dataset, role: str, ranks: int) -> Iterator[str]:
    catalog, selected = dataset.catalog, dataset.selection.roles[role]
    order = make_order(config, dataset.reader, role, len(catalog), selected)
    steps, plan = make_steps(config, dataset.reader, order, ranks), dataset.bind(dataset.pipelines[role])
    yield (
        f"{role}: {order.size:,} samples from {len(catalog.listing):,} entries of {catalog.listing.origin}, "
        f"{counted(len(steps), 'step')} of {steps.batch_size} on {counted(ranks, 'rank')}"
    )
    for name, field in plan.fields.items():
        final = replace(field, dtype=np.dtype(np.float32)) if name in plan.affine else field
        yield f"  {name}: {final}" + (", before call" if plan.open_ended else "")
    if catalog.labels is not None:
        classes, counts = np.unique(
            catalog.labels if selected is None else catalog.labels[selected], return_counts=True
        )
        each = ", ".join(f"{label}: {count:,}" for label, count in zip(classes[:CLASSES_LISTED], counts, strict=False))
        each += ", ..." * (len(classes) > CLASSES_LISTED)
        sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        yield f"  {len(classes):,} classes of {sizes} samples ({each})"
    check_steps(role, steps)


def _memory_plan(settings: DataStore, datasets: list[Dataset], nodes: int) -> Iterator[str]:
    if not datasets:
        return
    limit = resources.free_memory() // 2 if settings.max_mem is None else int(settings.max_mem)
    origin = "half of what is free here" if settings.max_mem is None else "max_mem"
    sharers = 1 if settings.copies == "node" else nodes
    compact = sum(dataset.count * dataset.record_size() for dataset in datasets)
    decoded = sum(d.count * (d.decoded_size if isinstance(d, MediaDataset) else d.record_size()) for d in datasets)
    forms = {"": compact} if compact == decoded else {"encoded": compact, "decoded": decoded}
    yield f"memory on {counted(nodes, 'node')}, with {size_text(limit)} each ({origin}):"
    for form, size in forms.items():
        if settings.hold in ("auto", form) or not form:
            rest = "go to spill_dir" if settings.spill_dir else "be read again every epoch"
            more_nodes_help = limit > 0 and settings.copies != "node"
            enough = f", and {-(-size // limit):,} nodes would hold it all" if more_nodes_help else ""
            verdict = "fits" if size / sharers <= limit else f"{1 - limit * sharers / size:.0%} would {rest}{enough}"
            yield f"  {f'held {form}, about ' if form else ''}{size_text(size / sharers)} a node: {verdict}"
    if any(isinstance(dataset, RaggedDataset) and not dataset.sample_size for dataset in datasets):
        yield "  that leaves out the fields whose size varies: --deep measures them"
