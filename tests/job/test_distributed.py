"""data.init_torch_distributed."""

import socket
from datetime import timedelta

import made
import pytest
from launching import on_ranks

import hpcreader


def rendezvous_timeout(config):
    import torch.distributed

    with hpcreader.open(config) as data:
        with socket.create_server(("127.0.0.1", 0)) as taken, pytest.MonkeyPatch.context() as patch:
            patch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
            with pytest.raises(hpcreader.ClusterError, match=r"rank 0 cannot listen.*MASTER_PORT"):
                data.init_torch_distributed()
        data.init_torch_distributed(timeout=timedelta(hours=2))
        timeout = torch.distributed.distributed_c10d._get_default_store().underlying_store.timeout
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    return timeout


def test_a_port_in_use_is_raised_on_all_and_the_timeout_holds_for_the_rendezvous(tmp_path):
    outcome = on_ranks(
        rendezvous_timeout, made.config(made.hdf5_rows(tmp_path)), ranks=2, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert outcome.results == [timedelta(hours=2)] * 2
