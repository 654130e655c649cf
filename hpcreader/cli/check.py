"""hpcreader check: all the faults at once, what the data is like, and the memory plan."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np

from hpcreader.cli import arguments
from hpcreader.cli.describing import describe_role
from hpcreader.comm import Cluster, join, launch, resources
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.config.model import DataStore
from hpcreader.core.buffers import scratch_rows, spans
from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError
from hpcreader.core.fields import WiderFields
from hpcreader.core.log import counted, size_text
from hpcreader.core.meter import Meter
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.user_steps import AVERAGED, bound_alone
from hpcreader.job.agreement import agreed_config
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_holes, check_steps, make_order, make_steps, role_names, tiles_of
from hpcreader.job.stores import Indexed, OpenReader, index_reader, open_reader, refuse_leaks, with_common_classes
from hpcreader.store.preload import filler_for, preload
from hpcreader.store.store import Store
from hpcreader.transforms.pipeline import pipelines_of

SAMPLES_TRIED, MADE_AT_ONCE = 4, 256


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
    unsuited: set[str] = set()  # transforms that have their fault already
    lines: list[str] = []
    readers: list[OpenReader] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except ReaderError as error:
            new = [line for line in str(error).splitlines() if not any(f'": {step}: ' in line for step in unsuited)]
            faults.update(dict.fromkeys(new))

    def check_reader(indexed: Indexed) -> None:
        readers.append(opened := open_reader(indexed, config.seed, rank))
        for store in opened.stores:
            skipped, errors = _examine(store, args.deep, rank.meter)
            lines.extend(f"would skip {error}" for error in skipped)
            faults.update(dict.fromkeys(_once_a_step(store, list(map(str, errors)), unsuited)))
        costs = opened.costs(rank.meter, preloaded=False)
        for role in role_names(indexed.reader):
            order = make_order(config, opened.mixture, role, opened.shares)
            supply = cluster.agree(partial(RoleSupply, opened.mixture, opened.held, order, rank.meter))
            with noting():
                steps = make_steps(config, indexed.reader, order, ranks, costs)
                lines.extend(describe_role(supply, opened.shares, steps, ranks, opened.excluded))
                check_steps(role, steps)
            with noting():
                cluster.agree(partial(check_holes, order, opened.excluded if faults else opened.holes()))
                cluster.from_first(partial(_try_transforms, supply, opened.holes()))
                indices = any(field.index_into for field in supply.pipeline.fields.values())
                if args.deep and (indices or (supply.pipeline.has_user_steps and not faults)):
                    cluster.agree(partial(_make_all, supply, opened.holes(), cluster))
            if (tiles := tiles_of(config, indexed.reader)) != [None]:
                cluster.agree(partial(RoleSupply, opened.mixture, opened.held, order, rank.meter, 0, tiles))

    with ExitStack() as stack:
        rank, found = Rank.start(cluster, config, stack), []
        for reader in config.reader:
            for part in reader.parts:
                with noting():
                    pipelines_of(part, role_names(part))
            with noting():
                found.append(index_reader(reader, rank, all_faults=True))
        with noting():
            found = with_common_classes(found)
        for indexed in found:
            with noting():
                check_reader(indexed)
        with noting():
            refuse_leaks(readers, rank)

    stores = [store for opened in readers for store in opened.stores]
    if cluster.rank == 0:
        for line in *lines, *_memory_plan(config.data_store, stores, nodes):
            print(line)
        if not faults:
            print("no faults" + ("" if args.deep else "; --deep also reads every sample"))
    sys.stdout.flush()
    cluster.raise_any(ReaderError("\n".join([f"{counted(len(faults), 'fault')}:", *faults])) if faults else None)


def _examine(store: Store, deep: bool, meter: Meter) -> tuple[list[ReaderError], list[ReaderError]]:
    """Read a few samples for their sizes, or all of them, holding none. Give what a job would skip, and the faults."""
    allowed = store.files.max_bad_samples
    store.files.forgiven, store.files.max_bad_samples = (DataError,), sys.maxsize
    if deep:
        preload([store], DataStore(max_mem=0, hold="encoded"), meter)  # type: ignore[arg-type]
    else:
        filler = filler_for(store, meter)
        filler.place(replicated=False)
        filler.estimate()
        store.files.share_faults(store.cluster)
    store.files.forgiven = ()
    store.close()
    errors = store.files.damaged()
    damaged: list[ReaderError] = [error for error in errors if isinstance(error, DamagedSample)]
    return (
        (damaged, [e for e in errors if not isinstance(e, DamagedSample)]) if len(damaged) <= allowed else ([], errors)
    )


def _once_a_step(store: Store, faults: list[str], unsuited: set[str]) -> list[str]:
    """A transform that many samples do not suit is one fault, with one remedy."""
    for where in dict.fromkeys(step.where for bound in store.bound.values() for step in bound.steps):
        if len(own := [fault for fault in faults if f'": {where}: ' in fault]) > 1:
            unsuited.add(where)
            first = f"{own[0]} (and {counted(len(own) - 1, 'more sample')})"
            faults = [fault for fault in faults if f'": {where}: ' not in fault] + [first]
    return faults


def _try_transforms(supply: RoleSupply, holes: np.ndarray) -> None:
    """On the role's first samples, since some faults, such as a crop that is too large, need real sizes to show."""
    pipeline, order = supply.pipeline, supply.order
    graphs = any(field.concat for field in pipeline.fields.values())
    ids = np.setdiff1d(order.ids_at(0, np.arange(min(order.size, SAMPLES_TRIED))), holes)
    with suppress(DamagedSample, WiderFields):  # which only reading every sample can judge
        if len(ids) and (pipeline.has_user_steps or graphs or pipeline.assumed_unit):
            (steps := bound_alone(supply, holes, ids)).alone(0, ids)
            if steps.pipeline.assumed_unit:
                steps.check_scale(list(map(steps.averages, steps.ids_to_try(holes, AVERAGED).tolist())))
        elif len(ids) and pipeline.steps:
            for each, items, _ in supply.routes(ids):
                list(each.parts(0, items, use_store=False) if len(items) else ())


def _make_all(supply: RoleSupply, holes: np.ndarray, cluster: Cluster) -> None:
    """Row numbers, the user's own steps and all that follow those are judged only as a batch is made."""
    order, steps = supply.order, None
    at_once = min(MADE_AT_ONCE, scratch_rows(supply.size_of(supply.pipeline.sent)))
    for span in list(spans(order.count, at_once))[cluster.rank :: cluster.size]:
        if len(ids := np.setdiff1d(order.ids_of(np.arange(span.start, span.stop)), holes)):
            steps = steps or bound_alone(supply, holes, ids)
            steps.alone(0, ids)


def _memory_plan(settings: DataStore, stores: list[Store], nodes: int) -> Iterator[str]:
    if not stores or any(s.decoder and not s.decoder.decoded_size for s in stores):  # no sample was fit to measure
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
            if size / sharers > limit and form == "decoded" and settings.hold == "auto":
                verdict = f"does not fit, so some or all would be held encoded{enough and enough + ' decoded'}"
            yield f"  {f'held {form}, about ' if form else ''}{size_text(size / sharers)} a node: {verdict}"
