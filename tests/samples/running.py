"""What each rank does with a random job. It imports little, since every rank must."""

import logging
import sys
from contextlib import ExitStack
from itertools import islice
from unittest.mock import patch

from samples.forms import samples_in

import hpcreader
from hpcreader.exchange import reply
from hpcreader.feed import prefetch
from hpcreader.store import filling, store

LIMITS = {
    "large": (store, "LARGE"),
    "bulky": (reply, "BULKY"),
    "fetch": (prefetch, "FETCH_BYTES"),
    "extent": (filling, "EXTENT_BYTES"),
}


def unchanged(sample, rng):
    return sample


def described(batch):
    facts = zip(samples_in(batch), batch.names, batch.source.tolist(), batch.valid.tolist(), strict=True)
    return [(*sample, *rest) for sample, *rest in facts]


def run(config, limits, resume, comm=None):
    """Two epochs of each role, and the rest of epoch 1 in a second reader that resumes. Or else the error's text."""
    with ExitStack() as stack:
        for name, value in limits.items():
            if value:
                stack.enter_context(patch.object(*LIMITS[name], value))
        try:
            with hpcreader.open(config, comm=comm) as data:
                alone = [sample for batch in data["train"].whole() for sample in described(batch)]
                looked_at = [
                    {n: t.numpy() for n, t in data["train"].sample(name, True).items()} for _, _, name, *_ in alone[:1]
                ]
                seen = {role: [list(map(described, data[role])) for _ in range(2)] for role in data}
                data["train"].set_epoch(1)
                for _ in islice(data["train"], resume):
                    state = data["train"].state_dict()
                found = {
                    "seen": seen,
                    "record": data.record,
                    "classes": data.classes,
                    "state": data["train"].state_dict(),
                    "alone": alone,
                    "raw": looked_at,
                }
        except hpcreader.ReaderError as error:
            return str(error)
        if resume:
            with hpcreader.open(config | {"data_store": {}}, comm=comm) as data:
                data["train"].load_state_dict(state)
                found["resumed"] = list(map(described, data["train"]))
    return found


def run_all(jobs):
    from mpi4py import MPI

    world, results = MPI.COMM_WORLD, []
    logging.getLogger("hpcreader").setLevel(logging.ERROR)
    for ranks, config, *rest in jobs:
        comm = world.Split(world.rank < ranks)
        if world.rank == 0:
            print(f"seed {config['seed']}", file=sys.stderr, flush=True)  # in case it ends the job
        results.append(run(config, *rest, comm) if world.rank < ranks else None)
        comm.Free()
    return results


def one_epoch_of_each(jobs):
    """The samples of each role, and the batches of graphs as they are."""
    results = {}
    for name, (config, overrides) in jobs.items():
        with hpcreader.open(config, overrides=overrides) as data:
            batches = {role: list(data[role]) for role in data}
        results[name] = {
            role: [sample for batch in each for sample in described(batch)] for role, each in batches.items()
        }
        results[name]["graphs"] = [batch for batch in batches["train"] if batch.offsets]
    return results
