"""A job's start, from top to bottom."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from hpcreader.catalog.indexing import open_list
from hpcreader.comm import join
from hpcreader.comm.abort import agreed, end_job_for, end_job_on_uncaught_exception
from hpcreader.comm.launch import trainer_number
from hpcreader.config.overrides import Overrides
from hpcreader.feed.device import choose_device
from hpcreader.job.agreement import ConfigSource, agreed_config
from hpcreader.job.data import Data
from hpcreader.job.feeding import start_feeds
from hpcreader.job.rank import Rank
from hpcreader.job.roles import replicas
from hpcreader.job.stores import OpenList, check_roles, open_store
from hpcreader.store.preload import preload
from hpcreader.store.summary import summarise

if TYPE_CHECKING:
    from mpi4py import MPI


def open(config: ConfigSource, *, comm: "MPI.Intracomm | None" = None, overrides: Overrides | None = None) -> Data:
    """Preload a config's data across the ranks of `comm` (default: all). Collective; a fault is raised on every rank.

    with hpcreader.open("imagenet.yaml") as data:
        for batch in data["train"]:
            ...
    """
    return start(config, comm, overrides, open_list)


def start(source: ConfigSource, comm: "MPI.Intracomm | None", overrides: Overrides | None, lists: OpenList) -> Data:
    cluster = join(comm)
    if cluster.size > 1:
        end_job_on_uncaught_exception()
    undo = ExitStack()
    undo.callback(cluster.close)
    try:
        config = agreed_config(cluster, source, overrides, trainer_number(comm))
        cluster.agree(partial(replicas, config, cluster.size))
        device = choose_device(config.device, cluster, whole_job=comm is None)
        rank = Rank.start(cluster, config, undo)
        stores = [open_store(reader, rank, lists) for reader in config.reader]
        check_roles(config, stores, rank)
        budget = preload(stores, config.data_store, rank.meter)
        usages = [summarise(store, budget) for store in stores]
        return Data(config, device, rank, *start_feeds(config, device, rank, stores, usages, undo), undo)
    except BaseException as error:
        if cluster.size > 1 and not agreed(error):  # the others are in a collective call, with no way out
            end_job_for(error)
        undo.close()
        raise
