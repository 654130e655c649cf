"""A job's start, from top to bottom."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from hpcreader.catalog.indexing import open_list
from hpcreader.comm.abort import agreed, end_job_for, end_job_on_uncaught_exception
from hpcreader.comm.launch import trainer_number
from hpcreader.config.overrides import Overrides
from hpcreader.feed.device import choose_device
from hpcreader.feed.gpu_trial import choose_deliveries
from hpcreader.job import run_record
from hpcreader.job.agreement import ConfigSource, agreed_config
from hpcreader.job.data import Data
from hpcreader.job.feeding import check_roles, choose_exchange, ready_roles, start_feed
from hpcreader.job.rank import Rank
from hpcreader.job.roles import replicas
from hpcreader.job.stores import OpenList, fill, index_reader, open_reader, refuse_leaks, with_common_classes
from hpcreader.watchdog.attendance import join_for_opening

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import ProcessGroup

Comm: TypeAlias = "MPI.Intracomm | ProcessGroup | None"


def open(config: ConfigSource, *, comm: Comm = None, overrides: Overrides | None = None) -> Data:
    """Preload a config's data across all ranks, or those of `comm`: an MPI communicator or a torch process group.

    It is collective, and a fault is raised on every rank.

    with hpcreader.open("imagenet.yaml") as data:
        for batch in data["train"]:
            ...
    """
    return start(config, comm, overrides, open_list)


def start(source: ConfigSource, comm: Comm, overrides: Overrides | None, lists: OpenList) -> Data:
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

        indexed = [index_reader(reader, rank, lists) for reader in config.reader]
        readers = [
            open_reader(each, config.seed, rank) for each in cluster.agree(partial(with_common_classes, indexed))
        ]
        for reader in readers:
            reading.callback(reader.close)
        refuse_leaks(readers, rank)
        cluster.agree(partial(check_roles, config, readers, cluster.size))

        fill(readers, config.data_store, rank.meter, reading)
        identities = [reader.identity(rank.meter) for reader in readers]
        roles = [role for pair in zip(readers, identities, strict=True) for role in ready_roles(config, *pair, rank)]
        record = cluster.agree(partial(run_record.publish, config, cluster, readers, identities, rank.meter))

        deliveries = choose_deliveries([(r.supply, r.user_steps.pipeline) for r in roles], device, cluster, reading)
        exchange = choose_exchange(config, roles, rank)
        feeds = {
            r.supply.role: start_feed(config, r, exchange, each, rank)
            for r, each in zip(roles, deliveries, strict=True)
        }
        return Data(config, device, rank, feeds, exchange, record, reading, watching)
    except BaseException as error:
        if cluster.size > 1 and not agreed(error):  # the others are in a collective call, with no way out
            end_job_for(error)
        reading.close()
        watching.close()
        raise
