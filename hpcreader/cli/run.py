"""hpcreader run: the main job, with no model."""

import argparse
import time
from typing import TYPE_CHECKING

import psutil

import hpcreader
from hpcreader.cli import arguments
from hpcreader.core.log import counted, size_text

if TYPE_CHECKING:
    from hpcreader import Data, Role


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    arguments.add_role(parser)
    parser.add_argument("--epochs", type=arguments.positive, default=1, metavar="N", help="default: 1")


def main(args: argparse.Namespace) -> None:
    open_config = hpcreader.open  # imports torch, which is no part of the preload
    began = time.perf_counter()
    with open_config(args.config, overrides=args.set) as data:
        role = data.cluster.agree(lambda: data[args.role])
        role.quiet()  # with no model, the reader is bound to be the bottleneck
        if data.rank == 0:
            size = f"{counted(data.world_size, 'rank')}, {counted(data.cluster.nodes, 'node')}"
            job = f"{size}, {data.exchange} exchange, {data.device}"
            print(f"opened in {time.perf_counter() - began:.2f} s ({job})", flush=True)
        for epoch in role.epochs(args.epochs):
            _run_epoch(data, role, epoch)


def _run_epoch(data: "Data", role: "Role", epoch: int) -> None:
    from hpcreader.feed.role import digest_text

    waited, began = role.seconds()["wait"], time.perf_counter()
    samples = sum(batch.global_size for batch in role)
    seconds, waited = time.perf_counter() - began, role.seconds()["wait"] - waited
    term = role.own_digest(epoch) if data.rank % data.config.ranks_per_replica == 0 else 0
    ranks = data.cluster.collect((seconds, waited, psutil.Process().memory_info().rss, term))
    if ranks:
        all_seconds, waits, memories, terms = zip(*ranks, strict=True)
        seconds = max(all_seconds)
        print(
            f"epoch {epoch}: {samples:,} samples in {seconds:.3f} s, {samples / seconds:,.0f} samples/s, "
            f"waited {max(waits):.3f} s, memory {size_text(role.store_stats()['memory'])} in the node's store "
            f"and {size_text(max(memories))} resident a rank, digest {digest_text(sum(terms))}",
            flush=True,
        )
