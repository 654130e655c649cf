"""A job's start, from top to bottom."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from hpcreader.catalog.indexing import open_list
from hpcreader.comm.abort import agreed, end_job_for, end_job_on_uncaught_exception
from hpcreader.comm.launch import trainer_number
from hpcreader.config.overrides import Overrides
from hpcreader.feed.device import choose_device
from hpcreader.job.agreement import ConfigSource, agreed_config
from hpcreader.job.data import Data
from hpcreader.job.datasets.making import OpenList, open_dataset
from hpcreader.job.feeding import start_feeds
from hpcreader.job.preload import preload
from hpcreader.job.rank import Rank
from hpcreader.job.roles import replicas
from hpcreader.job.summary import summarise
from hpcreader.watchdog.attendance import join_for_opening

if TYPE_CHECKING:
    from mpi4py import MPI


def open(config: ConfigSource, *, comm: "MPI.Intracomm | None" = None, overrides: Overrides | None = None) -> Data:
    """Preload a config's data across the ranks of `comm`, which are all ranks by default.

    It is collective, and a fault is raised on every rank.

    with hpcreader.open("imagenet.yaml") as data:
        for batch in data["train"]:
            ...
    """
    return start(config, comm, overrides, open_list)


def start(source: ConfigSource, comm: "MPI.Intracomm | None", overrides: Overrides | None, lists: OpenList) -> Data:
    cluster = join_for_opening(comm)
    if cluster.size > 1:
        end_job_on_uncaught_exception()
    watching, reading = ExitStack(), ExitStack()  # the watchdog may outlast the store
    watching.callback(cluster.close)
    try:
        config = agreed_config(cluster, source, overrides, trainer_number(comm))
        cluster.agree(partial(replicas, config, cluster.size))
        device = choose_device(config.device, cluster, whole_job=comm is None)
        rank = Rank.start(cluster, config, watching)
        reading.callback(rank.workers.close)
        datasets = [open_dataset(reader, rank, lists) for reader in config.reader]
        space = preload(datasets, config.data_store, rank)
        usages = [summarise(dataset, space, rank) for dataset in datasets]
        return Data(
            config, device, rank, *start_feeds(config, device, rank, datasets, usages, reading), reading, watching
        )
    except BaseException as error:
        if cluster.size > 1 and not agreed(error):  # the others are in a collective call, with no way out
            end_job_for(error)
        reading.close()
        watching.close()
        raise
