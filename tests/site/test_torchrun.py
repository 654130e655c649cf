"""One launch by the real torchrun: the reader beside the script's process group, and under Accelerate."""

import contextlib
import io
import os
import runpy
import sys

import digits
import launching
import made
import pytest
import torch
from torch import distributed

import hpcreader
from hpcreader.watchdog.collectives import CollectiveClock
from hpcreader.watchdog.passes import UNKNOWN

ALL = list(range(103))


def epoch_of(data):
    shares = data.cluster.gather([sample for batch in data["train"] for sample in batch.ids.tolist()])
    return sorted(sample for share in shares for sample in share)


def beside_the_scripts_group(config):
    with hpcreader.open(config) as data:
        before = epoch_of(data)
        assert not distributed.is_initialized()
        data.init_torch_distributed()
        distributed.all_reduce(count := torch.ones(1))
        clock = CollectiveClock(data.cluster)
        distributed.barrier()
        assert clock() == 1
        (distributed.recv if data.rank else distributed.send)(torch.ones(1), 1 - data.rank)
        assert clock() == UNKNOWN  # torch counts these too, and other ranks would have made none
        return before, epoch_of(data), count.item(), (data.world_size, data.local_rank == data.rank)


def under_accelerate(config):
    """The ids that the metrics get, and the steps after which the optimiser would step."""
    from accelerate import Accelerator

    accelerator, results = Accelerator(cpu=True, gradient_accumulation_steps=5), []
    for last_batch, prepare in (("pad", accelerator.prepare), ("short", lambda role: role)):
        with hpcreader.open(config | {"last_batch": last_batch}) as data:
            train, ids, names, synced = prepare(data["train"]), [], [], []
            next(iter(train))
            for batch in (batch for _ in range(2) for batch in train):
                with accelerator.accumulate():
                    synced += [batch.step] * accelerator.sync_gradients
                loss, both = accelerator.gather_for_metrics((torch.tensor(1.0), {"id": batch.ids, "x": batch["data"]}))
                assert len(loss) == 2 and torch.equal(both["x"][:, 0], 1000.0 * both["id"])
                ids += both["id"].tolist()
                names += accelerator.gather_for_metrics(batch.names)
            results.append((sorted(ids[:103]), sorted(ids[103:]), len(names), len(set(names)), synced))
    assert len(accelerator.gather_for_metrics(torch.ones(3))) == 6  # outside a pass it is Accelerate's own
    return results


def run_script(command):
    sys.path.insert(0, str(digits.JOBS))
    own_arguments, sys.argv = sys.argv, command
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(command[0], run_name="__main__")
    sys.argv = own_arguments
    return output.getvalue()


def everything(config, command):
    results = beside_the_scripts_group(config), under_accelerate(config), run_script(command)
    assert "mpi4py" not in sys.modules and os.environ["TORCHELASTIC_USE_AGENT_STORE"]
    return results


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pytest.importorskip("accelerate")
    folder = tmp_path_factory.mktemp("torchrun")
    config = made.config(made.hdf5_rows(folder), batch=9)  # which two ranks cannot share evenly
    command = digits.command("train_accelerate.py", digits.write_config(folder, "hdf5"), folder / "run", 6)
    torchrun = [*launching.TORCHRUN, "--rdzv-endpoint=127.0.0.1:0", "--nproc-per-node=2", "--no-python"]
    options = {"ranks": None, "launcher": torchrun, "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    return launching.on_ranks(everything, config, command, **options).results


def test_the_script_may_start_its_group_late_or_never(results):
    assert [each[0] for each in results] == [(ALL, ALL, 2, (2, True))] * 2


def test_accelerate_counts_each_sample_once_and_sees_an_epochs_end(results):
    assert [each[1] for each in results] == [[(ALL, ALL, 206, 103, [4, 9, 11] * 2)] * 2] * 2


def test_the_accelerate_script_learns_digits(results):
    output = results[0][2]
    assert output.count(f"on {digits.HELD_OUT} samples") == 6 and digits.accuracies(output)[-1] > 0.9
