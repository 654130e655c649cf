"""data.init_torch_distributed."""

from datetime import timedelta

import made
from launching import on_ranks

import hpcreader


def rendezvous_timeout(config):
    import torch.distributed

    with hpcreader.open(config) as data:
        data.init_torch_distributed(timeout=timedelta(hours=2))
        timeout = torch.distributed.distributed_c10d._get_default_store().underlying_store.timeout
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    return timeout


def test_the_timeout_holds_for_the_rendezvous_too(tmp_path):
    outcome = on_ranks(
        rendezvous_timeout, made.config(made.hdf5_rows(tmp_path)), ranks=2, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert outcome.results == [timedelta(hours=2)] * 2
